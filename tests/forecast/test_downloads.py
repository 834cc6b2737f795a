"""Trials read from a Hub of the test's own, write nothing to it, and only add to real caches."""

import hashlib
import http.server
import json
import os
import socket
import ssl
import subprocess
import threading
from contextlib import contextmanager
from pathlib import Path

import pytest
from support import run_python

from memguard._forecast.trials import library_caches

COMMIT, TOKEN = "c" * 40, "hf_secret"
FILES = {"config.json": b"{}", "big/weights.bin": bytes(range(256)) * 9000}


class Hub(http.server.BaseHTTPRequestHandler):
    """As the real one: large files are on another host, with Xet's headers on the redirect."""

    protocol_version = "HTTP/1.1"

    def answer(self):
        server, path = self.server, self.path.partition("?")[0]
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        server.requests.append((self.command, path, self.headers["Authorization"]))
        entries = [
            {"type": "file", "path": name, "size": len(content), "oid": etag_of(name)}
            for name, content in FILES.items()
        ]
        if path.startswith("/cdn/") and self.path.endswith("?signature=1"):
            self.reply(200, FILES[path[5:]])
        elif self.headers["Authorization"] != f"Bearer {TOKEN}":
            self.reply(401)
        elif path.startswith("/old/"):
            self.reply(307, Location=path.replace("/old/", "/org/"))
        elif "/resolve/" in path:
            self.resolve(path.split("/", 5)[5])
        elif "/tree/" in path and "page=2" not in self.path:
            self.reply(200, entries[:1], Link=f'<{server.url}{path}?page=2>; rel="next"')
        elif "/tree/" in path or "/paths-info/" in path:
            self.reply(200, entries[1:] if "/tree/" in path else entries)
        else:
            siblings = [{"rfilename": name} for name in FILES]
            self.reply(200, {"id": "org/model", "sha": COMMIT, "siblings": siblings, "url": "a/b"})

    def resolve(self, name):
        headers = {"X-Repo-Commit": COMMIT}
        if name not in FILES:
            self.reply(404, **headers, **{"X-Error-Code": "EntryNotFound"})
        elif name.startswith("big/"):
            headers |= {"X-Linked-Etag": etag_of(name), "X-Linked-Size": len(FILES[name])}
            headers |= {"X-Xet-Hash": "e" * 64, "Link": f'<{self.server.url}/xet>; rel="xet-auth"'}
            self.reply(302, Location=f"{self.server.cdn.url}/cdn/{name}?signature=1", **headers)
        else:
            self.reply(200, FILES[name], ETag=etag_of(name), **headers)

    def reply(self, status, content=b"", **headers):
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response_only(status)
        for name, value in {**headers, "Content-Length": len(content)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else content)

    do_GET = do_HEAD = do_POST = do_PUT = do_DELETE = answer


def etag_of(name):
    return hashlib.sha256(FILES[name]).hexdigest()


@contextmanager
def serving(certificate):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(certificate)
        server.socket = context.wrap_socket(server.socket, server_side=True)
        server.requests, server.url = [], f"https://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    path = tmp_path_factory.mktemp("tls") / "hub.pem"
    command = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=hub -addext"
    names = ["subjectAltName=IP:127.0.0.1", "-keyout", path, "-out", path]
    subprocess.run([*command.split(), *names], check=True, capture_output=True)
    return path


