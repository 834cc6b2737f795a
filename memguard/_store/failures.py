"""Builds the errors that name a failing record."""

from __future__ import annotations

from memguard._corpus.readers.base import SKIP_HINT, UnreadableRecord
from memguard._corpus.records import Records
from memguard._errors import BudgetExceeded, ChildFailed, InputError, RecordFailed
from memguard._store.results import WrongResult
from memguard._store.schema import TypeConflict
from memguard._store.task import FailedRecords

_SKIP_HINT = f"Finished work is saved. {SKIP_HINT}"
_SIGNATURE_HINT = (
    "The function gets a list of records, and not a row or a dict of columns as in datasets.map. "
    "If only this record is at fault, pass on_error='skip' (--on-error skip)"
)


def reason_of(error: BaseException) -> str:
    text = str(error).strip().partition("\n")[0][:500]
    is_ours = isinstance(error, (InputError, BudgetExceeded, ChildFailed))
    return text if is_ours else f"{type(error).__name__}: {text}".removesuffix(": ")


def record_error(error: BaseException, failed: FailedRecords, records: Records) -> Exception:
    """Return an error that names the record. Its class depends on the cause."""
    place, reason = records.location_of(failed.start), reason_of(error)
    failure: Exception
    if failed.record_count > 1:
        failure = RecordFailed(
            f"the function failed on the {failed.record_count:,} records from {place}, though not "
            f"in smaller batches: {reason}\nRun it again to resume. If it needs smaller batches, "
            "lower max_items (--max-items)"
        )
    elif failed.is_out_of_memory:
        failure = BudgetExceeded(
            f"{place} does not fit even alone: {reason}\nRaise the budget. What the function keeps "
            f"between batches counts too. {_SKIP_HINT}"
        )
        vars(failure).update(vars(error) if isinstance(error, BudgetExceeded) else {})
    elif isinstance(error, WrongResult):
        failure = InputError(f"{place}: {error}")
    elif isinstance(error, (UnreadableRecord, TypeConflict)):
        failure = InputError(f"{place}: {error}\n{_SKIP_HINT}")
    else:
        is_misused = failed.start == 0 and isinstance(error, (TypeError, AttributeError))
        fix = _SIGNATURE_HINT if is_misused else _SKIP_HINT
        failure = RecordFailed(f"the function failed on {place}: {reason}\n{fix}")
    vars(failure).update(item_index=failed.start, place=place)
    return failure
