import bz2
import gzip
import itertools
import json
import lzma
import os
import threading
from codecs import BOM_UTF8

import pytest
import zstandard
from fuzzing import FUZZ
from hypothesis import given
from hypothesis import strategies as st
from support import MIB, run_cli, run_python

import memguard
from memguard._corpus import native, parallel_summary, source, summary, text_scan

TEXT = "first line\n\nthe café's naïve façade is the longest\nlast"
PACKERS = {
    "gzip": gzip.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zstd": zstandard.compress,
}


def scanned(tmp_path, content, name="a.txt", **options):
    (tmp_path / name).write_bytes(content)
    return memguard.scan(tmp_path / name, **options)


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32", "utf-32-le"]
)
def test_encodings_and_line_endings(tmp_path, encoding, newline):
    content = TEXT.replace("\n", newline).encode(encoding)
    found = scanned(tmp_path, content)
    longest_bytes = len(TEXT.split("\n")[2].encode(encoding)) - len("".encode(encoding))
    assert (found.bytes, found.lines, found.encoding) == (len(content), 4, encoding)
    assert (found.longest_line_bytes, found.longest_line_number) == (longest_bytes, 3)


@pytest.mark.parametrize(
    ("text", "encoding"), [("Zażółć gęślą jaźń\n", "cp1250"), ("公園へ散歩に行きました\n", "cp932")]
)
def test_a_legacy_encoding_is_not_guessed(tmp_path, text, encoding):
    found = scanned(tmp_path, (text * 20).encode(encoding))
    assert (found.lines, found.encoding) == (20, "unknown")
    assert [finding.code for finding in found.findings] == ["invalid_bytes"]
    found = memguard.scan(tmp_path / "a.txt", encoding=encoding)
    assert (found.encoding, found.char_bytes, found.findings) == (encoding, 2, ())


def test_an_encoding_whose_lines_end_otherwise_is_refused(tmp_path):
    with pytest.raises(memguard.InputError, match="convert the file to UTF-8"):
        scanned(tmp_path, "one\ntwo\n".encode("cp037"), encoding="cp037")


def test_a_stray_byte_does_not_change_the_encoding(tmp_path):
    found = scanned(tmp_path, TEXT.encode() + b"\n\xff")
    assert found.encoding == "utf-8"
    assert "first on line 5" in found.findings[0].message


def test_a_stray_byte_between_two_line_endings_is_a_line(tmp_path):
    found = scanned(tmp_path, b"text\r\x80\n" + "中文".encode())
    assert (found.lines, found.widest_line_number) == (3, 3)


@pytest.mark.parametrize("name", PACKERS)
def test_compressed_files_whole_joined_and_cut_short(tmp_path, name):
    packed = PACKERS[name](b"".join(b"line %d\n" % n for n in range(50_000)))
    assert scanned(tmp_path, packed * 2).lines == 100_000
    with pytest.raises(memguard.InputError, match=rf"a\.txt: this {name} file is truncated"):
        scanned(tmp_path, packed[:-20])


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.txt", b"", "empty"),
        ("a.txt", bytes(range(256)) * 20, "binary"),
        ("a.parquet", b"PAR1\x15\x00", "Parquet file is truncated"),
        ("a.json", b'{\n "data": [1, 2]\n}\n', "not an array"),
        ("a.json", b"// exported\n[\n 1\n]", "a comment"),
        ("a.xlsx", b"PK\x03\x04", "a spreadsheet"),
        ("a.pdf", b"%PDF-1.7", "a PDF"),
        ("a.jsonl", b'{"a": 1}\n{"a": ', "truncated .* line 2"),
        ("a.txt", TEXT.encode("utf-16")[:-1], "cut short"),
    ],
)
def test_what_cannot_be_read_is_named(tmp_path, name, content, cause):
    with pytest.raises(memguard.InputError, match=f"{name}: .*{cause}"):
        scanned(tmp_path, content, name)