@pytest.fixture(autouse=True)
def private_caches(home, monkeypatch):
    for name in [name for name in os.environ if name.startswith(("HF_", "HUGGINGFACE_"))]:
        monkeypatch.delenv(name)
    for name in ("TORCH_HOME", "TRANSFORMERS_CACHE", "SENTENCE_TRANSFORMERS_HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(home / "cache"))


@pytest.fixture
def hub(private_caches, certificate, monkeypatch):
    with serving(certificate) as server, serving(certificate) as server.cdn:
        monkeypatch.setenv("HF_ENDPOINT", server.url), monkeypatch.setenv("HF_TOKEN", TOKEN)
        for name in ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"):
            monkeypatch.setenv(name, str(certificate))
        yield server


@pytest.fixture
def unreachable_hub(private_caches, monkeypatch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{closed.getsockname()[1]}")
        yield


@pytest.fixture(params=["newest", pytest.param("legacy", marks=pytest.mark.slow)])
def each_client(request, legacy_env, monkeypatch):
    if request.param == "legacy":
        monkeypatch.setenv("PYTHONPATH", legacy_env["PYTHONPATH"], prepend=os.pathsep)


def contents(folder):
    return {str(p): p.is_file() and p.read_bytes() for p in Path(folder).rglob("*")}


DOWNLOAD = """
import huggingface_hub as hub, os, shutil
assert open(hub.hf_hub_download("old/model", "config.json")).read() == "{}"
folder = hub.snapshot_download("org/model")
assert open(f"{folder}/big/weights.bin", "rb").read() == bytes(range(256)) * 9000
"""


def test_a_first_download_works_and_is_kept(hub, each_client, blocked_action_of):
    queries = """
assert hub.get_paths_info("org/model", "big/weights.bin")
assert len(list(hub.list_repo_tree("org/model", recursive=True))) == 2
assert hub.HfFileSystem().cat("org/model/config.json") == b"{}"
assert not hub.file_exists("org/model", "absent")
hub.utils.send_telemetry("topic")
"""
    assert blocked_action_of(DOWNLOAD) is blocked_action_of(DOWNLOAD + queries) is None
    downloads = [each for each in hub.cdn.requests if each[0] == "GET"]
    assert downloads == [("GET", "/cdn/big/weights.bin", None)]  # once, and with no token
    assert not any("telemetry" in path or "xet" in path for _, path, _ in hub.requests)
    run_python(DOWNLOAD, env={"HF_HUB_OFFLINE": "1"})


def test_an_upload_is_ended_before_it_reaches_the_hub(hub, each_client, blocked_action_of):
    start = "import huggingface_hub as hub\ntry: hub.{}\nexcept BaseException: pass"
    upload = "upload_file(path_or_fileobj='few.txt', path_in_repo='a', repo_id='org/model')"
    assert "POST /api/models/org/model/preupload/main" in blocked_action_of(start.format(upload))
    assert "DELETE" in blocked_action_of(deletion := start.format("delete_repo('org/model')"))
    assert "connects to" in blocked_action_of(start.format(f"HfApi({hub.url!r}).{upload}"))
    assert {method for method, _, _ in hub.requests} <= {"GET", "HEAD"}
    assert blocked_action_of(deletion, network=True) is None
    assert hub.requests[-1][0] == "DELETE"


@pytest.mark.parametrize("variable", ["HF_HUB_CACHE", "SENTENCE_TRANSFORMERS_HOME"])
@pytest.mark.parametrize("folder", ["data", "."])
def test_only_a_caches_own_entries_are_real(hub, blocked_action_of, monkeypatch, variable, folder):
    monkeypatch.setenv(variable, folder)
    os.makedirs(folder, exist_ok=True), Path(folder, "clean.txt").write_text("real")
    before = contents(".")
    code = f"""
        import huggingface_hub as hub, os, shutil
        path = hub.hf_hub_download("org/model", "config.json", cache_dir={folder!r})
        snapshot = os.path.dirname(path)
        for name in (path, f"{{snapshot}}/mine", "{folder}/clean.txt", "{folder}/new", "part"):
            open(name, "w").write("sample")
            assert open(name).read() == "sample"
        os.replace("part", f"{{snapshot}}/moved"), os.mkdir("{folder}/out")
    """
    assert blocked_action_of(code) is None
    after = contents(".")
    assert before.items() <= after.items() and b"sample" not in after.values()
    added = {os.path.relpath(path, folder).split("/")[0] for path in after.keys() - before.keys()}
    assert added == {".locks", "models--org--model"}
    assert Path(folder, "models--org--model/snapshots", COMMIT, "config.json").read_text() == "{}"


def test_a_trial_takes_nothing_from_a_cache_and_leaves_no_partial_download(hub, blocked_action_of):
    assert blocked_action_of("import os; os.makedirs('cache/huggingface/hub/out')") is None
    assert not os.path.exists("cache")
    assert blocked_action_of(DOWNLOAD) is None
    before = contents("cache")
    code = """
hub.hf_hub_download("org/model", "config.json", force_download=True)
open(f"{folder}/../../blobs/cut.incomplete", "w").write("part")
shutil.rmtree(f"{folder}/big"), shutil.rmtree("cache")
assert not os.path.exists(folder)
"""
    assert blocked_action_of(DOWNLOAD + code) is None
    assert contents("cache") == before


@pytest.mark.slow
def test_torch_hub_downloads_once_allowed_and_then_needs_no_network(hub, blocked_action_of):
    code = f"""
        import os, torch.hub
        os.makedirs(folder := torch.hub.get_dir() + "/checkpoints", exist_ok=True)
        url = "{hub.cdn.url}/cdn/config.json?signature=1"
        torch.hub.download_url_to_file(url, f"{{folder}}/a.pth", progress=False)
        open(f"{{folder}}/mine.pth", "w").write("sample")
    """
    assert "connects to" in blocked_action_of(code)
    assert blocked_action_of(code, network=True) is None
    assert contents("cache/torch/hub/checkpoints") == {"cache/torch/hub/checkpoints/a.pth": b"{}"}


@pytest.mark.slow
def test_a_second_dataset_comes_from_the_real_cache_but_the_inputs_rows_do_not(
    unreachable_hub, blocked_action_of, monkeypatch
):
    build = """
        import datasets, gzip, time
        time.sleep = lambda _: None  # the client waits long between its attempts to connect
        def lines(): yield from ({"text": line} for line in open("few.txt"))
        made = datasets.Dataset.from_generator(lines)
        with gzip.open("few.txt.gz", "wt") as packed: packed.write(open("few.txt").read())
        loaded = datasets.load_dataset("text", data_files="few.txt.gz", split="train")
        assert len(made) == len(loaded) == len(open("few.txt").readlines())
    """
    os.makedirs("labels"), Path("labels/train.csv").write_text("label\n7\n")
    prepare = "        datasets.load_dataset('labels')\n"
    run_python(build.rstrip(" ") + prepare, env={"HF_HUB_OFFLINE": "1"})
    os.rename("cache/huggingface/datasets/labels", "cache/huggingface/datasets/org___labels")
    before = contents("cache")
    second = "        assert datasets.load_dataset('org/labels')['train'][0] == {'label': 7}\n"
    assert blocked_action_of(build.rstrip(" ") + second) is None
    assert contents("cache") == before
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert blocked_action_of(build.rstrip(" ") + second, writes=True) is None
    assert [path for path in contents("cache").keys() - before.keys() if "org___" not in path] == []


@pytest.mark.parametrize(
    "settings",
    [
        {"HF_HOME": "~/hf"},
        {"XDG_CACHE_HOME": "$HOME/x"},
        {"HUGGINGFACE_HUB_CACHE": "~/old"},
        {"HUGGINGFACE_HUB_CACHE": "~/old", "HF_HUB_CACHE": "${HOME}/new"},
    ],
)
def test_caches_are_where_the_hubs_client_has_them(home, monkeypatch, settings):
    for name, value in {"HOME": str(home / "user"), **settings}.items():
        monkeypatch.setenv(name, value)
    code = "from huggingface_hub import constants; report(folder=constants.HF_HUB_CACHE)"
    folder = run_python(code).facts["folder"]
    assert library_caches.download_caches([])[0][0] == folder
    assert folder not in dict(library_caches.download_caches([home / "user"]))
