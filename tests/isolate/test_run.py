"""`memguard run`, mostly against the plain command in the same shell line."""

import os
import select
import shlex
import signal
import subprocess
import sys
from contextlib import suppress

import psutil
import pytest
from support import MIB, run_cli

RUN = [sys.executable, "-m", "memguard", "run"]
# The placeholder is an argument of `env`, which passes everything else on unchanged.
DOWNSIZED = [*RUN, "--downsize", "n=8", "--", "env", "-u", "UNSET_{n}"]
TIMEOUT_S = 60

LINES = {
    "status_and_arguments": """$RUN sh -c 'echo "$1"; exit 42' - '$HOME {x} [b] \udcff'""",
    "descriptors": "$RUN cat <(echo hi); $RUN sh -c 'echo x >&3; ls /proc/$$/fd' 3>log; cat log",
    "descriptor_above_the_limit": "exec 300< <(echo hi); ulimit -n 128; $RUN cat /dev/fd/300",
    "environment": "env -i PATH=$PATH PYTHONPATH=$PYTHONPATH LANG=C 'a b=\udcff' $RUN env",
    "locale_that_python_replaces": "LANG= LC_ALL= LC_CTYPE=C $RUN printenv LC_CTYPE",
    "dispositions": "env --ignore-signal=HUP,INT,CHLD --block-signal=USR1,TERM,CHLD "
    "$RUN grep -E 'Sig(Blk|Ign)' /proc/self/status",
    "broken_pipe": "$RUN yes | head -n 1; echo ${PIPESTATUS[0]}",
    "broken_pipe_of_both": "$RUN yes 2>&1 | head -n 1; echo ${PIPESTATUS[0]}",
    "closed_streams": "$RUN sh -c 'cd /proc/$$/fd; echo [0-9] >&5; exit 3' 5>&1 <&- >&- 2>&-",
    "no_shebang": "echo 'echo $1' > script; chmod +x script; $RUN ./script hi",
    "bytes_in_order": r"$RUN sh -c 'for n in 1 2 3; do echo o; printf \\377\\r >&2; done' 2>&1",
    "unread_stdin": "printf 'a\\nb\\n' | { $RUN sh -c 'read x'; cat; }",
    "helper_that_ends_later": "$RUN bash -c 'echo hi > >(sleep 0.2; cat)'",
    "death_by_signal": "exec $RUN sh -c 'kill -INT $$'",
    "crash": "ulimit -c 0; exec $RUN sh -c 'kill -SEGV $$'",
}


def shell(line, prefix, folder):
    env = {**os.environ, "RUN": " ".join(prefix)}
    done = subprocess.run(
        ["bash", "-c", line],
        cwd=folder,
        env=env,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        timeout=TIMEOUT_S,
    )
    return done.returncode, done.stdout, done.stderr


@pytest.mark.parametrize("prefix", [[*RUN, "--"], DOWNSIZED], ids=["run", "downsize"])
@pytest.mark.parametrize("name", LINES)
def test_it_behaves_as_the_plain_command(name, prefix, tmp_path):
    plain = shell(LINES[name], ["env"], tmp_path)
    assert (plain[1] or plain[0] < 0) and not plain[2]
    assert shell(LINES[name], prefix, tmp_path) == plain


@pytest.mark.parametrize(("name", "status"), [("missing", 127), (".", 126), ("file/x", 126)])
def test_a_command_that_cannot_start(name, status, tmp_path):
    (tmp_path / "file").touch()
    outcome = run_cli("run", "--", f"./{name}", cwd=tmp_path)
    assert (outcome.status, f"cannot run ./{name}" in outcome.stderr) == (status, True)


def test_it_stops_a_command_at_the_budget():
    grow = "import time; x = [(b'x' * 2**20, time.sleep(0.0005)) for _ in range(900)]"
    outcome = run_cli("run", "--budget", "200MB", "--", sys.executable, "-c", grow, measure=True)
    assert outcome.status == 125
    assert outcome.peak_bytes < 250 * MIB  # with memguard's own processes
    assert "200 MiB" in outcome.stderr


@pytest.fixture
def start():
    """Starts `memguard run` as a job of its own, with pipes to the command."""
    started = []

    def job(*command):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
        started.append(psutil.Popen([*RUN, "--", *command], start_new_session=True, **pipes))
        return started[-1]

    yield job
    for process in started:
        with process, suppress(psutil.Error):
            process.kill()


def next_line(process):
    assert select.select([process.stdout], [], [], TIMEOUT_S)[0]
    return process.stdout.readline().strip()


