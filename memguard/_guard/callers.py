"""Tells the gate which native callers survive which kinds of allocation, from callers.json.

Each entry there is a library. Its `parts` give patterns for its compiled files and the kinds that
they survive in the `tested` versions, which have been through the crash sweep. Any other version
keeps only the `promised` kinds, for which its documentation says that a failure becomes an error.
`crashes_on_ctrl_c` names its Python functions under which no exception may be raised at all.
A library with no parts is never refused. Its adapter cancels its work, in the tested versions only.

What is left out has been seen to do harm. NumPy sets an error without the GIL when a small buffer
fails. Cython frees an item twice when a list comprehension cannot grow. Arrow's joins and group-bys
go on with a hash table that failed to grow, and loop forever.
"""

import functools
import io
import json
import operator
import os
import sys
from contextlib import closing, suppress
from typing import Any, NamedTuple

from memguard._guard.block import uninterrupted
from memguard._guard.core import core

# In the order of `Kind` in _native/core.h.
KINDS = (
    "object",  # a Python object or buffer of 256 KiB or more
    "resize",  # one that grows in place
    "arena",  # space for many objects of up to 512 bytes
    "array",  # NumPy's data
    "tensor",  # torch's data
    "parser",  # the buffers of pandas' CSV parser
    "pool",  # Arrow's buffers of 16 MiB or more
    "small_object",  # between "arena" and "object" in size
    "callback",  # no allocation, but an exception in Python code that the library has called
)

with open(os.path.join(os.path.dirname(__file__), "callers.json"), "rb") as _file:
    CALLERS: dict[str, dict[str, Any]] = json.load(_file)["callers"]

LIBRARIES = [name for name in CALLERS if name != "python"]
PYTHON_VERSION = "{}.{}".format(*sys.version_info) + "t" * ("t" in getattr(sys, "abiflags", ""))

untested_versions: list[str] = []  # the untested versions in this process, of which less is refused

_PROBE_CHARS = 20_000  # too large for pymalloc, so that the allocation reaches the gate
RESERVED_BYTES = 300_000  # counts as a large allocation


class Support(NamedTuple):
    minor_version: str
    is_tested: bool
    kinds: frozenset[str]


def support(library: str, version: str) -> Support:
    """$MEMGUARD_SWEEPING names the libraries whose installed version the sweep is trying out."""
    entry, minor_version = CALLERS[library], ".".join(version.split(".")[:2])
    is_on_trial = library in os.environ.get("MEMGUARD_SWEEPING", "").split(",")
    is_tested = is_on_trial or minor_version in entry["tested"]
    survived = frozenset(kind for part in entry["parts"] for kind in part["survives"])
    return Support(
        minor_version, is_tested, survived if is_tested else frozenset(entry["promised"])
    )


@functools.cache
def list_library(library: str, version: str) -> None:
    for name in CALLERS[library].get("crashes_on_ctrl_c", ()):
        module, _, function = name.partition(":")
        with suppress(KeyError, AttributeError):
            uninterrupted(operator.attrgetter(function)(sys.modules[module]))
    minor_version, is_tested, kinds = support(library, version)
    entry = CALLERS[library]
    is_whole = entry["parts"] and all(kinds >= {*part["survives"]} for part in entry["parts"])
    if not (is_tested or is_whole) and entry["tested"]:
        untested_versions.append(f"{library} {minor_version}")
    for part in entry["parts"]:
        bits = sum(1 << KINDS.index(kind) for kind in kinds.intersection(part["survives"]))
        for files in [None, *part["files"]] if library == "python" else part["files"]:
            core.list_caller(files, bits)


def list_python() -> None:
    list_library("python", PYTHON_VERSION)


def learn_reservation(
    function: object, *arguments: object, is_users_only: bool = False, **options: object
) -> None:
    """Allocate RESERVED_BYTES, so that the gate knows this call: see _native/reservations.c."""
    core.learn_reservation(function, arguments, options, is_users_only)


@functools.cache
def learn_pythons_reservations() -> None:
    """Call it with the gate in."""
    learn_reservation(bytes, RESERVED_BYTES)
    with open(os.devnull, "r+b", buffering=0) as raw:
        learn_reservation(raw.read, RESERVED_BYTES)
        learn_reservation(os.read, raw.fileno(), RESERVED_BYTES)
        learn_reservation(os.pread, raw.fileno(), RESERVED_BYTES, 0)
    for kind in (io.BufferedReader, io.BufferedWriter, io.BufferedRandom):
        learn_reservation(kind, io.BytesIO(), RESERVED_BYTES)
    for name in ("read", "read1"):
        learn_reservation(getattr(io.BufferedReader(io.BytesIO()), name), RESERVED_BYTES)


@functools.cache
def _learn_receives(socket: Any) -> None:
    with suppress(Exception):  # a sandbox or an audit hook may forbid sockets
        near, far = socket.socketpair()
        far.close()
        with closing(near):
            learn_reservation(near.recv, RESERVED_BYTES)
            learn_reservation(near.recvfrom, RESERVED_BYTES)


@functools.cache
def _learn_decompression(zlib: Any) -> None:
    learn_reservation(zlib.decompress, zlib.compress(b""), bufsize=RESERVED_BYTES)


RESERVING_MODULES = {"_socket": _learn_receives, "zlib": _learn_decompression}


@functools.cache
def exempt_buffers() -> None:
    """Keep refusals from the methods of BytesIO and StringIO that lose the content when they fail.

    Call it with the gate in.
    """
    text = "x" * _PROBE_CHARS
    core.exempt_method(io.BytesIO(b"x").write, text.encode())
    core.exempt_method(io.BytesIO(b"x").writelines, [text.encode()])
    core.exempt_method(io.StringIO("x").write, text)
    for name in ("getvalue", "read", "readline", "truncate", "__getstate__", None):
        stream = io.StringIO()
        stream.writelines([text, text])
        stream.seek(0)
        core.exempt_method(getattr(stream, name) if name else stream)
