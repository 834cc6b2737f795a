"""A real Jupyter kernel, and a cell's outputs as a notebook would show them."""

import functools
import os
import re
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field

import psutil
from jupyter_client.manager import start_new_kernel
from support import SAFETY_LIMIT_BYTES


@dataclass
class Outputs:
    text: str = ""
    value: str | None = None
    error: str | None = None
    traceback: str = ""
    html: list = field(default_factory=list)  # all that was sent, in order
    shown: list = field(default_factory=list)  # what is left on screen: [kind, content, display id]
    _clears_next: bool = False

    def add(self, kind, content):
        data, place = content.get("data"), content.get("transient", {}).get("display_id")
        if kind == "clear_output":
            self._clears_next = content["wait"]
            self.shown = self.shown if content["wait"] else []
        elif kind == "update_display_data":
            self.shown = [[k, data if at == place else old, at] for k, old, at in self.shown]
        elif kind in ("stream", "error", "execute_result", "display_data"):
            self.shown, self._clears_next = [] if self._clears_next else self.shown, False
            self._append(content.get("name", kind), content.get("text", data), place)
        if kind == "stream":
            self.text += content["text"]
        elif kind == "error":
            self.error = content["ename"]
            self.traceback = re.sub(r"\x1b\[[\d;]*m", "", "\n".join(content["traceback"]))
        elif kind in ("execute_result", "display_data", "update_display_data"):
            self.html += filter(None, [data.get("text/html")])
            self.value = data["text/plain"] if kind == "execute_result" else self.value

    def _append(self, kind, content, place):
        if kind.startswith("std") and self.shown and self.shown[-1][0] == kind:
            self.shown[-1][1] += content
        else:
            self.shown.append([kind, content, place])

    @property
    def users(self):
        """What is on screen, without memguard's own line."""
        return [
            (kind, content)
            for kind, content, _ in self.shown
            if kind != "display_data"
            or not content.get("text/plain", "memguard: ").startswith("memguard: ")
        ]


class Kernel:
    def __init__(self, env, folder):
        self.folder = folder
        self.manager, self.client = start_new_kernel(env={**os.environ, **env}, cwd=str(folder))
        self.process = psutil.Process(int(self.run("import os, time; os.getpid()").value))
        threading.Thread(target=self._kill_if_it_runs_away, daemon=True).start()

    def _kill_if_it_runs_away(self):
        with suppress(psutil.Error):
            while self.used_bytes() < SAFETY_LIMIT_BYTES:
                time.sleep(0.05)
            self.process.kill()

    def run(self, code, on_text=None, on_update=None):
        found = Outputs()

        def collect(message):
            found.add(message["msg_type"], message["content"])
            if message["msg_type"] == "stream" and on_text:
                on_text()
            elif message["msg_type"] == "update_display_data" and on_update:
                on_update()

        reply = self.client.execute_interactive(
            code, output_hook=collect, timeout=120, stop_on_error=False
        )
        found.text += "".join(p["data"]["text/plain"] for p in reply["content"].get("payload", []))
        return found

    def interrupt_once(self):
        return functools.cache(self.manager.interrupt_kernel)

    def used_bytes(self):
        info = self.process.memory_info()
        return info.rss - info.shared

    def close(self):
        self.client.stop_channels()
        self.manager.shutdown_kernel(now=True)
