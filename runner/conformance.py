"""What every backend and every op must do, as classes for pytest to collect once they are inherited."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import Any

import torch

import runner
from runner.api.calls import search_path_restored, shared_server
from runner.api.keywords import points_of
from runner.config.matrix import Matrix
from runner.core.backend import Backend
from runner.core.crash_context import CrashContext
from runner.core.job import Job
from runner.core.record import Record
from runner.harness.input_set import InputSet
from runner.harness.master_inputs import MasterInputs
from runner.harness.terms import Terms, arithmetic_for
from runner.harness.vetting import NothingToJudge
from runner.numerics.bits import bits
from runner.ops.build import build
from runner.ops.draw import RANDOM, torch_dtype
from runner.ops.problem import BuildContext
from runner.opspec.search_space import search_space
from runner.reading.library import Library
from runner.workers.pool import Pool
from runner.workers.requests import Request

_KERNELS = """
import ctypes, time

def right(a, b):
    return (a.float() @ b.float()).to(a.dtype)

def slow(a, b):
    result = right(a, b)
    result.cpu()
    time.sleep(0.02)
    return result + 0

def wrong(a, b):
    return right(a[:, 1:], b[1:])

def overwrites(a, b):
    result = right(a, b)
    b[0, 0] = 7
    return result

def on_the_host(a, b):
    return right(a, b).cpu()

def raises(a, b):
    raise ValueError("no good")

def writes_past_the_end(a, b, out):
    out.copy_(right(a, b))
    if out.storage_offset():
        out.as_strided((out.numel() + 1,), (1,))[-1] = 1
    else:
        ctypes.memset(out.data_ptr() + out.nbytes, 1, 2)
