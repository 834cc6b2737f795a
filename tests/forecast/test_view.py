"""What a trial sees of the files, and that the real ones stay as they were."""

import json
import os
import sqlite3
import subprocess
import sys
import tempfile
import textwrap
from contextlib import closing
from pathlib import Path

import pytest
from support import run_command, run_python

OPERATIONS = Path(__file__).with_name("file_operations.py")

# Makes the process what it would be on another machine, and then runs one trial.
TRIAL = """
import ctypes, os, struct, sys, tempfile
from memguard._forecast.trials.session import Session
from memguard._forecast.trials.environment import Permissions
libc = ctypes.CDLL(None)
machine, pairs, writes, *command = sys.argv[1:]
if machine == "plain user" and not os.geteuid():
    # Another user could not read this Python. With no capabilities, root is any file's mere owner.
    assert not libc.prctl(28, 3, 0, 0, 0)  # PR_SET_SECUREBITS: an exec gives none back
    assert not libc.capset(struct.pack("Ii", 0x20080522, 0), bytes(24))
if machine == "plain user":  # with no Landlock and no unshare either
    unshare = 272 if os.uname().machine == "x86_64" else 97
    steps = [(32, 0, 0, 0), (21, 1, 0, 444), (21, 0, 1, unshare), (6, 0, 0, 0x50001)]
    code = b"".join(struct.pack("HBBI", *step) for step in [*steps, (6, 0, 0, 0x7FFF0000)])
    code = ctypes.create_string_buffer(code)
    libc.prctl(38, 1, 0, 0, 0)
    assert not libc.prctl(22, 2, struct.pack("HP", 5, ctypes.addressof(code)))
with tempfile.TemporaryDirectory() as scratch:
    session = Session(f"{scratch}/trial", scratch, Permissions(writes == "True"), is_traced=True)
    for real, content in json.loads(pairs).items():
        path = f"{session.sample_folder}/{real}"
        os.makedirs(os.path.dirname(path), exist_ok=True)
        content is None or open(path, "w").write(content)
    given = {name.split("/")[0] for name in json.loads(pairs)}
    pairs = [(os.path.abspath(name), f"{session.sample_folder}/{name}") for name in given]
    session.place_sample(pairs, pairs)
    order = {"has_default_allocator": False, "is_whole": False, "trace": None}
    shown = f"{session.own_folder}/shown"
    session.start(["sh", "-c", 'exec "$@" > "$0" 2>&1', shown, *command], order)
    while (status := session.wait(0.01)) is None:
        pass
    print(open(shown).read(), end="")
    session.end()
sys.exit(status)
"""


def in_trial(*command, cwd, machine="as it is", samples=None, allows_writes=False, env=None):
    """What the command printed."""
    arguments = (machine, json.dumps(samples or {}), allows_writes)
    return run_python(TRIAL, *arguments, *command, cwd=cwd, env=env).stdout


def python_in_trial(code, **options):
    return in_trial(sys.executable, "-c", textwrap.dedent(code), **options)


def state_of(folder):
    """A change of any kind to an inode moves its ctime."""
    return {
        path: (s.st_mode, s.st_mtime_ns, s.st_ctime_ns, s.st_ino, s.st_nlink, s.st_size)
        for path in (folder, *folder.rglob("*"))
        if (s := path.lstat())
    }


@pytest.fixture
def home(tmp_path):
    """A user's folder, which must be found as it was left."""
    (tmp_path / "folder/__pycache__").mkdir(parents=True)
    for name in ("result.txt", "folder/kept", "folder/__pycache__/mine", "in.txt"):
        (tmp_path / name).write_text("real")
    (tmp_path / "alias").symlink_to("in.txt")
    (tmp_path / "other").symlink_to(tmp_path / "folder")
    with closing(sqlite3.connect(tmp_path / "real.db")) as database:
        database.executescript(
            "pragma journal_mode=wal; create table t(n); insert into t values(7)"
        )
    before = state_of(tmp_path)
    yield tmp_path
    assert state_of(tmp_path) == before


@pytest.mark.parametrize("machine", ["as it is", "plain user"])
def test_random_operations_go_as_on_real_files_and_change_none(tmp_path, machine):
    prepare = "import file_operations as f\nfor n in range(12): f.make_tree(str(n), n)"
    for name in ("real", "traced"):
        (tmp_path / name).mkdir()
        env = {"PYTHONPATH": str(OPERATIONS.parent), "PYTHONDONTWRITEBYTECODE": "1"}
        assert not run_command([sys.executable, "-c", prepare], cwd=tmp_path / name, env=env).status
    expected = run_command([sys.executable, OPERATIONS], cwd=tmp_path / "real")
    before = state_of(tmp_path / "traced")
    shown = in_trial(sys.executable, OPERATIONS, cwd=tmp_path / "traced", machine=machine)
    assert expected.status == 0
    assert shown.splitlines() == expected.stdout.splitlines()
    assert state_of(tmp_path / "traced") == before


