"""The sizes of `--downsize`. A cell may compute them, so they are known only once it has run."""

from __future__ import annotations

import functools
import json
import operator
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from IPython.core.error import UsageError

from memguard._notebook.cell_code import Overrides
from memguard._resize.plan import Plan
from memguard._resize.retry import Retries


class CellRetries(Retries):
    """An attempt writes each size to a file when it reaches it, since a child may be killed."""

    def __init__(self, set_after: Mapping[str, int], path: str) -> None:
        super().__init__(dict.fromkeys(set_after, 1))
        self._names, self._path = list(set_after), path
        self.known: dict[str, Any] = {}  # each one's first value
        self.overrides = functools.partial(_overrides, set_after, path)

    @property
    def sizes(self) -> dict[str, int]:
        return super().sizes if self.known else {}

    def failed(self, error: BaseException, *figures: Any, **options: Any) -> None:
        self._learn()
        if not self.known:
            raise error  # it came before any size was used
        super().failed(error, *figures, **options)

    def finished(self, peak: int, seconds: float) -> None:
        self._learn()
        super().finished(peak, seconds)

    def _learn(self) -> None:
        with suppress(FileNotFoundError), open(self._path, encoding="ascii") as file:
            if (found := dict(map(json.loads, file))) != self.known:
                start, self.known = self.sizes, found
                self._plan = Plan({n: found[n] for n in self._names if n in found}, start)


def _overrides(set_after: Mapping[str, int], path: str, sizes: Mapping[str, int]) -> Overrides:
    def size_of(name: str, namespace: dict[str, Any]) -> int:
        if name in sizes:
            return sizes[name]
        value = namespace.get(name)
        try:
            first = Plan({name: value}).first[name]  # type: ignore[dict-item]
        except ValueError as error:
            raise UsageError(str(error)) from None
        choices = list(map(operator.index, value)) if hasattr(value, "__len__") else first  # type: ignore[arg-type]
        with open(path, "a", encoding="ascii") as file:
            print(json.dumps([name, choices]), file=file)
        return first

    return {name: (at, functools.partial(size_of, name)) for name, at in set_after.items()}
