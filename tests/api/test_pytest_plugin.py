import subprocess
import sys

import pytest

from tests.conftest import environment

KERNELS = """
with open("imports.txt", "a") as file:
    file.write("imported\\n")

def f(x):
    assert len(x) != 7, "no seven rows"
    return x.float().softmax(-1).to(x.dtype) * (2 if len(x) == 9 else 1)
"""
SUITE = "cases: [softmax]\nkernel: k.py:f\nbackends: [cpu, ascend]\nmatrix: {rows: [2, 4, 7, 9]}\n"


@pytest.fixture
def run(tmp_path, write):
    write("k.py", KERNELS)
    write("norms.suite.yaml", SUITE)

    def run(*words):
        line = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *words]
        return subprocess.run(line, cwd=tmp_path, env=environment(), capture_output=True, text=True, timeout=300).stdout

    return run


@pytest.mark.slow
def test_each_job_is_a_test_also_under_xdist(run, write):
    write("known.yaml", "- {reason: seven is special, check: random}")
    printed = run("-n", "2", "--matrix", "known=known.yaml", "-rxs")
    assert "1 failed, 2 passed, 4 skipped, 1 xfailed" in printed
    assert "no seven rows" in printed and "Rerun: python -m runner" in printed and "unavailable: " in printed


@pytest.mark.slow
def test_only_what_is_chosen_runs_and_the_kernel_is_loaded_once(run, tmp_path):
    printed = run("-x", "-k", "not rows_7", "--matrix", "seed=0,1", "--matrix", "backend=cpu")
    assert "FAILED norms.suite.yaml::softmax[cpu-" in printed and "1 failed, 2 passed, 2 deselected" in printed
    assert (tmp_path / "imports.txt").read_text() == "imported\n"


def test_a_wrong_suite_is_one_short_error(run, write):
    write("norms.suite.yaml", "cases: [sofmax]")
    printed = run()
    assert "Did you mean 'softmax'?" in printed and "Traceback" not in printed


def test_it_loads_next_to_nothing_without_a_suite(run, write, tmp_path):
    (tmp_path / "norms.suite.yaml").unlink()
    loaded = "sorted(name for name in sys.modules if name.startswith(('runner', 'torch', 'pandas')))"
    wanted = ["runner", "runner.core", "runner.core.version", "runner.pytest_plugin"]
    write("test_plain.py", f"import sys\ndef test_it():\n    assert {loaded} == {wanted}")
    assert "1 passed" in run("test_plain.py")


@pytest.mark.slow
def test_a_kernel_that_never_runs_fails_its_tests(run, write):
    write("absent.py", "import no_such_module\ndef f(x): ...")
    printed = run("--matrix", "kernel=absent.py:f", "--matrix", "backend=cpu")
    assert "4 failed" in printed and "no_such_module" in printed


@pytest.mark.slow
def test_an_inconclusive_job_fails_its_test(run, write):
    write("code.py", "def step(p): return p * 1.0001")
    write("norms.suite.yaml", "- {reference: code.py:step, dtype: bf16, inputs: {p: [64]}}")
    printed = run()
    assert "1 failed" in printed and "inconclusive" in printed


def test_a_gate_in_the_suite_is_timed(run, write):
    write("slow.py", "import time\ndef f(x):\n    time.sleep(0.01)\n    return x.float().softmax(-1).to(x.dtype)")
    write("norms.suite.yaml", "cases: [softmax]\nkernel: slow.py:f\nbaseline: reference\nmin_speedup: 0.5\n")
    printed = run()
    assert "1 failed, 1 passed" in printed and "min_speedup=0.5" in printed
