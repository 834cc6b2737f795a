import json
import os
import random
import sys

import pytest
from huggingface_hub import hf_hub_download
from support import MIB, TOKENIZER, run_cli, run_exactly, run_python

import memguard

QUICK = {"progress": False, "max_sample": "25%"}
BUILDS = """
import itertools
def split(path): return open(path, encoding="utf-8").read().splitlines()
def vocabulary(path):
    return {word: bytes(300) for word in {w for row in open(path) for w in row.split()}}
def stream_floats(path):
    lines = open(path)
    while batch := list(itertools.islice(lines, 600)):
        [list(map(float, line.encode())) for line in batch]
def long_lines_only(path): return len([line.split() for line in open(path) if len(line) > 999])
def arrow(path):
    import pyarrow as pa, pyarrow.compute as pc
    column = pa.array(open(path, encoding="utf-8"))
    return [pc.utf8_upper(column) for _ in range(8)]
def square(path): return b"x" * (sum(1 for _ in open(path, "rb")) // 3) ** 2
def pad(path):
    lines = split(path)
    return b"x" * (len(lines) * max(map(len, lines)) // 10)
"""


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    """Zipf-like words, one long line, and one emoji at the very end."""
    randomly, path = random.Random(0), tmp_path_factory.mktemp("text") / "news.txt"

    def line(count):
        return " ".join(f"w{int(10 ** (6 * randomly.random()))}" for _ in range(count))

    lines = [line(randomly.randrange(10, 80)) for _ in range(50_000)]
    lines[31_000] = line(9000)
    path.write_text("\n".join(lines) + " 😀", "utf-8")
    path.with_name("builds.py").write_text(BUILDS)
    return path


def estimate(*arguments, max_sample="25%", **options):
    limit = ["--max-sample", max_sample] if max_sample else []
    outcome = run_cli("estimate", "--json", *limit, *arguments, **options)
    assert outcome.stdout, outcome.stderr
    return json.loads(outcome.stdout), outcome


def codes(found):
    return {finding["code"] for finding in found["findings"]}


@pytest.mark.parametrize(
    ("name", "growth", "tolerance"),
    [
        ("split", "linear", 0.15),
        ("pad", "linear", 0.15),
        pytest.param("arrow", "linear", 0.15, marks=pytest.mark.slow),
        pytest.param("square", "faster", 0.15, marks=pytest.mark.slow),
        pytest.param("vocabulary", "slowing", 0.25, marks=pytest.mark.slow),
    ],
)
def test_forecasts_against_the_whole_build(corpus, name, growth, tolerance):
    code = f"import builds; held = builds.{name}('news.txt')"
    true_bytes = run_exactly([sys.executable, "-c", code], cwd=corpus.parent).peak_bytes
    found, _ = estimate("news.txt", "--build", f"builds.py:{name}", cwd=corpus.parent)
    assert found["peak"] == pytest.approx(true_bytes, rel=tolerance)
    assert found["low"] <= true_bytes <= found["high"]
    assert found["growth"] == growth
    assert max(trial["size"] for trial in found["trials"]) <= 0.25 * corpus.stat().st_size
    assert found["lines"][0]["file"].endswith("builds.py")
    assert found["high"] < found["suggested_limit"]
    assert ("outlier_sets_padding" in codes(found)) == (name == "pad")
    assert ("outlier_line" in codes(found)) == (name == "pad")
    assert ("wide_character" in codes(found)) == (name in ("split", "pad"))


def word_counts(layout):
    randomly = random.Random(0)
    if layout == "few long lines":
        return [int(10 ** randomly.uniform(1.5, 3.6)) for _ in range(4000)]
    counts = [randomly.randrange(8, 40) for _ in range(100_000)]
    counts[4800:5500] = [150] * 700  # a batch falls wholly on these, as a forecast must assume
    return counts


@pytest.mark.parametrize(
    ("name", "growth", "layout"),
    [
        pytest.param("long_lines_only", "linear", "few long lines", marks=pytest.mark.slow),
        ("stream_floats", "flat", "long lines together"),
    ],
)
def test_builds_that_keep_nothing(tmp_path, name, growth, layout):
    counts = word_counts(layout)
    (tmp_path / "pages.txt").write_text("".join("some " * count + "\n" for count in counts))
    (tmp_path / "builds.py").write_text(BUILDS)
    command = [sys.executable, "-c", f"import builds; builds.{name}('pages.txt')"]
    true_bytes = run_exactly(command, cwd=tmp_path).peak_bytes
    found, _ = estimate("pages.txt", "--build", f"builds.py:{name}", cwd=tmp_path)
    assert found["growth"] == growth
    assert found["peak"] == pytest.approx(true_bytes, rel=0.35)
    assert found["low"] <= true_bytes <= found["high"]


