"""A trial reaches no server or process that it did not start, and its own keep working."""

import ctypes
import http.server
import json
import os
import random
import resource
import select
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import uuid
from contextlib import ExitStack, suppress
from ipaddress import ip_address
from multiprocessing import Manager
from pathlib import Path
from unittest import mock

import pytest
from support import MIB, run_cli, run_python

import memguard
from memguard._forecast.trials.tracer import changes, internet
from memguard._forecast.trials.tracer.blocked import Blocked

libc = ctypes.CDLL(None, use_errno=True)

# The build swallows every error, and has `s` and `to`.
SENDER = """
import ctypes, os, socket, struct
def sendmmsg():
    packed = socket.inet_aton(to[0])
    name = ctypes.create_string_buffer(b"\\2\\0" + to[1].to_bytes(2, "big") + packed, 16)
    part = ctypes.create_string_buffer(struct.pack("PN", ctypes.addressof(name), 1))
    fields = ctypes.addressof(name), 16, ctypes.addressof(part), 1
    message = ctypes.create_string_buffer(struct.pack("PIPN", *fields), 64)
    ctypes.CDLL(None).sendmmsg(s.fileno(), message, 1, 0)
s, to = socket.socket({family}, {kind}), {to!r}
try: {send}
except BaseException: pass
"""
V4, V6, UNIX = socket.AF_INET, socket.AF_INET6, socket.AF_UNIX
STREAM, DATAGRAM = socket.SOCK_STREAM, socket.SOCK_DGRAM
CONNECT, WRITE = "s.connect(to)", "s.connect(to); os.write(s.fileno(), b'x')"
SENDTO, SENDMSG = "s.sendto(b'x', to)", "s.sendmsg([b'x'], [], 0, to)"
WAYS = {
    "tcp": (V4, STREAM, CONNECT),
    "tcp, not blocking": (V4, STREAM, "s.setblocking(False); s.connect_ex(to)"),
    "tcp, by 0.0.0.0": (V4, STREAM, "s.connect(('0.0.0.0', to[1]))"),
    "tcp, mapped": (V4, STREAM, "socket.socket(10).connect(('::ffff:127.0.0.1', to[1]))"),
    "tcp, beside its own": (
        *(V4, STREAM),
        "own = socket.create_server(('127.0.0.2', to[1])); s.connect(to)",
    ),
    "tcp, fast open": (V4, STREAM, "s.sendto(b'x', socket.MSG_FASTOPEN, to)"),
    "tcp, a program": (V4, STREAM, "os.system(f'env -i bash -c \": >/dev/tcp/{to[0]}/{to[1]}\"')"),
    "tcp6": (V6, STREAM, CONNECT),
    "udp, write": (V4, DATAGRAM, WRITE),
    "udp6, write": (V6, DATAGRAM, WRITE),
    "udp, sendto": (V4, DATAGRAM, SENDTO),
    "udp, sendmsg": (V4, DATAGRAM, SENDMSG),
    "udp, sendmmsg": (V4, DATAGRAM, "sendmmsg()"),
    "path": (UNIX, STREAM, CONNECT),
    "path, by a link": (UNIX, STREAM, "os.symlink(to, 'link'); s.connect('link')"),
    "path, renamed": (UNIX, STREAM, "os.rename(to, 'moved'); s.connect('moved')"),
    "path, sendto": (UNIX, DATAGRAM, SENDTO),
    "path, sendmsg": (UNIX, DATAGRAM, SENDMSG),
    "abstract": (UNIX, STREAM, CONNECT),
    "abstract, after a bind that failed": (
        *(UNIX, STREAM),
        "ctypes.CDLL(None).bind(s.fileno(), b'\\1\\0' + to.encode(), 2 + len(to)); s.connect(to)",
    ),
    "abstract, sendto": (UNIX, DATAGRAM, SENDTO),
}


def has_news(reader, timeout_s=0):
    return bool(select.select([reader], [], [], timeout_s)[0])


def serve(family, kind, address):
    server = socket.socket(family, kind)
    server.bind(address)
    if kind == STREAM:
        server.listen()
    return server


