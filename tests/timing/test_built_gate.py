"""The gate on a C++ extension that registers an operator, which one process cannot hold twice."""

import os
import shlex
import shutil
import subprocess
import sys

import pytest

from tests.conftest import ROOT, environment

pytestmark = pytest.mark.slow
# It waits by the clock, so that no verdict depends on the machine's speed. The wait is in a submodule's header.
WAIT = """
#include <chrono>
#include <thread>
inline void wait() {{ std::this_thread::sleep_for(std::chrono::microseconds({})); }}
"""
GATE = ("+case=softsign.yaml", "kernel=kernel.py:softsign", "baseline=git:HEAD", "min_speedup=0.9", "task=perf")
BUILD = f"{shlex.quote(sys.executable)} build.py"
ENVIRONMENT = environment(PATH=os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]]))  # for ninja


def commit(folder):
    for words in (["init", "-q"], ["add", "."], ["commit", "-qm", "First"]):
        git = ["git", "-c", "user.name=tests", "-c", "user.email=tests@localhost"]
        subprocess.run([*git, *words], cwd=folder, check=True, capture_output=True)


def test_two_builds_of_one_operator_are_compared(cli, write, tmp_path):
    shutil.copytree(ROOT / "docs/examples/softsign", tmp_path, dirs_exist_ok=True)
    source = (tmp_path / "softsign.cpp").read_text().replace("  return out;", "  wait();\n  return out;")
    write("softsign.cpp", '#include "inner/wait.h"\n' + source.replace(" / 8 * 8", ""))
    write("inner/wait.h", WAIT.format(5000))
    commit(tmp_path / "inner")
    commit(tmp_path)

    def build():
        subprocess.run(BUILD, shell=True, cwd=tmp_path, check=True, env=ENVIRONMENT)

    def gate(*words):
        return cli(*GATE, *words, env=ENVIRONMENT | {"XDG_CACHE_HOME": str(tmp_path / "cache")})

    build()
    unbuilt, same = gate(), gate(f"build={BUILD}")
    assert unbuilt.statuses == ["inconclusive", "error"] and "give build=" in unbuilt.latest[0]["reason"]
    assert (same.status, same.latest[0]["perf"]["gate"]) == (0, "met"), same.out
    write("inner/wait.h", WAIT.format(6200))
    build()
    slower = gate(f"build={BUILD}")
    assert (slower.status, slower.latest[0]["accuracy"]["failed_checks"]) == (1, ["speed"]), slower.out
    assert "Building the baseline" in same.err and "Building the baseline" not in slower.err


def test_a_build_that_fails_is_a_usage_error(cli, write, tmp_path):
    write("kernel.py", "def softmax(x): return x.softmax(-1)")
    commit(tmp_path)
    result = cli("+case=softmax", "kernel=kernel.py:softmax", "baseline=git:HEAD", "build=echo a, b; exit 3")
    assert result.status == 2 and "exits with 3 (a, b)" in result.err
    assert "needs baseline=git" in cli("+case=softmax", "build=make").err
