"""Tells JSONL, a JSON array and other JSON apart, by the start of a file."""

from __future__ import annotations

import json


def is_json(line: bytes) -> bool:
    try:
        json.loads(line.decode(errors="replace"))
    except (ValueError, RecursionError):
        return False
    return True


def is_array(head: bytes) -> bool:
    """Rather than an array on each of several lines, which is JSONL."""
    first, _, rest = head.lstrip().partition(b"\n")
    return first.startswith(b"[") and not (rest.strip() and is_json(first))


def why_not_lines(head: bytes) -> str | None:
    """The cause and the fix, if this is one JSON value that is spread over several lines."""
    first, *others = head.strip().splitlines() or [b""]
    if not others or is_json(first):
        return None
    if first.startswith((b"[", b"{")):
        return (
            "this is JSON spread over several lines, and no array. Write its records as an array "
            "or one a line, for instance with `jq -c '.data[]'` or `jq -c .`"
        )
    if any(line.strip() in (b"[", b"{") for line in others[:3]):
        return "a comment or other text stands before the JSON. Delete it"
    return None
