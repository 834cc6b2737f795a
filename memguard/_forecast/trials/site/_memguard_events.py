"""Logs what a trial does, as JSON lines for the process that runs it.

A small sample's allocations are brief, and can hide in memory that start-up has freed. So when the
sample is first opened, the allocator is trimmed and the kernel's high-water mark is reset. The mark
is read again after each step. Huge pages are off, or Arrow's usage would grow 2 MiB at a time. One
probe runs with the default allocator settings and huge pages, to show what those add.
"""

import atexit
import contextlib
import functools
import gc
import importlib
import json
import os
import sys
import time
from collections.abc import Callable
from typing import Any

heap: Any = importlib.import_module("_memguard_heap")
status: Any = importlib.import_module("_memguard_status")

_PR_SET_THP_DISABLE = 41
_LARGE_IMPORT_BYTES = 1 << 20

_plan: dict[str, Any] = {}
_descriptor = _access_flag = -1
_main_pid = 0  # forked workers inherit this module, and must not log the build's end
_paths: dict[str, tuple[str, ...]] = {}  # of the input and of the sample
_marked: set[str] = set()
_tracer: Any = None
_import_depth = 0
around_imports: Callable[[], Any] = contextlib.nullcontext
before_the_end: Callable[[], object] = int


def start(plan: dict[str, Any], launch_bytes: int | None) -> None:
    global _descriptor, _access_flag, _main_pid
    _plan.update(plan)
    _descriptor = os.open(plan["events"], os.O_WRONLY | os.O_APPEND)
    _access_flag, _main_pid = os.open(plan["access"], os.O_RDONLY), os.getpid()
    log("launch", used=launch_bytes)
    _watch_imports()
    atexit.register(finish)
    with open(plan["paths"]) as file:
        _paths.update({k: tuple(p + os.sep for p in v) for k, v in json.load(file).items()})
    os.environ["MEMGUARD_TRIAL"] = json.dumps({**plan, "is_helper": True})
    if not plan["has_default_allocator"]:
        with contextlib.suppress(Exception):
            heap.libc().prctl(_PR_SET_THP_DISABLE, 1, 0, 0, 0)
        heap.map_blocks_apart()
    if plan["trace"]:
        # Memory that the tokenizer's own threads allocate is attributed to no Python line.
        os.environ["TOKENIZERS_PARALLELISM"] = "false"
        if plan["trace"][0] == "launch":
            _start_tracing()
    if _paths["samples"]:
        sys.addaudithook(_log_first_open)


def has_accessed_sample() -> bool:
    """Whether the build has opened, listed or examined its sample."""
    with contextlib.suppress(OSError):
        return "open" in _marked or os.fstat(_access_flag).st_size > 0
    return True


def has_begun() -> bool:
    """Whether what happens now may depend on the sample."""
    return not _paths["samples"] or has_accessed_sample()


def log(event_type: str, **fields: Any) -> None:
    with contextlib.suppress(OSError):
        line = json.dumps({"type": event_type, "at": time.time(), "pid": os.getpid(), **fields})
        os.write(_descriptor, line.encode() + b"\n")


def log_step(fields: dict[str, Any], earlier_high_water: int) -> None:
    """`earlier_high_water` is the step's peak before the mark was last reset."""
    memory = status.memory()
    if "high_water" in memory:
        fields["late_high_water"] = memory["high_water"]
        memory["high_water"] = max(memory["high_water"], earlier_high_water)
    log("step", **fields, **memory, **heap.counts())
    # Native code has opened the sample, which the audit hook did not see.
    if not _marked & {"open", "filled"} and has_accessed_sample():
        _marked.add("filled")
        heap.fill_object_holes()
    status.restart_high_water()


def take_high_water() -> int:
    high_water: int = status.memory().get("high_water", 0)
    status.restart_high_water()
    return high_water


def mark(event_type: str) -> None:
    """Begin a phase, whose peak is measured apart from what came before."""
    _marked.add(event_type)
    before = status.memory()
    if not _plan["is_whole"]:
        heap.fill_object_holes()
        heap.trim()
    log(event_type, **{**before, "used": status.memory().get("used")}, **heap.counts())
    status.restart_high_water()
    if _plan["trace"] and _plan["trace"][0] == event_type:
        _start_tracing()


def finish() -> None:
    global _tracer
    if os.getpid() != _main_pid:
        return
    before_the_end()
    log("end", **status.memory(), **heap.counts())
    atexit.unregister(finish)
    gc.freeze()  # or the last collections take longer than a small trial
    if _tracer:
        _tracer, tracer = None, _tracer
        tracer.stop()


def _log_first_open(event_type: str, arguments: tuple[Any, ...]) -> None:
    if event_type != "open" or isinstance(arguments[0], int):
        return
    if "open" in _marked and _plan["is_traced"]:
        return
    path = os.path.abspath(os.fsdecode(arguments[0])) + os.sep
    is_input = path.startswith(_paths["inputs"])
    if is_input and not _plan["is_traced"]:  # without the tracer, this is the real input
        log("real_input", path=path[:-1])
        os._exit(1)
    if "open" not in _marked and (is_input or path.startswith(_paths["samples"])):
        mark("open")


