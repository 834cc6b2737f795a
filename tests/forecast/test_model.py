"""The growth model alone: on trials that were recorded once, and on made-up ones."""

import json
import random
import statistics
from pathlib import Path

import pytest
from support import MIB

from memguard._forecast.model import causes
from memguard._forecast.model.evidence import Evidence, Measurement, Step
from memguard._forecast.model.growth import forecast_growth
from memguard._sizes import limit_above_range_bytes

SHARES = (1 / 64, 1 / 8, 1 / 4, 3 / 8, 1 / 2, 3 / 4, 1)


def loaded(trials, probes, *features):
    def measurement(*fields):
        return Measurement(*fields[:-1], [Step(*step) for step in fields[-1]])

    probes = {name: measurement(*probe) for name, probe in probes.items()}
    return Evidence([measurement(*trial) for trial in trials], probes, *features)


@pytest.fixture(scope="module")
def recorded():
    """From `benchmarks/forecast_scripts.py record`, on builds that the model was tuned on."""
    rows = map(json.loads, Path(__file__).with_name("recorded_trials.jsonl").open())
    return {
        (name, max_sample): (forecast_growth(loaded(*evidence)), true_bytes)
        for name, max_sample, true_bytes, evidence in rows
    }


def test_no_recorded_range_lies_below_the_truth_but_for_a_square_that_no_trial_shows(recorded):
    below = {key for key, (growth, true) in recorded.items() if growth.at(1).high < true}
    assert below <= {("item_cooccurrence", "1%")}  # pairs of one user's rows: 4 KiB in its trials


@pytest.mark.parametrize("max_sample", [None, "1%"])
def test_the_recorded_median_error(recorded, max_sample):
    errors = [abs(g.at(1).middle / t - 1) for key, (g, t) in recorded.items() if max_sample in key]
    assert len(errors) > 10
    assert statistics.median(errors) < 0.1


@pytest.mark.parametrize("name", ["table_then_rows", "words_then_square", "embed_then_concatenate"])
def test_a_step_that_is_small_in_samples_is_found(recorded, name):
    growth, true_bytes = recorded[name, "1%"]
    assert growth.at(1).middle == pytest.approx(true_bytes, rel=0.15)


@pytest.mark.parametrize(
    ("name", "max_sample", "tolerance"),
    [
        ("names_mask", "25%", 0.05),
        ("long_tail_levels", "25%", 0.05),
        ("vocabulary", "25%", 0.15),
        ("pandas_hdf", "25%", 0.1),
        ("netcdf_folder", "25%", 0.1),
        ("sparse_hdf5", "25%", 0.1),
        ("pool_prints", "5%", 0.15),
        ("pool_of_files", "5%", 0.1),
        ("pool_parses", "4%", 0.1),
        ("pool_streams", "4%", 0.1),
        ("lines_at_once", "4%", 0.1),
        ("long_lines_at_once", "1%", 0.15),
        ("many_scripts", "1%", 0.15),
        ("pandas_table", "1%", 0.3),  # its trials grow by under 3 MiB
    ],
)
def test_a_recorded_build_is_in_range_and_its_limit_under_twice_its_peak(
    recorded, name, max_sample, tolerance
):
    growth, true_bytes = recorded[name, max_sample]
    low, middle, high = growth.at(1)
    assert low <= true_bytes <= high
    assert middle == pytest.approx(true_bytes, rel=tolerance)
    assert limit_above_range_bytes(middle, high) < 2 * true_bytes


def test_workers_that_start_late_in_small_trials_are_no_square():
    evidence = made_up([lambda share: (0, 6 * MIB * (share / 0.05) ** 2)], 0.05)
    alone = forecast_growth(evidence).at(1)
    with_workers = forecast_growth(evidence._replace(worker_count=2)).at(1)
    assert with_workers.middle < 200 * MIB < 2000 * MIB < alone.middle < 1.02 * with_workers.high


