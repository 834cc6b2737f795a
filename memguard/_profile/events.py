"""Reads the trail that _native/events.c writes: a line for each note, with tabs between its fields.

Every note starts with its kind, the pid, the monotonic time in ns, and the process's use.

    s  a followed process has started
    o  the use of the other processes in the tree
    v  a survey: the file that copied code came from, and each variable's name, bytes and kind
    t  a tokenizer's call on a whole file: the user's file and line, and the entries of the advice
    i  a supervisor's stop has interrupted it
    w  the use has changed           r  a large request           e  a block or program has ended
    a  a large request whose freeing will be noted                f  that is about to be freed

The last six go on with a peak since the last note, the size asked for or freed, an id of the line
that asked, and then the line's number, its file, and the file of the library that it has called.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from memguard._locations import Location


class Variable(NamedTuple):
    """A variable, with an estimate of the bytes that it keeps alive."""

    name: str
    bytes: int
    kind: str = ""  # such as "list of 1,200"
    workers: int = 0  # how many worker processes it is summed over; 0 in the main process


class Event(NamedTuple):
    kind: str
    pid: int
    time_s: float
    used_bytes: int
    peak_bytes: int = 0
    size_bytes: int = 0
    line_id: int = 0
    location: Location | None = None
    library_file: str = ""
    variables: tuple[Variable, ...] = ()
    copied_from: str = ""
    advice: str = ""


def parse(text: bytes | bytearray) -> Iterator[Event]:
    for row in text.split(b"\n"):
        try:
            yield _event(*row.decode(errors="surrogatepass").split("\t"))
        except (ValueError, TypeError, IndexError):  # empty, or from a torn read of a stack
            continue


def _event(kind: str, pid: str, time_ns: str, used: str, *rest: str) -> Event:
    start = (kind, int(pid), int(time_ns) / 1e9, int(used))
    if kind == "v":
        triples = zip(rest[1::3], map(int, rest[2::3]), rest[3::3], strict=False)
        variables = tuple(Variable(*each) for each in triples)
        return Event(*start, variables=variables, copied_from=rest[0])
    if kind == "t":
        return Event(*start, location=Location(rest[0], int(rest[1])), advice="\n".join(rest[2:]))
    if kind in ("s", "o"):
        return Event(*start, size_bytes=int(rest[0] or 0))
    peak, size, line_id, number, file, library_file = rest
    location = Location(file, int(number)) if int(number) else None
    return Event(*start, int(peak), int(size), int(line_id), location, library_file)
