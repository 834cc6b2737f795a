"""Starts the profiler's agent, and then runs the sitecustomize that this file shadows.

Any Python 3 may load it, and no failure here may reach the program.
"""

import os
import sys

_HERE = os.path.dirname(os.path.abspath(__file__))


def _start_agent(pipe_path: str) -> None:
    home = os.path.dirname(os.path.dirname(os.path.dirname(_HERE)))
    sys.path.append(home)  # last, so that a copy which this Python has of its own comes first
    try:
        from memguard._profile import agent
    finally:
        sys.path.pop()
    agent.start(pipe_path)
    if agent.__file__.startswith(home + os.sep) and home not in sys.path:
        # The program must find memguard for itself, or not at all.
        for name in [name for name in sys.modules if name.partition(".")[0] == "memguard"]:
            del sys.modules[name]


def _hide() -> None:
    """Hides our variables in os.environ only, so that workers still inherit them."""
    for name in ("MEMGUARD_PROFILER_PIPE", "MEMGUARD_PROFILER_HIDDEN", "PYTHONPATH"):
        value = os.environ.pop(name, "")
        _, has_more, users_path = value.partition(os.pathsep)
        if name == "PYTHONPATH" and has_more:
            os.environ[name] = users_path
        os.putenv(name, value)


def _start() -> None:
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != _HERE]
    try:
        pipe_path = os.environ["MEMGUARD_PROFILER_PIPE"]
        if os.environ.get("MEMGUARD_PROFILER_HIDDEN") and os.environ["PYTHONPATH"].startswith(
            _HERE
        ):
            _hide()
        if sys.version_info[:2] >= (3, 10):  # noqa: UP036
            _start_agent(pipe_path)
    except Exception:
        pass
    if getattr(sys.modules.get("sitecustomize"), "__dict__", None) is not globals():
        return  # another one, further up the path, is running this one
    this = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")
    except ImportError as error:
        sys.modules["sitecustomize"] = this
        if getattr(error, "name", "sitecustomize") != "sitecustomize":
            raise


if __name__ == "sitecustomize":
    _start()
