import itertools
import types

import pytest
from fuzzing import FUZZ
from hypothesis import given, settings
from hypothesis import strategies as st
from support import MIB, run_python

import memguard


@settings(FUZZ, max_examples=FUZZ.max_examples // 10)  # each batch enters a guard
@given(st.lists(st.text(max_size=50), max_size=60), st.integers(1, 20))
def test_every_item_comes_once_and_in_order(items, most):
    def copy(batch):
        if len(batch) > most:
            batch.clear()  # a failed call may have spoilt its list
            raise MemoryError
        return batch

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            "memguard._resize.batches.free_after_failure", lambda error: None
        )  # it takes a while
        assert [*itertools.chain(*memguard.map_batches(copy, iter(items)))] == items


def test_a_retry_sees_no_edit_and_the_callers_items_stay(monkeypatch):
    import numpy as np

    def edit(batch):
        for item in batch:
            item["messages"].insert(0, "system")
            item["note"].count += 1
            item["pixels"] *= 2
        if len(batch) > 3:
            raise MemoryError
        return [(len(each["messages"]), each["note"].count, each["pixels"][0]) for each in batch]

    def make():
        return {"messages": ["hi"], "note": types.SimpleNamespace(count=0), "pixels": np.ones(1)}

    monkeypatch.setattr("memguard._resize.batches.free_after_failure", lambda error: None)
    items = [make() for _ in range(30)]
    assert [*itertools.chain(*memguard.map_batches(edit, items))] == [(2, 1, 2)] * 30
    assert items == [make()] * 30
    with pytest.raises(memguard.BudgetExceeded, match="hold a list_iterator"):
        list(memguard.map_batches(edit, [{**make(), "rest": iter([])} for _ in range(9)]))


def test_items_are_read_lazily():
    source = itertools.count()
    first = next(memguard.map_batches(list, source))
    assert next(source) <= len(first) + 1


def test_a_generator_does_its_work_under_the_guard():
    def doubled(batch):
        for n in batch:
            if len(batch) > 2:
                raise MemoryError
            yield 2 * n

    assert [*itertools.chain(*memguard.map_batches(doubled, range(5)))] == [0, 2, 4, 6, 8]
    with pytest.raises(TypeError, match="cannot guard it"):
        memguard.downsize(doubled, {"batch": 1})


def test_batches_shrink_at_an_outlier_and_grow_again():
    outcome = run_python(
        """
        def cost(batch): return len([b"x" * (2000 * max(map(len, batch))) for _ in batch])
        items = ["a" * 10] * 3000 + ["a" * 30_000] + ["a" * 10] * 20_000
        with memguard.guard() as g:
            report(sizes=list(memguard.map_batches(cost, items, budget="+100MB")), base=g.baseline)
        """,
        measure=True,
    )
    sizes = outcome.facts["sizes"]
    assert sum(sizes) == 23_001
    assert max(sizes[sizes.index(1) :]) > 500
    assert outcome.peak_bytes < outcome.facts["base"] + 116 * MIB


def test_the_consumer_is_not_guarded_and_an_item_that_cannot_fit_is_named():
    outcome = run_python(
        """
        def cost(batch): return sum(len([b"x" * MIB for _ in range(size)]) for size in batch)
        for _ in memguard.map_batches(cost, [1, 1, 1, 500, 1], budget="+50MB"):
            report(consumer=len(b"x" * (200 * MIB)))
        """,
        status=1,
    )
    assert outcome.facts["consumer"]
    assert "item 3 (500," in outcome.stderr