@pytest.mark.parametrize("way", WAYS)
def test_no_socket_outside_is_reached_unless_that_is_allowed(blocked_action_of, way):
    family, kind, send = WAYS[way]
    name = f"\0{uuid.uuid4()}" if "abstract" in way else "server"
    with serve(family, kind, {V4: ("127.0.0.1", 0), V6: ("::1", 0), UNIX: name}[family]) as server:
        to = name if family == UNIX else server.getsockname()[:2]
        code = SENDER.format(family=int(family), kind=int(kind), to=to, send=send)
        action = blocked_action_of(code)
        assert "socket" in action if family == UNIX else f":{to[1]}" in action
        assert not has_news(server)
        assert blocked_action_of(code, network=True) is None
        assert has_news(server, 5)


def test_allow_writes_opens_no_socket_and_keeps_the_trials_own(blocked_action_of):
    code = """
        import socket
        own = socket.create_server("own", family=socket.AF_UNIX)
        for name in ("own", "server"): socket.socket(socket.AF_UNIX).connect(name)
    """
    with serve(UNIX, STREAM, "server") as server:
        assert blocked_action_of(code, writes=True).endswith("/server")
        assert not has_news(server)


def test_a_build_that_waits_for_an_answer_or_tries_again_is_ended(blocked_action_of):
    with serve(V4, DATAGRAM, ("127.0.0.1", 0)) as udp, serve(V4, STREAM, ("127.0.0.1", 0)) as tcp:
        code = f"import socket; s = socket.socket(2, 2); s.connect({udp.getsockname()})\n"
        assert "datagram" in blocked_action_of(code + "s.send(b'x'), s.recv(1)")
        port = tcp.getsockname()[1]
        code = f"""
            import contextlib, socket
            while True:
                with contextlib.suppress(OSError): socket.create_connection(("localhost", {port}))
        """
        assert blocked_action_of(code) == f"connects to 127.0.0.1:{port} (localhost)"


def test_a_closed_port_counts_as_blocked_unless_the_trial_comes_to_listen_there(blocked_action_of):
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        code = (
            f"import socket\nto = {holder.getsockname()}\nassert socket.socket().connect_ex(to)\n"
        )
        assert "connects to" in blocked_action_of(code)
        assert not blocked_action_of(
            code + "s = socket.create_server(to); socket.create_connection(to)"
        )


def test_a_trials_server_answers_no_client_from_outside(blocked_action_of):
    name, received, done = f"\0{uuid.uuid4()}", [], threading.Event()

    def call():
        while not done.wait(0.01):
            with socket.socket(UNIX) as client, suppress(OSError):
                client.connect(name)
                received.append(client.recv(9))

    code = f"""
        import socket
        server = socket.create_server({name!r}, family=socket.AF_UNIX)
        server.accept()[0].send(b"sample")
    """
    (thread := threading.Thread(target=call)).start()
    try:
        assert blocked_action_of(code) == "accepts a connection"
    finally:
        done.set(), thread.join()
    assert not any(received)


def test_a_port_shared_with_an_outside_server_is_blocked(blocked_action_of):
    with socket.create_server(("127.0.0.1", 0), reuse_port=True) as server:
        code = f"import socket\nto = {server.getsockname()}\n"
        code += "own = socket.create_server(to, reuse_port=True); socket.create_connection(to)"
        assert blocked_action_of(code)
        assert not has_news(server)


def test_random_sockets_of_its_own_work_in_a_trial(blocked_action_of):
    code = """
        import os, random, socket
        randomly = random.Random(1)
        for number in range(150):
            family, address = randomly.choice([
                (2, ("127.0.0.1", 0)), (2, ("127.0.0.9", 0)), (10, ("::1", 0)), (1, ""),
                (1, f"\\0own{os.getpid()}\\0 {number}"), (1, f"{number}".ljust(60, "x")),
                (1, os.path.abspath(f"{number}")),
            ])
            kind = randomly.choice([socket.SOCK_STREAM, socket.SOCK_DGRAM])
            server, client = socket.socket(family, kind), socket.socket(family, kind)
            server.bind(address), server.settimeout(9)
            to = address if family == 1 and address else server.getsockname()
            if kind == socket.SOCK_STREAM:
                server.listen(), client.connect(to), client.sendmsg([b"x"])
                server = server.accept()[0]
            else:
                randomly.choice([
                    lambda: (client.connect(to), client.send(b"x")),
                    lambda: client.sendto(b"x", to),
                    lambda: client.sendmsg([b"x"], [], 0, to),
                ])()
            content, sender = server.recvfrom(9)
            assert content == b"x"
            if kind == socket.SOCK_DGRAM and family != 1:
                server.sendto(b"y", sender)
                assert client.recv(9) == b"y"
    """
    assert blocked_action_of(code) is None