def test_steps_that_grow_in_line_do_not_add_up_to_a_square(recorded):
    growth, true_bytes = recorded["speech_padded_mels", "1%"]  # four trials of a few clips
    assert growth.at(1).middle == pytest.approx(true_bytes, rel=0.15)


def test_the_line_that_holds_the_whole_inputs_peak_is_named(recorded):
    growth, _ = recorded["datasets_pack", "1%"]
    in_trials = max(growth.evidence.trials[-1].steps, key=lambda step: step.peak_bytes)
    assert (in_trials.number, causes.usage_by_line(growth)[0].number) == (15, 16)  # map; packing


def made_up(curves, largest_share, noise=lambda: 0, **step_fields):
    """Each curve gives a step's retained and transient bytes at a share."""

    def measurement(share):
        steps, total = [], 0
        for number, curve in enumerate(curves):
            retained, transient = curve(share)
            before, total = total, total + retained
            resident = max(before, total) + transient + noise(), total + noise()
            steps.append(Step(str(number), "f", number, *resident, total, **step_fields))
        return Measurement(share, share, 50 * MIB, steps)

    return Evidence([measurement(share * largest_share) for share in SHARES], {}, 10**6)


def true_peak(curves):
    total = peak = 0
    for retained, transient in (curve(1) for curve in curves):
        peak, total = max(peak, max(total, total + retained) + transient), total + retained
    return 50 * MIB + peak


@pytest.mark.parametrize("seed", range(30))
def test_any_mix_of_plain_steps_is_in_range(seed):
    randomly = random.Random(seed)

    def random_curve():
        retained, transient = (
            randomly.uniform(100, 900) * MIB * randomly.getrandbits(1) for _ in "ab"
        )
        retained_power, transient_power = randomly.choice([0, 1, 1, 2]), randomly.choice([0, 1])
        return lambda share: (retained * share**retained_power, transient * share**transient_power)

    curves = [random_curve() for _ in range(randomly.randint(1, 5))]
    evidence = made_up(curves, randomly.choice([0.04, 0.25]), lambda: randomly.gauss(0, 70_000))
    growth = forecast_growth(evidence)
    low, middle, high = growth.at(1)
    assert low <= true_peak(curves) <= high
    assert middle == pytest.approx(true_peak(curves), rel=0.1)
    assert growth.at(0.5).high <= high + MIB


