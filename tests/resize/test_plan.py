"""The plan against models of a build, with no memory taken."""

from fuzzing import FUZZ
from hypothesis import given
from hypothesis import strategies as st

from memguard._resize.plan import AttemptRecord, Plan, Progress

HEADROOM = 10**9
LARGEST = st.integers(1, 10**5)


def tried(spec, attempt):
    """The sizes in turn, and whether the last one fitted. `attempt` gives None if it fits."""
    plan, sizes = Plan({"n": spec}), []
    while True:
        sizes.append(plan.sizes["n"])
        if (failure := attempt(sizes[-1])) is None:
            return sizes, True
        used, requested, progress = failure
        record = AttemptRecord(plan.sizes, used, 1, "no", 0, HEADROOM, used, requested)
        if not plan.after(record, progress):
            return sizes, False


def steady(largest, progress=lambda n: None):
    return lambda n: None if n <= largest else (HEADROOM, 0, progress(n))


def check(spec, attempt, largest):
    sizes, has_fitted = tried(spec, attempt)
    assert has_fitted and len(sizes) <= 7 and 3 * sizes[-1] >= largest, sizes


@FUZZ
@given(LARGEST, st.floats(1, 81))
def test_steady_growth_with_no_figure(largest, ratio):
    check(int(largest * ratio), steady(largest), largest)


@FUZZ
@given(LARGEST, st.floats(1, 2000))
def test_far_too_large_with_no_figure_still_finishes(largest, ratio):
    sizes, has_fitted = tried(int(largest * ratio), steady(largest))
    assert has_fitted and len(sizes) <= 6


@FUZZ
@given(LARGEST, st.floats(1, 10**5), st.floats(1, 2), st.booleans())
def test_steady_growth_that_shows_how_far_it_got(largest, ratio, copies, is_by_length):
    def progress(n):
        done = min(int(largest * copies), n)
        return Progress(done) if is_by_length else Progress(None, (n - done, 5 * n))

    check(int(largest * ratio), steady(largest, progress), largest)


@FUZZ
@given(
    LARGEST, st.floats(1, 10**4), st.sampled_from([1, 1.5, 2]), st.integers(1, 4), st.floats(0, 0.6)
)
def test_large_allocations(largest, ratio, power, allocation_count, fixed_share):
    def attempt(n):
        fixed = int(fixed_share * HEADROOM)
        each = int((HEADROOM - fixed) / allocation_count * (n / largest) ** power)
        granted_count = (HEADROOM - fixed) // max(each, 1)
        return (
            None
            if granted_count >= allocation_count
            else (fixed + granted_count * each, each, None)
        )

    check(int(largest * ratio), attempt, largest)


@FUZZ
@given(st.integers(0, 12), st.integers(0, 7))
def test_listed_sizes(smallest_power, fitting_index):
    choices = [2**power for power in range(smallest_power + 7, smallest_power - 1, -1)]
    check(choices, steady(choices[fitting_index]), choices[fitting_index])


@FUZZ
@given(st.integers(1, 10**9), st.sampled_from([0, 5, HEADROOM, 99 * HEADROOM]), st.none() | LARGEST)
def test_a_fixed_cost_is_given_up_on(first, requested, made_count):
    sizes, has_fitted = tried(first, lambda n: (HEADROOM // 2, requested, Progress(made_count)))
    assert not has_fitted and len(sizes) <= 6
    assert sizes == sorted(set(sizes), reverse=True) and sizes[-1] <= max(1, first / 2000)


SIZE = st.integers(1, 10**7)


@FUZZ
@given(st.lists(SIZE | st.lists(SIZE, min_size=1), min_size=1, max_size=3), st.randoms())
def test_any_plan_ends_and_keeps_to_the_sizes_given(choices, randomly):
    spec = dict(zip("abc", choices, strict=False))
    plan = Plan(spec)
    for _ in range(200):
        for name, size in plan.sizes.items():
            assert size in spec[name] if isinstance(spec[name], list) else 1 <= size <= spec[name]
        used, requested = randomly.randrange(100, 1001), randomly.choice([0, 5, 2000, 10**12])
        if not plan.after(AttemptRecord(plan.sizes, used, 1, "no", 100, 1000, used, requested)):
            return
    raise AssertionError("it never gave up")
