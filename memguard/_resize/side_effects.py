"""Finds the outside state that a failed attempt has changed, which a retry would change twice.

Nothing is undone, except that random generators are rewound. Undoing a part of an attempt, such as
its list of finished items but not its uploads, could itself give a wrong result.
"""

from __future__ import annotations

import ast
import functools
import io
import itertools
import types
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import PurePath
from typing import Any

from memguard._process import randomness
from memguard._profile import snapshots
from memguard._resize import databases, names, state
from memguard._resize.fingerprint import CONTAINERS, attributes

_LONGEST_PATH_CHARS, _MOST_MEMBERS = 4096, 200
_Reached = dict[str, tuple[object, frozenset[str]]]  # each value, and what is set before its use


class Inputs:
    """The variables that some code reads, as they were before its first attempt."""

    def __init__(
        self,
        variables: Callable[[], Mapping[str, object]],
        statements: Sequence[ast.stmt],
    ) -> None:
        """`variables` looks them up anew."""
        self._variables = variables
        nodes = (node for each in statements for node in ast.walk(each))
        self._constants = {node.value for node in nodes if isinstance(node, ast.Constant)}
        self._reads = names.Reads(statements).inputs
        self._reset = list(names.members_reset(statements))
        self._random_states = randomness.saved(randomness.global_generators())
        self._before = self._fingerprints()
        self._default_tables = [*databases.rows_in_memory(databases.default_duckdb())]

    @classmethod
    def of_block(cls, frame: types.FrameType) -> Inputs:
        """The inputs of the `with` statement that this frame is entering."""
        code = frame.f_code

        def variables() -> Mapping[str, object]:
            own = snapshots.frame_locals(frame) if snapshots.is_function(frame) else frame.f_locals
            return {**frame.f_globals, **own}

        for node in names.nodes_in(code.co_filename):
            for block in (getattr(node, field, None) for field in ("body", "orelse")):
                for at, each in enumerate(block if isinstance(block, list) else ()):
                    if _is_entered_at(each, frame.f_lineno):
                        earlier = block[:at] if isinstance(node, ast.For) else []  # type: ignore[index]
                        return cls(variables, [*filter(names.is_set_up, earlier), *each.body])
        every_name = {*names.globals_read(code), *code.co_varnames, *code.co_freevars}
        return cls(variables, _reading({*every_name, *code.co_cellvars}))

    @classmethod
    def of_call(cls, build: Any) -> Inputs:
        arguments: dict[str, object] = {}
        while isinstance(build, functools.partial):
            arguments.update({f"argument {at + 1}": each for at, each in enumerate(build.args)})
            arguments.update(build.keywords)
            build = build.func
        if isinstance(build, types.MethodType) and hasattr(build.__func__, "__code__"):
            arguments[(*build.__func__.__code__.co_varnames, "self")[0]] = build.__self__
            build = build.__func__
        if not isinstance(build, types.FunctionType):
            arguments[getattr(build, "__name__", "build")] = build
            return cls(lambda: arguments, _reading(arguments))
        code = build.__code__

        def variables() -> Mapping[str, object]:
            return {**state.variables_of(build, is_build=True), **arguments}

        for node in names.nodes_in(code.co_filename):
            if isinstance(node, ast.FunctionDef) and names.defines(node, code):
                unnamed = arguments.keys() - code.co_varnames
                return cls(variables, [*node.body, *_reading(unnamed)])
        return cls(variables, _reading(variables()))

    @property
    def names(self) -> set[str]:
        return set(self._before)

    def paths(self) -> set[str]:
        """The strings in the code and its variables, any of which may be a path."""
        values = [value for value, _ in self._reached().values()]
        # As in `args.out` and `config["out"]`.
        for each in [v for v in values if not issubclass(type(v), (type, types.ModuleType))]:
            members = each if type(each) is dict else attributes(each)
            values += [
                *itertools.islice(members.values(), _MOST_MEMBERS),
                *databases.files_of(each),
            ]
        values += self._constants
        texts = (str(each) for each in values if issubclass(type(each), (str, PurePath)))
        return {text for text in texts if len(text) < _LONGEST_PATH_CHARS}

    def rewind(self) -> str | None:
        """Rewinds the random generators, or returns the change that rules out a retry."""
        after = self._fingerprints()
        changed = [name for name, before in self._before.items() if after.get(name) != before]
        if self._default_tables != [*databases.rows_in_memory(databases.default_duckdb())]:
            return "has changed DuckDB's default connection"
        if not changed:
            randomness.rewind(self._random_states)
            return None
        value, _ = self._reached().get(changed[0], (None, ()))
        if isinstance(value, io.IOBase):
            return f"may have read from or written to `{changed[0]}`"
        verb = "may have taken items from" if isinstance(value, Iterator) else "has changed"
        return f"{verb} `{changed[0]}`"

    def _reached(self) -> _Reached:
        """A function stands for the variables that it reads, so that a change gets their name."""
        namespace = self._variables()
        found: _Reached = {
            name: (value, self._reads.get(name, frozenset()))
            for name, value in state.picked(namespace, self._reads).items()
        }
        pending, expanded = list(found), set()
        while pending:
            function, known = found[name := pending.pop()]
            if not isinstance(function, types.FunctionType):
                continue
            found[name] = id(function.__code__), known
            self._constants.update(c for c in function.__code__.co_consts if type(c) is str)
            for inner, value in (
                () if function in expanded else state.variables_of(function).items()
            ):
                is_shared = inner in namespace and namespace[inner] is value
                if inner not in known and not (is_shared and inner in found):
                    pending.append(inner if inner not in found else f"{inner} in {name}")
                    found[pending[-1]] = value, known
            expanded.add(function)
        return found

    def _fingerprints(self) -> dict[str, int]:
        reached = self._reached()
        reset: dict[int, set[object]] = {}
        for name, member in self._reset:
            if name in reached:
                reset.setdefault(id(reached[name][0]), set()).add(member)

        def parts_of(known: frozenset[str], value: Any) -> Iterable[object]:
            if type(value) not in CONTAINERS and randomness.is_generator(value):
                self._random_states.setdefault(value, randomness.state_of(value))
                return ()
            if id(value) not in reset:
                return state.state_of(value, known)
            if names.EVERY_NAME in reset[id(value)]:
                return ()
            if not isinstance(value, dict) and state.has_own_rule(value):
                return state.state_of(value, known)
            items = dict(value) if isinstance(value, dict) else attributes(value)
            kept = [[key, each] for key, each in items.items() if key not in reset[id(value)]]
            return [type(value), *kept]

        return {
            name: state.state_fingerprint(value, functools.partial(parts_of, known))
            for name, (value, known) in reached.items()
        }


def _is_entered_at(node: ast.AST, line: int) -> bool:
    return isinstance(node, ast.With) and node.lineno <= line <= node.body[0].lineno


def _reading(wanted: Iterable[str]) -> list[ast.stmt]:
    """Statements that read these names, for code whose source is not available."""
    return [ast.Expr(ast.Name(name, ast.Load())) for name in wanted]