def test_missing_files_and_pipes_get_one_line(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for name, cause in (("pipe", "a pipe"), ("[red]gone", "no such file")):
        outcome = run_cli("scan", name, cwd=tmp_path)
        assert (outcome.status, outcome.stderr.count("\n")) == (2, 1)
        assert name in outcome.stderr
        assert cause in outcome.stderr


def test_a_folder_sums_its_files(tmp_path):
    for name, content in {"a.txt": "one\n", "b.txt": "2\nthree\n", ".hidden": "x", "c": ""}.items():
        (tmp_path / name).write_text(content)
    found = memguard.scan(tmp_path)
    assert (found.lines, found.longest_line_number, len(found.files)) == (3, 2, 2)


def test_past_4_gib_in_one_line_and_little_memory(tmp_path):
    path = tmp_path / "huge.txt"
    with path.open("wb") as file:  # sparse, so it takes no disk
        file.write(b"text\n" * 100_000)
        file.seek(4200 * MIB)
        file.write("\n😀\n".encode())
    outcome = run_cli("scan", path, "--json", measure=True)
    found = json.loads(outcome.stdout)
    assert found["longest_line_bytes"] == 4200 * MIB - 500_000
    assert (found["lines"], found["widest_line_number"]) == (100_002, 100_002)
    assert {"offsets_32_bit", "arrow_2_gib", "wide_character"} <= {
        f["code"] for f in found["findings"]
    }
    assert outcome.peak_bytes < 64 * MIB


def test_a_file_that_unpacks_a_thousandfold_stays_small(tmp_path):
    (tmp_path / "a.zst").write_bytes(zstandard.compress(b"a" * (300 * MIB)))
    assert run_python("memguard.scan('a.zst')", cwd=tmp_path, measure=True).peak_bytes < 64 * MIB


@FUZZ
@given(
    st.text("ab \n\ré中😀", min_size=1), st.sampled_from(["utf-8", "utf-16"]), st.integers(4, 40)
)
def test_any_chunking_counts_as_splitlines_does(tmp_path_factory, text, encoding, chunk_bytes):
    lines = [line.encode(encoding.replace("16", "16-le")) for line in text.splitlines()]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(source, "CHUNK_BYTES", chunk_bytes + 4)
        found = scanned(tmp_path_factory.getbasetemp(), text.encode(encoding), f"{os.getpid()}.txt")
    longest = max(lines, key=len)
    assert (found.lines, found.longest_line_bytes) == (len(lines), len(longest))
    assert found.longest_line_number == lines.index(longest) + 1
    assert found.char_bytes == (4 if "😀" in text else 2 if "中" in text else 1)


# Each edge of each range of bytes that UTF-8 tells apart.
EDGE_BYTES = (
    b"\0\n\ra\x7f\x80\x8f\x90\x9f\xa0\xbf\xc0\xc1\xc2\xdf\xe0\xe1\xed\xef\xf0\xf1\xf4\xf5\xff"
)
PIECES = st.one_of(
    st.text(max_size=4).map(str.encode),
    st.sampled_from([b"\n", b"\r", b"\r\n"]),
    st.integers(0, 200).map(b"a".__mul__),
)
TEXTS = st.lists(PIECES).map(b"".join)
DAMAGE = st.lists(st.sampled_from(EDGE_BYTES), max_size=4).map(bytes)


def check_summaries(text):
    expected = summary.summarize_in_python(text)
    assert native.core.summarize_bytes(text) == expected
    assert native.core.summarize_bytes(text, True) == expected


@pytest.mark.native
@FUZZ
@given(TEXTS, DAMAGE, TEXTS, st.sampled_from([0, 64, 63 * 64, 128 << 10]), st.integers(0, 4))
def test_the_vector_portable_and_python_summaries_agree(before, damage, after, edge, shift):
    """The damage lies across the edge of a block, a run of blocks or the buffer."""
    check_summaries(before.rjust(edge - shift, b"a") + damage + after)


@pytest.mark.native
def test_the_summaries_agree_on_every_kind_of_character():
    for three in itertools.product(EDGE_BYTES[3:], repeat=3):
        for last in (b"", b"\x80"):
            check_summaries(b"a" * 62 + bytes(three) + last)


@pytest.mark.native
@FUZZ
@given(st.lists(PIECES | DAMAGE, min_size=1), st.sampled_from([b"", BOM_UTF8]), st.integers(4, 99))
def test_ranges_on_several_cores_find_what_chunks_do(tmp_path_factory, pieces, mark, size_bytes):
    path = tmp_path_factory.getbasetemp() / f"{os.getpid()}.txt"
    path.write_bytes(content := mark + b"".join(pieces) + b"a")
    opened = source.Source(str(path), len(content), None, mark, "utf-8", "text")
    expected = text_scan.scan_text(opened)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(parallel_summary, "RANGE_BYTES", size_bytes)
        patch.setattr(text_scan, "_CHECKED_CHUNKS", 0)
        assert text_scan.scan_text(opened) == expected


@pytest.mark.native
def test_a_large_file_is_scanned_where_no_thread_can_start(tmp_path, monkeypatch):
    def refuse(_):
        asked.append(True)
        raise RuntimeError("can't start new thread")

    asked = []
    monkeypatch.setattr(threading.Thread, "start", refuse)
    assert scanned(tmp_path, b"a line\n" * (3 * MIB)).lines == 3 * MIB
    assert asked


@pytest.mark.parametrize("last_bytes", [100, 300_000, 3_000_000])
def test_a_last_record_that_is_cut_short_is_refused_at_any_length(tmp_path, last_bytes):
    content = b'{"a": 1}\n' * 29_120 + json.dumps({"text": "x" * last_bytes}).encode()
    assert scanned(tmp_path, content, "a.jsonl").lines == 29_121
    with pytest.raises(memguard.InputError, match=r"truncated .* line 29,121"):
        scanned(tmp_path, content[:-3], "a.jsonl")
