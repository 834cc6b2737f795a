"""The `memguard` command: finds the subcommand, and turns every ending into a status."""

from __future__ import annotations

import io
import logging
import os
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module
from typing import Any, NoReturn

import click

from memguard import __version__
from memguard._cli import common
from memguard._errors import BudgetExceeded, InputError, MemguardWarning, RecordFailed

# Loaded on use, so that no command pays for another's imports.
_COMMANDS = {
    "estimate": "memguard._cli.estimate:estimate",
    "run": "memguard._cli.run:run",
    "map": "memguard._cli.map:map_command",
    "profile": "memguard._cli.run:profile",
    "tokenize": "memguard._cli.tokenize:tokenize",
    "scan": "memguard._cli.scan:scan",
    "limits": "memguard._cli.limits:limits",
    "last": "memguard._cli.last:last",
}

_log = logging.getLogger("memguard")


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        module, name = _COMMANDS[cmd_name].split(":")
        command: click.Command = getattr(import_module(module), name)
        return command

    def invoke(self, ctx: click.Context) -> Any:
        # click would end both of these with 1, which here means that the work failed.
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:
            _log.warning("interrupted")
            ctx.exit(common.EXIT_INTERRUPTED)
        except BrokenPipeError:
            ctx.exit(_abandon_stdout())
        except EOFError as error:  # click would take it for Ctrl-D at a prompt
            raise click.ClickException(f"the input ended early: {error}") from error


@click.group(
    cls=_Commands,
    context_settings={"help_option_names": ["-h", "--help"]},
    epilog=common.examples(
        "memguard estimate news.txt --budget colab",
        "memguard run --budget 12GB -- python prep.py",
    ),
)
@click.version_option(__version__, prog_name="memguard", message="%(prog)s %(version)s")
@click.option("-v", "--verbose", is_flag=True, help="Show details, and tracebacks of errors.")
@click.option("-q", "--quiet", is_flag=True, help="Show errors, but no notices or warnings.")
def _memguard(verbose: bool, quiet: bool) -> None:
    """Forecast, guard, profile and finish dataset builds that run out of RAM.

    Exit status: 0 fits or done, 1 failed, 2 misuse, 3 exceeds or stopped, 4 tight or unknown. `run`
    and `profile` exit with their command's status, or 125 if they stopped it.
    """
    _log.setLevel(logging.DEBUG if verbose else logging.ERROR if quiet else logging.INFO)


class _Messages(logging.Handler):
    """Looks up sys.stderr for each record, since a progress bar replaces it meanwhile."""

    def emit(self, record: logging.LogRecord) -> None:
        from memguard._display.terminal import printable

        label = "memguard: error: " if record.levelno >= logging.ERROR else "memguard: "
        text = printable(self.format(record).removeprefix("memguard: "), keep_lines=True)
        try:
            print(label + text, file=sys.stderr, flush=True)
        except OSError:
            self.handleError(record)


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    """Run the command line and exit with its status."""
    _prepare_output()
    try:
        status = _memguard.main(arguments, prog_name="memguard", standalone_mode=False)
        sys.stdout.flush()
    except click.ClickException as error:
        status = _show_click_error(error)
    except (click.Abort, KeyboardInterrupt):
        status = common.EXIT_INTERRUPTED
    except BrokenPipeError:
        status = _abandon_stdout()
    except Exception as error:
        status = _show_error(error)
    sys.exit(status or common.EXIT_DONE)


def _prepare_output() -> None:
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:  # closed, as by `>&-`; the descriptor must stay so for `run`
            setattr(sys, name, io.StringIO())
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # an ASCII locale must not lose a result
    _log.handlers, _log.propagate = [_Messages()], False
    show_others = warnings.showwarning

    def show(message: Warning | str, category: type[Warning], *rest: Any, **options: Any) -> None:
        if issubclass(category, MemguardWarning):
            _log.warning("%s", message)
        else:
            show_others(message, category, *rest, **options)

    warnings.showwarning = show


def _show_click_error(error: click.ClickException) -> int:
    if type(error).__name__ == "NoArgsIsHelpError":
        error.show()
        return error.exit_code
    context = getattr(error, "ctx", None)
    hint = f"\nSee `{context.command_path} --help`." if context else ""
    _log.error("%s%s", error.format_message(), hint)
    return error.exit_code


def _show_error(error: Exception) -> int:
    is_verbose = _log.isEnabledFor(logging.DEBUG)
    status, text = common.EXIT_FAILED, str(error)
    if isinstance(error, BudgetExceeded):
        status = common.EXIT_EXCEEDS
    elif isinstance(error, InputError):
        status = common.EXIT_MISUSE
    elif isinstance(error, OSError) and error.strerror and error.filename:
        text = f"{error.filename}: {error.strerror}"
    elif not isinstance(error, (OSError, ImportError, RecordFailed)):
        hint = "" if is_verbose else " (`memguard --verbose ...` shows the traceback)"
        text = f"{type(error).__name__}: {text}{hint}"
    _log.error("%s", text, exc_info=error if is_verbose else None)
    return status


def _abandon_stdout() -> int:
    """After a reader such as `head` has gone, keeps Python's last flush from complaining."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return common.EXIT_BROKEN_PIPE