@pytest.mark.parametrize("largest_share", [0.04, 0.1, 0.25])
@pytest.mark.parametrize("free_bytes", [MIB // 2, MIB])
def test_a_joins_indexes_count_though_small_trials_fit_them_in_free_memory(
    largest_share, free_bytes
):
    def join(share):
        return 160 * MIB * share**2, max(120 * MIB * share**2 - free_bytes, 0)

    low, middle, high = forecast_growth(made_up([join], largest_share)).at(1)
    assert low <= true_peak([join]) <= high
    if largest_share == 0.25:
        assert middle == pytest.approx(true_peak([join]), rel=0.1)


def test_overhead_is_extrapolated_once_it_is_linear_or_has_outgrown_a_buffer():
    def interval(overhead_bytes, wobble=0.12, **fields):
        evidence = made_up([lambda share: (share * 100 * MIB, 0)], 0.01)
        for trial, off in zip(evidence.trials, (0, 0, 1, -1, -1, 1, 0), strict=True):
            share = trial.byte_share / 0.01 + off * wobble
            resident_bytes = trial.steps[0].resident_bytes + overhead_bytes * share
            trial.steps[0] = trial.steps[0]._replace(resident_bytes=resident_bytes, **fields)
        return [each / MIB for each in forecast_growth(evidence).at(1)]

    low, middle, high = interval(3 * MIB)
    assert low < 175 and middle < 250 and high > 450
    assert interval(3 * MIB, is_counted=False)[1] == pytest.approx(450, rel=0.15)
    assert interval(3 * MIB, wobble=0)[1] == pytest.approx(450, rel=0.02)
    assert interval(60 * MIB)[1] == interval(60 * MIB, is_counted=False)[1] > 4000


def with_leftovers(leftovers_mib, growing_mib=0):
    """One step, which frees all that it takes, but leaves this much in each trial's heap."""
    evidence = made_up([lambda share: (0, (18 + share * growing_mib) * MIB)], 0.04)
    for trial, mib in zip(evidence.trials, leftovers_mib, strict=True):
        trial.steps[0] = trial.steps[0]._replace(resident_bytes=int(mib * MIB))
    return forecast_growth(evidence)


@pytest.mark.parametrize(("growing_mib", "choices"), [(0, [4.75, 5, 5.25]), (1000, range(4, 12))])
def test_what_the_heap_keeps_by_chance_does_not_move_the_peak(growing_mib, choices):
    for seed in range(30):
        growth = with_leftovers(random.Random(seed).choices(choices, k=len(SHARES)), growing_mib)
        assert growth.at(1).middle == pytest.approx((68 + growing_mib) * MIB, rel=0.01)


def test_what_the_heap_keeps_for_each_record_outgrows_a_flat_peak():
    growth = with_leftovers([8 * share for share in SHARES])
    assert growth.at(1).middle == pytest.approx((50 + 8 / 0.04) * MIB, rel=0.05)


def test_a_table_that_doubles_is_no_square():
    def table(share):
        return 2 ** int(share * 5000).bit_length() * MIB // 8, 0

    for largest_share in (0.01, 0.013, 0.016, 0.019):
        assert forecast_growth(made_up([table], largest_share)).at(1).middle < 2 * true_peak(
            [table]
        )


def test_a_loop_that_ran_once_may_keep_as_much_in_each_iteration():
    curves = [lambda share: (share * MIB, 0), lambda _: (64 * MIB, 0)]
    assert forecast_growth(made_up(curves, 0.04)).at(1).high < 200 * MIB
    assert forecast_growth(made_up(curves, 0.04, iterations=1)).at(1).high > 25 * 64 * MIB


def test_datasets_levels_off_at_a_chunk_that_no_sample_fills():
    """The hooks report the chunk as `batch_share`, which a test of real trials checks."""
    curves = [lambda share: (0, min(share, 0.1) * 2000 * MIB)]
    growth = forecast_growth(made_up(curves, 0.04, batch_share=0.1))
    low, middle, high = growth.at(1)
    assert low <= true_peak(curves) == pytest.approx(middle, rel=0.05)
    assert (causes.shape(growth), high > 2000 * MIB) == ("flat", True)


def test_a_missed_backtest_widens_the_range():
    def spans(factor):
        curves = [lambda share: (share * 900 * MIB * (factor if share > 0.07 else 1), 0)]
        growth = forecast_growth(made_up(curves, 0.1))
        return growth.backtest_miss, growth.at(1).high / growth.at(1).middle

    assert spans(1) == (pytest.approx(0, abs=0.01), pytest.approx(1.1, abs=0.05))
    miss, width = spans(1.25)
    assert miss == pytest.approx(-0.2, abs=0.01)
    assert width > 1.35


@pytest.mark.parametrize("is_square", [False, True], ids=["rows by labels", "labels by labels"])
def test_a_table_of_labels_follows_their_count_in_the_input(is_square):
    def labels(share):  # they run out only beyond the samples
        return min(share, 0.25) ** 0.8 * max(4 * share, 1) ** 0.1

    def table(share):
        return 4000 * MIB * labels(share) * (labels(share) if is_square else share), 0

    evidence = made_up([table], 0.25)
    repeated = evidence.trials[-1]._replace(steps=evidence.trials[0].steps)
    counts = [(share, 10**5 * labels(share)) for share in (1 / 64, 1 / 16, 1 / 4, 1)]
    evidence = evidence._replace(probes={"repeated": repeated}, distinct=[counts])
    assert forecast_growth(evidence).at(1).middle == pytest.approx(true_peak([table]), rel=0.1)