# A real-time signal is queued, so a second delivery cannot hide in the first.
ECHO_SIGNALS = """
import os, signal, sys
if sys.argv[1] == "own_group": os.setpgid(0, 0)
signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
print("ready", flush=True)
while True: print(int(signal.sigwait(signal.valid_signals())), flush=True)
"""


@pytest.mark.parametrize("group", ["same_group", "own_group"])
@pytest.mark.parametrize("send", [os.killpg, os.kill])
def test_each_signal_arrives_once(send, group, start):
    process = start(sys.executable, "-c", ECHO_SIGNALS, group)
    assert next_line(process) == b"ready"
    names = "INT TERM HUP QUIT USR1 ALRM WINCH TSTP RTMIN RTMAX"
    for number in (signal.Signals[f"SIG{name}"] for name in names.split()):
        send(process.pid, number)
        assert int(next_line(process)) == number


def test_a_stream_that_the_command_closes_is_closed(start):
    assert next_line(start("sh", "-c", "exec >&-; read x")) == b""


@pytest.mark.parametrize("send", [os.killpg, os.kill])
def test_sigkill_leaves_no_orphan(send, start):
    process = start("sh", "-c", "(setsid sh -c 'echo ready; exec sleep 99' &); read x")
    assert next_line(process) == b"ready"
    send(process.pid, signal.SIGKILL)
    assert next_line(process) == b""  # each holder of the pipe has gone


def test_what_is_left_running_is_ended_with_a_notice(tmp_path):
    status, _, errors = shell("$RUN sh -c 'sleep 99 &'", RUN, tmp_path)
    assert (status, b"ended 1 process" in errors) == (0, True)


def test_it_is_suspended_and_resumed_with_the_command(start):
    process = start("sh", "-c", "echo $$; kill -STOP $$; echo again; kill -STOP $$; exit 7")
    pid = int(next_line(process))
    assert os.WIFSTOPPED(os.waitpid(process.pid, os.WUNTRACED)[1])
    process.send_signal(signal.SIGCONT)
    assert next_line(process) == b"again"
    assert os.WIFSTOPPED(os.waitpid(process.pid, os.WUNTRACED)[1])
    os.kill(pid, signal.SIGCONT)
    assert process.wait(TIMEOUT_S) == 7


START_A_GROUP = "import os, sys; os.setpgid(0, 0); os.execvp(sys.argv[1], sys.argv[1:])"


class Terminal:
    """An interactive shell, with job control."""

    def __init__(self):
        self._ours, theirs = os.openpty()
        command = ["setsid", "-c", "bash", "--norc", "--noediting", "+o", "history", "-i"]
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
        self._shell = subprocess.Popen(command, env={**os.environ, "PS1": "prompt>"}, **streams)
        os.close(theirs)
        self.type("stty -echo cols 91 rows 17; echo $((6 * 7))\n", until=b"42\r\nprompt>")

    def type(self, keys, until=b"prompt>"):
        os.write(self._ours, keys.encode())
        shown = b""
        while not shown.endswith(until):
            assert select.select([self._ours], [], [], TIMEOUT_S)[0], shown
            shown += os.read(self._ours, 1)
        return shown

    def close(self):
        os.close(self._ours)
        self._shell.wait(TIMEOUT_S)


@pytest.fixture
def terminal():
    opened = Terminal()
    yield opened
    opened.close()


@pytest.mark.parametrize(
    "prefix",
    [["env"], [*RUN, "--"], DOWNSIZED, [*RUN, "--", sys.executable, "-c", START_A_GROUP]],
    ids=["plain", "run", "downsize", "own_group"],
)
def test_a_terminal_and_its_job_control(prefix, terminal):
    code = "stty size <&2 >&2; while read x; do echo got $x; done"
    assert terminal.type(f"{shlex.join(prefix)} sh -c '{code}'\n", b"\n") == b"17 91\r\n"
    assert terminal.type("one\n", b"\n") == b"got one\r\n"
    assert b"Stopped" in terminal.type("\x1a")
    assert terminal.type("echo $?\n") == b"148\r\nprompt>"
    terminal.type("fg\n", b"\n")
    assert terminal.type("two\n", b"\n") == b"got two\r\n"
    terminal.type("\x03")
    assert terminal.type("echo $?\n") == b"130\r\nprompt>"


