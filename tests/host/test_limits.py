"""The real limit, on fake /proc trees."""

import json
import mmap
import sys

import pytest
from support import run_cli, run_python

from memguard import InputError
from memguard._host.limits import detect_limit, oom_kill_count
from memguard._sizes import GIB, MIB

V2 = "30 1 0:26 {} {} rw - cgroup2 cgroup2 rw\n"
V1 = "31 1 0:27 {} /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory\n"
BOTH_OF_SLURMS = {
    "SLURM_MEM_PER_NODE": "2048",
    "SLURM_MEM_PER_CPU": "8192",
    "SLURM_CPUS_ON_NODE": "8",
}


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
        (BOTH_OF_SLURMS, 64 * GIB),
        ({**BOTH_OF_SLURMS, "SLURM_MEM_PER_NODE": "102400"}, 100 * GIB),
        ({**BOTH_OF_SLURMS, "SLURM_MEM_PER_NODE": "0"}, 256 * GIB),
        ({"SLURM_MEM_PER_NODE": "64"}, 256 * GIB),  # 100 MiB are in use
        ({"MEM_LIMIT": str(2 * GIB), "JUPYTERHUB_USER": "x"}, 2 * GIB),
        ({"MEM_LIMIT": "4096", "JUPYTERHUB_USER": "x"}, 256 * GIB),
        ({"MEM_LIMIT": str(2 * GIB)}, 256 * GIB),
        ({"MEM_LIMIT": "lots"}, 256 * GIB),
    ],
)
def test_limits_that_a_scheduler_declares(limit_of, environ, expected):
    assert limit_of({}, environ).limit_bytes == expected


FOUR_FORKS = """
import os, time
held = b"x" * (100 << 20)
for _ in range(4):
    if not os.fork(): time.sleep(0.7), os._exit(0)
for _ in range(4): os.wait()
"""


@pytest.mark.parametrize(
    ("params", "is_summed"),
    [("OverMemoryKill", True), ("UsePss,OverMemoryKill", False), (" # OverMemoryKill", False)],
)
def test_forks_count_as_slurm_counts_them(params, is_summed, tmp_path):
    (tmp_path / "slurm.conf").write_text(f"JobAcctGatherParams={params}\n")
    env = {"SLURM_CONF": str(tmp_path / "slurm.conf")}
    job = ["--report", tmp_path / "r.json", "--", sys.executable, "-c", FOUR_FORKS]
    assert run_cli("run", *job, env=env).status == 0
    asked_bytes = json.loads((tmp_path / "r.json").read_text())["suggested_limit"]
    assert (asked_bytes > 500 * MIB) == is_summed


def test_slurms_limit_has_no_room_for_mapped_files_if_it_counts_them(limit_of, tmp_path):
    (tmp_path / "slurm.conf").write_text("JobAcctGatherParams=OverMemoryKill\n")
    job = {"SLURM_MEM_PER_NODE": "8192"}
    summing = {**job, "SLURM_CONF": str(tmp_path / "slurm.conf")}
    with open(tmp_path / "data", "w+b") as file:
        file.truncate(300 * MIB)
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as view:
            assert not any(view[:: mmap.PAGESIZE])
            lost_bytes = limit_of({}, job).headroom_bytes - limit_of({}, summing).headroom_bytes
    assert lost_bytes > 200 * MIB


def test_what_others_use_of_the_machine_counts(limit_of):
    limit = limit_of(v2(max=64 * GIB), available_gib=2)
    assert limit.limit_bytes == 64 * GIB
    assert limit.headroom_bytes < 2 * GIB


def test_kills_are_counted(limit_of, tmp_path):
    limit_of(v2("/job", max=GIB, events="oom 5\noom_kill 3"))
    assert oom_kill_count(str(tmp_path)) == 3


@pytest.mark.parametrize("environ", [BOTH_OF_SLURMS, {"SLURM_MEM_PER_NODE": "2048"}])
def test_an_enforced_limit_beats_a_declared_one(limit_of, environ):
    limit = limit_of(v2(max=64 * GIB), environ)
    assert (limit.limit_bytes, limit.ignored[0].limit_bytes) == (64 * GIB, 2 * GIB)