@pytest.mark.slow
def test_the_tokenize_recipe_contains_the_truth_from_a_small_sample(stdlib_corpus):
    tokenizer = hf_hub_download(TOKENIZER, "tokenizer.json")  # transformers is slow to import
    options = ["--tokenizer", tokenizer, "--time-limit", 180]
    whole, _ = estimate(stdlib_corpus, *options, max_sample=None)
    budget = ["--budget", f"{whole['peak'] // 3}B"]
    found, outcome = estimate(stdlib_corpus, *options, *budget, max_sample="4%")
    assert whole["measured"] and found["low"] <= whole["peak"] <= found["high"]
    assert (found["verdict"], outcome.status) == ("exceeds", 3)
    assert "will not help" in found["settings"][0]["message"]
    assert found["next_command"].startswith("memguard tokenize")


def test_the_bpe_recipe_notices_a_missing_pre_tokenizer(tmp_path):
    (path := tmp_path / "in.txt").write_text("".join(f"line {n**3}\n" for n in range(9000)))
    options = ["--recipe", "bpe", "--pre-tokenizer", "none", "--vocab-size", 100]
    found, _ = estimate(path, *options, max_sample=None)
    assert "recipe_builds" not in str(found["findings"])
    assert "no_pre_tokenizer" in codes(found)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "head", "row"),
    [("a.csv", "Title\n\nid;text\n", '1;"two\nlines"\n'), ("a.jsonl", "", '{"text": "words"}\n')],
)
def test_recipes_follow_the_file_type(tmp_path, name, head, row):
    (tmp_path / name).write_text(head + row * 10_000, "utf-16")
    # Each sample of the table would import pandas anew.
    found, outcome = estimate(tmp_path / name, max_sample=None if head else "25%")
    assert (found["verdict"], outcome.status) == ("fits", 0)
    assert name[2:5] in found["subject"].partition(" on ")[0]


def test_the_report_fits_one_screen_and_keeps_text_as_text(corpus, tmp_path):
    (tmp_path / "[bold]a.txt").symlink_to(corpus)
    options = ["--budget", "40MB", "--max-sample", "25%", "--flame-graph", "g.html"]
    outcome = run_cli("estimate", "[bold]a.txt", *options, cwd=tmp_path)
    lines = outcome.stdout.splitlines()
    assert (outcome.status, lines[0].split(":")[0]) == (3, "exceeds")
    assert len(lines) <= 24
    assert max(map(len, lines)) <= 80
    for part in ("[bold]a.txt", "Spilling", "splitlines()", "4 bytes", "a record", "--mem="):
        assert part in outcome.stdout
    assert "flame" in (tmp_path / "g.html").read_text()


def test_a_command_with_a_size_and_a_setting():
    code = "import sys; held = b'x' * (int(sys.argv[1]) * int(sys.argv[2]))"
    options = ["--size", 10**6, "--setting", "width=400", "--budget", "100MB"]
    found, _ = estimate(*options, "--", sys.executable, "-c", code, "{}", "{width}")
    assert found["peak"] == pytest.approx(4 * 10**8, rel=0.1)
    assert 60 <= found["settings"][0]["largest_fitting"] <= 99
    assert 5 <= found["shards"] <= 6


def test_a_command_that_is_not_python(home):
    found, _ = estimate("in.txt", "--", "sort", "{}", "-o", "{out}")
    assert found["verdict"] == "fits"


@pytest.mark.slow
def test_skipping_the_scan_widens_the_range(corpus):
    found, _ = estimate(corpus, "--no-scan")
    assert "not_scanned" in codes(found)
    assert found["high"] > 2 * found["low"]


