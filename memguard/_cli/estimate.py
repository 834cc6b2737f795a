"""`memguard estimate`."""

from __future__ import annotations

import dataclasses
import json
import os
import re
import shlex
import shutil
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import click

from memguard._cli import common
from memguard._corpus.options import InputOptions
from memguard._display.forecast import forecast_report
from memguard._display.terminal import show
from memguard._errors import ChildFailed, InputError
from memguard._forecast import recipes
from memguard._forecast.builds import Build, CommandBuild, FunctionBuild
from memguard._forecast.estimate import Options, forecast
from memguard._forecast.explanations import described_error
from memguard._forecast.next_step import budget_words, tokenize_words, unused_name
from memguard._forecast.result import Forecast
from memguard._isolate.command import fill
from memguard._process.transfer import ChildTraceback

_STATUSES = {"fits": common.EXIT_DONE, "exceeds": common.EXIT_EXCEEDS}
_DEFAULT_BLOCK_SIZE = 128


class _WithCommand(click.Command):
    """Keeps what follows `--` apart from the files."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        at = args.index("--") if "--" in args else len(args)
        ctx.meta["command"] = args[at + 1 :]
        return super().parse_args(ctx, args[:at])

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return [*super().collect_usage_pieces(ctx), "[-- COMMAND...]"]


@click.command(
    cls=_WithCommand,
    epilog=common.examples(
        "memguard estimate news.txt --budget colab",
        "memguard estimate news.txt --tokenizer FacebookAI/roberta-base",
        "memguard estimate news.txt --build prep.py:build",
        "memguard estimate news.txt -- python prep.py",
        "memguard estimate news.txt -- python prep.py {} --to {out}",
        "memguard estimate --size 50000000 -- python shuffle.py {}",
    ),
)
@click.argument("files", nargs=-1)
@common.budget_option
@click.option(
    "--recipe",
    type=click.Choice(list(recipes.LABELS)),
    help="A typical build to forecast, in place of your code. Default: by file type.",
)
@click.option("--tokenizer", help="For the tokenize recipe: a Hub name or a path.")
@click.option("--block-size", type=click.IntRange(1), help="For the tokenize recipe. Default: 128.")
@click.option(
    "--pre-tokenizer",
    type=click.Choice(["whitespace", "byte-level", "none"]),
    default="whitespace",
    help="For the bpe recipe.",
)
@click.option("--vocab-size", type=click.IntRange(1), default=30_000, help="For the bpe recipe.")
@click.option("--build", metavar="FILE.py:NAME", help="Your function. It is passed each sample.")
@click.option(
    "--size", type=click.IntRange(1), help="For a build that takes a number, not files: its value."
)
@click.option(
    "--setting",
    "settings",
    multiple=True,
    metavar="NAME=N",
    help="A size that could be lowered to fit: {NAME} in the command, or a keyword of --build.",
)
@click.option("--max-sample", metavar="SIZE", help="The largest sample, such as 200MB or 5%.")
@click.option("--time-limit", type=float, default=60, help="In seconds. Default: 60.")
@click.option(
    "--scan/--no-scan",
    default=True,
    help="Read the whole input first. --no-scan is quicker, but gives a wider range.",
)
@click.option("--seed", type=int, default=0, help="The random seed for sampling.")
@click.option("--allow-writes", is_flag=True, help="Let trial runs change real files.")
@click.option("--allow-network", is_flag=True, help="Let trial runs reach servers and processes.")
@click.option("--flame-graph", metavar="FILE.html", help="Write memray's flame graph of a trial.")
@common.input_options
@common.json_option
def estimate(files: Sequence[str], as_json: bool, **given: Any) -> int:
    """Forecast a build's peak memory from trial runs on samples.

    A quick build is run on the whole input. A command sees each sample at the input's own path, or
    where you write {}. {out} is a scratch path. The exit status is 0 if the build fits, 3 if it
    exceeds the budget, and 4 if it is tight or unknown.
    """
    command: list[str] = click.get_current_context().meta["command"]
    if bool(files) == bool(given["size"]):
        raise click.UsageError("give the input: either files, or --size")
    if programs := [each for each in files[1:] if not os.path.exists(each) and shutil.which(each)]:
        raise click.UsageError(f"put -- between the input and the command: -- {programs[0]} ...")
    data = given["size"] or (files[0] if len(files) == 1 else list(files))
    given["settings"] = dict(map(_parse_setting, given["settings"]))
    make_build = _choose_build(files, command, given)
    read_as = {name: given[name] for name in common.INPUT_OPTION_NAMES}
    given["input"] = InputOptions(**read_as, format=given.get("format"))
    options = Options(
        **{f.name: given[f.name] for f in dataclasses.fields(Options) if f.name in given}
    )
    try:
        result = forecast(make_build, _as_paths(data), options, is_in_caller=False)
    except ChildFailed as error:  # its text ends with the build's own traceback
        raise click.ClickException(str(error)) from None
    except Exception as error:
        if not isinstance(error.__cause__, ChildTraceback) or isinstance(
            error, (InputError, ImportError)
        ):
            raise
        raise click.ClickException(f"the build failed with {described_error(error)}") from None
    result = dataclasses.replace(result, next_command=_next_command(result, files, command, given))
    if given["tokenizer"]:  # the next step is that command already
        result = dataclasses.replace(result, tokenize_command=None)
    if as_json:
        common.print_json(result.to_dict())
    else:
        show(forecast_report(result))
    return _STATUSES.get(result.verdict, common.EXIT_UNSURE)


def _as_paths(data: Any) -> Any:
    """Strings that name no file would be taken for the records themselves, so make them paths."""
    has_missing = isinstance(data, list) and not all(map(os.path.exists, data))
    return [Path(each) for each in data] if has_missing else data


def _parse_setting(text: str) -> tuple[str, int]:
    if not (match := re.fullmatch(r"(\w+)=([1-9][0-9]*)", text, re.ASCII)):
        raise click.UsageError(f"--setting {text!r}: write one such as batch_size=1000")
    return match[1], int(match[2])


def _choose_build(
    files: Sequence[str], command: list[str], given: dict[str, Any]
) -> Callable[..., Build]:
    wants_recipe = given["recipe"] or given["tokenizer"] or given["block_size"]
    if sum(map(bool, (command, given["build"], wants_recipe))) > 1:
        raise click.UsageError("choose only one of a recipe, --build and a command after --")
    if command:
        for name in given["settings"] if files else ("", *given["settings"]):
            if not any(f"{{{name}}}" in part for part in command):
                raise click.UsageError(
                    f"put {{{name}}} in the command, where {name or 'the size'} goes"
                )
        return lambda _: CommandBuild(command)
    if reference := given["build"]:
        file = reference.rpartition(":")[0]
        if not file or (file.endswith(".py") and not os.path.isfile(file)):
            raise click.UsageError(
                f"--build {reference!r}: name a file that exists and its function: prep.py:build"
            )
        return lambda _: FunctionBuild(reference, reference)
    if not files or given["settings"]:
        raise click.UsageError("--size and --setting need --build or a command")
    return _choose_recipe(given)


def _choose_recipe(given: dict[str, Any]) -> Callable[..., Build]:
    name = given["recipe"] or ("tokenize" if given["tokenizer"] else None)
    if (name == "tokenize") != bool(given["tokenizer"]) or (
        given["block_size"] and name != "tokenize"
    ):
        raise click.UsageError(
            "the tokenize recipe needs --tokenizer, and only it takes --tokenizer or --block-size"
        )
    keywords = {}
    if name == "tokenize":
        keywords = {"tokenizer": given["tokenizer"]}
        given["settings"] = {"block_size": given["block_size"] or _DEFAULT_BLOCK_SIZE}
    elif name == "bpe":
        keywords = {key: given[key] for key in ("pre_tokenizer", "vocab_size")}
    given["format"] = recipes.FORMATS.get(name or "")
    return lambda data: recipes.recipe_build(name, keywords, data)


def _next_command(
    result: Forecast, files: Sequence[str], command: list[str], given: dict[str, Any]
) -> str | None:
    if result.verdict == "unknown":
        return None
    if given["tokenizer"] and result.verdict != "fits":
        name, block_size = given["tokenizer"], given["settings"]["block_size"]
        return tokenize_words(
            files, name, block_size, given["budget"], common.input_arguments(given)
        )
    if given["build"]:
        call = _call_of(given["build"], files or given["size"], given["settings"])
        parts = [sys.executable, "-c", call]
    else:
        inputs = files or [given["size"]]
        parts = [
            fill([part], {"": each, "out": unused_name("out"), **given["settings"]})[0]
            for part in command
            for each in (inputs if "{}" in part else inputs[:1])
        ]
    options = ["--spill"] * (result.verdict != "fits") + budget_words(given["budget"])
    # A recipe has no command, since the user's real code is unknown.
    return shlex.join(["memguard", "run", *options, "--", *parts]) if parts else None


def _call_of(reference: str, data: Any, settings: dict[str, Any]) -> str:
    file, _, name = reference.rpartition(":")
    run = "run_path" if file.endswith(".py") else "run_module"
    # JSON's quotes, since the shell uses '
    found = f"{run}({json.dumps(file, ensure_ascii=False)})[{json.dumps(name)}]"
    sample = data if isinstance(data, int) else data[0] if len(data) == 1 else list(data)
    words = [
        json.dumps(sample, ensure_ascii=False),
        *(f"{key}={value}" for key, value in settings.items()),
    ]
    return f"import runpy; runpy.{found}({', '.join(words)})"