@pytest.mark.parametrize(("own_mib", "least_mib", "most_mib"), [(340, 3600, 3756), (4000, 0, 96)])
def test_cgroup_v1s_kernel_caches_are_free(limit_of, own_mib, least_mib, most_mib):
    stat = f"hierarchical_memory_limit {4 * GIB}\ntotal_rss {own_mib * MIB}"
    files = {
        "proc/self/cgroup": "4:memory:/",
        "proc/self/mountinfo": V1.format("/"),
        "sys/fs/cgroup/memory/memory.stat": stat,
        "sys/fs/cgroup/memory/memory.usage_in_bytes": 4030 * MIB,
        "sys/fs/cgroup/memory/memory.kmem.usage_in_bytes": 3690 * MIB,
    }
    assert least_mib * MIB <= limit_of(files).headroom_bytes <= most_mib * MIB


def test_so_is_zfss_cache_above_its_floor(limit_of):
    figures = f"name  type data\nc_min  4  {8 * GIB}\nsize  4  {108 * GIB}\ndata_size  4  1"
    limit = limit_of({"proc/spl/kstat/zfs/arcstats": figures}, available_gib=1)
    assert 100 * GIB < limit.headroom_bytes < 101 * GIB


def test_only_the_kernels_limits_are_fatal(limit_of):
    assert limit_of({}, {"SLURM_MEM_PER_NODE": "1024"}).fatal_bytes == 200 * GIB


def test_free_swap_puts_off_a_kill(limit_of):
    meminfo = f"MemTotal: {8 << 20} kB\nMemAvailable: {4 << 20} kB\nSwapFree: {2 << 20} kB"
    limit = limit_of(v2(max=GIB, current=200 * MIB) | {"proc/meminfo": meminfo})
    assert limit.fatal_bytes == 3 * GIB - 200 * MIB


@pytest.mark.parametrize(("text", "expected"), [("8GB", 8 * GIB), ("None", 256 * GIB)])
def test_the_user_overrules_all_detection(limit_of, text, expected):
    environ = {"MEMGUARD_LIMIT": text, "SLURM_MEM_PER_NODE": "512"}
    limit = limit_of(v2(max=GIB, current=GIB), environ, available_gib=0)
    assert (limit.limit_bytes, limit.source) == (expected, "$MEMGUARD_LIMIT")
    assert limit.headroom_bytes > expected - 400 * MIB
    assert limit.fatal_bytes == sys.maxsize


@pytest.mark.parametrize("text", ["12", "80%", "+1GB", "0", "1MB", "lots"])
def test_a_limit_that_is_no_size_is_explained(limit_of, text):
    with pytest.raises(InputError, match=r"MEMGUARD_LIMIT.*12GB, or none"):
        limit_of({}, {"MEMGUARD_LIMIT": text})


def test_a_guard_works_past_a_limit_that_nothing_enforces():
    script = """
        held = b"x" * (150 * MIB)
        with memguard.guard("+100MB"):
            report(size=len(b"x" * (50 * MIB)))
    """
    env = {"SLURM_MEM_PER_NODE": "100", "MEM_LIMIT": "4096"}
    assert run_python(script, env=env).facts["size"] == 50 * MIB


@pytest.mark.parametrize(("budget", "is_named"), [((), True), (("--budget", "50MB"), False)])
def test_a_stop_at_a_detected_limit_says_how_to_overrule_it(budget, is_named):
    grow = [sys.executable, "-c", "import time; held = b'x' * (300 << 20); time.sleep(60)"]
    outcome = run_cli("run", *budget, "--", *grow, env={"MEMGUARD_LIMIT": "200MB"})
    assert (outcome.status, "set $MEMGUARD_LIMIT" in outcome.stderr) == (125, is_named)


def test_address_space_is_reported_and_is_no_budget():
    script = """
        import mmap, resource
        from memguard._host.mappings import mapping_limits
        report(before=mapping_limits())
        resource.setrlimit(resource.RLIMIT_AS, (4096 * MIB, -1))
        with memguard.guard("+50MB"):
            mmap.mmap(-1, 3000 * MIB).close()
        report(after=mapping_limits())
    """
    facts = run_python(script).facts
    ((limit_bytes, mapped_bytes, source),) = facts["after"]
    assert (facts["before"], limit_bytes, source[-9:]) == ([], 4 * GIB, "ulimit -v")
    assert mapped_bytes > 3000 * MIB
