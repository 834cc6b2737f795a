"""An input keeps its hash from format 2 if and only if it still gives the same records."""

import io
from pathlib import Path

import numpy as np
import pytest

import memguard
from memguard._corpus.options import InputOptions
from memguard._corpus.records import open_records
from memguard._store.identity.inputs import input_identity

np.save(ARRAY := io.BytesIO(), np.arange(2, dtype="<i4"))
PDFS = {f"{n:03}.pdf": "%PDF-1" for n in range(256)}
# By the start of the hash that commit 953a24f gave: the files, and today's options.
SAME = {
    "10beef3558b6": ({"a.txt": "one\ncafé\n", "README.md": "About"}, {}),
    "f82b43254a12": ({"a.csv": 'Report\n\nid;text\n1;"a;\nb"\n\n2;c\n'}, {}),
    "ca942cc37e41": ({"a.csv": "sep=|\n1|2\n3|4\n"}, {"header": True}),
    "ddb3897d3c26": ({"a.tsv": 'n\tt\n1\t"Hi\n2\tso" ok\n'}, {"sep": "\t"}),
    "f4b5b45e4335": ({"a.jsonl": '{"a": 1}\n', "b.json": "[1,\n2]"}, {}),
    "781ee43adc07": ({f"{n}.npy": ARRAY.getvalue() for n in range(50)}, {"records": "files"}),
    "228e9dafd026": ({**PDFS, "001.txt": "a caption", "metadata.csv": "file\n"}, {}),
}
MISREAD = {
    "c54b1bfbbfde": ({"a.csv": "id,tags\n" + "0,a|b|c\n" * 50}, {}),
    "0cb80a88e743": ({"a.csv": "1,2\n3,4\n"}, {"header": False}),
    "4ba4b512b4b9": ({"a.csv": "# a, b\nc,d\n1,2\n"}, {}),
    "1473795a9e9c": ({"a.csv": "a;b\n1,5;2\n"}, {}),
    "335bbcbd3a67": ({"a.csv": "a,b\n1,2\n,\n"}, {}),
    "b4150061fcb2": ({"a.csv": 'a,b\n1,"x" y\n'}, {}),
    "b3a1f32951e8": ({"a.csv": "a,b\n1,NA\n2,3\n"}, {}),
    "d0ef7c7ee228": ({"a.csv": "a,b\n1, 2\n"}, {}),
    "cac137bddc13": ({"a.txt": "Zażółć\n".encode("cp1250")}, {"errors": "replace"}),
    "ab124ff20246": ({"a.txt": "\ufeffé\n"}, {"encoding": "cp1252"}),
    "86a5c9c66d46": ({"year=1/a.jsonl": "{}\n"}, {}),
    "912b67092fcf": ({**PDFS, "notes.txt": "a document"}, {}),
}


def write(files):
    for name, content in files.items():
        (path := Path("in", name)).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())


def hash_of(files, options):
    write(files)
    records = open_records("in", InputOptions(**options), "out")
    return input_identity(records, lambda *_: None).digest[:12]


@pytest.mark.parametrize("earlier", [*SAME, *MISREAD])
def test_the_hash_changes_only_with_the_records(earlier, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert (hash_of(*(SAME | MISREAD)[earlier]) == earlier) == (earlier in SAME)


def test_each_interpretation_of_a_table_has_its_own_hash(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    options = [{"header": True}, {"header": False}, {"header": ["x", "y"]}, {"header": ["y", "x"]}]
    options += [
        {"header": True, "skip_rows": 1},
        {"header": True, "sep": ";"},
        {"records": "lines"},
    ]
    assert len({hash_of({"a.csv": "1,2\n3,4\n5,6\n"}, each) for each in options}) == len(options)


def test_a_file_that_was_guessed_at_is_refused_before_its_build_is_looked_for(
    tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(memguard.InputError, match="encoding="):
        hash_of({"a.txt": "Zażółć\n".encode("cp1250")}, {})
