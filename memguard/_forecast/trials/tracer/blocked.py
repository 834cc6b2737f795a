"""How the tracer's parts end a trial that would act on something outside itself."""

from __future__ import annotations


class Blocked(Exception):
    """`action` completes "the build ...", and `option` is the keyword that would allow it."""

    def __init__(self, action: str, option: str = "allow_network", port: int = 0) -> None:
        self.fields = {"action": action, "option": option, "port": port}
