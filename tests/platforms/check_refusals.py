"""What Windows and gVisor cannot do is refused, with a reason, before anything runs."""

from measuring import MEMGUARD, MIB, run, script


def test_spilling_is_refused():
    code = """
    import memguard
    try:
        with memguard.guard("+50MiB", spill=True):
            report(has_run=True)
    except memguard.InputError as error:
        report(error=str(error))
    """
    facts = run(*script(code)).facts
    assert list(facts) == ["error"] and "cannot spill here: it needs" in facts["error"]
    outcome = run(*MEMGUARD, "run", "--spill", "--", *script("report(has_run=True)"), status=2)
    assert "cannot spill here: it needs" in outcome.stderr and not outcome.facts


def test_a_forecast_runs_no_build_that_it_cannot_contain():
    code = """
    import memguard
    def build(count):
        open(os.environ["MARK"], "w").close()
        return b"x" * count
    os.environ["MARK"] = os.path.abspath("mark")
    forecast = memguard.estimate(build, 500 * MIB)
    report(verdict=forecast.verdict, reason=forecast.reason, has_written=os.path.exists("mark"))
    """
    facts = run(*script(code)).facts
    assert (facts["verdict"], facts["has_written"]) == ("unknown", False)
    assert "allow_writes" in facts["reason"]


def test_a_forecast_says_exceeds_but_never_fits():
    code = """
    import memguard
    def steady(count):
        held = b"x" * count
        time.sleep(0.3)
    for budget in "100MiB", "4GiB":
        options = {"budget": budget, "allow_writes": True, "allow_network": True}
        forecast = memguard.estimate(steady, 200 * MIB, **options)
        report(**{budget: [forecast.verdict, forecast.peak, forecast.reason]})
    """
    (verdict, peak_bytes, _), (other_verdict, _, reason) = run(*script(code)).facts.values()
    assert verdict == "exceeds" and 195 * MIB < peak_bytes < 260 * MIB
    assert other_verdict == "unknown" and "misses a brief peak" in reason
