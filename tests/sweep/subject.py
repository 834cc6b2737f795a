"""An operation that has been set up in this process, with the checks on it."""

import ast
import gc
import importlib
import re
import sys
import textwrap
import time

from sweep.digest import digest, is_data


class Fault(Exception):
    """Harm that a check found. Its argument is the kind."""


def installed_version(library):
    """The major and minor numbers."""
    if library == "python":
        return sys.version_info[:2]
    return tuple(map(int, re.findall(r"\d+", importlib.import_module(library).__version__)[:2]))


class Subject:
    def __init__(self, operation):
        self._names = {"__name__": "subject"}
        exec(textwrap.dedent(operation.setup), self._names)
        self.work = _define(operation.work, self._names)
        inputs = [name for name in _names_in(operation.work) if is_data(self._names.get(name))]
        self._earlier = operation.earlier or f"[{', '.join(inputs)}]"
        self._earlier_digest = digest(eval(self._earlier, self._names))
        self._result_digest = digest(self.work())
        # Else each of the many collections would walk the libraries' own objects.
        gc.collect()
        gc.freeze()
        started_at = time.monotonic()
        result = self.work()
        self.duration_s = time.monotonic() - started_at
        self.check_result(result)

    def check_result(self, result):
        if digest(result) != self._result_digest:
            raise Fault("wrong result")

    def check_unharmed(self):
        """Earlier data is whole, and the operation still gives the right result."""
        try:
            is_whole = digest(eval(self._earlier, self._names)) == self._earlier_digest
        except Exception as error:
            raise Fault("damaged input") from error
        if not is_whole:
            raise Fault("damaged input")
        self.check_result(self.work())


def _names_in(source):
    nodes = ast.walk(ast.parse(textwrap.dedent(source)))
    return sorted({node.id for node in nodes if isinstance(node, ast.Name)})


def _define(source, names):
    *statements, result = ast.parse(textwrap.dedent(source)).body
    module = ast.parse("def work(): pass")
    module.body[0].body = [*statements, ast.copy_location(ast.Return(result.value), result)]
    exec(compile(module, "<work>", "exec"), names)
    return names["work"]
