"""The quicker scripts in examples/unedited. benchmarks/forecast_unedited.py runs all five."""

import pytest
from unedited import forecast_and_truth

pytestmark = pytest.mark.timeout(900)


def test_audio_features_are_forecast_as_they_are(tmp_path):
    found, true_bytes = forecast_and_truth(tmp_path, "audio_features")
    assert found["peak"] == pytest.approx(true_bytes, rel=0.25)
    assert found["low"] <= true_bytes <= found["high"]


def test_a_join_is_in_range(tmp_path):
    """Trials that Arrow's allocator makes noisy put the peak about a quarter too high."""
    found, true_bytes = forecast_and_truth(tmp_path, "join_tables")
    assert found["low"] <= true_bytes <= found["high"]
    assert found["peak"] == pytest.approx(true_bytes, rel=0.4)
