"""Runs the tests that call Triton kernels directly, each set in a process of its own."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.conftest import ROOT

pytestmark = [pytest.mark.slow, pytest.mark.extra("triton")]


def run_inside(files, **variables):
    paths = [str(Path(__file__).with_name(f"inside_{name}.py")) for name in files]
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "--noconftest",
        "-p",
        "no:cacheprovider",
        "-p",
        "tests.chips.inside",
    ]
    done = subprocess.run([*command, *paths], cwd=ROOT, env=os.environ | variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_without_a_chip():
    run_inside(["numerics", "races", "front_end", "as_gpu"])


def test_for_an_a10():
    run_inside(["limits", "overflow"], CHIP="a10")


def test_the_backend_needs_no_triton():
    script = """
import sys
from backends.cpu.backend import CpuBackend
print("triton" in sys.modules)
sys.modules["triton"] = None
CpuBackend().toolchain.start(None)
"""
    assert subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, text=True) == "False\n"