def test_programs_change_no_real_file(home):
    script = """
        set -e
        chmod 700 result.txt; touch -d 2001-01-01 result.txt folder; stat -c %a result.txt
        echo new >> other/kept; cat folder/kept
        echo new > folder/__pycache__/mine
        env -i /bin/sh -c 'echo bare > result.txt'; cat result.txt
        echo via >> /proc/self/cwd/result.txt; ln result.txt hard; cat hard
        exec 3< in.txt; echo reopened > /dev/fd/3; cat in.txt
        printf '#!/bin/sh\\necho ran' > tool; chmod +x tool; ./tool
        tar cf all.tar folder; mv folder moved; rm -r moved
        tar xf all.tar; find folder -type f | sort
    """
    assert in_trial("sh", "-c", script, cwd=home, machine="plain user").split() == [
        *("700", "realnew", "bare", "bare", "via", "reopened", "ran"),
        *("folder/__pycache__/mine", "folder/kept"),
    ]


def test_descriptors_raw_calls_and_sockets(home):
    code = """
        import ctypes, os, socket
        descriptor = os.open("result.txt", os.O_RDONLY)
        os.fchmod(descriptor, 0), os.utime(descriptor, (1, 1)), os.fchown(descriptor, -1, -1)
        unlinkat = 263 if os.uname().machine == "x86_64" else 35
        print(ctypes.CDLL(None).syscall(unlinkat, -100, b"in.txt", 0), os.path.exists("in.txt"))
        os.chdir("/tmp")
        server, client = socket.socket(socket.AF_UNIX), socket.socket(socket.AF_UNIX)
        server.bind("memguard-test.sock"), server.listen(), client.connect("memguard-test.sock")
    """
    assert python_in_trial(code, cwd=home, machine="plain user") == "0 False\n"
    assert not os.path.lexists("/tmp/memguard-test.sock")


def test_a_static_program(home, tmp_path_factory):
    program = tmp_path_factory.mktemp("static") / "copy"
    source = """#include <stdio.h>
        int main(void) { fputc(fgetc(fopen("in.txt", "r")), fopen("result.txt", "w")); }"""
    subprocess.run(["cc", "-static", "-xc", "-o", program, "-"], input=source.encode(), check=True)
    command = ["sh", "-c", f"{program} && cat result.txt"]
    assert in_trial(*command, cwd=home, samples={"in.txt": "sample"}) == "s"


def test_native_libraries_read_back_what_they_wrote(home):
    code = """
        import glob, os, sqlite3, h5py, numpy, polars, pyarrow.dataset, safetensors.numpy
        database = sqlite3.connect("real.db")
        database.execute("insert into t values(8)"), database.commit()
        print(database.execute("select sum(n) from t").fetchone()[0])
        frame = polars.DataFrame({"key": [1, 2], "n": [3, 4]})
        frame.write_parquet("folder/a.parquet"), frame.lazy().sink_parquet("folder/b.parquet")
        print(polars.read_parquet("folder/*.parquet").height)
        pyarrow.dataset.write_dataset(frame.to_arrow(), "parts", format="ipc", partitioning=["key"])
        print(pyarrow.dataset.dataset("parts", format="ipc").count_rows())
        with h5py.File("result.txt", "w") as file: file["n"] = [5]
        print(h5py.File("result.txt")["n"][0])
        safetensors.numpy.save_file({"n": numpy.array([6])}, "folder/kept")
        print(safetensors.numpy.load_file("folder/kept")["n"][0], len(glob.glob("folder/*")))
    """
    assert python_in_trial(code, cwd=home).split() == ["15", "4", "2", "5", "6", "4"]


def test_shared_memory_is_private_and_still_memory(home):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        Path(folder, "mine").write_text("real")
        before = state_of(Path(folder))
        script = f"cd {folder}; echo new >> mine; touch more; cat mine; ls; stat -f -c %T more"
        assert in_trial("sh", "-c", script, cwd=home) == "realnew\nmine\nmore\ntmpfs\n"
        assert state_of(Path(folder)) == before


@pytest.mark.parametrize("allows_writes", [False, True], ids=["protected", "allow_writes"])
def test_the_sample_is_found_by_every_name(home, allows_writes):
    code = """
        import glob, os
        here = os.getcwd()
        names = ["in.txt", f"{here}/in.txt", "alias", "other/../in.txt", *glob.glob("*/new")]
        print(*(open(name).read() for name in names), os.path.getsize("alias"))
        print(*os.listdir("other"), "result.txt" in os.listdir(), os.path.exists("result.txt"))
        os.chdir("folder"); print(open("new").read(), open("../alias").read())
        open("../in.txt", "w").write("the input itself is never written"), os.remove("new")
    """
    samples = {"in.txt": "s", "folder/new": "n", "result.txt": None}
    shown = python_in_trial(code, cwd=home, samples=samples, allows_writes=allows_writes)
    assert shown.splitlines() == ["s s s s n n 1", "new False False", "n s"]


def test_what_the_real_run_may_not_write_a_trial_may_not(tmp_path):
    (tmp_path / "locked").mkdir(0o555)
    (tmp_path / "fixed").touch(0o444)
    script = "for f in locked/new fixed; do (echo > $f) 2>/dev/null || echo refused; done"
    assert in_trial("sh", "-c", script, cwd=tmp_path, machine="plain user") == "refused\n" * 2
