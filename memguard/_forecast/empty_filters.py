"""Finds the lines of a build that filter out every record of a sample.

A filter may need records that a sample lacks, such as all the tracks of a playlist. The build then
succeeds without doing the work that follows.
"""

from __future__ import annotations

import ast
import linecache
import re
from collections.abc import Iterator

from memguard._forecast.trials.measure import FinishedFrame, Run
from memguard._locations import Location
from memguard._profile.origins import is_ours
from memguard._profile.syntax import parse

_FILLING = ("append", "add", "extend", "update", "write", "writerow")
_DRAINING = ("clear", "pop", "popleft")
_is_a_report = re.compile(r"raise\b|(print|sys\.exit|log\w*\.\w+|warnings\.warn)\(").match


def empty_locations(run: Run) -> list[Location]:
    locations = []
    for each in run.finished_frames:
        if not is_ours(each.file) and (tree := parse("".join(linecache.getlines(each.file)))):
            numbers = {*_empty_results(tree, each), *_unreached_fills(tree, each)}
            locations += [Location(each.file, number) for number in sorted(numbers)]
    return locations


def _empty_results(tree: ast.AST, frame: FinishedFrame) -> Iterator[int]:
    """The lines that computed a variable from the data which was empty when the function ended."""
    meant = {name for node in ast.walk(tree) for name in _meant_to_be_empty(node)}
    for node in ast.walk(tree):
        match node:
            case ast.Assign([ast.Name(name)]) if frame.lengths.get(name) == 0:
                has_loop = any(isinstance(each, ast.comprehension) for each in ast.walk(node))
                is_from_data = has_loop or _names_in(node.value) & frame.lengths.keys()
                if is_from_data and node.lineno in frame.lines and name not in meant:
                    yield node.lineno


def _meant_to_be_empty(node: ast.AST) -> set[str]:
    """Names that are expected to end empty, such as a list of errors or a drained queue."""
    match node:
        case ast.Assert(test) | ast.While(test):
            return _names_in(test)
        case ast.If(test, body) if all(_is_a_report(ast.unparse(each)) for each in body):
            return _names_in(test)
        case ast.Attribute(ast.Name(name), method) if method in _DRAINING:
            return {name}
    return set()


def _unreached_fills(node: ast.AST, frame: FinishedFrame) -> Iterator[int]:
    """For each outermost loop that ran but stored and wrote nothing, the line that would have."""
    if not isinstance(node, (ast.For, ast.While)):
        for child in ast.iter_child_nodes(node):
            yield from _unreached_fills(child, frame)
        return
    handlers = (each for each in ast.walk(node) if isinstance(each, ast.ExceptHandler))
    fills = _filling_lines(node).difference(*map(_filling_lines, handlers))
    if fills and node.body[0].lineno in frame.lines and fills.isdisjoint(frame.lines):
        yield max(fills)


def _filling_lines(tree: ast.AST) -> set[int]:
    return {
        node.lineno
        for node in ast.walk(tree)
        if (isinstance(node, ast.Attribute) and node.attr in _FILLING)
        or (isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Store))
    }


def _names_in(tree: ast.AST) -> set[str]:
    return {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