def _start_tracing() -> None:
    global _tracer
    with contextlib.suppress(Exception):  # no memguard in this Python, or another process traces
        attribution = importlib.import_module("memguard._profile.attribution")
        _tracer = attribution.Attribution(_plan["trace"][1])
        _tracer.start()


def _watch_imports() -> None:
    bootstrap: Any = sys.modules["_frozen_importlib"]
    original = bootstrap._find_and_load
    watchers = {
        "tokenizers": _watch_tokenizers,
        "datasets.arrow_dataset": _watch_datasets,
        "datasets.builder": _watch_loaders,
        "transformers.tokenization_utils_base": _watch_tokenizer_calls,
        "socket": _watch_lookups,
    }

    def find_and_load(name: str, *arguments: Any) -> Any:
        global _import_depth
        before_bytes = 0 if _import_depth else status.memory().get("used", 0)
        _import_depth += 1
        try:
            with around_imports():
                module = original(name, *arguments)
        finally:
            _import_depth -= 1
        if before_bytes and (size := status.memory()["used"] - before_bytes) > _LARGE_IMPORT_BYTES:
            log("import", name=name, size=size)
        if name in watchers and not getattr(module.__spec__, "_initializing", False):
            with contextlib.suppress(AttributeError, TypeError):
                watchers.pop(name)(module)
        return module

    bootstrap._find_and_load = find_and_load


def _before(owner: Any, name: str, observe: Callable[..., None]) -> None:
    original = getattr(owner, name)

    def wrapper(*arguments: Any, **options: Any) -> Any:
        with contextlib.suppress(Exception):
            observe(*arguments, **options)
        return original(*arguments, **options)

    setattr(owner, name, functools.wraps(original)(wrapper))


def _watch_lookups(module: Any) -> None:
    def looking_up(host: Any, port: Any, *_: Any, **__: Any) -> None:
        if int(port):
            log("lookup", host=os.fsdecode(host), port=int(port))

    _before(module, "getaddrinfo", looking_up)


def _watch_tokenizers(library: Any) -> None:
    def training(tokenizer: Any, *_: Any, **__: Any) -> None:
        if tokenizer.pre_tokenizer is None:
            log("no_pre_tokenizer")

    def sizing(_: Any, *arguments: Any, **options: Any) -> None:
        for value in (*arguments, *options.values()):
            if isinstance(value, (int, float)) and value >= _plan["placeholder_from"]:
                log("placeholder_max_length", value=float(value))

    def encoding(tokenizer: Any, texts: Any, *_: Any, **options: Any) -> None:
        length = (tokenizer.truncation or {}).get("max_length")
        is_plain = not tokenizer.padding and options.get("add_special_tokens", True)
        _log_tokenizing(texts, length, is_plain)

    def loading(name: str, *_: Any, **__: Any) -> None:
        log("tokenizer", name=name)

    for name in ("from_pretrained", "from_file"):
        _before(library.Tokenizer, name, loading)
    _before(library.Tokenizer, "encode_batch", encoding)
    for name in ("train", "train_from_iterator"):
        _before(library.Tokenizer, name, training)
    for name in ("enable_padding", "enable_truncation"):
        _before(library.Tokenizer, name, sizing)


def _watch_tokenizer_calls(module: Any) -> None:
    def calling(tokenizer: Any, *_: Any, **__: Any) -> None:
        if "tokenizer" not in _marked:
            _marked.add("tokenizer")
            log("tokenizer", name=tokenizer.name_or_path)

    for name in {"__call__", "batch_encode_plus"} & {*vars(module.PreTrainedTokenizerBase)}:
        _before(module.PreTrainedTokenizerBase, name, calling)


def _log_tokenizing(texts: Any, max_length: int | None, is_plain: bool) -> None:
    if "tokenize" not in _marked and len(texts) > 1 and isinstance(texts[0], str):
        _marked.add("tokenize")
        size_bytes = sum(len(each.encode()) for each in texts)
        log("tokenize", size=size_bytes, max_length=max_length, is_plain=is_plain)


def _watch_datasets(module: Any) -> None:
    def mapping(dataset: Any, *_: Any, **options: Any) -> None:
        name = "batch_size" if options.get("batched") else "writer_batch_size"
        batch_rows = options.get(name, 1000)
        if dataset.cache_files and not options.get("keep_in_memory") and batch_rows > 0:
            log("map", rows=len(dataset) / (options.get("num_proc") or 1), batch_rows=batch_rows)

    _before(module.Dataset, "map", mapping)


def _watch_loaders(module: Any) -> None:
    def loading(builder: Any, *_: Any, **__: Any) -> None:
        if type(builder).__name__ in ("Text", "Json"):  # the others count rows
            log("load", chunk_bytes=int(builder.config.chunksize))

    _before(module.DatasetBuilder, "download_and_prepare", loading)
