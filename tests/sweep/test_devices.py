"""Several devices, over the stand-in runtimes."""

from dataclasses import replace

import pytest

from runner.workers import placement
from runner.workers.placement import Placement
from runner.workers.requests import Request
from tests.jobs import make_job

pytestmark = pytest.mark.slow

KERNELS = """
import os, pathlib, time, torch

def notes_its_device(a, b, variable="CUDA_VISIBLE_DEVICES", company=1):
    pathlib.Path(f"seen-{os.environ[variable]}-{os.getpid()}").touch()
    while len(list(pathlib.Path().glob("seen-*"))) < company:
        time.sleep(0.01)
    return a @ b

def wrecks(a, b):
    if len(b) == 3:
        torch.cuda.wreck()
    return a @ b

def faults(a, b):
    if len(b) == 3:
        torch.cuda.fault("CUDA error: an illegal memory access was encountered")
    return a @ b
"""
SWEEP = ["-m", "+case=gemm", "case.m=2", "case.n=2", "case.k=range(1,7)", "task=perf", "perf.seconds=0.01"]


@pytest.fixture(autouse=True)
def kernels(tmp_path):
    (tmp_path / "k.py").write_text(KERNELS)


def devices_of(records):
    return {record["env"].get("device_index") for record in records}


@pytest.mark.parametrize(
    ("backend", "variable", "wanted", "used"),
    [("cuda", "CUDA_VISIBLE_DEVICES", "all", "572"), ("ascend", "ASCEND_RT_VISIBLE_DEVICES", "[0,2]", "52")],
)
def test_each_visible_device_gets_one_worker_and_all_work_at_once(
    on_stand_in, tmp_path, backend, variable, wanted, used
):
    words = ["kernel=k.py:notes_its_device", f"options.variable={variable}", f"options.company={len(used)}"]
    result = on_stand_in(backend, *SWEEP, *words, f"devices={wanted}", "timeout=60", **{variable: "5,7,2"})
    assert result.statuses == ["pass"] * 6 and devices_of(result.records) == set(used)
    assert sorted(path.name.split("-")[1] for path in tmp_path.glob("seen-*")) == sorted(used)


def test_a_device_that_is_not_visible_is_refused(on_stand_in):
    result = on_stand_in("cuda", *SWEEP, "devices=[0,2]", CUDA_VISIBLE_DEVICES="4,5")
    assert result.status == 2 and "CUDA_VISIBLE_DEVICES=4,5" in result.err


def test_a_sick_device_is_retired_and_no_kernel_is_blamed(on_stand_in, tmp_path):
    (tmp_path / "wrecked-1").touch()
    result = on_stand_in("cuda", *SWEEP, "devices=all", STAND_IN_DEVICES="2")
    assert result.statuses == ["pass"] * 6 and devices_of(result.records) == {"0"}
    assert "device 1 was retired" in result.err


def test_a_device_that_is_well_after_a_fault_stays(on_stand_in):
    result = on_stand_in("cuda", *SWEEP, "devices=[0]", "kernel=k.py:faults")
    assert result.statuses == ["pass", "pass", "crash", "pass", "pass", "pass"] and "retired" not in result.err


@pytest.mark.parametrize(("count", "after"), [(3, "pass"), (1, "unavailable")])
def test_a_kernel_that_wrecks_devices_gets_two_at_most(on_stand_in, tmp_path, count, after):
    result = on_stand_in("cuda", *SWEEP, "devices=all", "kernel=k.py:wrecks", STAND_IN_DEVICES=str(count))
    assert result.statuses == ["pass", "pass", "crash", after, after, after]
    assert len(list(tmp_path.glob("wrecked-*"))) == min(count, 2)


def test_cpu_workers_share_out_cores_and_memory(monkeypatch):
    monkeypatch.setattr(placement, "core_count", lambda: 16)
    monkeypatch.setattr(placement, "free_host_memory", lambda: 4 * 2**30)
    shares, (small, large) = Placement(4), (Request("run", make_job(case)) for case in ("gemm", "qwen3_b256"))
    timed = replace(small, job=replace(small.job, task="all"))
    assert shares.choices(small, [small] * 3) and not shares.choices(small, [small] * 4)
    assert shares.choices(large, [small]) and not shares.choices(large, [large])
    assert not shares.choices(timed, [small]) and not shares.choices(small, [timed])
    assert (shares.threads(small), shares.threads(timed)) == (4, 16) and shares.threads(large) > 8


def test_counting_opens_no_device(on_stand_in, write):
    write("refuses-0", "CUDA error: out of memory")
    result = on_stand_in("cuda", *SWEEP, "devices=[3]", STAND_IN_DEVICES="4")
    assert result.statuses == ["pass"] * 6 and devices_of(result.records) == {"3"}


def test_a_run_stops_if_devices_cannot_be_counted(on_stand_in):
    result = on_stand_in("cuda", *SWEEP, "devices=[3]", STAND_IN_DEVICES="broken")
    assert result.status == 2 and "counting failed" in result.err


def test_idle_workers_make_way_on_a_device_in_exclusive_mode(on_stand_in):
    words = ["-m", "+case=gemm", "case.m=2,3", "kernel=default,k.py:faults", "task=accuracy"]
    assert on_stand_in("cuda", *words, STAND_IN_EXCLUSIVE="1").statuses == ["pass"] * 4
