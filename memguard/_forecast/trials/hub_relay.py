"""A loopback server through which trials can read from the Hugging Face Hub, but not write to it.

The tracer cannot see into TLS, so it could not tell a download from an upload. Trials get this
server as their HF_ENDPOINT instead. It holds no credentials: a token comes with each request.
"""

from __future__ import annotations

import http.client
import importlib
import logging
import os
import re
import secrets
import shutil
import socket
import ssl
import threading
import urllib.request
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from typing import Any
from urllib.parse import urljoin, urlsplit

_log = logging.getLogger("memguard")

_HUB = "https://huggingface.co"
_TIMEOUT_S = 60
_QUERY_BY_POST = re.compile(r"/api/\w+/([^/?]+/){1,2}paths-info/[^/?]+$")
_REDIRECTED = "/memguard-redirect/"
# Hop-by-hop headers, and Xet's. Those point to servers that the client would contact directly.
# Without them, it gets the same file through the Hub's redirect.
_DROPPED_HEADERS = re.compile(
    "host|connection|keep-alive|transfer-encoding|te|upgrade|proxy-.*|x-xet-.*", re.IGNORECASE
)


class HubRelay:
    def __init__(self) -> None:
        self.blocked_actions: list[str] = []  # the session consumes these
        hub = urlsplit(os.environ.get("HF_ENDPOINT") or _HUB)
        user, at, _ = hub.netloc.rpartition("@")
        self._hub = _origin(hub.geturl())
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port: int = self._listener.getsockname()[1]
        self.inode = os.fstat(self._listener.fileno()).st_ino
        self.endpoint = f"http://{user}{at}127.0.0.1:{self.port}{hub.path}"
        self._redirects: dict[str, str] = {}  # the URLs that the Hub has named, by our path
        self._opener: urllib.request.OpenerDirector | None = None
        self._has_answered = False
        threading.Thread(target=self._serve, name="memguard-hub-relay", daemon=True).start()

    def close(self) -> None:
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)  # which wakes the thread

    def _serve(self) -> None:
        with self._listener, suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                threading.Thread(target=self._handle, args=(client,), daemon=True).start()

    def _handle(self, client: socket.socket) -> None:
        with client, suppress(OSError, ValueError, http.client.HTTPException):
            _Handler(client, ("", 0), self)  # type: ignore[arg-type]

    def answer(self, request: BaseHTTPRequestHandler) -> None:
        method, path = request.command, request.path
        is_query = method == "POST" and _QUERY_BY_POST.search(path)
        if not path.startswith("/") or not (method in ("GET", "HEAD") or is_query):
            self.blocked_actions.append(
                f"sends {method} {path.partition('?')[0]} to the Hugging Face Hub"
            )
            while request.connection.recv(1 << 16):  # give no answer until the trial is ended
                pass
            return
        url = self._redirects.get(path, self._hub + path)
        headers = {k.lower(): v for k, v in request.headers.items() if _is_passed_on(k)}
        if not self._is_hub(url):
            headers = {k: v for k, v in headers.items() if k not in ("authorization", "cookie")}
        body = request.rfile.read(int(headers.get("content-length", 0))) if is_query else None
        try:
            response = self._open(urllib.request.Request(url, body, headers, method=method))
        except (OSError, http.client.HTTPException) as error:
            self._fail(request, error)
            return
        self._has_answered = True
        with response:
            request.send_response_only(response.status)
            for name, value in response.headers.items():
                if _is_passed_on(name):
                    request.send_header(name, self._relayed_header(name.lower(), value, url))
            request.end_headers()
            shutil.copyfileobj(response, request.wfile)

    def _fail(self, request: BaseHTTPRequestHandler, error: Exception) -> None:
        if self._has_answered:
            request.send_error(502, explain=str(error))  # clients retry after this
            return
        _log.warning(
            "memguard: %s cannot be reached (%s), so trials have only what is cached. If the build "
            "itself can reach it, pass allow_network=True (--allow-network).",
            *(self._hub, getattr(error, "reason", error)),
        )
        # Libraries fall back on their caches only if they cannot connect. So close the port, and
        # redirect the client to it.
        self.close()
        request.send_response_only(307)
        request.send_header("Location", request.path)
        request.end_headers()

    def _open(self, request: urllib.request.Request) -> Any:
        """Use the user's proxies. Redirects and errors are returned as responses."""
        if self._opener is None:
            opener = urllib.request.OpenerDirector()
            opener.add_handler(urllib.request.ProxyHandler())
            opener.add_handler(urllib.request.UnknownHandler())
            opener.add_handler(urllib.request.HTTPHandler())
            opener.add_handler(urllib.request.HTTPSHandler(context=_tls_context()))
            self._opener = opener
        return self._opener.open(request, timeout=_TIMEOUT_S)

    def _is_hub(self, url: str) -> bool:
        return _origin(url) in (self._hub, _HUB)  # a mirror may send clients to the Hub itself

    def _relayed_header(self, name: str, value: str, base: str) -> str:
        if name == "location":
            return self._relayed(value, base)
        if name == "link":
            return re.sub("(?<=<)[^>]+", lambda match: self._relayed(match[0], base), value)
        return value

    def _relayed(self, reference: str, base: str) -> str:
        """Point a URL here. Clients check if it is relative or on another host: keep that."""
        url = urljoin(base, reference)
        if _origin(url) == self._hub:
            path = urlsplit(url)._replace(scheme="", netloc="").geturl()
        else:
            self._redirects[path := _REDIRECTED + secrets.token_hex(16)] = url
        if not urlsplit(reference).netloc:
            return path
        return f"http://{'127.0.0.1' if self._is_hub(url) else 'localhost'}:{self.port}{path}"


class _Handler(BaseHTTPRequestHandler):
    server: Any

    def _answer(self) -> None:
        self.server.answer(self)

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = _answer

    def log_message(self, format: str, *arguments: Any) -> None:
        pass


def _is_passed_on(header: str) -> bool:
    return not _DROPPED_HEADERS.fullmatch(header)


def _origin(url: str) -> str:
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"


def _tls_context() -> ssl.SSLContext:
    """Trust what the Hub's clients trust: the system's authorities, and requests' bundle."""
    context = ssl.create_default_context()
    bundle = os.environ.get("REQUESTS_CA_BUNDLE") or os.environ.get("CURL_CA_BUNDLE")
    with suppress(ImportError, OSError):
        context.load_verify_locations(bundle or importlib.import_module("certifi").where())
    return context
