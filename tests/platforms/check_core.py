"""Where there is a C core: the gate, and the lines that memory is attributed to."""

import json
from pathlib import Path

import pytest
from measuring import MEMGUARD, MIB, run, script


@pytest.mark.parametrize(
    ("imports", "call"),
    [
        ("", "b'x' * (400 * MIB)"),
        ("", "list(range(10_000_000))"),
        (", numpy", "numpy.ones(50 * MIB)"),
    ],
)
def test_the_gate_stops_one_native_call(imports, call):
    code = f"""
    import memguard{imports}
    try:
        with memguard.guard("+100MiB"):
            begin()
            held = {call}
    except memguard.BudgetExceeded as error:
        report(location=error.location)
    """
    outcome = run(*script(code))
    number = int(outcome.facts["location"].rpartition(":")[2])
    assert Path("job.py").read_text().splitlines()[number - 1].strip() == f"held = {call}"
    assert outcome.growth_bytes < 108 * MIB and not outcome.stderr


LINES = """
    small = b"x" * (20 * MIB)
    large = [b"x" * MIB for _ in range(50)]
    time.sleep(0.5)
"""


def check_lines(report):
    (first, second, *_) = report["lines"]
    assert (first["text"].split()[0], second["text"].split()[0]) == ("large", "small")
    assert [first["bytes"], second["bytes"]] == pytest.approx([50 * MIB, 20 * MIB], abs=5 * MIB)
    assert report["variables"][0]["name"] == "large"


def test_a_guard_knows_the_lines():
    code = f"import memguard\nwith memguard.guard() as guard:{LINES}"
    check_lines(run(*script(code + "report(**guard.report().to_dict())")).facts)


def test_profile_knows_the_lines():
    run(*MEMGUARD, "profile", "--report", "report.json", "--", *script(LINES))
    check_lines(json.loads(Path("report.json").read_bytes()))
