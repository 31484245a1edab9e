"""baseline=git:REV and min_speedup=. Their kernels sleep, so no verdict depends on the machine's speed."""

import subprocess

import pytest

from runner.store.results import from_dict
from runner.sweep.gate import apply_gate
from runner.timing.intervals import Estimate
from runner.timing.sampling import gate_verdict
from tests import made_up
from tests.jobs import make_job

CASE = ("+case=softmax", "perf.seconds=0.3")
KERNEL = """
import time
from .delays import AT_IMPORT

def softmax(x):
    from helper import IN_BODY
    time.sleep(AT_IMPORT + IN_BODY)
    return x.float().softmax(-1).to(x.dtype)
"""
MINE = "kernel=pkg/kernel.py:softmax"


@pytest.fixture
def git(tmp_path, write):
    def git(*words):
        line = ["git", "-c", "user.name=tests", "-c", "user.email=tests@localhost", *words]
        return subprocess.run(line, cwd=tmp_path, check=True, capture_output=True, text=True).stdout

    files = {"pkg/__init__.py": "", "pkg/kernel.py": KERNEL, "pkg/delays.py": "AT_IMPORT = 0.002"}
    for name, text in (files | {"helper.py": "IN_BODY = 0.002", ".gitignore": "outputs"}).items():
        write(name, text)
    git("init", "-q")
    git("add", ".")
    git("commit", "-qm", "First")
    return git


def own(result):
    return next(record for record in result.latest if not record["kernel"].startswith("git:"))


@pytest.mark.parametrize(("file", "text"), [("pkg/delays.py", "AT_IMPORT = 0.03"), ("helper.py", "IN_BODY = 0.03")])
def test_a_slower_neighbour_fails_the_gate_and_the_tree_is_left_alone(cli, git, write, file, text):
    write(file, text)
    git("add", ".")
    before = git("status", "--porcelain"), git("ls-files", "-s")
    result = cli(*CASE, MINE, "baseline=git:HEAD", "min_speedup=0.5")
    record = own(result)
    assert (result.status, record["status"], record["accuracy"]["failed_checks"]) == (1, "fail", ["speed"])
    assert (record["perf"]["gate"], record["baseline"]) == ("missed", "git:HEAD")
    assert "{:.3f} to {:.3f}".format(*record["perf"]["speedup_interval"]) in record["reason"]
    assert "baseline=git:HEAD" in record["rerun"] and "min_speedup=0.5" in record["rerun"]
    assert "The gate min_speedup=0.5 is missed: the speed-up over git:HEAD is " in result.out
    assert before == (git("status", "--porcelain"), git("ls-files", "-s"))


def test_an_unchanged_module_meets_the_gate(cli, git):
    git("commit", "-qm", "Second", "--allow-empty")
    result = cli(*CASE, "kernel=pkg.kernel:softmax", "baseline=git:HEAD~1", "min_speedup=0.2")
    assert (result.status, own(result)["perf"]["gate"]) == (0, "met")
    assert "The gate min_speedup=0.2 is met: the speed-up over git:HEAD~1 is " in result.out
    assert result.out.count("\n---") == 1 and "geometric mean" not in result.out


@pytest.mark.parametrize(("delay", "status"), [(0, 0), (0.03, 4)])
def test_the_commit_that_mends_a_kernel_is_gated_too(cli, git, write, delay, status):
    write("pkg/kernel.py", KERNEL.replace("softmax(-1)", "softmax(0)"))
    git("commit", "-qam", "Wrong")
    write("pkg/kernel.py", KERNEL)
    write("helper.py", f"IN_BODY = {delay}")
    result = cli(*CASE, MINE, "baseline=git:HEAD", "min_speedup=0.95")
    assert result.status == status and (not status or "may have skipped work" in own(result)["reason"])


@pytest.mark.parametrize(
    ("old", "new", "says"),
    [
        ("pass", "raise NotImplementedError", "passes here, but the kernel did not run"),
        ("raise NotImplementedError", "pass", "the baseline git:HEAD is unsupported"),
        ("import no_such_module", "pass", "the baseline git:HEAD is unavailable"),
    ],
)
def test_a_gate_that_could_not_compare_is_inconclusive(cli, git, write, old, new, says):
    write("pkg/kernel.py", KERNEL.replace("from helper import IN_BODY", f"{old}; IN_BODY = 0"))
    git("commit", "-qam", "Second")
    write("pkg/kernel.py", KERNEL.replace("from helper import IN_BODY", f"{new}; IN_BODY = 0"))
    result = cli(*CASE, MINE, "baseline=git:HEAD", "min_speedup=0.95")
    assert result.status == 4 and says in own(result)["reason"]


