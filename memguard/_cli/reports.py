"""`--report`, and showing or saving a report."""

from __future__ import annotations

import logging
import os
import re
import sys
from contextlib import suppress
from typing import NamedTuple

import click

from memguard._profile.report import SUFFIXES, Report

_log = logging.getLogger("memguard")

_REPORT_START = rb'\A{\s+"schema": \d+,\s+"peak": |<title>memguard: '


class Reporting(NamedTuple):
    path: str | None
    is_shown: bool = False

    @property
    def is_wanted(self) -> bool:
        return self.is_shown or self.path is not None

    def deliver(self, report: Report | None, shown: Report | None = None) -> bool:
        """False if it could not be saved."""
        if report and self.is_shown:
            from memguard._display.report import show_report

            with suppress(OSError):
                show_report(shown or report, sys.stderr)
        try:
            if report and self.path:
                report.save(self.path)
        except OSError as error:
            _log.error("cannot write the report to %s: %s", self.path, error.strerror)
            return False
        return True


def _checked_path(
    _context: click.Context, _option: click.Parameter, path: str | None
) -> str | None:
    """Checked before the command runs, which may take hours."""
    if path is None:
        return None
    if os.path.splitext(path)[1].lower() not in SUFFIXES:
        raise click.BadParameter(f"{path!r} has no known extension: use .html or .json")
    folder = os.path.dirname(os.path.abspath(path))
    if os.path.isdir(path) or not os.access(path if os.path.exists(path) else folder, os.W_OK):
        raise click.BadParameter(f"{path!r} cannot be written: name a file in a folder that exists")
    if os.path.isfile(path) and not _is_a_report(path):
        raise click.BadParameter(f"{path!r} exists and is not a memguard report: name a new file")
    return path


def _is_a_report(path: str) -> bool:
    """An empty file, as from mktemp, will do too."""
    with suppress(OSError), open(path, "rb") as file:
        start = file.read(1024)
        return not start or bool(re.search(_REPORT_START, start))
    return False


report_option = click.option(
    "--report",
    "report_path",
    metavar="FILE",
    callback=_checked_path,
    help="Write what used the memory to this .html or .json file.",
)
