"""Arrow and `map_to_disk`. An emulated processor is too slow for them."""

import os
import subprocess
import time
from pathlib import Path

import datasets
import pyarrow as pa
import pyarrow.parquet
import pytest
from measuring import MIB, script

import memguard

COUNT = 3000
ROWS = [{"number": number, "square": number**2} for number in range(COUNT)]


@pytest.mark.parametrize("write", [pa.ipc.new_file, pa.ipc.new_stream, pa.parquet.ParquetWriter])
def test_scan_counts_the_rows_of_a_table(write):
    table = pa.Table.from_pylist(ROWS)
    name = "in.parquet" if write is pa.parquet.ParquetWriter else "in.arrow"
    with write(name, table.schema) as writer:
        writer.write_table(table)
    assert memguard.scan(name).lines == COUNT


def build(*, fault="", numbers=range(COUNT), **options):
    """Maps in.txt. The fault strikes at record 2000, and each process logs what it has mapped."""

    def square(lines):
        numbers = [int(line) for line in lines]
        with open(f"{os.getpid()}.log", "a") as log:
            print(*numbers, file=log)
        if 2000 in numbers and fault == "error":
            raise ValueError
        if 2000 in numbers and fault == "runaway":
            [(b"x" * MIB, time.sleep(0.002)) for _ in range(800)]
        return [{"number": number, "square": number**2} for number in numbers]

    Path("in.txt").write_text("".join(f"{number}\n" for number in numbers))
    return memguard.map_to_disk(square, "in.txt", out="out", fingerprint="1", **options)


def take_logs():
    logs = {int(log.stem): set(map(int, log.read_text().split())) for log in Path().glob("*.log")}
    for pid in logs:
        os.remove(f"{pid}.log")
    return logs


def test_a_build_resumes_and_can_be_overwritten():
    with pytest.raises(memguard.RecordFailed) as failure:
        build(fault="error", max_items=100)
    assert failure.value.item_index == 2000
    take_logs()
    rows = build()
    assert rows.to_list() == datasets.load_from_disk("out").to_list() == ROWS
    assert set().union(*take_logs().values()).isdisjoint(range(100, 1800))
    assert build(overwrite=True).to_list() == ROWS
    assert set().union(*take_logs().values()) == set(range(COUNT))


def test_two_workers_give_the_same_rows_and_resume():
    with pytest.raises(memguard.RecordFailed):
        build(fault="error", workers=2)
    take_logs()
    assert build(workers=2).to_list() == ROWS
    logs = take_logs()
    assert len(logs.keys() - {os.getpid()}) >= 2 and len(set().union(*logs.values())) < COUNT - 100


def test_workers_skip_only_the_record_that_cannot_fit():
    rows = build(fault="runaway", numbers=[7, 2000], workers=2, on_error="skip", budget="+380MiB")
    assert [each.item_index for each in rows.skipped] == [1]
    assert rows.to_list() == [ROWS[7]]


def test_a_build_waits_for_another_in_its_folder():
    code = """
    from pathlib import Path
    from memguard._store.lock import locked
    with locked(Path("out")):
        os.mkdir("held")
        time.sleep(4)
        os.mkdir("released")
    """
    os.mkdir("out")
    with subprocess.Popen(script(code)) as other:
        while not os.path.exists("held"):
            assert other.poll() is None
            time.sleep(0.05)
        assert build().to_list() == ROWS
        assert os.path.getmtime("released") < min(map(os.path.getmtime, Path().glob("*.log")))
