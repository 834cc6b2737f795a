"""Makes any exception picklable, however its class is defined.

pickle calls the class with `error.args`. That fails, or garbles the message, for any class whose
constructor takes other arguments than it passes to `Exception`.
"""

from __future__ import annotations

import copyreg
import types
from collections.abc import Callable
from contextlib import suppress
from typing import Any


def is_pickled_by_its_arguments(error: BaseException) -> bool:
    """True if the class has a constructor written in Python, but no pickling method."""
    kind: Any = type(error)
    has_own_reduce = (
        _is_python(kind.__reduce__, kind.__reduce_ex__) or kind in copyreg.dispatch_table
    )
    return not has_own_reduce and _is_python(kind.__init__, kind.__new__)


def reduced(error: BaseException, copyable: Callable[[Any], Any] = lambda part: part) -> Any:
    """As `__reduce__`, but runs none of the class's own code. `copyable` may replace each part."""
    base: Any = next(each for each in type(error).__mro__ if each.__module__ == "builtins")
    arguments, *rest = base.__reduce__(error)[1:]
    state = {**(rest[0] if rest and isinstance(rest[0], dict) else {}), **vars(error)}
    for kind in type(error).__mro__:
        has_fields = "__slots__" in vars(kind) or kind is OSError
        for name, member in vars(kind).items() if has_fields else ():
            if isinstance(member, types.MemberDescriptorType):
                with suppress(AttributeError):
                    # An OSError prints a file name that was set, even to None.
                    if (value := member.__get__(error)) is not None or kind is not OSError:
                        state[name] = value
    state = {name: copyable(value) for name, value in state.items()}
    return _bare, (type(error), base, tuple(map(copyable, arguments))), state, None, None, _fill


def substitute(error: BaseException) -> BaseException:
    """A replacement for an error whose class cannot be loaded. It keeps the class name, by which
    out-of-memory errors are recognised."""
    bases = (each for each in type(error).__mro__ if each.__module__ == "builtins")
    base: Any = next(each for each in bases if not issubclass(each, UnicodeError))
    is_plain = base not in (BaseException, Exception) and "Group" not in base.__name__
    try:
        text = str(error)
    except Exception:
        text = "(its message could not be read)"
    members = {"__module__": type(error).__module__}
    copy: BaseException = type(
        type(error).__name__, (base if is_plain else RuntimeError,), members
    )(text)
    return copy


def _is_python(*methods: object) -> bool:
    return any(isinstance(method, types.FunctionType) for method in methods)


def _bare(kind: Any, base: Any, arguments: tuple[Any, ...]) -> Any:
    error = base.__new__(kind, *arguments)
    base.__init__(error, *arguments)
    return error


def _fill(error: BaseException, state: dict[str, Any]) -> None:
    for name, value in state.items():
        member = getattr(type(error), name, None)
        if isinstance(member, types.MemberDescriptorType):
            member.__set__(error, value)
        else:
            vars(error)[name] = value
