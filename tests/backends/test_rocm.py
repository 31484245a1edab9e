import pytest

from backends.rocm import faults

pytestmark = pytest.mark.slow

NOTES_ITS_DEVICE = """
import os, pathlib

def gemm(a, b):
    pathlib.Path("seen-" + os.environ["HIP_VISIBLE_DEVICES"]).touch()
    return a @ b
"""


@pytest.mark.parametrize(
    ("text", "status"),
    [
        ("HIP error: an illegal memory access was encountered", "crash"),
        ("HIP out of memory. Tried to allocate 2 GiB", "oom"),
        ("Memory access fault by GPU node-2 (Agent handle: 0x5) on address 0x7f", "crash"),
        ("HIP error: invalid configuration argument", "error"),
    ],
)
def test_its_errors_are_decoded(text, status):
    assert faults.decode(text).status == status


@pytest.mark.parametrize(("architecture", "fp8"), [("gfx942", "float8_e4m3fnuz"), ("gfx950", "float8_e4m3fn")])
def test_it_runs_what_is_not_nvidias_alone(on_stand_in, architecture, fp8):
    words = ["-m", "+case=gemm", "kernel=default,deep_gemm", "task=accuracy"]
    plain, deep_gemm = on_stand_in("rocm", *words, STAND_IN_GFX=architecture).records
    assert (plain["status"], deep_gemm["status"]) == ("pass", "unsupported")
    assert (plain["env"]["architecture"], plain["env"]["fp8"]) == (architecture, fp8)
    assert "compute_capability" not in plain["env"]


def test_each_build_of_torch_is_sent_to_its_own_backend(on_stand_in):
    assert "use backend=rocm" in on_stand_in("cuda", "+case=gemm", STAND_IN_GFX="gfx942").out
    assert "built without ROCm" in on_stand_in("rocm", "+case=gemm").out


@pytest.mark.parametrize("variable", ["HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"])
def test_devices_count_among_those_of_either_variable(on_stand_in, write, tmp_path, variable):
    write("k.py", NOTES_ITS_DEVICE)
    words = ["+case=gemm", "kernel=k.py:gemm", "devices=[1]", "task=accuracy"]
    assert on_stand_in("rocm", *words, STAND_IN_GFX="gfx942", **{variable: "4,6"}).statuses == ["pass"]
    assert [path.name for path in tmp_path.glob("seen-*")] == ["seen-6"]
