"""Runs the start of a cell under `--estimate` once, to learn what its input is."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from memguard._errors import InputError
from memguard._forecast import containment
from memguard._forecast.builds import FunctionBuild
from memguard._forecast.samples import Counts
from memguard._forecast.trials.environment import Permissions
from memguard._forecast.trials.runner import Runner
from memguard._host.scratch import scratch_folder
from memguard._process.supervise import child_budget


@contextmanager
def run_as_trial(save: Callable[[str], None], options: Mapping[str, Any]) -> Iterator[str]:
    """`save` writes a file, whose path is given. All else that it does is contained."""
    allowed = Permissions(options.get("allow_writes", False), options.get("allow_network", False))
    build = FunctionBuild(lambda: save(path), "this cell")
    if why := containment.why_not_here(build, allowed):
        raise InputError(why)
    with scratch_folder() as scratch:
        with Runner(build, Counts(1, 1), scratch, child_budget("75%"), allowed) as runner:
            path = os.path.join(runner.captures, "value")
            run = runner.run(1, {}, timeout_s=math.inf, has_default_allocator=True)
        if run.blocked:
            raise InputError(containment.why_ended(run.blocked, None))
        if run.error:
            raise run.error
        if run.is_stopped:
            raise InputError(
                "the lines that build the input run out of memory: give --estimate the file that "
                "they read, in place of the variable"
            )
        yield path
