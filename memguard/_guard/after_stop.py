"""After a stopped block has been left: see what held its memory, and then give that back."""

from __future__ import annotations

import pickle
import sys
from collections.abc import Mapping

from memguard._guard import message, reporting
from memguard._guard.scope import Scope, Stop, open_scopes
from memguard._guard.watch import watch
from memguard._host.release import release_memory
from memguard._locations import is_cell
from memguard._profile import frames, tokenizer_call
from memguard._profile.report import Report


def report_and_release(
    scope: Scope,
    stop: Stop,
    error: BaseException | None,
    keeps_frames: bool,
    arguments: Mapping[str, object],
) -> tuple[Report, list[str]]:
    """The report, and what there is to say of memory that stays."""
    spare = scope.owner.handled_error
    left = frames.frames_of(error, spare)
    raised_at = frames.location_in_traceback(error.__traceback__ if error else None)
    # As bytes until the memory has gone back: each small object would pin a megabyte of it.
    pickled_variables = pickle.dumps(
        reporting.variables_in([*left, *frames.stack(sys._getframe(1))])
    )
    is_in_cell = bool(raised_at and is_cell(raised_at.file))
    stop.advice = stop.advice or tokenizer_call.advice_in(left, is_in_cell=is_in_cell)
    left.clear()
    if not keeps_frames:
        frames.clear_frames(error, spare=spare)
    release_memory()
    with watch().lock:
        outers = [outer for outer in open_scopes if outer.is_around(scope)]
        held_bytes = watch().gauge.read(outers).used_bytes - scope.usage.at_entry.used_bytes
        for outer in outers:  # the peak has had its stop, so it must not trip them too
            outer.usage.unchecked_peak_bytes = 0
    scope.usage.event_log.last_variables = variables = pickle.loads(pickled_variables)
    report = reporting.at_stop(scope, stop.verdict, raised_at)
    if held_bytes < message.STILL_HELD_FROM_BYTES:
        return report, []
    if not keeps_frames:
        variables = reporting.variables_in(frames.stack(sys._getframe(1)), arguments)
    return report, [message.still_held(held_bytes, variables, report)]
