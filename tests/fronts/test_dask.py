"""A real cluster of processes, on loopback."""

import os
import signal
import threading
import time

import pytest
from support import MIB, TOKENIZER

import memguard
from memguard._cli.tokenize import tokenize


@pytest.fixture
def cluster():
    import distributed

    opened = []

    def start(**options):
        local = distributed.LocalCluster(host="127.0.0.1", dashboard_address=None, **options)
        opened.extend([distributed.Client(local), local])
        return opened[0]

    yield start
    for each in opened:
        each.close()


def test_a_task_fails_alone_and_the_worker_keeps_its_data(cluster):
    def hold(size_mib, pause_s=0):
        held = [b"x" * MIB for _ in range(size_mib)]
        time.sleep(pause_s)
        return len(held)

    client = cluster(n_workers=1, threads_per_worker=2, memory_limit="600MiB")
    client.register_plugin(memguard.dask.GuardPlugin())
    pids, data = client.run(os.getpid), client.scatter("precious")
    bystander, runaway = client.submit(hold, 1, 2), client.submit(hold, 2000)
    with pytest.raises(memguard.BudgetExceeded, match="the worker's limit of 600 MiB"):
        runaway.result()
    assert bystander.result() == 1
    assert client.gather([client.submit(hold, 300, pause) for pause in (1, 1.1)]) == [300, 300]

    def double_and_hold(rows):
        rows[0] *= 2
        time.sleep(1)
        return rows[0], hold(300, 1)

    pair = [client.submit(double_and_hold, rows) for rows in client.scatter([[1], [3]])]
    errors = [str(each.exception()) for each in pair]
    assert any("changed its input in place" in text for text in errors)
    assert all(each.result()[0] in (2, 6) for each in pair if each.status == "finished")
    assert (client.run(os.getpid), data.result()) == (pids, "precious")


def test_a_process_executor_runs_and_takes_no_headroom_from_the_threads(cluster):
    import dask

    def add_executor(dask_worker):
        import multiprocessing
        from concurrent.futures import ProcessPoolExecutor

        pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        dask_worker.executors["processes"] = pool

    with dask.config.set({"distributed.worker.daemon": False}):
        client = cluster(n_workers=1, threads_per_worker=1, memory_limit="400MiB")
    client.run(add_executor)
    client.register_plugin(memguard.dask.GuardPlugin())
    with dask.annotate(executor="processes"):
        client.submit(exec, "import sys; sys.held = b'x' * (300 << 20)", {}).result()
        assert client.submit(os.getpid).result() not in client.run(os.getpid).values()
    assert client.submit(lambda: len(b"x" * (100 * MIB))).result() == 100 * MIB
    client.run(lambda dask_worker: dask_worker.executors["processes"].shutdown())


def test_dasks_own_spilling_still_works(cluster):
    client = cluster(n_workers=1, threads_per_worker=1, memory_limit="600MiB")
    client.register_plugin(memguard.dask.GuardPlugin())
    parts = client.map(lambda n: bytes([n]) * (40 * MIB), range(1, 20))
    assert client.gather(client.map(lambda part: part[0], parts)) == list(range(1, 20))
    assert client.submit(lambda: len(b"x" * (330 * MIB))).result() == 330 * MIB


@pytest.mark.slow
def test_a_cluster_gives_the_same_rows_though_a_worker_is_lost(
    cluster, stdlib_corpus, tmp_path, monkeypatch
):
    import datasets
    import tokenizers

    client = cluster(n_workers=2, threads_per_worker=1, memory_limit="1GiB")
    tokenizer, victim = (
        tokenizers.Tokenizer.from_pretrained(TOKENIZER),
        min(client.run(os.getpid).values()),
    )
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    (corpus := tmp_path / "text.txt").write_text(
        stdlib_corpus.read_text("utf-8")[: 2 * MIB], "utf-8"
    )

    def kill_a_worker():
        while not list(tmp_path.glob("spread/*/*.arrow")):
            time.sleep(0.01)
        os.kill(victim, signal.SIGKILL)

    def rows(out, **options):
        options |= {"block_size": 32, "out": tmp_path / out}
        return memguard.tokenize_file(corpus, tokenizer, **options)[:]["input_ids"]

    threading.Thread(target=kill_a_worker, daemon=True).start()
    expected = rows("local")
    assert rows("spread", client=client) == expected
    assert victim not in client.run(os.getpid).values()
    options = ["--tokenizer", "tokenizer.json", "--block-size", 32, "--out", "by_command"]
    monkeypatch.chdir(tmp_path)
    arguments = map(str, [corpus, *options, "--scheduler", client.scheduler.address])
    tokenize.main(list(arguments), standalone_mode=False)  # here, where datasets is loaded already
    assert datasets.load_from_disk(str(tmp_path / "by_command"))[:]["input_ids"] == expected
