"""What a trial is started with: the tracer, its environment, and what the user allows it."""

from __future__ import annotations

import os
import platform
import sys
from typing import NamedTuple

from memguard._spill.budget import VARIABLE as SPILL_VARIABLE

_HERE = os.path.dirname(os.path.abspath(__file__))
# The tracer is imported as a top-level package, since importing memguard would slow its start.
_TRACER = f"import sys; sys.path.append({_HERE!a}); from tracer.main import main; main()"
# The allocators of Arrow, polars and DuckDB keep freed memory for about a second. That is
# negligible in the real build, but a trial is over by then, and would count every copy that it ever
# made.
_NO_DECAY = "dirty_decay_ms:0,muzzy_decay_ms:0"
_PROMPT_RELEASE = {
    "MIMALLOC_PURGE_DELAY": "0",
    **dict.fromkeys(
        ("MALLOC_CONF", "JE_ARROW_MALLOC_CONF", "_RJEM_MALLOC_CONF", "DUCKDB_JE_MALLOC_CONF"),
        _NO_DECAY,
    ),
}
# These libraries would contact their own servers, and the tracer would end the trial.
_NO_TELEMETRY = {
    "DO_NOT_TRACK": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_UPDATE_DOWNLOAD_COUNTS": "0",  # datasets, even for local files
    "DISABLE_SAFETENSORS_CONVERSION": "true",  # transformers asks a server to convert old weights
    "NO_ALBUMENTATIONS_UPDATE": "1",
    "ANONYMIZED_TELEMETRY": "False",  # Chroma
    "HAYSTACK_TELEMETRY_ENABLED": "False",
    "RAY_USAGE_STATS_ENABLED": "0",
    "SCARF_NO_ANALYTICS": "true",  # unstructured, Daft
}
# `datasets` derives the last from the endpoint, and carries on if that does not resolve.
_RELAY_HOSTS = ("127.0.0.1", "localhost", "datasets-server.127.0.0.1")
_DISPLAYS = ("DISPLAY", "WAYLAND_DISPLAY")  # Matplotlib connects to one, to choose its backend


class Permissions(NamedTuple):
    """What the user lets trials do outside themselves."""

    writes: bool = False
    network: bool = False


def tracer_command(plan_path: str) -> list[str]:
    return [sys.executable, "-I", "-S", "-X", "utf8", "-c", _TRACER, plan_path]


def has_tracer() -> bool:
    """Whether the tracer supports this system. It may still be forbidden here."""
    is_known = platform.machine() in ("x86_64", "aarch64") and sys.maxsize > 2**32
    return sys.platform == "linux" and is_known


def for_tracer(path: str) -> str:
    """The tracer decodes file names as UTF-8, whatever this process does."""
    return os.fsencode(path).decode(errors="surrogateescape")


def variables_for_trial(
    own_folder: str, hub_endpoint: str | None, *, has_default_allocator: bool
) -> dict[str, str]:
    search_path = [os.path.join(_HERE, "site"), os.environ.get("PYTHONPATH")]
    variables = {
        **({} if has_default_allocator else _PROMPT_RELEASE),
        **os.environ,
        **_NO_TELEMETRY,
        "HF_HUB_DISABLE_SHARED_BLOBS": "1",  # a real entry must not be a link into scratch
        "XDG_STATE_HOME": os.path.join(own_folder, "state"),
        "PYTHONPATH": os.pathsep.join(filter(None, search_path)),
    }
    variables.pop(SPILL_VARIABLE, None)  # a trial that spilled would seem to fit
    if hub_endpoint is None:
        return variables
    exempt = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
    exempt = "*" if exempt == "*" else ",".join(filter(None, [exempt, *_RELAY_HOSTS]))
    return {
        **{name: value for name, value in variables.items() if name not in _DISPLAYS},
        **dict.fromkeys(("no_proxy", "NO_PROXY"), exempt),
        "HF_ENDPOINT": hub_endpoint,
        "HF_HUB_DISABLE_XET": "1",
    }
