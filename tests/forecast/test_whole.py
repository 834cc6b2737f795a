"""Forecasts that run the whole input, and the next step that they offer."""

import json
import pickle
import shlex
import sys
from pathlib import Path

import pytest
from huggingface_hub import hf_hub_download
from support import MIB, TOKENIZER, run_cli, run_command, run_exactly, run_python

LOAD = "rows = [line.encode() * 40 for line in open('in.txt')]\n"  # about 130 MiB


def forecast(code, *options, inputs=("in.txt",), **more):
    Path("prep.py").write_text(code)
    command = ["--", sys.executable, "prep.py"]
    outcome = run_cli("estimate", *inputs, "--json", *options, *command, **more)
    return json.loads(outcome.stdout or pytest.fail(outcome.stderr))


def test_a_quick_job_is_run_once_and_changes_nothing(home):
    before = (home / "in.txt").read_bytes()
    found = forecast(LOAD + "open('in.txt', 'w').close(), open('out', 'w').close()")
    assert (home / "in.txt").read_bytes() == before
    assert not (home / "out").exists()
    real = run_exactly([sys.executable, "prep.py"])
    assert (found["verdict"], found["measured"], len(found["trials"])) == ("fits", True, 1)
    assert found["low"] <= real.peak_bytes <= found["high"] < 1.1 * real.peak_bytes
    assert (found["lines"][0]["number"], found["spill_disk"]) == (1, None)
    assert found["high"] < found["suggested_limit"] <= 1.5 * real.peak_bytes
    assert "--spill" not in found["next_command"]


def test_workers_that_peak_in_turn_are_measured_so_and_may_peak_together(home):
    found = forecast("""
import multiprocessing, time
def spike(lock, barrier):
    with lock: (b"x" * (60 << 20), time.sleep(0.2))
    barrier.wait()
context = multiprocessing.get_context("fork")
shared, _ = (context.Lock(), context.Barrier(3)), open("in.txt").read(1)
workers = [context.Process(target=spike, args=shared) for _ in range(3)]
[each.start() for each in workers], [each.join() for each in workers]
""")
    assert found["peak"] == pytest.approx(75 * MIB, abs=15 * MIB)
    assert found["high"] > 180 * MIB


def test_what_cannot_be_sampled_is_run_whole(home):
    Path("rows.pkl").write_bytes(pickle.dumps([100 * MIB]))
    code = "import pickle\nheld = b'x' * pickle.load(open('rows.pkl', 'rb'))[0]"
    assert forecast(code, inputs=["rows.pkl"])["peak"] == pytest.approx(107 * MIB, rel=0.05)


@pytest.mark.slow
def test_a_job_that_is_too_slow_to_run_whole_is_sampled(home):
    code = LOAD + "import time\ntime.sleep(len(rows) / 25_000)"
    found = forecast(code, "--time-limit", 2, "--budget", "60MB")
    assert (found["verdict"], found["measured"]) == ("exceeds", False)
    assert found["peak"] == pytest.approx(137 * MIB, rel=0.15)


def test_a_run_that_passes_the_budget_settles_the_verdict_though_no_sample_works(home):
    code = "assert len(open('in.txt').readlines()) == 100_000\n"
    code += "held = [b'x' * 2**20 for _ in range(900)]"
    env = {"MEM_LIMIT": str(400 * MIB), "JUPYTERHUB_USER": "me"}
    found = forecast(code, "--budget", "100MB", env=env)
    assert found["verdict"] == "exceeds"
    assert found["reason"] and 100 * MIB < found["low"] <= found["spill_disk"]


def test_growth_that_only_the_whole_input_shows_never_fits(home):
    code = LOAD + "if len(rows) > 50_000: held = [b'x' * 2**20 for _ in range(900)]"
    env = {"MEM_LIMIT": str(500 * MIB), "JUPYTERHUB_USER": "me"}
    assert forecast(code, "--budget", "800MB", env=env)["verdict"] == "unknown"


