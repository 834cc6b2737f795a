"""Loads the script of `memguard map` in a trial first, to learn whether loading it runs a job.

A trial has a private view of the files and no network. Once the script is loaded the trial waits,
is told the folders in which it changed something, and lists them for comparison with the real ones.
"""

from __future__ import annotations

import json
import logging
import math
import os
import stat
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from memguard._errors import BudgetExceeded, InputError
from memguard._forecast.builds import FunctionBuild
from memguard._forecast.samples import Counts
from memguard._forecast.trials.environment import Permissions
from memguard._forecast.trials.runner import Runner, why_not_traced
from memguard._forecast.trials.session import Session
from memguard._host.scratch import scratch_folder
from memguard._process.supervise import child_budget
from memguard._profile.origins import is_users
from memguard._store.loading import DOES_NOT_FIT, load_function
from memguard._store.script import OWN_WORK, Script

_Files = dict[str, list[int]]  # by path, the size and the time


def check_script(reference: str, script: Script, budget: str | None) -> bool:
    """Raises if the script runs a job outside a main block. False if the trial could not finish."""
    if why := why_not_traced():
        return _require_main_block(
            script, f"may run its own job as it is loaded, and no trial can run: {why}"
        )
    with scratch_folder() as scratch:
        build = FunctionBuild(lambda: _load_and_list(reference, captures), script.name)
        with Runner(build, Counts(1, 1), scratch, child_budget(budget), Permissions()) as runner:
            view = _View(captures := runner.captures)
            run = runner.run(
                1, {}, timeout_s=math.inf, has_default_allocator=True, should_continue=view.ask
            )
        if run.is_stopped:
            raise BudgetExceeded(f"{script.name} {DOES_NOT_FIT}")
        if path := min(view.changed(counts_new=not script.has_main_test), default=None):
            raise InputError(f"{script.name} would change {path} as it is loaded. {OWN_WORK}")
    if run.blocked:
        return _require_main_block(script, f"{run.blocked.action} as it is loaded")
    if run.error or not view.is_listed:
        raise run.error or InputError(f"{script.name} exits as it is loaded. {OWN_WORK}")
    return True


def _require_main_block(script: Script, what: str) -> bool:
    """If there is a main block, the code outside it is meant to run on every import."""
    if not script.has_main_test:
        raise InputError(f"{script.name} {what}. {OWN_WORK}, which may hold just `pass`")
    return False


class _View:
    """The caller's side."""

    def __init__(self, captures: str) -> None:
        self._captures, self.is_listed = Path(captures), False
        self._folders: list[str] | None = None

    def ask(self, session: Session, *_: object) -> bool:
        if self._folders is None and (self._captures / "loaded").exists():
            self._overlay = os.path.join(session.folder, "files", "overlay")
            copies = {
                copy[len(self._overlay) :]: names for copy, _, names in os.walk(self._overlay)
            }
            self._folders = [folder for folder in copies if folder and not _is_cache(folder)]
            self._own = {
                os.path.join(folder, n) for folder in self._folders for n in copies[folder]
            }
            self._before = _files_in(self._folders)
            (self._captures / "partial").write_text(json.dumps(self._folders))
            (self._captures / "partial").rename(self._captures / "folders")
        return True

    def changed(self, *, counts_new: bool) -> Iterator[str]:
        """Real files are read on both sides of the listing, since others may change them."""
        self.is_listed = (self._captures / "files").exists()
        if not self.is_listed:
            return
        seen, logs = json.loads((self._captures / "files").read_text())
        after = _files_in(self._folders or [])
        for path in {*self._before, *(self._own if counts_new else ())} - set(logs):
            real, own = self._before.get(path), seen.get(path)
            has_content = any(each and each[0] for each in (real, own))
            if real == after.get(path) != own and has_content and not _is_cache(path):
                yield path


def _load_and_list(reference: str, captures: str) -> None:
    """The trial's side."""
    os.environ["TMPDIR"] = tempfile.tempdir = captures
    try:
        load_function(reference, None, lambda *_: True)
    finally:
        Path(captures, "loaded").touch()
        while not (folders := Path(captures, "folders")).exists():
            time.sleep(0.005)
        loggers = [logging.root, *logging.root.manager.loggerDict.values()]
        handlers = [each for logger in loggers for each in getattr(logger, "handlers", ())]
        logs = [os.path.realpath(h.baseFilename) for h in handlers if hasattr(h, "baseFilename")]
        files = _files_in(json.loads(folders.read_text()))
        Path(captures, "files").write_text(json.dumps([files, logs]))


def _files_in(folders: list[str]) -> _Files:
    """A folder counts as a file of one byte, so that its removal shows."""
    found = {}
    for folder in folders:
        for name in os.listdir(folder) if os.access(os.path.join(folder, ""), os.R_OK) else ():
            with suppress(OSError):
                status = os.lstat(path := os.path.join(folder, name))
                is_file = stat.S_ISREG(status.st_mode)
                found[path] = [status.st_size, status.st_mtime_ns] if is_file else [1, 0]
    return found


def _is_cache(path: str) -> bool:
    """Libraries keep theirs in hidden folders, and where these variables say."""
    homes = (os.environ.get(name) for name in ("HF_HOME", "XDG_CACHE_HOME"))
    names = os.path.relpath(path).split(os.sep)
    is_hidden = any(name != ".." and name.startswith((".", "__pycache__")) for name in names)
    is_in_home = any(Path(path).is_relative_to(os.path.realpath(each)) for each in homes if each)
    return (is_hidden and names != [os.curdir]) or is_in_home or not is_users(path)
