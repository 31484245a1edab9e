"""Kernels that give their C++ extensions one name each run their own build."""

import os
import subprocess
import sys

import pytest

from tests.conftest import environment

SOURCE = """
import ctypes
from torch.utils.cpp_extension import load_inline

code = 'extern "C" int factor() { return FACTOR; }'
path = load_inline("shared_name", code, is_python_module=False, no_implicit_headers=True)

def f(a, b):
    return a @ b * ctypes.CDLL(path).factor()
"""
CLAIM = """
import os, sys
from runner.workers.build_folder import claim_build_folder
claim_build_folder(tuple(sys.argv[1:]))
print(os.environ["TORCH_EXTENSIONS_DIR"], flush=True)
input()
"""


@pytest.mark.slow
def test_two_workers_do_not_share_a_build(cli, write, tmp_path):
    write("right.py", SOURCE.replace("FACTOR", "1"))
    write("wrong.py", SOURCE.replace("FACTOR", "2"))
    path = f"{os.path.dirname(sys.executable)}{os.pathsep}{os.environ['PATH']}"  # for ninja
    env = environment(TORCH_EXTENSIONS_DIR=str(tmp_path / "builds"), PATH=path)
    result = cli("-m", "+case=gemm", "case.m=8", "kernel=right.py:f,wrong.py:f", "workers=2", "task=accuracy", env=env)
    assert result.statuses == ["pass", "fail"], result.out


def test_a_folder_has_one_living_owner_and_is_then_used_again(tmp_path):
    def claim(file):
        env = environment(TORCH_EXTENSIONS_DIR=str(tmp_path))
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        process = subprocess.Popen([sys.executable, "-c", CLAIM, file], env=env, text=True, **pipes)
        return process, process.stdout.readline()

    processes, folders = zip(*map(claim, ["a.py", "a.py", "b.py"]), strict=True)
    for process in processes:
        process.communicate("\n")
    later, folder = claim("a.py")
    later.communicate("\n")
    assert len(set(folders)) == 3 and folder == folders[0]
