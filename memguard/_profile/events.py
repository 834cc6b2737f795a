"""Parses the event log that the C core writes: one line per event, with tab-separated fields.

Every event starts with its kind, the pid, the monotonic time in ns, and the process's usage.

    s  a profiled process has started
    o  the usage of the other processes in the tree
    v  a snapshot: the file that copied code came from, and each variable's name, bytes and kind
    t  a tokenizer call on a whole file: the user's file and line, and the lines of the advice
    i  the supervisor has interrupted the process
    w  the usage has changed
    e  a block or the program has ended
    r  a large allocation
    a  a large allocation whose freeing will be logged
    f  such an allocation is about to be freed

The last six continue with the peak since the last event, the size allocated or freed, an id of the
allocating line, and then the line's number, its file, and the file of the library that it called.
"""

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
