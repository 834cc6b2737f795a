"""`memguard scan`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import click

from memguard._cli import common
from memguard._corpus.scanning import scan as scan_files
from memguard._display.progress import progress
from memguard._display.terminal import rows, show
from memguard._sizes import format_bytes


@click.command(epilog=common.examples("memguard scan news.txt", "memguard scan shards/ --json"))
@click.argument("files", nargs=-1, required=True)
@common.input_options
@common.json_option
def scan(files: Sequence[str], as_json: bool, **options: Any) -> None:
    """Report the size, records and outliers of whole files."""
    with progress("Scanning") as report:
        found = scan_files(files, on_progress=report, **options)
    if as_json:
        common.print_json(found.to_dict())
        return
    packed = f" ({format_bytes(found.stored_bytes)} as {found.compression or 'stored'})"
    is_decoded = found.bytes > 1.1 * found.stored_bytes
    is_text = found.record_name == "line"
    formats = dict.fromkeys(each.format for each in found.files or [found])
    longest_place = found.location(found.longest_line_number, found.longest_path)
    table = rows(
        ("Files", f"{len(found.files):,} in {found.path}")
        if found.files
        else ("Folder" if found.format == "files" else "File", found.path),
        ("Size", format_bytes(found.bytes) + (packed if found.compression or is_decoded else "")),
        ("Format", ", ".join(filter(None, [*formats, found.encoding]))),
        (f"{found.record_name.title()}s", f"{found.lines:,}"),
        (
            "Longest" if is_text else "Largest",
            f"{format_bytes(found.longest_line_bytes)}, {longest_place}",
        ),
        *(("Finding", finding.message) for finding in found.findings),
    )
    show(table)