"""


@contextmanager
def _job(case: str, config_dir: Path | str | None, folder: Path, **keys: Any) -> Iterator[Job]:
    library = Library([Path(config_dir)] if config_dir else [])
    with search_path_restored():
        yield Matrix(library).jobs(points_of([], {"case": case} | keys, library, folder))[0]


def _time_five_calls(job: Job, backend: Backend, record: Record) -> None:
    """Runs in a worker, and notes the backend's time for the calls beside the host's."""
    start = time.perf_counter()
    found = backend.time_ms(partial(time.sleep, 0.02), 5)
    record.env["times_ms"] = found, 1e3 * (time.perf_counter() - start)


class BackendConformance:
    backend: str
    config_dir: Path | str | None = None
    timer = "device_events"  # as its records name it
    has_own_memory = True  # so that a result on the host is in the wrong place
    # For a backend whose kernels do not take torch tensors.
    _kernels, _plain_kernel, _kernels_can_write = _KERNELS, "torch", True

    def _run(self, **keys: Any) -> list[dict[str, Any]]:
        return runner.run(backend=self.backend, config_dir=self.config_dir, perf={"seconds": 0.02}, **keys)

    def _gemm(self, folder: Path, names: list[str], **keys: Any) -> list[dict[str, Any]]:
        (folder / "kernels.py").write_text(self._kernels)
        return self._run(case="gemm", kernel=[f"{folder / 'kernels.py'}:{name}" for name in names], **keys)

    def test_the_plain_kernels_pass_every_op_and_option(self) -> None:
        for record in self._run(suite="smoke", kernel=self._plain_kernel):
            assert record["status"] == "pass", f"{record['case']}: {record['reason']}"
            assert record["perf"]["timer"].startswith(self.timer), f"the timer is {record['perf']['timer']}"
            assert record["perf"]["median_ms"] > 0 and record["env"]["device"] and record["accuracy"]["calls"] >= 21

    def test_faults_are_told_apart_and_spoil_no_later_job(self, tmp_path: Path) -> None:
        oversteps = {"overwrites": "overwrote its input b", "writes_past_the_end": "wrote after the end of out"}
        expected = {
            "wrong": ("fail", "Failed random"),
            **{name: ("fail", words) for name, words in oversteps.items() if self._kernels_can_write},
            "raises": ("error", "ValueError: no good"),
            "on_the_host": ("fail" if self.has_own_memory else "pass", ""),
            "right": ("pass", ""),
        }
        for record, (status, words) in zip(self._gemm(tmp_path, list(expected)), expected.values(), strict=True):
            found = f"{record['kernel']} is {record['status']}: {record['reason']}"
            assert record["status"] == status and words in found, found
            assert (record["perf"] is not None) == (status == "pass"), found

    def test_time_is_in_milliseconds_and_covers_the_call(self, tmp_path: Path) -> None:
        [record] = self._gemm(tmp_path, ["slow"], task="perf")
        assert record["perf"] and 20 <= record["perf"]["median_ms"] < 20_000, record["reason"] or record["perf"]

    def test_time_ms_gives_the_total_of_its_calls(self, tmp_path: Path) -> None:
        with (
            _job("gemm", self.config_dir, tmp_path, backend=self.backend) as job,
            Pool(shared_server(), 1, 120) as pool,
        ):
            details = {"target": f"{__name__}:_time_five_calls"}
            [(_, record)] = pool.map([Request("run_function", job, details=details)])
        assert record.status == "pass", record.reason
        found, outside = record.env["times_ms"]
        assert 90 <= found <= outside + 1, f"five calls that took {outside:.0f} ms in all were timed at {found:.3g} ms"

    def test_a_case_too_big_for_the_device_is_refused(self) -> None:
        [record] = self._run(case="qwen3_b256", batch=10**6, context_len=32768, kernel=self._plain_kernel)
        assert record["status"] == "unsupported" and "are free" in record["reason"], record["reason"]


class OpConformance:
    case: str  # a small one
    config_dir: Path | str | None = None

    def _loaded(self, folder: Path) -> tuple[MasterInputs, list[InputSet]]:
        """Gives the master copy, and an input set for the plain draw and for each probe."""
        with _job(self.case, self.config_dir, folder) as job:
            problem = build(job.shape, BuildContext())
        arithmetic = arithmetic_for(problem)
        master = MasterInputs(problem, Terms(arithmetic), CrashContext())
        probes = [RANDOM, *problem.inputs.probes(arithmetic, False)]
        return master, [InputSet(problem, probe, number, arithmetic) for number, probe in enumerate(probes)]

    def test_its_default_kernel_passes_in_every_dtype(self) -> None:
        runner.check("default", self.case, dtype=["bf16", "fp16", "fp32"], config_dir=self.config_dir)

    def test_the_budget_admits_a_rounded_result_and_no_wrong_one(self, tmp_path: Path) -> None:
        master, input_sets = self._loaded(tmp_path)
        for inputs in reversed(input_sets):
            with suppress(NothingToJudge) if inputs.probe != RANDOM else nullcontext():
                master.load(inputs)
                dtypes = {name: torch_dtype(spec) for name, spec in inputs.result_specs().items()}
                rounded = {name: each.value.to(dtypes[name]) for name, each in inputs.expected.items()}
                assert master.judge(rounded).right, f"the rounded reference fails {inputs.probe.check}"
        name, right = next((name, each.value) for name, each in inputs.expected.items())
        wrong = {"zeros": right * 0, "a result 10% too large": right * 1.1, "shifted values": right.roll(1)}
        for what, result in wrong.items():
            if not torch.equal(result.to(dtypes[name]), rounded[name]):
                assert not master.judge(rounded | {name: result.to(dtypes[name])}).right, f"{what} would pass"
        assert right.any(), "zeros would pass"

    def test_draws_repeat_and_negation_holds(self, tmp_path: Path) -> None:
        master, (plain, *_) = self._loaded(tmp_path)
        master.load(plain)
        first = {name: bits(tensor).clone() for name, tensor in master.tensors.items()}
        master.draw(plain.changed())
        assert all(torch.equal(first[name], bits(tensor)) for name, tensor in master.tensors.items())
        if negation := plain.problem.inputs.negation:
            master.load(negated := plain.changed(negated=True))
            for name, each in plain.expected.items():
                holds = torch.allclose(negation.signs[name] * each.value, negated.expected[name].value, equal_nan=True)
                assert holds, f"negating {', '.join(negation.inputs)} must multiply {name} by {negation.signs[name]}"

    def test_it_has_a_cost_and_a_smaller_shape(self, tmp_path: Path) -> None:
        problem = self._loaded(tmp_path)[0].problem
        assert problem.cost.bytes_moved > 0
        assert problem.cost.flops > 0 or problem.shape.op.formulas.fields_are_arguments, "give it a count of FLOPs"
        assert search_space(problem.shape).boundaries(), "give some fields a role in a hunt, or it has nothing to vary"
        if half := problem.half():
            whole = problem.layout.tensors
            assert all(spec.nbytes <= whole[name].nbytes for name, spec in half[0].layout.tensors.items())