# The command reads before it has the terminal. That suspension is handled only after its exit.
LATE_STATUS = """
import os, time
from memguard._isolate.proxy import CommandProxy
from memguard._process.child import Child
def on_stop(number):
    proxy.lend_terminal()
    print("lent", flush=True)
    while os.path.exists(f"/proc/{child.pid}"): time.sleep(0.01)
    proxy.on_stop(number)
proxy = CommandProxy()
child = Child(COMMAND, inheritance=proxy.inheritance, on_stop=on_stop)
proxy.attach(child)
while (status := child.wait(1)) is None: pass
proxy.attach(None)
raise SystemExit(status)
"""


def test_it_is_not_suspended_for_a_command_that_has_ended(terminal, tmp_path):
    command = [sys.executable, "-c", START_A_GROUP, "sh", "-c", "read x; exit $x"]
    (script := tmp_path / "late.py").write_text(f"COMMAND = {command!r}{LATE_STATUS}")
    terminal.type(f"{shlex.join([sys.executable, str(script)])}\n", b"lent\r\n")
    terminal.type("7\n")
    assert terminal.type("echo $?\n") == b"7\r\nprompt>"


def test_it_downsizes_a_declared_placeholder():
    code = "import sys, time; x = [b'x' * 2**20 for _ in range(int(sys.argv[1]))]; print(len(x))"
    options = ["--budget", "150MB", "--downsize", "batch=1600"]
    outcome = run_cli("run", *options, "--", sys.executable, "-c", code, "{batch}")
    assert (outcome.status, outcome.stdout) == (0, "60\n")
    assert "Trying batch=534" in outcome.stderr


@pytest.mark.parametrize(
    ("mode", "options", "is_refused"),
    [("w", [], False), ("a", [], True), ("a", ["--no-check"], False)],
)
def test_a_retry_may_not_add_to_what_a_failed_attempt_wrote(mode, options, is_refused, tmp_path):
    code = f"""import sys
with open("rows.txt", {mode!r}) as out: out.write("row\\n" * (100 // int(sys.argv[1])))
if int(sys.argv[1]) > 10: raise MemoryError"""
    (tmp_path / "prep.py").write_text(code)
    job = ["--downsize", "n=16", "--", sys.executable, "prep.py", "{n}"]
    outcome = run_cli("run", *options, *job, cwd=tmp_path)
    assert bool(outcome.status) == is_refused, outcome.stderr
    assert ("has added to" in outcome.stderr) == is_refused


@pytest.mark.parametrize(
    ("error", "status"),
    [("MemoryError", 0), ("OSError(12, 'no')", 0), ("ValueError('out of memory')", 1)],
)
def test_it_retries_only_a_memory_error(error, status):
    code = f"if {{n}} > 10: raise {error}"
    assert run_cli("run", "--downsize", "n=16", sys.executable, "-c", code).status == status


@pytest.mark.parametrize(
    ("line", "status", "shown"),
    [
        ("{ read header; $RUN sh job {n} - cat; } < in", 0, b"3\n"),
        ("cat in | $RUN sh job {n} /dev/null true; exit", 125, b""),
        ("$RUN sh job {n} <(cat in) true < in", 125, b""),
        (
            "cat in | $RUN sh -c '[ {n} = 8 ] && echo MemoryError >&2 && exit 1; cat'",
            0,
            b"1\n2\n3\n",
        ),
    ],
    ids=["file", "pipe", "substitution", "pipe_not_yet_read"],
)
def test_a_retry_reads_all_of_its_input_or_is_refused(line, status, shown, tmp_path):
    (tmp_path / "in").write_text("1\n2\n3\n")
    (tmp_path / "job").write_text(
        "read row; [ $2 = - ] || cat $2 > seen; [ $1 = 8 ] && echo MemoryError >&2 && exit 1; $3"
    )
    outcome = shell(line, [*RUN, "--downsize", "n=8", "--"], tmp_path)
    assert outcome[:2] == (status, shown)
    assert (b"not run again" in outcome[2]) == bool(status)


@pytest.mark.parametrize(
    ("write", "target", "shown"),
    [
        ("echo {n}", "> out; cat out", b"3\n"),
        ("echo {n}", "| cat", b"3\n"),
        ("head -c 70000000 /dev/zero", "| wc -c", b"70000000\n"),
    ],
)
def test_a_failed_attempts_output_is_not_repeated(write, target, shown, tmp_path):
    line = f"$RUN sh -c '{write}; [ {{n}} != 8 ] || {{ echo MemoryError >&2; exit 1; }}' {target}"
    _, out, errors = shell(line, [*RUN, "--downsize", "n=8", "--"], tmp_path)[:3]
    assert (out, b"not run again" in errors) == (shown, "head" in write)
