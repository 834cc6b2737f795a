"""One small adapter for each library, active only while a guard is open."""

import functools
import re
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any, NamedTuple

from memguard._guard.core import core
from memguard._guard.delivery import stacks
from memguard._guard.scope import Scope, open_scopes
from memguard._profile import frames

_PREPARED_FROM_SHARE = 0.25  # of the headroom that a guard had at its entry


class Entry(NamedTuple):
    """Where to find an adapter, once its library is imported."""

    library: str
    module: str
    name: str
    work: str  # what it stops, in words that follow "cannot stop"
    needs_core: bool = True


ADAPTERS = [
    Entry("numpy", "allocators", "NumPy", "NumPy's arrays"),
    Entry("torch", "allocators", "Torch", "torch's tensors on the CPU"),
    Entry("pandas", "pandas_csv", "PandasCsv", "pandas' CSV parser"),
    Entry("pyarrow", "arrow", "Arrow", "Arrow's large buffers and its CSV reader"),
    Entry("pyarrow.acero", "joins", "ArrowJoin", "joins that multiply rows", needs_core=False),
    Entry("polars", "lazy_joins", "PolarsJoins", "joins that multiply rows", needs_core=False),
    Entry("polars", "polars_query", "PolarsQuery", "polars' streaming queries"),
    Entry("duckdb", "duck_db", "DuckDb", "DuckDB's queries"),
    Entry("datasets", "datasets_map", "DatasetsMap", "the clean-up of map", needs_core=False),
    Entry("tensorflow", "tf_data", "TfData", "tf.data's buffers"),
    Entry("tokenizers", "tokenizer", "Tokenizers", "encoding and training", needs_core=False),
    Entry("sentencepiece", "sentence_piece", "SentencePiece", "training", needs_core=False),
]


class LibraryChanged(Exception):
    """The library is not as the adapter expects. The adapter is disabled, with a warning."""


def minor_version(library: Any) -> tuple[int, ...]:
    return tuple(int(part) for part in re.findall(r"\d+", library.__version__)[:2])


def require_version(library: Any, first: tuple[int, int], last_tested: tuple[int, int]) -> None:
    """For an adapter that relies on a private layout, which any release may change."""
    if not first <= minor_version(library) <= last_tested:
        raise LibraryChanged(f"version {library.__version__} is not tested")


def wrapped_caller() -> FrameType:
    """For a wrapper: the frame that has called the library's function."""
    stack = frames.stack(sys._getframe())
    return next(frame for frame in stack if not frames.is_ours(frame.f_code.co_filename))


def is_cancel_due(scope: Scope) -> bool:
    """Whether an engine's query, if the block is running one, is to be cancelled."""
    is_running = scope.is_open and not scope.owner.is_suspended()
    return bool(scope.stop and is_running and scope.stop.delivery.is_cancel_due())


def prepare_cancels() -> None:
    """`is_cancel_due` is slow the first time for each function, and an engine grows meanwhile."""
    for scope in list(open_scopes):
        entry_bytes = scope.usage.at_entry.used_bytes
        grown_bytes = scope.usage.latest.used_bytes - entry_bytes
        if grown_bytes > _PREPARED_FROM_SHARE * (scope.settings.threshold_bytes - entry_bytes):
            stacks.protection(scope.owner.present_stack(), scope)


class Adapter:
    cancels_work = False  # when `is_cancel_due`

    def __init__(self) -> None:
        self._patches: list[tuple[Any, str, object, object]] = []

    def install(self, library: Any) -> None:
        raise NotImplementedError

    def renew(self) -> None:
        """Called on the poller's thread after each reading."""

    def follow_spilling(self) -> None:
        """Called when a guard has opened or closed, on its thread."""

    def interrupt(self, scope: Scope) -> None:
        """Called again and again, on the poller's thread, while a trip is under way."""

    def resume(self) -> None:
        """Called when a block that tripped has ended."""

    def remove(self) -> None:
        while self._patches:
            owner, name, original, replacement = self._patches[-1]
            if vars(owner).get(name) is replacement:
                setattr(owner, name, original)
            self._patches.pop()

    def wrap(self, owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
        """Until `remove`, have calls of a method go to `wrapper(original, ...)`."""
        if name not in vars(owner):
            raise LibraryChanged(f"it has no {name}")
        original, function = vars(owner)[name], getattr(owner, name)

        @functools.wraps(function)
        def wrapped(*arguments: Any, **keywords: Any) -> Any:
            # A warning counts frames to find the line that it names, so ours are hidden from it.
            direct: Any = functools.partial(core.call_from, sys._getframe().f_back, function)
            direct.__wrapped__, direct.__name__ = function, name
            return wrapper(direct, *arguments, **keywords)

        replacement = staticmethod(wrapped) if isinstance(original, staticmethod) else wrapped
        self._patches.append((owner, name, original, replacement))
        setattr(owner, name, replacement)