def test_an_interpreted_kernel_meets_no_gate(cli, git):
    result = cli(*CASE, MINE, "baseline=default", "interpret=true", "min_speedup=5")
    assert result.status == 4 and "an interpreted kernel is not timed" in result.out


def test_a_gate_is_about_the_time_that_many_calls_take(cli, git, write):
    delays = "import itertools\nDELAYS = itertools.cycle([0.002, 0.002, 0.06])\n"
    write("pkg/kernel.py", delays + KERNEL.replace("+ IN_BODY", "+ next(DELAYS)"))
    result = cli("+case=softmax", MINE, "baseline=git:HEAD", "min_speedup=0.95", "task=perf")
    assert (result.status, own(result)["perf"]["gate"]) == (1, "missed")


def test_a_baseline_never_falls_back_on_todays_code(cli, git, write):
    git("rm", "-q", "--cached", "helper.py")
    git("commit", "-qm", "Untracked")
    result = cli(*CASE, MINE, "baseline=git:HEAD")
    assert result.status == 1 and "imports helper, which that revision does not have" in result.out


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ((MINE, "baseline=git:nowhere"), "has no revision 'nowhere'"),
        ((MINE, "baseline=git:--all"), "has no revision '--all'"),
        (("kernel=new.py:softmax", "baseline=git:HEAD"), "new.py does not exist at HEAD"),
        (("baseline=git:HEAD",), "needs a kernel in a file of your own"),
        ((MINE, "min_speedup=0.9"), "min_speedup needs a baseline"),
        ((MINE, "baseline=default", "min_speedup=0.9", "task=accuracy"), "min_speedup needs timings"),
        ((MINE, "baseline=default", "min_speedup=0"), "must be positive"),
    ],
)
def test_what_cannot_be_gated_is_refused(refusal, git, write, in_empty_folder, words, message):
    write("new.py", KERNEL)
    assert message in refusal(*CASE, *words)


@pytest.mark.parametrize(
    ("low", "high", "verdict"), [(0.95, 1.1, "met"), (0.8, 0.949, "missed"), (0.9, 0.95, "undecided")]
)
def test_only_a_whole_interval_decides(low, high, verdict):
    assert gate_verdict(Estimate((low + high) / 2, low, high), 0.95) == verdict


@pytest.mark.parametrize(("speedup", "status"), [(0.96, "pass"), (0.5, "inconclusive")])
def test_an_undecided_gate_passes_only_if_its_estimate_meets_the_limit(speedup, status):
    job = make_job("softmax", kernel="compiled", baseline="default", min_speedup=0.95, task="perf")
    record = from_dict(made_up.record())
    record.perf.speedup, record.perf.speedup_interval, record.perf.gate = speedup, (0.4, 1.1), "undecided"
    apply_gate(job, record, "pass")
    assert record.status == status and "min_speedup=0.95 is undecided" in (record.reason or record.warnings[0])


def test_a_time_from_a_busy_machine_meets_no_gate():
    job = make_job("softmax", kernel="compiled", baseline="default", min_speedup=0.95, task="perf")
    record = from_dict(made_up.record())
    record.perf.busy = True
    apply_gate(job, record, "pass")
    assert record.status == "inconclusive" and "quieter machine" in record.reason


# It stands for the host's caches: looking through all modules makes the next call slow.
COLD_AFTER_A_SEARCH = """
import sys, time, types

class Searched(list):
    @property
    def _path(self):
        sys.is_cold = True
        return ()

sys.modules["searched"] = types.ModuleType("searched")
sys.modules["searched"].__path__ = Searched()

def softmax(x):
    time.sleep(0.06 if vars(sys).pop("is_cold", False) else 0.005)
    return x.float().softmax(-1).to(x.dtype)
"""


def test_changing_between_the_revisions_slows_no_timed_call(cli, git, write):
    write("pkg/kernel.py", COLD_AFTER_A_SEARCH)
    git("commit", "-qam", "Second")
    perf = own(cli(*CASE, MINE, "baseline=git:HEAD", "task=perf"))["perf"]
    assert max(perf["baseline_ms"], perf["median_ms"]) < 30
