import pytest
from fuzzing import FUZZ
from hypothesis import given
from hypothesis import strategies as st

from memguard._host.budget import resolve_budget
from memguard._host.limits import Limit
from memguard._sizes import GIB, MIB, format_bytes, parse_budget

LIMIT = Limit(10 * GIB, "the limit", 4 * GIB, "the limit")


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("12.7GB", int(12.7 * GIB)),
        ("512 mib", 512 * MIB),
        ("12,7 G", int(12.7 * GIB)),
        ("80%", 8 * GIB),
        ("+500MB", GIB + 500 * MIB),
        ("Colab", int(11.5 * GIB)),
        (3 * GIB, 3 * GIB),
        (None, 5 * GIB),
    ],
)
def test_budgets(value, expected):
    assert resolve_budget(value, used_bytes=GIB, capped=False, limit=LIMIT).bytes == expected


@pytest.mark.parametrize("value", ["1,024MB", 12, 0.8, "12", "", "-1GB", "+80%", "0GB", "1e3MB"])
def test_what_could_mean_two_things_is_quoted(value):
    with pytest.raises(ValueError, match="write") as error:
        parse_budget(value)
    assert repr(value) in str(error.value)


def test_a_guards_budget_is_capped_and_the_environment_is_the_default(monkeypatch):
    assert resolve_budget("kaggle", used_bytes=GIB, limit=LIMIT).bytes == 5 * GIB
    monkeypatch.setenv("MEMGUARD_BUDGET", "2GB")
    assert resolve_budget(None, used_bytes=GIB, limit=LIMIT).bytes == 2 * GIB


@FUZZ
@given(st.text() | st.text("0123456789.,+-% kKmMgGtTiIbB\u00a0٣") | st.integers() | st.floats())
def test_any_input_is_a_size_or_a_value_error(value):
    try:
        spec = parse_budget(value)
    except ValueError as error:
        assert repr(value) in str(error)
    else:
        assert 0 < spec.amount <= 1 << 60


@FUZZ
@given(st.integers(1, 999 << 40))
def test_a_shown_size_reads_back(size_bytes):
    text = format_bytes(size_bytes).replace(",", "")
    assert parse_budget(text).amount == pytest.approx(size_bytes, rel=0.006)
