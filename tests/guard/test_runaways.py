import pytest
from marks import some_slow
from support import MIB, TOKENIZER, run_python
from versions import is_older, skip_unless_cancelled
from workloads import ENGINES, FITTING, RUNAWAYS, WORKERS, Work

STOP = """
import psutil, time
def used_bytes(): info = psutil.Process().memory_info(); return info.rss - info.shared
guard = memguard.guard(f"+{BUDGET_MIB}MB")
before = used_bytes()
try:
    with guard:
        work()
except memguard.BudgetExceeded as error:
    assert (error.budget, error.reason) == (guard.budget, "budget"), error
    time.sleep(0.2 * ("multiprocessing" in sys.modules))  # a pool would replace its workers by now
    children = [c for c in psutil.Process().children(True) if c.status() != "zombie"]
    left = [c.cmdline() for c in children if "resource_tracker" not in " ".join(c.cmdline())]
    report(budget=before + BUDGET_MIB * MIB, kept=used_bytes() - before, left=left)
"""
FIT = """
with memguard.guard(f"+{BUDGET_MIB}MB"):
    work()
report(finished=True)
"""


def stop(work, corpus, **options):
    script = work._replace(budget_mib=work.quick_mib).script(STOP)
    outcome = run_python(script, corpus, **options, measure=True)
    assert outcome.facts, "it was not stopped"
    return outcome, outcome.peak_bytes - outcome.facts["budget"]


@pytest.mark.native
@pytest.mark.parametrize(
    "name",
    some_slow(
        RUNAWAYS, "train_new_from_iterator", "tf_data_shuffle", "transformers_batch", "scikit_learn"
    ),
)
def test_a_runaway_stops_at_the_budget_and_gives_its_memory_back(name, stdlib_corpus):
    outcome, over_bytes = stop(RUNAWAYS[name], stdlib_corpus)
    assert over_bytes <= 16 * MIB
    is_kept_by_arrow = name == "arrow_read_csv" and is_older("pyarrow", "22")  # see limits.md
    if "imported_inside" not in name and not is_kept_by_arrow:
        assert outcome.facts["kept"] <= 30 * MIB
    assert outcome.facts["left"] == []


@pytest.mark.native
@pytest.mark.parametrize("name", ENGINES)
def test_an_engine_stops_near_the_budget_and_gives_its_memory_back(name, stdlib_corpus):
    skip_unless_cancelled(name.partition("_")[0])
    # glibc cannot be asked to trim the top of a heap that it made for another thread.
    env = {"MALLOC_ARENA_MAX": "1"} if name.endswith("on_threads") else {}
    outcome, over_bytes = stop(ENGINES[name], stdlib_corpus, env=env)
    assert over_bytes <= 48 * MIB
    assert outcome.facts["kept"] <= 30 * MIB


@pytest.mark.native
@pytest.mark.parametrize("name", some_slow(WORKERS, "data_loader", "datasets_map"))
def test_workers_count_together_and_none_is_left(name, stdlib_corpus):
    outcome, over_bytes = stop(WORKERS[name], stdlib_corpus)
    assert over_bytes <= 16 * MIB
    assert outcome.facts["left"] == []


def test_without_the_core_no_worker_is_left(stdlib_corpus):
    outcome, _ = stop(WORKERS["multiprocessing_pool"], stdlib_corpus, env={"MEMGUARD_NO_CORE": "1"})
    assert outcome.facts["left"] == []


@pytest.mark.parametrize("name", FITTING)
def test_work_that_fits_is_left_alone(name, stdlib_corpus):
    outcome = run_python(FITTING[name].script(FIT), stdlib_corpus)
    assert outcome.facts["finished"]
    assert "over the budget" not in outcome.stderr


@pytest.mark.native
@pytest.mark.parametrize("name", ["append_loop", "list_of_range", "numpy_ones", "bpe_train"])
def test_runaways_under_other_allocators(allocator, name, stdlib_corpus):
    outcome, over_bytes = stop(RUNAWAYS[name], stdlib_corpus, env={"LD_PRELOAD": allocator})
    assert "cannot be preloaded" not in outcome.stderr
    assert over_bytes <= 16 * MIB
    assert outcome.facts["kept"] <= 30 * MIB


@pytest.mark.native
def test_memory_that_an_allocator_keeps_is_no_reason_to_trip(allocator, stdlib_corpus):
    script = FITTING["build_and_drop"].script(FIT)
    outcome = run_python(script, stdlib_corpus, env={"LD_PRELOAD": allocator})
    assert "cannot be preloaded" not in outcome.stderr


@pytest.mark.native
@pytest.mark.slow
def test_line_by_line_dataset_of_transformers_4(stdlib_corpus, legacy_env):
    work = Work(
        "from unittest.mock import Mock  # for what the class does not use, and is slow to load\n"
        "sys.modules.update({'sklearn': None, 'transformers.data.datasets.squad': Mock()})\n"
        "from transformers import LineByLineTextDataset, RobertaTokenizerFast\n"
        f"tok = RobertaTokenizerFast.from_pretrained({TOKENIZER!r})",
        "LineByLineTextDataset(tok, CORPUS, block_size=128)",
        quick_mib=64,
    )
    env = {**legacy_env, "USE_TF": "0"}  # or it loads TensorFlow too
    assert stop(work, stdlib_corpus, env=env)[1] <= 16 * MIB


@pytest.mark.parametrize("name", ["append_loop", "swallowing_loop", "tokenizer_batch", "bpe_train"])
def test_without_the_core_it_polls_and_says_so_once(name, stdlib_corpus):
    work = RUNAWAYS[name]._replace(setup=RUNAWAYS[name].setup + "\nwith memguard.guard(): pass")
    outcome, over_bytes = stop(work, stdlib_corpus, env={"MEMGUARD_NO_CORE": "1"})
    assert over_bytes <= 64 * MIB
    assert outcome.stderr.count("cannot stop one large allocation") == 1