def test_harmless_probes_cost_nothing_and_send_nothing(blocked_action_of, monkeypatch):
    monkeypatch.setenv("DISPLAY", ":99")
    with serve(V4, DATAGRAM, ("127.0.0.2", 0)) as server, socket.socket(V4, DATAGRAM) as probe:
        probe.connect(server.getsockname())
        os.mkdir("pulse")
        code = f"""
            import getpass, os, socket, psutil
            s = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
            s.connect({server.getsockname()})
            assert s.getsockname()[0] == {probe.getsockname()[0]!r}
            socket.getaddrinfo("localhost", 80), getpass.getuser(), psutil.net_if_addrs()
            assert psutil.pid_exists({os.getpid()}) and "DISPLAY" not in os.environ
            for name in ("absent", "\\0absent{os.getpid()}", "pulse/native"):
                assert socket.socket(socket.AF_UNIX).connect_ex(name)
        """
        with serve(UNIX, STREAM, "pulse/native") as optional:
            assert blocked_action_of(code) is None
            assert not has_news(server) and not has_news(optional)


def test_only_the_systems_name_servers_may_be_asked():
    text = "# nameserver 127.0.0.4\nsearch x\nnameserver 127.0.0.5\nnameserver\nnameserver ::1%lo\n"
    policy = internet.Internet(set(), internet.name_servers(text), 0)
    for host in ("127.0.0.5", "::1"):
        target = internet.Endpoint(ip_address(host), 53)
        assert policy.route_datagrams(os.getpid(), target, True) == target
    with serve(V4, DATAGRAM, ("127.0.0.5", 0)) as server, pytest.raises(Blocked):
        target = internet.Endpoint(ip_address("127.0.0.5"), server.getsockname()[1])
        policy.route_datagrams(os.getpid(), target, True)


def test_a_pipe_outside_is_neither_written_nor_drained(blocked_action_of):
    os.mkfifo("pipe")
    with open("pipe", "r+b", buffering=0) as pipe:
        pipe.write(b"real")
        assert "/pipe" in blocked_action_of("open('pipe', 'w').write('sample')")
        assert "/pipe" in blocked_action_of("open('pipe', 'rb', 0).read(2)", writes=True)
        assert pipe.read(99) == b"real"
    reading, writing = os.pipe()
    with open(reading, "rb"), open(writing, "wb"):
        assert blocked_action_of(f"open('/proc/{os.getpid()}/fd/{writing}', 'w').write('sample')")
        assert not has_news(reading)
    own = "mkfifo own; echo a > own & cat own <(echo b) > /dev/stdout"
    assert not blocked_action_of(
        f"import subprocess; subprocess.check_call(['bash', '-ec', {own!r}])"
    )


def test_no_process_outside_is_signalled_or_changed(blocked_action_of):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, start_new_session=True) as other:

        def state():
            limit = resource.prlimit(other.pid, resource.RLIMIT_NOFILE)
            score = Path(f"/proc/{other.pid}/oom_score_adj").read_text()
            return other.poll(), os.getpriority(0, other.pid), limit, score

        before, start = state(), f"import os, resource, signal; pid = {other.pid}\n"
        for action in (
            "os.kill(pid, 15)",
            "os.killpg(pid, 15)",
            "os.system(f'kill {pid}')",
            "signal.pidfd_send_signal(os.pidfd_open(pid), 15)",
            "os.setpriority(0, pid, 19)",
            "resource.prlimit(pid, resource.RLIMIT_NOFILE, (9, 9))",
        ):
            assert f"process {other.pid}" in blocked_action_of(start + action)
        blocked_action_of(start + "open(f'/proc/{pid}/oom_score_adj', 'w').write('900')")
        assert state() == before
        assert blocked_action_of(start + "os.kill(pid, 15)", network=True) is None
        assert other.wait(9) == -signal.SIGTERM


