"""`memguard last`."""

from __future__ import annotations

import sys

import click

from memguard._cli import common
from memguard._cli.reports import report_option
from memguard._display.guard_words import death
from memguard._display.report import show_report
from memguard._display.terminal import printable, show
from memguard._profile import record
from memguard._profile.postmortem import last_report

_SHARED_FIELDS = ("peak", "lines", "variables", "unexplained", "suggested_limit")


@click.command(epilog=common.examples("memguard last", "memguard last --clear"))
@click.option("--clear", is_flag=True, help="Delete the records of dead processes afterwards.")
@report_option
@common.json_option
def last(clear: bool, report_path: str | None, as_json: bool) -> None:
    """Show what used the memory of a guarded process that died."""
    records = record.dead_records()
    report = last_report(records[0]) if records else None
    if report_path:
        if report is None:
            raise click.ClickException("no report to save: no guarded process that died left one")
        report.save(report_path)
    if as_json:
        summaries = [dict(zip(record.SUMMARY_FIELDS, each, strict=False)) for each in records]
        newest = summaries[0] if records else dict.fromkeys(record.SUMMARY_FIELDS)
        fields = report.to_dict() if report else None
        shared = {name: fields[name] if fields else None for name in _SHARED_FIELDS}
        common.print_json({**newest, **shared, "report": fields, "records": summaries})
    else:
        text = death(records[0]) if records else "No guarded process has died here."
        show(printable(text, keep_lines=True))
        if report and report.lines:
            show_report(report, sys.stdout)
    for each in records if clear else ():
        record.forget(each.path)
