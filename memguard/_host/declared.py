"""Limits that are only stated in the environment: by a scheduler, or by the user."""

import functools
import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from memguard._errors import InputError
from memguard._host import procfs
from memguard._sizes import MIB, parse_budget

VARIABLE = "MEMGUARD_LIMIT"
_SLURM_CONF = "/etc/slurm/slurm.conf"
_LEAST_BYTES = 32 * MIB


class DeclaredLimit(NamedTuple):
    limit_bytes: int
    source: str
    why_ignored: str = ""  # why it is not believed
    counts_rss: bool = False  # its enforcer sums each process's plain RSS


def users_limit_bytes(environ: Mapping[str, str], machine_bytes: int) -> int | None:
    text = environ.get(VARIABLE, "").strip()
    if text.lower() == "none":
        return machine_bytes
    return _size_bytes(text) if text else None


@functools.lru_cache(maxsize=1)
def _size_bytes(text: str) -> int:
    fix = "write a size such as 12GB, or none"
    try:
        spec = parse_budget(text)
    except ValueError:
        raise InputError(f"${VARIABLE} is {text!r}: {fix}") from None
    if spec.kind not in ("bytes", "preset") or spec.amount < _LEAST_BYTES:
        raise InputError(f"${VARIABLE} is {text!r}, which cannot be a limit: {fix}")
    return int(spec.amount)


def declared_limits(environ: Mapping[str, str]) -> Iterator[DeclaredLimit]:
    """What a scheduler may enforce by polling, with no cgroup."""
    for stated in (*_slurm_limits(environ), *_jupyterhub_limits(environ)):
        is_tiny = stated.limit_bytes < _LEAST_BYTES and not stated.why_ignored
        yield stated._replace(why_ignored="it is too small to be real") if is_tiny else stated


def _slurm_limits(environ: Mapping[str, str]) -> Iterator[DeclaredLimit]:
    """Slurm sets one variable and never clears the other, so the lower may be an outer job's."""
    per_node, per_cpu = (_number(environ, f"SLURM_MEM_PER_{name}") for name in ("NODE", "CPU"))
    cpu_count = _number(environ, "SLURM_CPUS_ON_NODE") if per_cpu else None
    sizes_mib = {"NODE": per_node, "CPU": per_cpu and per_cpu * (cpu_count or 0)}
    stated = {name: size_mib for name, size_mib in sizes_mib.items() if size_mib is not None}
    for name, size_mib in stated.items():
        if size_mib:  # 0 is the whole node, or unknown
            is_stale = size_mib < max(stated.values()) or 0 in stated.values()
            why_ignored = (
                "Slurm's other variable allows more, so this may be stale" if is_stale else ""
            )
            source = f"Slurm's SLURM_MEM_PER_{name}"
            yield DeclaredLimit(size_mib * MIB, source, why_ignored, slurm_kills_by_rss(environ))


def slurm_kills_by_rss(environ: Mapping[str, str]) -> bool:
    """Then mapped files count, and pages that forks share count for each."""
    return _kills_by_rss(environ.get("SLURM_CONF") or _SLURM_CONF)


@functools.cache
def _kills_by_rss(path: str) -> bool:
    settings = re.sub(rb"#.*", b"", procfs.read(path)).lower()
    return b"overmemorykill" in settings and not re.search(rb"usepss|noshare", settings)


def _jupyterhub_limits(environ: Mapping[str, str]) -> Iterator[DeclaredLimit]:
    if limit_bytes := _number(environ, "MEM_LIMIT"):
        is_hub = any(name.startswith("JUPYTERHUB_") for name in environ)
        yield DeclaredLimit(
            limit_bytes, "JupyterHub's MEM_LIMIT", "" if is_hub else "no JupyterHub is here"
        )


def _number(environ: Mapping[str, str], name: str) -> int | None:
    text = environ.get(name, "").strip()
    return int(text) if text.isascii() and text.isdigit() and len(text) < 20 else None