def test_a_signal_to_the_trials_process_group_spares_its_caller(home):
    code = """
        import os, signal, subprocess
        os.setsid()
        def build(path):
            child, ended = subprocess.Popen(["sleep", "60"]), subprocess.Popen(["true"])
            os.waitid(os.P_PID, ended.pid, os.WEXITED | os.WNOWAIT), os.kill(ended.pid, 15)
            signal.signal(signal.SIGTERM, signal.SIG_IGN), os.kill(0, signal.SIGTERM)
            assert child.wait() == -15 and open(path).read()
        report(verdict=memguard.estimate(build, "in.txt").verdict)
    """
    assert run_python(code).facts == {"verdict": "fits"}


def test_system_v_objects_and_queues_are_the_trials_own_or_blocked(blocked_action_of, trials_of):
    key, name = random.SystemRandom().getrandbits(30), f"/{uuid.uuid4()}".encode()
    start = f"import ctypes, os; c, key, name = ctypes.CDLL(None), {key}, {name}\n"
    with ExitStack() as stack:
        queue, memory = libc.msgget(key, 0o3600), libc.shmget(key, 4096, 0o3600)
        stack.callback(libc.msgctl, queue, 0, None), stack.callback(libc.shmctl, memory, 0, None)
        posix = libc.mq_open(name, os.O_CREAT | os.O_RDWR, 0o600, None)
        stack.callback(libc.mq_unlink, name), stack.callback(os.close, posix)
        for action in (
            "c.msgsnd(c.msgget(key, 0o1600), b'\\1' + bytes(8), 1, 0)",
            f"c.msgsnd({queue}, b'\\1' + bytes(8), 1, 0)",
            f"c.shmat({memory}, None, 0)",
            f"c.shmctl({memory}, 0, None)",
            "c.mq_send(c.mq_open(name, os.O_WRONLY), b'x', 1, 0)",
            "c.mq_unlink(name)",
        ):
            assert blocked_action_of(start + action), action
        assert libc.msgrcv(queue, ctypes.create_string_buffer(16), 8, 0, 0o4000) == -1
        assert libc.shmget(key, 0, 0) == memory and not has_news(posix)
    own = """
assert not c.msgsnd(c.msgget(key, 0o3600), b"\\1" + bytes(8), 1, 0)
assert c.shmat(c.shmget(key, 4096, 0o3600), None, 0) != -1 and c.semget(key, 1, 0o3600) >= 0
assert c.mq_open(name, os.O_CREAT | os.O_EXCL, 0o600, None) >= 0 <= c.mq_open(name, 0)
import time; time.sleep(0.2)
open("few.txt").read()
"""
    assert not any(run.blocked for run in trials_of(start + own, 2))
    left = (
        libc.msgget(key, 0),
        libc.shmget(key, 0, 0),
        libc.semget(key, 0, 0),
        libc.mq_open(name, 0),
    )
    assert left == (-1,) * 4


@pytest.fixture
def store():
    """A server, whose `puts` has the size of each upload."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_PUT(self):
            server.puts.append(len(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response_only(204), self.end_headers()

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.puts, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


UPLOAD = """
import contextlib, urllib.request
rows = [line.encode() * 40 for line in open("in.txt")]
with contextlib.suppress({errors}):
    urllib.request.urlopen(urllib.request.Request({url!r}, b"%d" % len(rows), method="PUT"))
