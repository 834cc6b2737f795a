"""Runs a command under a budget, as its user would have run it."""

from __future__ import annotations

import re
import signal
from collections.abc import Mapping, Sequence

from memguard._process.child import Child, Sink
from memguard._process.supervise import Ending, child_budget, supervise

_PASSED_ON = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2")


def fill(command: Sequence[str], values: Mapping[str, object]) -> list[str]:
    """Replace `{name}` for the given names only, in one pass. Other braces are the command's."""
    pattern = re.compile("|".join(re.escape(f"{{{name}}}") for name in values))
    return [pattern.sub(lambda match: str(values[match[0][1:-1]]), part) for part in command]


def run_command(
    command: Sequence[str], budget: int | str | None, stderr_sink: Sink | None = None
) -> Ending:
    """For the main thread. Signals go to the command, which decides what they mean."""
    resolved = child_budget(budget)
    child = Child(command, sinks=(None, stderr_sink))
    numbers = [signal.Signals[name] for name in _PASSED_ON if hasattr(signal, name)]
    before = {n: signal.getsignal(n) for n in numbers if signal.getsignal(n) != signal.SIG_IGN}
    try:
        for number in before:
            signal.signal(number, lambda received, _: child.pass_on(received))
        return supervise(child, resolved)
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
