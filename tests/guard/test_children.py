"""A stop ends the block's own children, and workers that hold the excess, and no others."""

import pytest
from support import run_python
from workloads import GROW

START = """
import multiprocessing, os, subprocess, sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
def sleeper(): return subprocess.Popen(["sleep", "60"])
EATER = [sys.executable, "-c", "import time; x = b'x' * 150 * 2**20; time.sleep(60)"]
def eat(_=None): held = grow(150); time.sleep(60)
"""


def run(script):
    outcome = run_python(f"{GROW}{START}\nif __name__ == '__main__':{script}", timeout_s=50)
    assert outcome.facts["stopped"]
    return outcome.facts


@pytest.mark.parametrize("gate", [True, False])
def test_only_the_blocks_own_children_are_ended(gate):
    facts = run(
        f"""
        children, go = {{"before": sleeper()}}, threading.Event()
        def older():
            go.wait()
            children["older_thread"] = sleeper()
            newer = threading.Thread(target=lambda: children.update(newer_thread=sleeper()))
            newer.start(); newer.join()
        thread = threading.Thread(target=older); thread.start()
        with stops(), guard("+50MB", gate={gate}):
            children["own"] = sleeper()
            go.set(); thread.join()
            try: grow()
            finally: children["clean_up"] = sleeper()
        report(ended=[name for name, child in children.items() if child.poll()])
        for child in children.values(): child.kill()
        """
    )
    assert facts["ended"] == ["own"]


@pytest.mark.parametrize("command", ["['sleep', '60']", "EATER"])
def test_another_tasks_subprocess_is_left_alone(command):
    facts = run(
        f"""
        async def guarded(started):
            with stops(), guard("+50MB"):
                await started.wait()
                grow()
        async def main():
            started = asyncio.Event()
            task = asyncio.create_task(guarded(started))
            await asyncio.sleep(0)
            child = subprocess.Popen({command})
            started.set()
            await task
            report(status=child.poll())
            child.kill()
        asyncio.run(main())
        """
    )
    assert facts["status"] is None


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_an_older_executor_that_starts_its_workers_in_the_block_stays_usable(method):
    run(
        f"""
        pool = ProcessPoolExecutor(2, multiprocessing.get_context({method!r}))
        with stops(), guard("+150MB"):
            assert list(pool.map(abs, [-1, -2])) == [1, 2]
            grow()
        assert list(pool.map(abs, [-3, -4])) == [3, 4]
        """
    )


def test_an_older_data_loader_with_persistent_workers_stays_usable():
    run(
        """
        from torch.utils.data import DataLoader
        import gc
        def collect(_): gc.collect()  # each worker copies about 50 MiB, as it may at any time
        options = dict(num_workers=2, persistent_workers=True, worker_init_fn=collect)
        loader = DataLoader(range(8), batch_size=2, **options)
        with stops(), guard("+180MB"):
            for batch in loader: grow()
        assert sum(map(len, loader)) == 8
        """
    )


def test_of_two_older_executors_only_the_one_that_holds_the_excess_is_ended():
    facts = run(
        """
        fork = multiprocessing.get_context("fork")
        idle, greedy = ProcessPoolExecutor(2, fork), ProcessPoolExecutor(1, fork)
        try:
            with guard("+100MB"):
                assert idle.submit(abs, -1).result() == 1
                greedy.submit(eat).result()
        except BudgetExceeded as error:
            report(stopped=True, text=str(error), later=idle.submit(abs, -2).result())
        """
    )
    assert "were ended, so their pool must be made anew" in facts["text"]
    assert facts["later"] == 2


def test_a_pool_whose_workers_were_ended_refuses_more_work():
    facts = run(
        """
        with stops(), guard("+100MB"):
            pool = multiprocessing.get_context("fork").Pool(1)
            pool.apply(eat)
        try: pool.apply(abs, [-1])
        except ValueError as error: report(text=str(error))
        pool.close(), pool.join(), pool.terminate()
        """
    )
    assert facts["text"] == "Pool not running"


def test_workers_from_before_the_block_are_named_and_not_ended():
    facts = run(
        """
        pool = multiprocessing.get_context("fork").Pool(1)
        worker = pool.apply(os.getpid)
        try:
            with guard("+100MB"): pool.apply(eat)
        except BudgetExceeded as error:
            report(stopped=True, text=str(error), alive=[p.pid for p in pool._pool] == [worker])
        pool.terminate()
        """
    )
    assert "left running" in facts["text"]
    assert facts["alive"]


@pytest.mark.native
def test_a_child_that_native_code_starts_wakes_a_sleeping_poller():
    """The poller is made to sleep for good, so only the watchdog can have seen the child."""
    run(
        """
        from memguard._guard import watch
        plan = watch.Watch._plan_sleep
        def plan_for_long(self, *arguments):
            return plan(self, *arguments) + 999 * (self.gauge.tree.process_count == 1)
        watch.Watch._plan_sleep = plan_for_long
        with stops(), guard("+100MB"):
            time.sleep(0.1)
            os.system(subprocess.list2cmdline(EATER))
        """
    )


@pytest.mark.parametrize(
    "work",
    [
        "ThreadPoolExecutor().submit(subprocess.run, EATER).result()",
        "os.system(subprocess.list2cmdline(EATER))",
        "asyncio.run(in_a_task())",
    ],
    ids=["thread", "system", "task"],
)
def test_a_runaway_that_the_block_starts_indirectly_is_ended(work):
    facts = run(
        f"""
        import psutil
        async def start(): await (await asyncio.create_subprocess_exec(*EATER)).wait()
        async def in_a_task(): await asyncio.gather(start())
        with stops(), guard("+100MB"): {work}
        report(left=[c.name() for c in psutil.Process().children(True) if c.status() != "zombie"])
        """
    )
    assert facts["left"] == []