def test_settings_given_as_the_input_are_called_that(home):
    Path("config.yaml").write_text("input: in.txt\n")
    command = ["--max-sample", "25%", "--", "cat", "config.yaml"]
    assert "If it holds settings" in run_cli("estimate", "config.yaml", *command).stderr


def test_the_libraries_that_sampling_leaves_in_the_caller_are_counted(home):
    Path("in.csv").write_text("id,name\n" + "".join(f"{n},a\n" for n in range(20_000)))
    code = """
        def build(path): return [b"x" * 5000 for _ in open(path)]
        f = memguard.estimate(build, "in.csv", max_sample="25%")
        rows = build("in.csv")
        # The build frees nothing, so this is its peak.
        status = dict(line.split(":", 1) for line in open("/proc/self/status"))
        report(peak=f.peak, true_bytes=1024 * int(status["RssAnon"].split()[0]))
    """
    facts = run_python(code).facts
    assert facts["peak"] == pytest.approx(facts["true_bytes"], rel=0.07)


def test_one_tokenizer_call_on_all_lines_gets_the_command_for_the_same_ids(home):
    import datasets

    Path("in.txt").write_text("".join(f"{n} words {'and more ' * (n % 9)}\n" for n in range(300)))
    code = f"""import json, tokenizers
tokenizer = tokenizers.Tokenizer.from_file({hf_hub_download(TOKENIZER, "tokenizer.json")!r})
tokenizer.enable_truncation(12)
rows = tokenizer.encode_batch(open("in.txt").read().splitlines())
held = b"x" * (400 << 20)
print(json.dumps([row.ids for row in rows]))
"""
    words = shlex.split(forecast(code, "--budget", "400MB")["tokenize_command"])
    assert run_cli(*words[1:]).status == 0
    ids = json.loads(run_command([sys.executable, "prep.py"]).stdout)
    assert datasets.load_from_disk("in.tokens").to_dict()["input_ids"] == ids


@pytest.mark.native
def test_the_next_command_finishes_the_same_job_by_spilling(home):
    found = forecast(LOAD + "print(len(rows))", "--budget", "100MB")
    words = shlex.split(found["next_command"])
    assert words[:5] == ["memguard", "run", "--spill", "--budget", "100MB"]
    outcome = run_cli(*words[1:2], "--report", "report.json", *words[2:])
    assert (outcome.status, outcome.stdout.strip()) == (0, "100000"), outcome.stderr
    assert 0 < json.loads(Path("report.json").read_text())["spilled"] <= found["spill_disk"]


@pytest.mark.native
def test_the_next_step_of_a_function_runs_where_memguard_is_not_imported(home):
    Path("prep.py").write_text(
        "from memguard import estimate\n"
        f"def build(path):\n    {LOAD}    return len(rows)\n"
        "step = estimate(build, 'in.txt', budget='110MB').next_command\n"
        "exec(step)\n"
        "print('spill=True' in step, result)\n"
    )
    outcome = run_command([sys.executable, "prep.py"])
    assert outcome.stdout.strip() == "True 100000", outcome.stderr


@pytest.mark.native
@pytest.mark.slow
def test_a_cell_finds_its_sample_by_the_inputs_path_and_its_next_step_spills(home):
    code = f"""
        from IPython import InteractiveShell
        shell = InteractiveShell.instance()
        shell.run_line_magic("load_ext", "memguard")
        cell = "%%memguard --estimate in.txt +80MB --max-sample 25%\\n" + {LOAD!r}
        found = shell.run_cell(cell, store_history=True).result
        report(grown=found.peak - found.baseline, measured=found.measured)
        step = found.next_command
        shell.run_cell(step, store_history=True).raise_error()
        report(first_line=step.splitlines()[0], rows=len(shell.user_ns["rows"]))
    """
    assert run_python(code).facts == {
        "grown": pytest.approx(130 * MIB, rel=0.15),
        "measured": False,
        "first_line": "%%memguard --spill +80MB",
        "rows": 100_000,
    }
