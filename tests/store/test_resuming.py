"""Failures, resuming, and what makes two runs the same build."""

import errno
import functools
import os
import shutil
import sys
import threading
import types
from pathlib import Path

import pytest
from support import run_command

import memguard
from memguard._store.identity.digest import identity_of


def snapshot(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*")}


class Doubling:
    def __init__(self, bad=(), error=ValueError):
        self.bad, self.error, self.seen = bad, error, []

    def __call__(self, some):
        if set(some) & set(self.bad):
            raise self.error("no good")
        self.seen += some
        return {"n": [2 * n for n in some]}


def test_a_failing_record_is_named_and_can_be_skipped(tmp_path):
    function = Doubling([700, 701, 950])
    with pytest.raises(memguard.RecordFailed, match=r"item 700 .*ValueError: no good") as caught:
        memguard.map_to_disk(function, range(1000), out=tmp_path)
    assert (caught.value.item_index, type(caught.value.__cause__)) == (700, ValueError)
    for _ in range(2):
        dataset = memguard.map_to_disk(function, range(1000), out=tmp_path, on_error="skip")
        assert [each.item_index for each in dataset.skipped] == [700, 701, 950]
    assert function.seen == [n for n in range(1000) if n not in function.bad]
    assert dataset[:]["n"] == [2 * n for n in function.seen]


def test_skipped_records_are_tried_again_when_skipping_is_off(tmp_path):
    options = {"out": tmp_path, "fingerprint": "doubling"}
    assert len(memguard.map_to_disk(Doubling([3]), 9, on_error="skip", **options).map(dict)) == 8
    again = memguard.map_to_disk(Doubling(), 9, **options).map(dict)  # not from the first's cache
    assert again[:]["n"] == [*range(0, 18, 2)]


def test_no_failure_is_swallowed(tmp_path):
    def only_small(some):
        assert len(some) < 10
        return {"n": some}

    with pytest.raises(memguard.RecordFailed, match="not in smaller batches"):
        memguard.map_to_disk(only_small, 99, out=tmp_path)
    with pytest.raises(memguard.RecordFailed, match=r"no record gave a row.*no good"):
        memguard.map_to_disk(Doubling(range(9)), 9, out=tmp_path, on_error="skip")


def test_a_damaged_line_is_named(tmp_path):
    (path := tmp_path / "a.jsonl").write_bytes(b'{"a": 1}\n\n{"a": \n{"a": 2}\n')
    with pytest.raises(memguard.InputError, match=r"line 3 of .*a.jsonl: it is not valid JSON"):
        memguard.map_to_disk(list, path, out=tmp_path / "out")
    assert memguard.map_to_disk(list, path, out=tmp_path / "out", on_error="skip")[:]["a"] == [1, 2]


def test_ctrl_c_keeps_what_is_done(tmp_path):
    first, second, options = Doubling([500], KeyboardInterrupt), Doubling(), {"fingerprint": "f"}
    with pytest.raises(KeyboardInterrupt):
        memguard.map_to_disk(first, 600, out=tmp_path, **options)
    assert memguard.map_to_disk(second, 600, out=tmp_path, **options)[:]["n"] == [
        *range(0, 1200, 2)
    ]
    assert first.seen
    assert first.seen + second.seen == [*range(600)]


def test_changes_are_never_mixed_and_nothing_is_replaced_unasked(tmp_path, caplog):
    path, out, scale = tmp_path / "a.txt", tmp_path / "out", 1

    def measure(lines):
        return {"n": [scale * int(line) for line in lines]}

    path.write_text("1\n2\nx\n")
    with pytest.raises(memguard.RecordFailed, match="line 3"):
        memguard.map_to_disk(measure, path, out=out)
    scale = 10
    assert memguard.map_to_disk(measure, path, out=out, on_error="skip")[:]["n"] == [10, 20]
    assert "differs in its function (through scale)" in caplog.text
    before, times = snapshot(out), (path.stat().st_atime_ns, path.stat().st_mtime_ns)
    path.write_text("1\n2\n3\n")
    os.utime(path, ns=times)
    with pytest.raises(memguard.InputError, match=r"differs in its input.*overwrite=True"):
        memguard.map_to_disk(measure, path, out=out)
    with pytest.raises(memguard.InputError, match="other files"):
        memguard.map_to_disk(measure, [1], out=tmp_path)
    assert snapshot(out) == before
    (out / "notes.txt").write_text("mine")
    assert memguard.map_to_disk(measure, path, out=out, overwrite=True)[:]["n"] == [10, 20, 30]
    assert len(os.listdir(out)) == 4
    assert (out / "notes.txt").read_text() == "mine"


def test_overwriting_spares_other_files(tmp_path):
    first = memguard.map_to_disk(Doubling(), 2, out=tmp_path)
    mine = Path(first.cache_files[0]["filename"]).with_name("notes.txt")
    mine.write_text("mine")
    (tmp_path.parent / "link.arrow").symlink_to(arrow := first.cache_files[0]["filename"])
    for data in (first, tmp_path, [arrow], tmp_path.parent / "link.arrow"):
        with pytest.raises(memguard.InputError, match="the input's own files"):
            memguard.map_to_disk(list, data, out=tmp_path, overwrite=True)
    memguard.map_to_disk(Doubling(), 3, out=tmp_path, overwrite=True)
    assert list(mine.parent.iterdir()) == [mine]
    (tmp_path / "state.json").write_text('{"step": 5}')
    with pytest.raises(memguard.InputError, match=r"state\.json that does not belong to a dataset"):
        memguard.map_to_disk(Doubling(), 4, out=tmp_path, overwrite=True)
    assert (tmp_path / "state.json").read_text() == '{"step": 5}'


def test_a_saved_dataset_is_not_replaced_by_a_map_of_its_files(tmp_path):
    import datasets

    datasets.Dataset.from_dict({"n": [1]}).save_to_disk(tmp_path)
    with pytest.raises(memguard.InputError, match="the input's own files"):
        memguard.map_to_disk(list, [*tmp_path.glob("*.arrow")], out=tmp_path, overwrite=True)


def test_splits_are_replaced_all_together_or_not_at_all(tmp_path):
    import datasets

    def build(scale):
        def divided(rows):
            return {"n": [12 // (row["n"] + scale) for row in rows]}

        memguard.map_to_disk(divided, splits, out=tmp_path, overwrite=True)

    def saved():
        return {name: rows[0]["n"] for name, rows in datasets.load_from_disk(str(tmp_path)).items()}

    numbers = {"a": 1, "b": 0, "c": 3}
    splits = datasets.DatasetDict(
        {name: datasets.Dataset.from_dict({"n": [n]}) for name, n in numbers.items()}
    )
    build(1)
    with pytest.raises(memguard.RecordFailed):
        build(0)
    assert saved() == {"a": 6, "b": 12, "c": 3}
    build(3)
    assert saved() == {"a": 3, "b": 4, "c": 2}


def test_overwriting_builds_again_and_resumes_only_its_own_work(tmp_path):
    def build(function, **options):
        return memguard.map_to_disk(function, 600, out=tmp_path, fingerprint="f", **options)

    with pytest.raises(KeyboardInterrupt):
        build(Doubling([500], KeyboardInterrupt))
    first = build(function := Doubling(), overwrite=True)
    assert function.seen == [*range(600)]
    with pytest.raises(KeyboardInterrupt):
        build(stopped := Doubling([500], KeyboardInterrupt), overwrite=True)
    assert build(None.__eq__, check=False).cache_files == first.cache_files
    second = build(function := Doubling(), overwrite=True)
    assert stopped.seen and stopped.seen + function.seen == [*range(600)]
    assert second._fingerprint != first._fingerprint
    assert len(list(tmp_path.glob("memguard-*"))) == 1


def test_another_unfinished_build_is_kept_and_can_be_resumed(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        memguard.map_to_disk(Doubling([500], KeyboardInterrupt), 600, out=tmp_path, fingerprint="a")
    memguard.map_to_disk(Doubling(), 3, out=tmp_path)
    function = Doubling()
    rows = memguard.map_to_disk(function, 600, out=tmp_path, fingerprint="a", overwrite=True)
    assert function.seen[0] > 0 and rows[:]["n"] == [*range(0, 1200, 2)]


@pytest.mark.parametrize("event", ["touched", "gone", "edited"])
def test_an_inputs_content_decides_and_an_error_deletes_nothing(event, tmp_path, monkeypatch):
    monkeypatch.setattr("memguard._store.input_watch._MISSING_TIMEOUT_S", 0)
    paths, out = [tmp_path / "a.txt", tmp_path / "b.txt"], tmp_path / "out"
    for path in paths:
        path.write_text(text := "".join(f"{n}\n" for n in range(12)))
    batches = []

    def meddle(lines):
        if len(batches) > 2:
            paths[0].write_text(text.replace("5", "6") if event == "edited" else text)
            if event == "gone":
                paths[0].unlink()
        batches.append(lines)
        return {"line": lines}

    options = {"out": out, "fingerprint": "f"}
    if event != "touched":
        with pytest.raises(memguard.InputError, match=r"a.txt (changed|went missing) during"):
            memguard.map_to_disk(meddle, paths, **options)
        assert not (out / "state.json").exists()
        paths[0].write_text(text)
    function = meddle if event == "touched" else pytest.fail
    options["check"] = event == "touched"
    assert memguard.map_to_disk(function, paths, **options)[:]["line"] == text.split() * 2


@pytest.mark.parametrize(
    ("device", "kind", "said"),
    [
        ("tmpfs", "tmpfs", "is in RAM"),
        ("drive", "fuse.drive", "flush_and_unmount"),
        ("a", "ext4", ""),
    ],
)
def test_storage_that_can_lose_the_dataset_is_named(
    device, kind, said, tmp_path, monkeypatch, caplog
):
    mounts = [
        types.SimpleNamespace(device="root", mountpoint="/", fstype="tmpfs"),
        types.SimpleNamespace(device=device, mountpoint=str(tmp_path.resolve()), fstype=kind),
    ]
    monkeypatch.setattr("psutil.disk_partitions", lambda all: mounts)
    memguard.map_to_disk(Doubling(), 1, out=tmp_path / "out")
    assert said in caplog.text and bool(said) == bool(caplog.text)


def test_storage_without_renames_is_refused_before_any_work(tmp_path, monkeypatch):
    def unsupported(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr("os.replace", unsupported)
    with pytest.raises(memguard.InputError, match=r"cannot be renamed.*copy the folder"):
        memguard.map_to_disk(pytest.fail, 1, out=tmp_path)
    assert os.listdir(tmp_path) == []


def test_an_input_that_changes_meanwhile_gives_no_dataset(tmp_path):
    (path := tmp_path / "a.txt").write_text("a\nb\n")

    def meddle(lines):
        path.write_text("c\nd\ne\n")
        return {"line": lines}

    with pytest.raises(memguard.InputError, match="changed during the build"):
        memguard.map_to_disk(meddle, path, out=tmp_path / "out")
    assert not list(tmp_path.rglob("*.arrow"))


@pytest.mark.parametrize("name", ["run::1", "a [b]*", "é %20"])
def test_any_name_of_out_opens(name, tmp_path):
    assert memguard.map_to_disk(Doubling(), 2, out=tmp_path / name)[:]["n"] == [0, 2]


HOLD = """
import pathlib, sys
from memguard._store.lock import locked
with locked(pathlib.Path(sys.argv[1])):
    print(flush=True)
    input()
"""


@pytest.mark.parametrize("holder", ["process", "thread"])
def test_a_second_run_waits(holder, tmp_path, monkeypatch):
    import subprocess

    has_begun, is_told, function = threading.Event(), threading.Event(), Doubling()
    options = {"out": tmp_path, "fingerprint": "f"}

    def slow(some):
        has_begun.set()
        assert is_told.wait(100)
        return Doubling()(some)

    if holder == "thread":
        other = threading.Thread(target=memguard.map_to_disk, args=(slow, 3), kwargs=options)
        other.start()
        assert has_begun.wait(100)
    else:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        other = subprocess.Popen([sys.executable, "-c", HOLD, tmp_path], **pipes)
        other.stdout.readline()

    def on_notice(*_):
        is_told.set()
        if holder == "process":
            other.kill()

    monkeypatch.setattr("memguard._store.lock._log.warning", on_notice)
    assert memguard.map_to_disk(function, 3, **options)[:]["n"] == [0, 2, 4]
    other.join() if holder == "thread" else other.communicate()
    assert is_told.is_set()
    assert function.seen == ([] if holder == "thread" else [0, 1, 2])


SOURCE = """
import dataclasses, functools, re, threading
from random import shuffle
import numpy as np
STOP, LOCK, PATTERN = {"a", "the", "of", 1, ("x", 2)}, threading.Lock(), re.compile("a+")
WEIGHTS = np.arange(6.0).reshape(2, 3).T
@functools.lru_cache
def helper(word, cut=7): return word[:cut] not in {"in", "on", "at"}
@dataclasses.dataclass
class Settings:
    size: int = 128
    @property
    def half(self): return self.size // 2
SETTINGS, LOOP = Settings(), [[("p", "q")] * 300, [{"k": 5.5}] * 300, "long" * 2000]
LOOP.append(LOOP)
def make(offset):
    def work(words, extra):
        with LOCK: shuffle(words)
        return [(helper(w), STOP, PATTERN, WEIGHTS, SETTINGS.half, offset, LOOP) for w in words]
    return work
function = functools.partial(make(11), extra="e")
"""
EDITS = [
    ('"the"', '"an"'), ("a+", "b+"), ("6.0)", "1.0, 7.0)"), ("cut=7", "cut=8"), ('"on"', '"by"'),
    ("128", "64"), ("// 2", "// 3"), ("make(11)", "make(12)"), ('="e"', '="f"'), ("not in", "in"),
    ('"q"', '"r"'), ("5.5", "6.5"), ('"k"', '"j"'), ('"long"', '"lung"'),
]  # fmt: skip


def digest_of(source, name="cell"):
    names = {"__name__": "__main__"}
    exec(compile(source, name, "exec"), names)
    return identity_of(names["function"]).digest


def test_a_function_is_known_by_all_that_it_reaches_and_nothing_else():
    same = digest_of(SOURCE)
    assert digest_of("\n\n# moved\nUNUSED = 1" + SOURCE, "another cell") == same
    assert len({same, *(digest_of(SOURCE.replace(*edit)) for edit in EDITS)}) == len(EDITS) + 1
    show = "from memguard._store.identity.digest import *\nprint(identity_of(function)[0])"
    for seed in "12":
        shown = run_command([sys.executable, "-c", SOURCE + show], env={"PYTHONHASHSEED": seed})
        assert shown.stdout.strip() == same


@pytest.mark.parametrize(
    ("use", "counts"),
    [
        ("own.SIZE", True),
        ("own.inner.SIZE", True),
        ("helper(own)", True),
        ("helper(own.inner)", True),
        ("getattr(own, 'SI' + 'ZE')", True),
        ("own.OTHER", False),
        ("__import__('own_settings').SIZE", True),
        ("frame.query('a > @SIZE')", True),
        ("db.sql(QUERY)", True),
        ("globals()['SIZE']", True),
        ("row['SIZE']", False),
        ("sys.argv[1]", True),
    ],
)
def test_a_value_counts_however_it_is_reached(use, counts, tmp_path, monkeypatch):
    def own_module(**members):
        module = types.ModuleType("own")
        vars(module).update(members, __file__=str(tmp_path / "own.py"))
        return module

    monkeypatch.syspath_prepend(tmp_path)
    digests = set()
    for size in (1, 2):
        (tmp_path / "own_settings.py").write_text(f"SIZE = {size}")
        monkeypatch.setattr("sys.argv", ["script.py", str(size)])
        own = own_module(SIZE=size, OTHER=0, inner=own_module(SIZE=size))
        names = {"own": own, "sys": sys, "SIZE": size, "QUERY": "select a from SIZE"}
        digests.add(identity_of(eval(f"lambda: {use}", names)).digest)
    assert len(digests) == 1 + counts


def test_a_module_that_the_function_imports_counts(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    digests = set()
    for size in (1, 2):
        (tmp_path / "own_settings.py").write_text(f"SIZE = {size}")
        digests.add(digest_of("def function(): import own_settings"))
    assert len(digests) == 2


def test_the_files_of_a_datasets_images_are_part_of_the_input(tmp_path):
    import datasets
    from PIL import Image

    def shades(rows):
        return {"shade": [row["i"].getpixel((0, 0)) for row in rows]}

    images = datasets.Dataset.from_dict({"i": [str(tmp_path / "a.png")]})
    images = images.cast_column("i", datasets.Image())
    for shade in (1, 2):
        Image.new("L", (1, 1), shade).save(tmp_path / "a.png")
        rows = memguard.map_to_disk(shades, images, out=tmp_path / "out", overwrite=True)
        assert rows[0]["shade"] == shade


def test_what_can_be_neither_compared_nor_replayed_gets_a_warning(tmp_path, recwarn):
    def function(some, source):
        return {"n": some}

    holding = functools.partial(function, source=(n for n in ()))
    for _ in range(2):
        memguard.map_to_disk(holding, 2, out=tmp_path)
    assert not [each for each in recwarn if each.category is memguard.MemguardWarning]
    with pytest.warns(memguard.MemguardWarning, match="generator can be compared") as caught:
        memguard.map_to_disk(holding, 2, out=tmp_path, check=False)
    assert caught[0].filename == __file__


LIBRARY_OBJECTS = """
import pydantic
from sklearn.feature_extraction.text import CountVectorizer
from memguard._store.identity.digest import identity_of
for least, field, word in [(0, "a", "aa"), (1, "a", "aa"), (0, "b", "aa"), (0, "a", "bb")]:
    class Inner(pydantic.BaseModel):
        a: int = pydantic.Field(3, gt=least)
        b: int = 3
        @pydantic.field_validator(field)
        @classmethod
        def checked(cls, value): return value
    class Outer(pydantic.BaseModel):
        inner: Inner | None
    held = Outer, pydantic.TypeAdapter(list[Outer]), CountVectorizer().fit([word, "cc"])
    print(identity_of(held).digest)
"""


def test_objects_that_hold_addresses_are_the_same_in_each_process():
    one, other = (run_command([sys.executable, "-c", LIBRARY_OBJECTS]).stdout for _ in range(2))
    assert one == other and len(set(one.split())) == 4


def is_readable(name):
    try:
        return bool(Path(name).read_text())
    except FileNotFoundError:
        return False


@pytest.mark.parametrize(
    "has",
    [
        lambda name: os.path.exists(name),
        lambda name: Path.cwd().joinpath(name).is_file(),
        lambda name: os.access(name, os.R_OK),
        lambda name: name in os.listdir(),
        is_readable,
    ],
)
def test_a_file_that_is_only_looked_for_counts(has, tmp_path, monkeypatch):
    def rows(some):
        return [{"x": has(f"{n}.txt")} for n in some]

    monkeypatch.chdir(tmp_path)
    for change in (lambda path: path.write_text("a"), Path.unlink):
        first = memguard.map_to_disk(rows, 60, out="out", overwrite=True)
        assert memguard.map_to_disk(rows, 60, out="out").cache_files == first.cache_files
        change(Path("30.txt"))
        with pytest.raises(memguard.InputError, match="opened or looked for"):
            memguard.map_to_disk(rows, 60, out="out")
    assert isinstance(os.stat, types.BuiltinFunctionType)


def test_a_stop_file_and_the_functions_own_files_do_not_count(tmp_path, caplog):
    def rows(some):
        if (tmp_path / "stop").exists() and 50 in some:
            raise KeyboardInterrupt
        for path in (tmp_path / f"{n}.txt" for n in some):
            path.exists() or shutil.copy2(__file__, path)
        return {"n": some}

    (tmp_path / "stop").touch()
    with pytest.raises(KeyboardInterrupt):
        memguard.map_to_disk(rows, 60, out=tmp_path / "out", max_items=5)
    (tmp_path / "stop").unlink()
    assert len(memguard.map_to_disk(rows, 60, out=tmp_path / "out")) == 60
    assert "starting again" not in caplog.text


@pytest.mark.parametrize("kind", ["table", "temp table"])
@pytest.mark.parametrize("library", ["sqlite3", "duckdb", "duckdb's default"])
def test_a_database_in_memory_counts(library, kind):
    module = __import__(library.partition("'")[0])
    database = module if "default" in library else module.connect(":memory:")
    database.execute(f"create {kind} seen(n int)")
    database.execute("insert into seen values (1)")
    before = identity_of(lambda: database).extras
    assert identity_of(lambda: database).extras == before
    database.execute("update seen set n = 2")
    assert identity_of(lambda: database).extras != before
    pending = database.execute("select n from seen")
    identity_of(lambda: database)
    assert pending.fetchall() == [(2,)]
    database.execute("drop table seen")


@pytest.mark.parametrize("column", [[1, True], [[1, True], [2]], [[5], [False]]])
def test_booleans_are_not_stored_as_integers(column, tmp_path):
    with pytest.raises(memguard.InputError, match="bool"):
        memguard.map_to_disk(lambda some: {"x": [column[n] for n in some]}, 2, out=tmp_path)
