import errno

import pytest
from support import run_python
from workloads import FAST

import memguard

RUN = """
import time
try:
    result = memguard.downsize(build, SIZES, budget="+100MB", isolate=ISOLATE)
    report(sizes=result.sizes, count=len(result.attempts))
except memguard.BudgetExceeded as error:
    report(text=str(error), count=len(error.attempts), cause=repr(error.__cause__))
"""


def downsized(body, sizes, isolate=False):
    head = f"SIZES, ISOLATE = {sizes!r}, {isolate}\ndef build({', '.join(sizes)}):\n    {body}\n"
    return run_python(head + RUN)


@pytest.mark.parametrize(
    ("body", "isolate"),
    [
        pytest.param("return len(b'x' * (n * MIB))", False, marks=pytest.mark.native),
        pytest.param("return len(b'x' * (n * n * 11_000))", False, marks=pytest.mark.native),
        ("return len([b'x' * MIB for _ in range(n)])", False),
        ("return len([b'x' * MIB for _ in range(n)])", True),
    ],
)
def test_a_thousand_times_too_large(body, isolate):
    outcome = downsized(body, {"n": 95_000}, isolate)
    assert outcome.facts["count"] <= 7
    assert 95 / 3 <= outcome.facts["sizes"]["n"] <= 100
    assert outcome.stderr.count("did not fit") == outcome.facts["count"] - 1


@pytest.mark.parametrize(
    "body",
    [
        pytest.param("held = b'x' * (300 * MIB)", marks=pytest.mark.native),
        "held = [b'x' * MIB for _ in range(300)]",
        "held = [b'x' * (n * 10_000) for _ in range(30_000 // n)]",
    ],
)
def test_it_gives_up_early_when_size_is_not_the_cause(body):
    facts = downsized(body, {"n": 1000}).facts
    assert facts["count"] <= 6
    assert "n is not the cause" in facts["text"]
    assert "BudgetExceeded" in facts["cause"]


STEADY = """
def appended(n):
    rows = []
    for _ in range(n): rows.append(b"x" * 100_000)
def generated(n): list(b"x" * 100_000 for _ in range(n))
def piles_up(n):
    features = []
    for _ in range(0, 3000, n): features.extend([b"x" * 100_000 for _ in range(n)])
def outcome(build, n):
    try: result = memguard.downsize(build, {"n": n}, budget="+32MB")
    except memguard.BudgetExceeded as error: return str(error), len(error.attempts)
    return result.sizes["n"], len(result.attempts)
report(
    steady=[outcome(build, n) for build in (appended, generated) for n in (2000, 90_000)],
    pile=outcome(piles_up, 100),
)
"""


def test_steady_growth_ends_at_a_third_of_what_fits_and_a_pile_is_named():
    facts = run_python(STEADY).facts
    for size, count in facts["steady"]:  # 335 would fill the budget
        assert size >= 320 / 3 and count <= 7, facts
    text, count = facts["pile"]
    assert count <= 6 and "`features`" in text and "memguard.map_to_disk" in text


@pytest.mark.native
def test_an_isolated_attempt_shows_how_far_it_got_too():
    body = "rows = []\n    for _ in range(n): rows.append(b'x' * 100_000)"
    facts = downsized(body, {"n": 300_000}, isolate=True).facts
    assert facts["sizes"]["n"] >= 1000 / 3 and facts["count"] <= 7  # 1,048 would fill the budget


def test_a_size_that_does_not_help_is_restored_and_changed_data_is_reported():
    body = "held = [b'x' * MIB for _ in range(block_size // 2)]"
    outcome = downsized(body, {"batch_size": 64, "block_size": [512, 256, 128]})
    assert outcome.facts["sizes"] == {"batch_size": 64, "block_size": 128}
    assert "the data changed" in outcome.stderr


def test_two_sizes_that_hide_each_other():
    sizes = downsized("[b'x' * MIB for _ in range(max(a, b))]", {"a": 300, "b": 300}).facts["sizes"]
    assert sizes["a"] == sizes["b"] in range(32, 101)


def test_tokens_are_the_same_after_downsizing(stdlib_corpus):
    facts = run_python(
        f"CORPUS = {str(stdlib_corpus)!r}\n{FAST}"
        + """
lines = lines[:4000]
def build(batch_size):
    batches = (lines[at : at + batch_size] for at in range(0, len(lines), batch_size))
    return hash(tuple(hash(tuple(e.ids)) for batch in batches for e in tok.encode_batch(batch)))
result = memguard.downsize(build, {"batch_size": len(lines)}, budget="+20MB")
report(count=len(result.attempts), same=result.value == build(500))
"""
    ).facts
    assert facts["count"] > 1
    assert facts["same"]


def test_a_datasets_map_with_large_rows():
    facts = run_python(
        """
        import datasets, numpy as np
        raw = datasets.Dataset.from_dict({"n": range(1000)})
        def wide(rows): return {"x": [np.full(30_000, n, "i4") for n in rows["n"]]}
        import tempfile; folder = tempfile.TemporaryDirectory()
        sizes = {"batch_size": 1000, "writer_batch_size": 1000}
        for attempt in memguard.attempts(sizes, budget="+100MB"):
            with attempt:
                cache = f"{folder.name}/{attempt.number}.arrow"
                out = raw.map(wide, batched=True, cache_file_name=cache, **attempt.sizes)
        report(number=attempt.number, rows=len(out), last=out[999]["x"][0])
        """
    ).facts
    assert facts["number"] > 1
    assert (facts["rows"], facts["last"]) == (1000, 999)


def test_an_outer_trip_is_not_retried():
    outcome = run_python(
        """
        with memguard.guard("+50MB"):
            memguard.downsize(lambda n: [b"x" * MIB for _ in range(n)], {"n": 300}, budget="+900MB")
        """,
        status=1,
    )
    assert "+50MB" in outcome.stderr
    assert "Trying" not in outcome.stderr


def named(name, text, base=Exception):
    return type(name, (base,), {})(text)


def fails_above_10(error):
    def build(n):
        if n > 10:
            raise error
        return n

    return build


@pytest.mark.parametrize(
    "error",
    [
        MemoryError(),
        RuntimeError("DefaultCPUAllocator: can't allocate memory"),
        named("OutOfMemoryError", "CUDA out of memory", RuntimeError),
        named("ResourceExhaustedError", ""),
        named("JaxRuntimeError", "RESOURCE_EXHAUSTED: no"),
        named("ParserError", "C error: out of memory"),
        OSError(errno.ENOMEM, "Cannot allocate memory"),
        named("ArrowInvalid", "offset overflow while concatenating arrays"),
    ],
)
def test_every_kind_of_memory_error_is_retried(error):
    assert memguard.downsize(fails_above_10(error), {"n": 16}).value == 6


@pytest.mark.parametrize(
    "error", [ValueError("out of memory"), OSError(errno.ENOSPC, "full"), KeyboardInterrupt()]
)
def test_other_errors_are_not_retried(error):
    with pytest.raises(type(error)):
        memguard.downsize(fails_above_10(error), {"n": 16})


@pytest.mark.parametrize("sizes", [{}, {"n": 0}, {"n": 1.5}, {"n": []}, {"n": "12"}, {"n": True}])
def test_bad_sizes_are_refused_at_once(sizes):
    with pytest.raises(ValueError, match="size"):
        memguard.attempts(sizes)


def test_an_attempt_that_is_not_entered_is_an_error():
    with pytest.raises(RuntimeError, match="with attempt"):
        list(memguard.attempts({"n": 4}))
