"""What one job does must not spoil the disk, or the jobs after it."""

import pytest

from tests.workers.test_isolation import eventually, gone

KERNELS = """
import mmap, os, pathlib, resource, subprocess, sys, threading, time, torch

kept = []

def note_process(b):
    pathlib.Path(f"job-{len(b)}").write_text(str(os.getpid()))

def chatters(a, b):
    print("first words")
    while True:
        print("x" * 10_000)

def tidy(a, b):
    note_process(b)
    return a @ b

def leaks(a, b):
    if len(b) == 2 and not kept:
        kept.append(torch.ones(600 * 2**20, dtype=torch.uint8))
    return tidy(a, b)

def leaves_a_thread(a, b):
    if len(b) == 2:
        threading.Thread(target=time.sleep, args=[600]).start()
    return tidy(a, b)

def leaves_a_daemon(a, b):
    if len(b) == 2 and not kept:
        kept.append(subprocess.run("setsid sleep 600 & echo $! > daemon", shell=True))
    if len(b) == 3:
        assert not os.path.exists("/proc/" + pathlib.Path("daemon").read_text().strip() + "/exe")
    return tidy(a, b)

def leaks_shared_memory(a, b):
    if len(b) == 2 and not kept:
        kept.append(torch.frombuffer(mmap.mmap(-1, 600 * 2**20), dtype=torch.uint8).fill_(1))
    return tidy(a, b)

def leaks_files(a, b):
    if len(b) == 2:
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
        kept.extend(open(os.devnull) for _ in range(4))
    return tidy(a, b)

def closes_stdout(a, b):
    if len(b) == 2:
        sys.stdout.close()
    return tidy(a, b)

def sets_a_variable(a, b):
    os.environ["TILE"] = "1"
    return tidy(a, b)

def minds_the_variable(a, b):
    assert "TILE" not in os.environ
    return a @ b

def changes_torch(a, b):
    if len(b) == 2:
        torch.set_default_dtype(torch.float64)
        torch.set_float32_matmul_precision("medium")
        os.chdir("/")
        return a @ b
    assert torch.get_default_dtype() == torch.float32 and torch.get_float32_matmul_precision() == "highest"
    return tidy(a, b)
"""
SWEEP = ["-m", "+case=gemm", "case.m=2", "case.n=2", "case.k=1,2,3", "task=accuracy"]


@pytest.fixture(autouse=True)
def kernels(tmp_path):
    (tmp_path / "k.py").write_text(KERNELS)


@pytest.mark.slow
def test_endless_output_keeps_its_start_and_end(cli):
    result = cli("+case=gemm", "kernel=k.py:chatters", "timeout=3")
    log = (result.folder / result.records[0]["log"]).read_text()
    assert result.statuses == ["timeout"] and len(log) < 2**20
    assert log.startswith("first words") and "bytes left out" in log


def test_tidy_jobs_share_a_worker_and_leave_no_logs(cli, tmp_path):
    result = cli(*SWEEP, "kernel=k.py:tidy")
    assert len({path.read_text() for path in tmp_path.glob("job-*")}) == 1
    assert sorted(path.name for path in result.folder.iterdir()) == ["loaded", "report.html", "results.jsonl"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "kernel",
    [
        "leaks",
        "leaks_shared_memory",
        "leaks_files",
        "closes_stdout",
        "leaves_a_thread",
        "leaves_a_daemon",
    ],
)
def test_the_job_after_one_that_leaves_something_gets_a_new_worker(cli, tmp_path, kernel):
    assert cli(*SWEEP, f"kernel=k.py:{kernel}").statuses == ["pass"] * 3
    assert (tmp_path / "job-1").read_text() != (tmp_path / "job-3").read_text()
    if kernel == "leaves_a_daemon":
        eventually(lambda: gone(int((tmp_path / "daemon").read_text())))


def test_settings_of_torch_are_put_back_without_a_new_worker(cli, tmp_path):
    assert cli(*SWEEP, "kernel=k.py:changes_torch").statuses == ["pass"] * 3
    assert (tmp_path / "job-1").read_text() == (tmp_path / "job-3").read_text()


def test_a_variable_that_one_kernel_sets_reaches_no_other(cli, tmp_path):
    assert cli(*SWEEP, "kernel=k.py:sets_a_variable,k.py:minds_the_variable").statuses == ["pass"] * 6
    assert len({path.read_text() for path in tmp_path.glob("job-*")}) == 1


COUNTING = """
from runner.harness import answer_cache
from runner.ops.matmul import gemm as op

answer_cache.STORING_SECONDS = -1
product = op.multiply

def counted(*arguments, **keys):
    with open("references", "a") as file:
        file.write(".")
    return product(*arguments, **keys)

op.multiply = counted

def gemm(a, b): return a @ b
"""


def test_five_kernels_cost_one_reference(cli, tmp_path):
    for number in range(5):
        (tmp_path / f"k{number}.py").write_text(COUNTING)
    counts = []
    for kernels in (1, 5):
        names = ",".join(f"k{number}.py:gemm" for number in range(kernels))
        assert cli("-m", "+case=gemm", "task=accuracy", f"kernel={names}", "workers=2").statuses == ["pass"] * kernels
        counts.append(len((tmp_path / "references").read_text()))
        (tmp_path / "references").unlink()
    assert counts[0] == counts[1] > 0
