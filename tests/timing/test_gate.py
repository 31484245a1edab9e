"""baseline=git:REV and min_speedup=. Their kernels sleep, so no verdict depends on the machine's speed."""

import subprocess

import pytest

from runner.timing.intervals import Estimate
from runner.timing.sampling import gate_verdict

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
    assert "Speed-up of pkg/kernel.py:softmax over git:HEAD: geometric mean" in result.out
    assert before == (git("status", "--porcelain"), git("ls-files", "-s"))


def test_an_unchanged_module_meets_the_gate(cli, git):
    git("commit", "-qm", "Second", "--allow-empty")
    result = cli(*CASE, "kernel=pkg.kernel:softmax", "baseline=git:HEAD~1", "min_speedup=0.2")
    assert (result.status, own(result)["perf"]["gate"]) == (0, "met")


def test_mending_a_kernel_is_green_and_says_that_speed_was_not_tested(cli, git, write):
    write("pkg/kernel.py", KERNEL.replace("softmax(-1)", "softmax(0)"))
    git("commit", "-qam", "Wrong")
    write("pkg/kernel.py", KERNEL)
    result = cli(*CASE, MINE, "baseline=git:HEAD", "min_speedup=0.95")
    assert result.status == 0 and "min_speedup=0.95 was not tested" in own(result)["warnings"][0]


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


def test_an_undecided_gate_passes_and_says_so(cli, write):
    write("steady.py", "import time\ndef f(x):\n    time.sleep(0.03)\n    return x.float().softmax(-1).to(x.dtype)")
    turns = "import itertools, time\nturns = itertools.cycle([0.005] * 3 + [0.12] * 3)\n"
    write("uneven.py", f"{turns}def f(x):\n    time.sleep(next(turns))\n    return x.float().softmax(-1).to(x.dtype)")
    result = cli(*CASE, "kernel=uneven.py:f", "baseline=steady.py:f", "min_speedup=0.95", "skip_checks=[timed_output]")
    assert (result.status, result.latest[0]["perf"]["gate"]) == (0, "undecided")
    assert "min_speedup=0.95 is undecided" in result.out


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
