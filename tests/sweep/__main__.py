"""The sweep's command line."""

import sys

import click

from sweep.catalogue import LIBRARIES, OPERATIONS, SLICE
from sweep.operation import MODES, Settings
from sweep.record import record
from sweep.runner import sweep
from sweep.subject import installed_version

_LIBRARY = {"type": click.Choice(LIBRARIES), "metavar": "LIBRARY"}


def _count(flag, name, help):
    default = getattr(Settings, name)
    return click.option(flag, name, type=click.IntRange(0), default=default, help=help)


@click.command(context_settings={"show_default": True})
@click.argument("names", nargs=-1, type=click.Choice(list(OPERATIONS)), metavar="[OPERATION]...")
@click.option("--library", "libraries", multiple=True, **_LIBRARY, help="All that use it.")
@click.option("--slice", "is_slice", is_flag=True, help="The operations that the tests run.")
@click.option("--without", multiple=True, **_LIBRARY, help="Leave out all that use it.")
@click.option("--mode", "modes", multiple=True, type=click.Choice(MODES), default=MODES[:3])
@click.option(
    "--record", "candidates", multiple=True, **_LIBRARY, help="List its version if clean."
)
@click.option("--list", "is_listing", is_flag=True, help="Name the operations, and run none.")
@click.option("--jobs", "job_count", type=click.IntRange(1), default=1, help="Children at once.")
@_count("--budgets", "budget_count", "Budgets from nothing to 1.3 times the need.")
@_count("--first", "first_count", "Refuse each of this many first allocations.")
@_count("--spread", "spread_count", "And this many of the later ones.")
@_count("--interrupts", "interrupt_count", "Moments at which to send Ctrl-C.")
@_count("--hang-seconds", "hang_s", "A step that takes longer is a hang.")
@_count("--seed", "seed", "Chooses the budgets, allocations and moments.")
def main(names, libraries, is_slice, without, modes, candidates, is_listing, job_count, **counts):
    """Stop operations at many points, and fail if that does any harm.

    \b
    budgets    under a guard, at many budgets
    nth        under a roomy guard, with the Nth allocation refused
    interrupt  with no guard, by Ctrl-C; what breaks is reported, and is no failure
    spill      never, unless that fails: with its inputs and much of its work on disk
    plain      never: shows that an operation is valid, and what it costs
    """
    settings, env = Settings(**counts), {}
    if candidates:
        is_thinned = any(n < getattr(Settings, k) for k, n in counts.items() if "count" in k)
        if names or libraries or is_slice or is_thinned:
            raise click.UsageError("--record needs the whole sweep: choose no part of it")
        libraries, modes = candidates, ("budgets", "nth")
        env = {"MEMGUARD_SWEEPING": ",".join(candidates)}
    operations = _select([*names, *(SLICE if is_slice else ())], libraries, without)
    if is_listing:
        for name, operation in operations.items():
            print(f"{name:32}{operation.libraries}")
        return
    print("| Operation | Mode | Stopped | Finished | Note | Fault |\n" + "|---" * 6 + "|")
    results = sweep(operations, modes, settings, env=env, job_count=job_count, on_result=_print_row)
    _print_summary(operations, results)
    is_recorded = [_record(candidate, operations, results) for candidate in candidates]
    sys.exit(any(result.is_failure for result in results) or not all(is_recorded))


def _record(library, operations, results):
    theirs = [result for result in results if operations[result.name].uses([library])]
    try:
        print(record(library, installed_version(library), theirs))
    except ValueError as error:
        print(f"{library} is not recorded: {error}", file=sys.stderr)
        return False
    return True


def _select(names, libraries, without):
    operations = {
        name: operation
        for name, operation in OPERATIONS.items()
        if name in names or operation.uses(libraries) or not (names or libraries)
        if not operation.uses(without)
    }
    if not operations:
        raise click.UsageError("--without leaves no operation to run")
    return operations


def _print_row(result):
    fault = result.fault and f"{result.fault} ({result.step})"
    cells = (result.name, result.mode, result.stop_count, result.finish_count, result.note, fault)
    print(f"| {' | '.join(map(str, cells))} |\n", end="", flush=True)


def _print_summary(operations, results):
    faulty = [result for result in results if result.fault]
    for result in faulty:
        print(f"\n{result.name}, {result.mode}, {result.step}:\n{result.detail}", file=sys.stderr)
    if faulty:
        print("\n| Operation | Mode | Fault | Step | Fails the sweep |\n" + "|---" * 5 + "|")
    for result in faulty:
        verdict = "yes" if result.is_failure else "no: there was no guard"
        print(f"| {result.name} | {result.mode} | {result.fault} | {result.step} | {verdict} |")
    ran = {result.name for result in results if result.stop_count or result.finish_count}
    libraries = {library for name in ran for library in operations[name].libraries.split()}
    print(
        f"\n{len(ran)} of {len(operations)} operations ran, in {len(libraries)} libraries: "
        f"{sum(result.stop_count for result in results)} runs stopped, "
        f"{sum(result.finish_count for result in results)} finished, "
        f"{sum(result.is_failure for result in results)} failures."
    )


if __name__ == "__main__":
    main(prog_name="python -m sweep")
