import json
import re
from dataclasses import replace

import pytest

from runner.doctor.experiments import Doctor
from tests.conftest import environment
from tests.standins import LIBRARIES

pytestmark = pytest.mark.slow

# A device whose allocator leaves a gap after each tensor, so that no write reaches the guard.
UNGUARDED = """
from runner.harness import buffers
from tests.standins.cuda import StandInCuda

class Unguarded(StandInCuda):
    def open(self):
        super().open()
        whole = buffers.Buffer.surroundings
        buffers.Buffer.surroundings = lambda self: [(side, memory[64:]) for side, memory in whole(self)]
"""


@pytest.fixture
def without_built_ins(monkeypatch):
    """They take most of the time, and the tests of their backends run them."""
    monkeypatch.setattr(Doctor, "_built_ins", lambda self: [])


def failed(result):
    return [line[9:].partition(":")[0] for line in result.out.splitlines() if line.startswith("FAILED ")]


def test_it_passes_on_the_cpu_and_writes_a_report(cli, write, tmp_path):
    for library in ("liger_kernel", "fla", "sageattention"):  # interpreted, they take minutes, and have their own tests
        write(f"absent/{library}.py", "raise ImportError")
    result = cli("doctor", "cpu", "-o", "report.json", env=environment(tmp_path / "absent"))
    report = json.loads((tmp_path / "report.json").read_text())
    statuses = {each["name"]: each["status"] for each in report["results"]}
    assert result.status == 0 and report["env"]["torch"] in result.out, result.out
    assert list(statuses.values())[:12] == ["ok"] * 12 and statuses["a device fault costs one job"] == "ok"
    assert statuses["kernel=pa_highperf"] == "skipped" and not (tmp_path / "outputs").exists()


@pytest.mark.extra("jax")
def test_it_passes_on_jax(cli, without_built_ins):
    result = cli("doctor", "jax")
    assert (
        result.status == 0
        and result.out.count("is caught: ") == 9
        and "a read of NaN in unused slots is caught: by" in result.out
    )
    assert "gets copies" in result.out, result.out


STAND_INS = {
    **{f"sm{sm}": ("cuda", {"STAND_IN_SM": sm}) for sm in ("75", "80", "90", "100")},
    "gfx942": ("rocm", {"STAND_IN_GFX": "gfx942"}),
    "910B": ("ascend", {}),
}


@pytest.mark.parametrize("chip", STAND_INS)
def test_it_passes_on_a_sound_stand_in(cli, stand_in_config, monkeypatch, chip):
    # Of the built-in kernels, those of these ops differ most between the generations.
    whole = Doctor.__init__

    def with_fewer_ops(self, *arguments):
        whole(self, *arguments)
        self._config = replace(
            self._config, kernels={op: self._config.kernels[op] for op in ("scaled_gemm", "rms_norm")}
        )

    monkeypatch.setattr(Doctor, "__init__", with_fewer_ops)
    backend, variables = STAND_INS[chip]
    result = cli("doctor", backend, "-cd", stand_in_config, env=environment(LIBRARIES, **variables))
    assert result.status == 0 and result.out.count("is caught: by ") == 9, result.out
    assert re.search("passes .*scaled_gemm", result.out) and "only the host's memory has guard pages" in result.out


@pytest.mark.parametrize("backend", ["cuda", "ascend"])
def test_it_fails_where_allocations_are_not_poisoned(cli, stand_in_config, without_built_ins, backend):
    result = cli("doctor", backend, "-cd", stand_in_config, env=environment(LIBRARIES, STAND_IN_WITHOUT_POISON="1"))
    assert result.status == 1 and failed(result) == ["a read of torch.empty is caught"]


def test_it_fails_on_a_broken_timer(cli, stand_in_config, without_built_ins):
    result = cli("doctor", "cuda", "-cd", stand_in_config, env=environment(STAND_IN_TIMER_FACTOR="0.8"))
    assert result.status == 1 and failed(result) == ["the timer reads a known duration"]


def test_it_fails_on_broken_guards(cli, write, tmp_path, without_built_ins):
    write("mine/unguarded.py", UNGUARDED)
    write("mine/backend/unguarded.yaml", "_target_: unguarded.Unguarded\nlike: cuda")
    result = cli("doctor", "unguarded", "-cd", "mine", "-o", "report.json")
    assert result.status == 1 and failed(result) == ["an overrun is caught", "a read beyond a tensor is caught"]
    assert sum(len(each["records"]) for each in json.loads((tmp_path / "report.json").read_text())["results"]) == 2


def test_it_fails_on_a_built_in_kernel_that_is_wrong(cli, write):
    write("mine/wrong.py", "def gemm(a, b): return -a @ b")
    write(
        "mine/backend/mine.yaml", "_target_: backends.cpu.backend.CpuBackend\nkernels: {gemm: {negated: 'wrong:gemm'}}"
    )
    result = cli("doctor", "mine", "-cd", "mine")
    assert result.status == 1 and failed(result) == ["kernel=negated"]


def test_an_absent_device_and_bad_arguments_have_their_exit_statuses(cli):
    absent = cli("doctor", "ascend", env=environment(LIBRARIES, ASCEND_RT_VISIBLE_DEVICES="none"))
    assert absent.status == 3 and "npu-smi" in absent.out
    assert cli("doctor", "cdua").status == cli("doctor", "cpu", "-o", "no/such/folder").status == 2
