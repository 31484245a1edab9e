"""Chooses the simplest script that shows a failure, and writes it."""

import os
import platform
import textwrap
from dataclasses import MISSING, fields, replace
from pathlib import Path
from typing import Any

import torch

from runner.core.backend import Backend
from runner.core.checks import BROADCAST, CHECKS, FAMILY_OF
from runner.core.job import Job
from runner.core.kernel import Kernel
from runner.core.record import Record, make_record
from runner.execution.admission import admit
from runner.execution.compile_step import drawn_indices
from runner.execution.executor import Executor
from runner.harness.arguments import strides_for
from runner.harness.guarded_tensor import FIRST_ROW, offset_of, strides_of
from runner.harness.kernel_files import adapter_of
from runner.harness.kernel_harness import KernelHarness
from runner.harness.master_inputs import MasterInputs
from runner.hunt.repro.call_data import FIRST_INPUTS, call_data, failed_directions
from runner.hunt.repro.plain import Comparison, plain_comparison, raises_plainly
from runner.hunt.repro.rendering import write_script
from runner.hunt.repro.support import Support
from runner.ops.draw import RANDOM, Tensors
from runner.ops.problem import Problem
from runner.opspec.tensors import Specs, total_bytes
from runner.report.text import plain, shape_text
from runner.standalone.module_class import ModuleClass

FLAKY_ROUNDS = 50
HANG_SECONDS = 10
# A script that only compiles makes tensors without memory, beyond this size.
MOST_ALLOCATED = 2**28
MOST_REASON_LINES = 4


def write_repro(executor: Executor, job: Job, record: Record, boundary: str, flaky: bool, script: Path) -> bool:
    """Tells whether it was written. A script cannot judge every kind of failure."""
    families = {FAMILY_OF[check] for check in record.failed_checks}
    only_compiles = bool(job.chip) and (families == {"chip"} or record.task == "plan")
    job, backend = replace(job, task="plan") if only_compiles else job, executor.open(job.backend)
    problem, kernel = executor.load(job, executor.build(job))
    writer = _Writer(problem, kernel, backend, record, boundary, script)
    if only_compiles:
        writer.compiling(drawn_indices(problem, job.seed, executor.crash_context))
        return True
    terms = admit(problem, kernel, backend, make_record(job, "pass"))
    writer.settings = {**kernel.offered(terms.precision), **problem.calling.arguments}
    call = record.unstored.call or {"inputs": FIRST_INPUTS, "earlier_inputs": None, "conditions": {}}
    conditions, recipes = call["conditions"], [call["inputs"]]
    if "state" in families or "output" in families:
        earlier = call["earlier_inputs"] or FIRST_INPUTS
        before = [earlier] if earlier == FIRST_INPUTS else [FIRST_INPUTS, earlier]
        recipes = before + recipes if "state" in families or "reused_output" in conditions else recipes
    master = MasterInputs(problem, terms, executor.crash_context)
    # The kernel is called again only where that is safe.
    is_wrong_value = families == {"values"} and record.status == "fail"
    harness = (
        KernelHarness(master, backend, kernel, terms.precision) if is_wrong_value or record.status == "error" else None
    )
    judging = harness if is_wrong_value else None
    if not all(CHECKS[check].has_repro for check in record.failed_checks):
        return False

    if not flaky and writer.can_be_plain(conditions):
        inputs = call_data(master, call["inputs"], {}, judging)["inputs"]
        if not master.answer.can_be_scripted:
            return False
        comparison = plain_comparison(judging, record) if judging else None
        if (
            comparison
            or families in ({"race"}, {"chip"})
            or (harness and not judging and raises_plainly(harness, record))
        ):
            writer.plain(inputs, comparison)
            return True

    calls = [call_data(master, recipe, conditions, judging) for recipe in recipes]
    if not master.answer.can_be_scripted:
        return False
    if judging and "gain" in record.failed_checks and (found := failed_directions(master, judging)):
        calls[-1]["directions"] = [each._asdict() | {"values": each.values.contiguous()} for each in found]
    if "shared_state" in conditions:
        other = MasterInputs(problem, terms, executor.crash_context)
        other.draw(master.current.changed(probe=RANDOM, number=1, negated=False))
        calls[-1]["other"] = {name: tensor.clone() for name, tensor in other.tensors.items()}
    writer.guarded(master, calls, conditions, flaky)
    return True


