"""Messages for trials that could not be contained or were blocked, and the options to allow it."""

from __future__ import annotations

from memguard._forecast.builds import Build, CommandBuild
from memguard._forecast.trials.environment import Permissions
from memguard._forecast.trials.measure import BlockedAction
from memguard._forecast.trials.runner import why_not_traced
from memguard._sizes import format_bytes


def why_not_here(build: Build, allowed: Permissions) -> str | None:
    """Why trials cannot run. Without the tracer, the user must allow all that they may do."""
    if (why := why_not_traced()) is None or build.is_recipe:
        return None
    given = {"allow_writes": allowed.writes, "allow_network": allowed.network}
    missing = [option for option, is_given in given.items() if not is_given]
    steps = []
    if isinstance(build, CommandBuild) and not build.takes_sample:
        steps.append("Put {} in the command, in place of the input's path.")
    elif missing:
        steps.append(
            "The build must read the path that it is given, and not open the input itself."
        )
    if missing:
        steps.append(
            "If the build's writes and network requests may really happen in every trial, "
            f"pass {_as_typed(*missing)}."
        )
    if not steps:
        return None
    start = f"trials cannot be kept from changing your files or reaching servers: {why}."
    return " ".join([start, *steps])


def why_ended(blocked: BlockedAction, peak_bytes: int | None) -> str:
    """`peak_bytes` is the forecast for what the build did before it was blocked."""
    so_far = f" Up to that step, the whole input needs about {format_bytes(peak_bytes or 0)}."
    return (
        f"the build {blocked.action}. A trial may not affect anything outside, so it was ended."
        f"{so_far if peak_bytes else ''} Leave that step out for the forecast. To let every trial "
        f"really do it with its sample, pass {_as_typed(blocked.option)}."
    )


def why_real_input(path: str) -> str:
    return (
        f"the build opens {path} itself, and a sample cannot be substituted: {why_not_traced()}. "
        "Have it read the path that it is given."
    )


def _as_typed(*options: str) -> str:
    keywords = ", ".join(f"{option}=True" for option in options)
    flags = " ".join(f"--{option.replace('_', '-')}" for option in options)
    return f"{keywords} ({flags})"