def test_a_sequence_the_callers_own_usage_and_a_next_step_that_runs():
    outcome = run_python(
        """
        held = b"x" * (200 * MIB)
        texts = ["word " * (n % 50) for n in range(200_000)]
        def build(items): return [text.encode() * 10 for text in items]
        f = memguard.estimate(build, texts)
        exec(f.next_command)
        # The build frees nothing, so this is its peak. The tree's was during the whole trial.
        status = dict(line.split(":", 1) for line in open("/proc/self/status"))
        true_bytes = 1024 * int(status["RssAnon"].split()[0])
        report(peak=f.peak, true_bytes=true_bytes, baseline=f.baseline, rows=len(result))
        """
    )
    assert outcome.facts["peak"] == pytest.approx(outcome.facts["true_bytes"], rel=0.05)
    assert outcome.facts["baseline"] == pytest.approx(255 * MIB, abs=25 * MIB)
    assert outcome.facts["rows"] == 200_000


def test_a_list_of_files_is_sampled_as_a_list(tmp_path):
    for number in range(3):
        (tmp_path / f"{number}.txt").write_text(("some words here " * 10 + "\n") * 20_000)

    def build(paths):
        return [open(path).read() * 20 for path in paths]

    found = memguard.estimate(build, sorted(tmp_path.iterdir()), **QUICK)
    assert found.peak - found.baseline == pytest.approx(20 * found.size, rel=0.2)


def test_a_build_that_ignores_its_sample_is_unknown(corpus):
    for data in (corpus, 10**6):
        found = memguard.estimate(lambda _: os.listdir(corpus.parent), data, **QUICK)
        assert (found.verdict, found.peak, found.high) == ("unknown", None, None)
        assert "ignore" in found.reason


def test_a_failing_trial_shows_the_users_error(corpus, tmp_path):
    with pytest.raises(KeyError, match="mine"):
        memguard.estimate(lambda path: {path: 1}["mine"], corpus, **QUICK)
    (tmp_path / "prep.py").write_text("def build(path):\n    return 1 / 0\n")
    outcome = run_cli("estimate", corpus, "--build", "prep.py:build", cwd=tmp_path)
    assert outcome.status == 1
    assert "ZeroDivisionError" in outcome.stderr
    assert "line 2: return 1 / 0" in outcome.stderr
    assert "Traceback" not in outcome.stderr


def test_a_misspelt_setting_is_named(corpus):
    with pytest.raises(memguard.InputError, match=r"batch_size=1\) takes no 'batchsize'"):
        memguard.estimate(lambda path, batch_size=1: None, corpus, settings={"batchsize": 5})


@pytest.mark.slow
def test_a_batch_that_no_sample_fills_is_not_said_to_cost_by_the_record(corpus):
    code = """
import itertools
lines = open("news.txt")
while batch := list(itertools.islice(lines, 20_000)):
    len([b"x" * 8000 + line.encode() for line in batch])
"""
    found, _ = estimate("news.txt", "--", sys.executable, "-c", code, cwd=corpus.parent)
    assert found["growth"] == "flat"
    assert "batch" in found["lines"][0]["growth"]


def test_the_placeholder_length_is_a_finding(corpus):
    def build(path):
        import tokenizers

        path.read_text("utf-8")
        tokenizers.Tokenizer(tokenizers.models.BPE()).enable_padding(length=int(1e30))

    found = memguard.estimate(build, corpus, **QUICK)
    assert (found.verdict, found.findings[0].code) == ("unknown", "placeholder_max_length")


def test_trials_stay_inside_what_can_be_spared_and_scratch_goes(tmp_path):
    command = [sys.executable, "-c", "import sys; held = b'x' * int(sys.argv[1])", "{}"]
    env = {"MEM_LIMIT": str(400 * MIB), "JUPYTERHUB_USER": "me", "TMPDIR": str(tmp_path)}
    found, outcome = estimate(
        "--size", 10**12, "--budget", "colab", "--", *command, env=env, measure=True
    )
    assert found["peak"] == pytest.approx(10**12, rel=0.1)
    assert outcome.peak_bytes < 400 * MIB
    assert not list(tmp_path.iterdir())


def test_ctrl_c_removes_scratch(corpus, tmp_path):
    script = """
        import os, signal
        caller = os.getpid()
        memguard.estimate(lambda path: os.kill(caller, signal.SIGINT), CORPUS, allow_network=True)
    """.replace("CORPUS", repr(str(corpus)))
    errors = run_python(script, status=None, env={"TMPDIR": str(tmp_path)}).stderr
    assert errors.splitlines()[-1] == "KeyboardInterrupt"
    assert not list(tmp_path.iterdir())