class _Writer:
    def __init__(
        self, problem: Problem, kernel: Kernel, backend: Backend, record: Record, boundary: str, script: Path
    ) -> None:
        self.problem, self.kernel, self.backend, self.job = problem, kernel, backend, kernel.job
        self.record, self.boundary, self.script = record, boundary, script
        self.settings = {**kernel.offered(self.job.precision), **problem.calling.arguments}

    def can_be_plain(self, conditions: dict[str, Any]) -> bool:
        convention = self.kernel.convention
        writes_to_inputs = convention.updates or convention.clobbers or self.kernel.buffers
        has_simple_passes = not convention.gradients or not (writes_to_inputs or self.backend.immutable)
        return (
            bool(has_simple_passes)
            and not self.problem.layout.windows
            and not conditions.keys() & {"autotune", "unused_result"}
        )

    def compiling(self, indices: Tensors) -> None:
        layout = self.problem.layout
        specs = layout.whole_inputs | {name: layout.whole_tensors[name] for name in self.kernel.buffers}
        has_data = total_bytes(specs) <= MOST_ALLOCATED
        empties = {name: spec for name, spec in specs.items() if name not in indices}
        self._write_plain(indices, empties, None, f"is_run=False, has_data={has_data}")

    def plain(self, inputs: Tensors, comparison: Comparison | None) -> None:
        empties = {name: self.problem.layout.whole_tensors[name] for name in self.kernel.buffers}
        self._write_plain({name: each.cpu() for name, each in inputs.items()}, empties, comparison, "")

    def _write_plain(self, inputs: Tensors, empties: Specs, comparison: Comparison | None, call_log: str) -> None:
        kernel, convention = self.kernel, self.kernel.convention
        is_direct = (
            kernel.main.function is kernel.function and not kernel.prepare and not adapter_of(self.job, self.problem)
        )
        is_direct = is_direct and (
            not convention.gradients or (len(convention.results) == 1 and not (comparison and comparison.path))
        )
        used = {*kernel.names, *convention.upstream.values()} if is_direct else {*inputs, *empties}
        settings = self._settings({*inputs, *empties})
        if is_direct:
            settings = {
                name: convention.defaults[name] for name in kernel.main.required if name in convention.defaults
            } | settings
        values = self._common(call_log) | {
            "is_direct": is_direct,
            "device": self.backend.device,
            "empties": {name: spec for name, spec in empties.items() if name in used},
            "has_scratch": "scratch" in kernel.names,
            "settings": settings,
            "keywords": "".join(f", {name}={value!r}" for name, value in settings.items() if name not in inputs),
            "gradients": convention.gradients,
            "upstream": convention.upstream,
            "comparison": comparison,
        }
        data = {"inputs": {name: each for name, each in inputs.items() if name in used}}
        write_script(self.script, "plain.py.jinja", values, data | (comparison.tensors if comparison else {}))

    def guarded(
        self, master: MasterInputs, calls: list[dict[str, Any]], conditions: dict[str, Any], flaky: bool
    ) -> None:
        record, layout = self.record, self.problem.layout
        results, expected = master.current.whole_result_specs(), master.current.expected
        specs = layout.whole_inputs | {name: results[name] for name in self.kernel.buffers}
        failures = record.accuracy.failures if record.accuracy else []
        guard = conditions.get("guard_pages") if self.backend.shares_host_memory else None
        is_overrun = record.status == "crash" or any(FAMILY_OF[check] == "bounds" for check in record.failed_checks)
        views = {name: strides_for(name, conditions, master.current) for name in specs}
        broadcast = [name for name, kind in views.items() if kind == BROADCAST]
        for call in calls:
            call["inputs"] |= {name: call["inputs"][name][:1] for name in broadcast}
        is_backward = self.job.grad and "no_grad" not in conditions
        values = self._common(f"config={conditions['autotune']}" if conditions.get("autotune") else "") | {
            "is_direct": False,
            "settings": self._settings(set(specs)),
            "results": results,
            "windows": {**layout.windows, **dict.fromkeys(broadcast, FIRST_ROW)},
            "zeroed": layout.is_zero_filled,
            "sizes": {name: spec.dims for name, spec in (specs | results).items()},
            "strides": "strides" in conditions
            and {
                name: (*strides_of(specs[name].dims, kind, salt), offset_of(kind))
                for salt, (name, kind) in enumerate(views.items())
            },
            "guard": (guard or "bands") if is_overrun else None,
            "poison": 0xFF if "poisoned_output" in conditions else 0,
            "reuse": "reused_output" in conditions,
            "overall": {
                each.result: (expected[each.result].gain, expected[each.result].rms)
                for each in failures
                if each.result and each.check in ("gain", "rms") and "directions" not in calls[-1]
            },
            "rounds": FLAKY_ROUNDS if flaky else 1,
            "hang_seconds": HANG_SECONDS if record.status == "timeout" else None,
            "backward": {check: setting for check, setting in conditions.items() if setting} if is_backward else None,
            "has_directions": "directions" in calls[-1],
            "skipped": master.terms.waived,
            "poisons_allocations": bool(conditions.get("poisoned_output")),
        }
        write_script(self.script, "guarded.py.jinja", values, calls)

    def _settings(self, tensors: set[str]) -> dict[str, Any]:
        return {name: value for name, value in self.settings.items() if name in self.kernel.names - tensors}

    def _common(self, call_log: str) -> dict[str, Any]:
        job, shape, convention = self.job, self.job.shape, self.kernel.convention
        source, _, function = str(job.kernel.target).rpartition(":")
        path, env = Path(source), {"python": platform.python_version(), "torch": torch.__version__}
        is_file, is_compiled = source.endswith(".py"), job.kernel.is_reference and job.kernel.name == "compiled"
        is_importable = not is_file or (path.stem.isidentifier() and not path.with_name("__init__.py").is_file())
        about = [
            f"{job.kernel.name} {self.boundary}.",
            str(self.record.reason),
            f"{shape.op.name} {shape.dtype} {shape_text(shape.fields())}",
            ", ".join(f"{name} {value}" for name, value in (env | self.backend.describe()).items()),
        ]
        given = [
            each for each in fields(convention) if getattr(convention, each.name) or each.default_factory is MISSING
        ]
        return {
            "about": [line for text in about for line in textwrap.wrap(plain(text), 116, max_lines=MOST_REASON_LINES)],
            "support": Support(self.script),
            "backend": self.backend,
            "raised": self.record.unstored.raised,
            "toolchain": self.backend.toolchain if self.kernel.is_interpreted(self.backend) else None,
            "chip": job.chip,
            "call_log": call_log,
            "adapter": adapter_of(job, self.problem),
            "search_path": list(dict.fromkeys([*([str(path.parent)] if is_file else []), os.getcwd()])),
            "source": source,
            "module": (path.stem if is_file else source) if is_importable and function.isidentifier() else None,
            "function": function,
            "is_class": isinstance(getattr(self.kernel.function, "__self__", None), type),
            "module_class": isinstance(self.kernel.function, ModuleClass)
            and (self.kernel.function.fields, shape.dtype, self.backend.device, is_compiled),
            "compiled": is_compiled,
            "convention": ", ".join(f"{each.name}={getattr(convention, each.name)!r}" for each in given),
        }
