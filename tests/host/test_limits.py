"""The real limit, on fake /proc trees."""

import pytest

from memguard._host.limits import detect_limit, oom_kill_count
from memguard._sizes import GIB, MIB

V2 = "30 1 0:26 {} {} rw - cgroup2 cgroup2 rw\n"
V1 = "31 1 0:27 {} /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory\n"


@pytest.fixture
def limit_of(tmp_path):
    def detect(files, environ=None, available_gib=200):
        meminfo = f"MemTotal: {256 << 20} kB\nMemAvailable: {available_gib << 20} kB\n"
        for name, content in {"proc/meminfo": meminfo, **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{content}\n")
        return detect_limit(used_bytes=100 * MIB, root=str(tmp_path), environ=environ or {})

    return detect


def v2(path="/job/step", **job):
    files = {
        "proc/self/cgroup": f"0::{path}",
        "proc/self/mountinfo": V2.format("/", "/sys/fs/cgroup"),
        "sys/fs/cgroup/job/step/memory.max": "max",
    }
    return files | {f"sys/fs/cgroup/job/memory.{name}": value for name, value in job.items()}


def test_a_limit_on_an_ancestor_beats_the_hosts_ram(limit_of):
    limit = limit_of(v2(max=GIB, current=200 * MIB))
    assert (limit.limit_bytes, limit.source) == (GIB, "the cgroup v2 limit")
    assert 750 * MIB < limit.headroom_bytes < 810 * MIB


def test_page_cache_is_free(limit_of):
    stat = f"active_file {900 * MIB}\ninactive_file 0"
    assert limit_of(v2(max=GIB, current=1000 * MIB, stat=stat)).headroom_bytes > 850 * MIB


def test_shared_memory_is_not(limit_of):
    stat = f"file {900 * MIB}\nshmem {900 * MIB}\nactive_file 0"
    assert limit_of(v2(max=GIB, current=1000 * MIB, stat=stat)).headroom_bytes == 0


@pytest.mark.parametrize(("written", "expected"), [(2 * GIB, 2 * GIB), (2**63 - 4096, 256 * GIB)])
def test_cgroup_v1(limit_of, written, expected):
    files = {
        "proc/self/cgroup": "4:memory:/docker/abc\n0::/",
        "proc/self/mountinfo": V1.format("/docker/abc"),
        "sys/fs/cgroup/memory/memory.stat": f"hierarchical_memory_limit {written}",
        "sys/fs/cgroup/memory/memory.usage_in_bytes": MIB,
    }
    assert limit_of(files).limit_bytes == expected


def test_colabs_odd_mount(limit_of):
    folder = "var/colab/cgroup/jupyter-children"
    files = {
        "proc/self/cgroup": "0::/../../jupyter-children",
        "proc/self/mountinfo": V2.format("/", "/sys/fs/cgroup")
        + V2.format("/../../jupyter-children", f"/{folder}"),
        "sys/fs/cgroup/memory.max": GIB,
        f"{folder}/memory.max": 12 * GIB,
    }
    limit = limit_of(files, {"COLAB_RELEASE_TAG": "x"})
    assert (limit.limit_bytes, limit.source) == (12 * GIB, "the cgroup v2 limit on Colab")


def test_kaggle_is_told_from_colab(limit_of):
    environ = {"COLAB_RELEASE_TAG": "x", "KAGGLE_KERNEL_RUN_TYPE": "Interactive"}
    assert limit_of(v2(max=30 * GIB), environ).source.endswith("on Kaggle")


@pytest.mark.parametrize(
    ("environ", "expected"),
    [
        ({"SLURM_MEM_PER_NODE": "4096"}, 4 * GIB),
        ({"SLURM_MEM_PER_CPU": "1024", "SLURM_CPUS_ON_NODE": "3"}, 3 * GIB),
        ({"SLURM_MEM_PER_NODE": "0"}, 256 * GIB),
        ({"MEM_LIMIT": str(2 * GIB)}, 2 * GIB),
        ({"MEM_LIMIT": "lots"}, 256 * GIB),
    ],
)
def test_limits_that_a_scheduler_declares(limit_of, environ, expected):
    assert limit_of({}, environ).limit_bytes == expected


def test_what_others_use_of_the_machine_counts(limit_of):
    limit = limit_of(v2(max=64 * GIB), available_gib=2)
    assert limit.limit_bytes == 64 * GIB
    assert limit.headroom_bytes < 2 * GIB


def test_kills_are_counted(limit_of, tmp_path):
    limit_of(v2("/job", max=GIB, events="oom 5\noom_kill 3"))
    assert oom_kill_count(str(tmp_path)) == 3
