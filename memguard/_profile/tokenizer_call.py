"""Recognises one transformers tokenizer call on all lines of a file, and advises `tokenize`.

The call's arguments are read from its frame, and its texts are compared with the file. This runs
inside profiled programs, so it imports only built-in modules.
"""

from __future__ import annotations

import io
import os
import sys
from itertools import islice

from memguard._profile import snapshots

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator, Mapping
    from types import FrameType
    from typing import Any

MODULE = "transformers.tokenization_utils_base"

_LARGEST_BATCH_COUNT = 1000  # of texts
_MOST_PADDING = 1 << 16  # characters
_LONGEST_PATH, _MOST_PATHS = 1024, 200
_LONGEST_REAL_LENGTH = 10**9  # above it, model_max_length is a placeholder
_UNLIKE_TOKENIZE_FILE = ("text_pair", "text_target", "is_split_into_words", "stride")


def before_each_call(listener: Callable[[list[FrameType]], None]) -> bool:
    """Has `listener` called before each large call. Returns False while transformers is loading.

    It must be before, since a process that is killed in Rust cannot report afterwards. The wrapped
    method returns before the work begins, so the wrapper shows in no traceback.
    """
    base = vars(sys.modules[MODULE]).get("PreTrainedTokenizerBase")
    if original := getattr(base, "_get_padding_truncation_strategies", None):
        seen: set[tuple[object, int]] = set()

        def wrapped(*arguments: Any, **options: Any) -> Any:
            frames = list(snapshots.stack(sys._getframe(1)))
            if _arguments_in(frames[:4]):
                for frame in snapshots.users_frames(frames)[:1]:
                    if (location := (frame.f_code, frame.f_lineno)) not in seen:
                        seen.add(location)
                        listener(frames)
            return original(*arguments, **options)

        setattr(base, original.__name__, wrapped)
    return base is not None


def advice_in(frames: list[FrameType], *, is_in_cell: bool = False) -> str | None:
    """`frames` come innermost first."""
    try:
        call = _arguments_in(frames)
        return _advice(call, frames, is_in_cell) if call else None
    except (ValueError, TypeError, RuntimeError):  # odd arguments, or a detached file
        return None


def _advice(call: Mapping[str, Any], frames: list[FrameType], is_in_cell: bool) -> str | None:
    texts, tokenizer = call["text"], vars(call["self"])
    name = str(tokenizer.get("name_or_path") or "")
    is_plain = call.get("add_special_tokens") and not any(map(call.get, _UNLIKE_TOKENIZE_FILE))
    if not (name and is_plain and all(type(each) is str for each in texts)):
        return None
    for path in islice(filter(os.path.isfile, dict.fromkeys(_paths(frames))), _MOST_PATHS):
        if (is_exact := _compare(texts, path)) is not None and (path + name).isprintable():
            return _advice_text(path, name, _length(call, tokenizer), is_exact, is_in_cell)
    return None


def _arguments_in(frames: list[FrameType]) -> Mapping[str, Any] | None:
    for frame in frames:
        if frame.f_code.co_name == "__call__" and frame.f_globals.get("__name__") == MODULE:
            call: Mapping[str, Any] = snapshots.frame_locals(frame)
            is_whole = type(call.get("text")) is list and len(call["text"]) > _LARGEST_BATCH_COUNT
            return call if is_whole else None
    return None


def _paths(frames: list[FrameType]) -> Iterator[str]:
    """Every string in the frames and the arguments that may be the file's path."""
    values: list[Any] = []
    for frame in frames:
        values += snapshots.frame_locals(frame).values() if snapshots.is_function(frame) else ()
    for frame in snapshots.users_frames(frames):
        values += [*frame.f_code.co_consts, *frame.f_globals.values()]
    values += [part for word in sys.argv for part in (word, str(word).partition("=")[2])]
    for value in values:
        if type(value) is io.TextIOWrapper:
            value = getattr(value.buffer, "name", None)
        elif type(type(value)) is type and type(value).__module__.startswith("pathlib"):
            value = str(value)
        if type(value) is str and len(value) < _LONGEST_PATH:
            yield value


def _compare(texts: list[str], path: str) -> bool | None:
    """True if the texts are exactly the file's lines, False if they differ only in white space, and
    None otherwise."""
    given, is_exact = filter(str.strip, texts), all(map(str.strip, texts))
    longest = max(map(len, texts)) + _MOST_PADDING  # it may be any file, and memory is short
    try:
        with open(path, encoding="utf-8-sig", errors="replace") as file:
            for row in iter(lambda: file.readline(longest), ""):
                for line in filter(str.strip, row.splitlines()):
                    if (text := next(given, "")).strip() != line.strip():
                        return None
                    is_exact &= text == row.removesuffix("\n")
    except OSError:
        return None
    return None if next(given, "") else is_exact


def _length(call: Mapping[str, Any], tokenizer: Mapping[str, Any]) -> int:
    truncation, length = call.get("truncation"), call.get("max_length")
    if truncation is None:  # transformers then truncates if it has a length and does not pad
        truncation = bool(length) and not call.get("padding")
    length = length or tokenizer.get("model_max_length") or _LONGEST_REAL_LENGTH
    if truncation and truncation != "do_not_truncate" and length < _LONGEST_REAL_LENGTH:
        return int(length)
    return 1 << (4 * max(map(len, call["text"])) + 8).bit_length()  # a token for each byte fits


def _advice_text(path: str, name: str, length: int, is_exact: bool, is_in_cell: bool) -> str:
    out = os.path.splitext(os.path.basename(path))[0] + ".tokens"
    if is_in_cell:
        code = [
            f"ds = memguard.tokenize_file({path!r}, {name!r}, block_size={length}, out={out!r})"
        ]
    else:
        options = f"--tokenizer {_quoted(name)} --block-size {length} --out {_quoted(out)}"
        code = [f"memguard tokenize {_quoted(path)} {options}"]
        code.append(f"ds = datasets.load_from_disk({out!r})  # in Python, in place of the call")
    rows = "Each non-blank line becomes a row of unpadded input_ids. The tokenizer is loaded anew "
    rows += "by its name, so changes that you made to it do not apply."
    if not is_exact:
        rows += " Your texts differ from those lines in white space, so some rows will differ too."
    start = f"One call tokenizes all of {path}. To do that on disk, in little memory, use:"
    return "\n".join([start, *(f"  {line}" for line in code), rows])


def _quoted(word: str) -> str:
    """As `shlex.quote`, which would import `re`."""
    is_plain = all(letter.isalnum() or letter in "@%+=:,./-_" for letter in word)
    return word if is_plain else "'" + word.replace("'", "'\"'\"'") + "'"
