import csv
import gzip
import io

import pytest
from fuzzing import FUZZ
from hypothesis import given
from hypothesis import strategies as st
from sampling import make, open_samples

from memguard._corpus import splitting

LINES = [f"line {n} {'word ' * (n % 23)}" for n in range(20_000)]
LINES[7000], LINES[19_999] = "long " * 400, "wide 😀"


def sampled(tmp_path, content, name, *, is_scanned=True, seed=0):
    (tmp_path / name).write_bytes(content)
    size_bytes = len(gzip.decompress(content) if name.endswith(".gz") else content)
    samples = open_samples(tmp_path, tmp_path / name, size_bytes // 25, seed, is_scanned)
    sample = make(tmp_path, samples).read_bytes()
    sample = gzip.decompress(sample) if name.endswith(".gz") else sample
    assert size_bytes / 40 < len(sample) <= size_bytes / 25 + 50  # a header is on top
    return sample


def is_in_order(part, whole):
    remaining = iter(whole)
    return all(item in remaining for item in part)


@pytest.mark.parametrize(
    ("encoding", "newline", "name"),
    [("utf-8", "\n", "a.txt"), ("utf-8-sig", "\r", "a.txt.gz"), ("utf-16", "\r\n", "a.txt")],
)
def test_samples_are_whole_lines_in_order_with_the_extremes(tmp_path, encoding, newline, name):
    content = newline.join(LINES).encode(encoding)
    sample = sampled(tmp_path, gzip.compress(content) if ".gz" in name else content, name)
    lines = sample.decode(encoding).split(newline)
    assert sample[:2] == content[:2]
    assert is_in_order(lines, LINES)
    assert {LINES[7000], LINES[-1]} <= set(lines)


def test_sampling_is_seeded(tmp_path):
    content = "\n".join(LINES).encode()
    first, again, other = (sampled(tmp_path, content, "a.txt", seed=seed) for seed in (1, 1, 2))
    assert first == again != other


def test_without_a_scan_records_are_still_whole_and_from_all_over(tmp_path):
    lines = (
        sampled(tmp_path, "\r\n".join(LINES).encode(), "a", is_scanned=False).decode().splitlines()
    )
    assert is_in_order(lines, LINES)
    assert int(lines[-2].split()[1]) > 12_000


@pytest.mark.parametrize("separator", ",;\t|")
@pytest.mark.parametrize("titles", [[], [["Report"], []], [["Report", "", ""], ["", "", ""]]])
def test_tables_keep_their_header_and_quoted_newlines(tmp_path, separator, titles):
    rows = [[str(n), f'say "{n}"\nand{separator}more', "1,5"] for n in range(20_000)]
    head, text = [*titles, ["id", "text", "price"]], io.StringIO()
    csv.writer(text, delimiter=separator).writerows(head + rows)
    sample = sampled(tmp_path, text.getvalue().encode(), "a.csv")
    found = list(csv.reader(io.StringIO(sample.decode(), newline=""), delimiter=separator))
    assert found[: len(head)] == head
    assert is_in_order(found[len(head) :], rows)


@pytest.mark.parametrize("word", ["word ", "語"])
def test_one_giant_line_is_sampled_in_pieces(tmp_path, word):
    assert not sampled(tmp_path, (word * 500_000).encode(), "a.txt").decode().replace(word, "")


def in_chunks(data, size):
    """As `Source.chunks` gives them: a CRLF is never cut."""
    chunks = [b""]
    for start in range(0, len(data), size):
        piece = data[start : start + size]
        if chunks[-1].endswith(b"\r") and piece.startswith(b"\n"):
            chunks[-1], piece = chunks[-1] + b"\n", piece[1:]
        chunks.append(piece)
    return [chunk for chunk in chunks if chunk]


@FUZZ
@given(st.text('a,"\n\r ', min_size=1), st.integers(1, 12))
def test_rows_split_where_the_csv_module_does(text, size):
    parts = [*splitting.whole_rows(in_chunks(text.encode(), size), splitting.Syntax(","), "")]
    assert b"".join(row for part in parts for row in part.stored) == text.encode()
    try:
        expected = [*csv.reader(io.StringIO(text, newline=""), strict=True)]
    except csv.Error:
        assert any(part.misquoted for part in parts)
    else:
        assert [[*row] for part in parts for row in part.fields] == expected
        stored = [row.decode() for part in parts for row in part.stored]
        assert [next(csv.reader(io.StringIO(row, newline=""))) for row in stored] == expected


@FUZZ
@given(st.text("a \n\ré", min_size=1).map(str.encode), st.integers(1, 12))
def test_lines_split_where_splitlines_does(data, size):
    blocks = splitting.whole_lines(in_chunks(data, size), 1 << 20)
    assert [line for block in blocks for line in block.splitlines(True)] == data.splitlines(True)
