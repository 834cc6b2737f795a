"""`memguard last`."""

from __future__ import annotations

import click

from memguard._cli import common
from memguard._display.guard_words import death
from memguard._display.terminal import safe_text, stdout
from memguard._profile import record


@click.command(epilog=common.examples("memguard last", "memguard last --clear"))
@click.option("--clear", is_flag=True, help="Delete the records of dead processes afterwards.")
@common.json_option
def last(clear: bool, as_json: bool) -> None:
    """Show the last reading of a guarded process that died."""
    records = record.dead_records()
    if as_json:
        newest = records[0]._asdict() if records else dict.fromkeys(record.Record._fields)
        common.print_json({**newest, "records": [each._asdict() for each in records]})
    else:
        text = death(records[0]) if records else "No guarded process has died here."
        stdout().print(safe_text(text, keep_lines=True), soft_wrap=True)
    for each in records if clear else ():
        record.forget(each.path)