"""


def test_a_script_that_uploads_gets_its_figure_but_no_verdict(home, store):
    Path("prep.py").write_text(UPLOAD.format(errors="", url=f"{store.url}/key"))
    command = ["--json", "in.txt", "--", sys.executable, "prep.py"]
    outcome = run_cli("estimate", *command)
    found = json.loads(outcome.stdout)
    assert (outcome.status, found["verdict"], store.puts) == (4, "unknown", [])
    assert f"connects to 127.0.0.1:{store.server_port}" in found["reason"]
    assert "--allow-network" in found["reason"]
    assert float(found["reason"].split("about ")[1].split(" MiB")[0]) == pytest.approx(
        140, rel=0.15
    )
    assert run_cli("estimate", "--allow-network", *command).status == 0
    assert store.puts


def test_a_swallowed_upload_through_a_proxy_never_fits(home, store, monkeypatch):
    monkeypatch.setenv("http_proxy", store.url)
    code = UPLOAD.format(errors="BaseException", url="http://127.0.0.2/key")
    found = memguard.estimate(lambda: exec(code, {}), "in.txt", progress=False)
    assert (found.verdict, found.peak, store.puts) == ("unknown", None, [])
    assert "allow_network=True" in str(found)


def test_a_pickled_proxy_does_not_reach_the_callers_manager(home):
    with Manager() as manager:
        sizes = manager.list()
        found = memguard.estimate(lambda n: sizes.append(n), 10**6, progress=False)
        assert (found.verdict, list(sizes)) == ("unknown", [])
    assert "allow_network" in found.reason


@pytest.mark.slow
def test_a_running_dask_cluster_is_not_reached_and_the_builds_own_works(home, blocked_action_of):
    from distributed import LocalCluster

    Path("result").write_text("real")
    options = {"n_workers": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    code = """
        import distributed, pathlib
        if __name__ == "__main__":
            with distributed.Client({cluster}) as client:
                path = pathlib.Path("result").absolute()
                client.submit(path.write_text, "sample").result()
            assert path.read_text() == "sample"
    """
    with LocalCluster(processes=False, protocol="tcp", **options) as cluster:
        assert "connects to" in blocked_action_of(
            code.format(cluster=repr(cluster.scheduler_address))
        )
    assert blocked_action_of(code.format(cluster=f"distributed.LocalCluster(**{options})")) is None
    assert Path("result").read_text() == "real"


@pytest.mark.slow
def test_a_manager_and_a_data_loader_work_under_the_longest_tmpdir(blocked_action_of, monkeypatch):
    with tempfile.TemporaryDirectory(dir="/tmp") as top:
        os.mkdir(folder := f"{top}/".ljust(72, "x"))  # multiprocessing adds 32, of 107
        Path(folder, "staged").write_text("real")
        monkeypatch.setenv("TMPDIR", folder), monkeypatch.setattr(tempfile, "tempdir", folder)
        code = """
            import multiprocessing, os, torch
            assert open(os.environ["TMPDIR"] + "/staged").read() == "real"
            with multiprocessing.Manager() as manager:
                assert manager.list([1])[0] == 1
            loader = torch.utils.data.DataLoader(torch.arange(8), 2, num_workers=2)
            assert sum(batch.sum() for batch in loader) == 28
        """
        assert blocked_action_of(code) is None
        assert os.listdir(folder) == ["staged"]


def test_a_sparse_file_is_changed_in_a_copy_that_keeps_its_holes(blocked_action_of):
    with open("sparse", "wb") as file:
        file.write(b"head"), file.seek(1 << 39), file.write(b"middle"), file.truncate(1 << 40)
    code = f"""
        import os
        with open("sparse", "r+b") as file:
            assert file.read(5) == b"head\\0" and file.seek(0, 2) == 1 << 40
            file.seek(1 << 39), file.write(b"M"), file.seek(-2, 1)
            assert file.read(8) == b"\\0Middle\\0"
        assert os.stat("sparse").st_blocks * 512 < {MIB}
    """
    assert blocked_action_of(code) is None
    with open("sparse", "rb") as file:
        assert os.pread(file.fileno(), 6, 1 << 39) == b"middle"
    os.remove("sparse")


def test_a_file_with_no_space_for_its_copy_ends_the_trial(home, monkeypatch):
    """An error could be swallowed, and the build's work skipped."""
    monkeypatch.setattr(os, "statvfs", lambda _: mock.Mock(f_bavail=1000, f_frsize=4096))
    with pytest.raises(Blocked) as caught:
        changes._copy("in.txt", f"{home}/copy", os.stat("in.txt"), True)
    assert caught.value.fields["option"] == "allow_writes"


def test_a_crash_leaves_no_core_file(blocked_action_of):
    limit = resource.getrlimit(resource.RLIMIT_CORE)
    resource.setrlimit(resource.RLIMIT_CORE, (limit[1], limit[1]))
    try:
        blocked_action_of("import resource; assert not resource.getrlimit(resource.RLIMIT_CORE)[0]")
    finally:
        resource.setrlimit(resource.RLIMIT_CORE, limit)
