"""Shows what a cell displays in a child, as if it had run in the kernel.

The child has an IPython shell of its own, which appends each output to a file. For each it writes
one character to stdout, so the outputs keep their order among the text that the cell prints.
"""

from __future__ import annotations

import contextvars
import io
import os
import pickle
import sys
import threading
from typing import Any

from memguard._process.call import own_sinks
from memguard._process.child import Sink

_NEXT_OUTPUT = "\ufdd0"  # Unicode sets it aside for such use within a program
_WIDGET = "application/vnd.jupyter.widget-view+json"


class Sender:
    """The child's side. With no path, outputs are made and then dropped."""

    def __init__(self, path: str | None) -> None:
        self._file = os.open(path, os.O_WRONLY | os.O_APPEND) if path else None
        self._stdout = os.dup(1) if path else 1  # the cell may redirect that
        self._lock = threading.RLock()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._lock._at_fork_reinit)  # type: ignore[attr-defined]

    def send(self, kind: str, *arguments: object, **options: object) -> None:
        if self._file:
            with self._lock:
                os.write(self._file, pickle.dumps((kind, arguments, options)))
                os.write(self._stdout, _NEXT_OUTPUT.encode())

    def start_shell(self, config: dict[str, Any]) -> Any:
        from IPython.core.interactiveshell import InteractiveShell
        from traitlets.config import Config

        class Shell(InteractiveShell):  # type: ignore[misc]
            def init_sys_modules(self, *_: object) -> None:
                """`__main__` stays the worker's, and no GUI or other environment is looked for."""

            init_virtualenv = enable_gui = init_sys_modules

        InteractiveShell._instance = shell = Shell.instance(
            config=Config({**config, "HistoryManager": {"enabled": False}})
        )
        shell.builtin_trap.activate()
        for name in ("publish", "clear_output"):
            setattr(shell.display_pub, name, self._sending(name))
        if self._file:
            sys.stderr = _Errors(self)
        return shell

    def _sending(self, kind: str) -> Any:
        return lambda *arguments, **options: self.send(kind, *arguments, **options)


class _Errors(io.TextIOWrapper):
    """Sends stderr with the outputs, since a second pipe would lose their order."""

    def __init__(self, sender: Sender) -> None:
        super().__init__(io.FileIO(2, "w", closefd=False), "utf-8", write_through=True)
        self._sender = sender

    def write(self, text: str) -> int:
        self._sender.send("stderr", text)
        return len(text)


class LeftInChild:
    """The entry in `Out` for a value that was shown, but not brought back from the child."""

    def __repr__(self) -> str:
        return "<a value that stayed in the child: assign it, and name it with --keep>"


class Receiver:
    """The kernel's side. Give `sinks` to the child, and close it afterwards."""

    def __init__(self, shell: Any, path: str) -> None:
        self._shell, self._file = shell, open(path, "w+b", buffering=0)  # noqa: SIM115
        self._stdout, self._stderr = sys.stdout, sys.stderr
        self._written = sys.stdout  # last
        self._context = contextvars.copy_context()  # it tells the kernel which cell is running
        self._last_shown: LeftInChild | None = None
        self.sinks: tuple[Sink, Sink | None] = (self._on_stdout, own_sinks()[1])

    def close(self) -> None:
        self._file.close()

    def set_last_value(self, value: object) -> None:
        shell = self._shell
        spaces = [shell.user_ns, shell.user_ns_hidden, shell.history_manager.output_hist]
        spaces += [
            vars(each) for each in (shell.displayhook, shell.displayhook.exec_result) if each
        ]
        for space in spaces if self._last_shown else ():
            space.update({key: value for key in space if space[key] is self._last_shown})

    def _on_stdout(self, text: str) -> None:
        self._context.run(self._relay, *text.split(_NEXT_OUTPUT))

    def _relay(self, first: str, *others: str) -> None:
        self._write(self._stdout, first)
        for after in others:
            if self._file.tell() < os.fstat(self._file.fileno()).st_size:
                kind, arguments, options = pickle.load(self._file)
                getattr(self, f"_on_{kind}")(*arguments, **options)
            else:
                after = _NEXT_OUTPUT + after  # the cell has printed that character
            self._write(self._stdout, after)
        self._written.flush()

    def _write(self, stream: Any, text: str) -> None:
        """A flush waits for the kernel's thread, so there is one only where the order needs it."""
        if text:
            if stream is not self._written:
                self._written.flush()
            self._written = stream
            stream.write(text)

    def _on_stderr(self, text: str) -> None:
        self._write(self._stderr, text)

    def _on_publish(self, data: dict[str, Any], *arguments: Any, **options: Any) -> None:
        data.pop(_WIDGET, None)  # its model is in the child
        self._shell.display_pub.publish(data, *arguments, **options)

    def _on_clear_output(self, wait: bool = False) -> None:
        self._shell.display_pub.clear_output(wait)

    def _on_result(self, data: dict[str, Any], metadata: dict[str, Any]) -> None:
        self._last_shown, formatter = LeftInChild(), self._shell.display_formatter
        formatter.format = lambda *_, **__: (data, metadata)
        try:
            sys.displayhook(self._last_shown)
        finally:
            del formatter.format
