"""Writes a script that repeats one failing call without this project."""

import ast
import inspect
import os
import platform
import textwrap
from dataclasses import replace
from pathlib import Path
from types import ModuleType
from typing import Any

import jinja2
import torch
from torch import Tensor

from runner.accuracy.systematic import directions
from runner.core import allocations, autograd, backward_call, calling, declining, importing, problem_kernels, signatures
from runner.core.checks import FAMILY_OF
from runner.core.job import Job
from runner.core.kernel import offered_by
from runner.core.record import Record, make_record
from runner.harness.arguments import PADDINGS
from runner.harness.guarded_tensor import POISON, layout, poison_elements
from runner.harness.kernel_files import adapter_of
from runner.harness.kernel_harness import KernelHarness
from runner.inputs.definition import DerivedResults
from runner.inputs.draw import RANDOM, Probe
from runner.inputs.host_inputs import HostInputs, InputSet
from runner.numerics import elementwise
from runner.numerics.judge import judge, overall_fault
from runner.numerics.sampled import Sampled
from runner.opspec.windowed_shape import WindowedShape
from runner.report.text import plain, shape_text
from runner.tasks.execute import Executor
from runner.tasks.steps import admit, is_interpreted

# With more numbers than this, the data goes into a file beside the script.
MOST_INLINE = 1500
FLAKY_ROUNDS = 50
HANG_SECONDS = 10
TEMPLATE = Path(__file__).with_name("repro.py.jinja")
FIRST_INPUTS = {"probe": vars(RANDOM), "number": 0, "negated": False}


def write_repro(executor: Executor, job: Job, record: Record, boundary: str, flaky: bool, script: Path) -> bool:
    fields, job = job.shape.fields(), executor.observed(job)
    backend, kernel = executor.load(job)
    job = admit(job, backend, kernel, make_record(job, "pass"))
    shape, families = job.shape, {FAMILY_OF[check] for check in record.failed_checks}
    call = record.unstored.call or {"inputs": FIRST_INPUTS, "earlier_inputs": None, "conditions": {}}
    conditions, recipes = call["conditions"], [call["inputs"]]
    if "state" in families or "reused_output" in conditions:
        earlier = call["earlier_inputs"] or FIRST_INPUTS
        recipes = [earlier, *recipes] if earlier == FIRST_INPUTS else [FIRST_INPUTS, earlier, *recipes]
    host = HostInputs(job, executor.crash_context)
    adapter = adapter_of(job, backend.device)
    # The kernel is called again only where that is safe.
    harness = KernelHarness(host, backend, kernel, job) if families == {"values"} and record.status == "fail" else None
    calls = [_call_data(host, recipe, conditions, harness) for recipe in recipes]
    if isinstance(host.current.expected, Sampled) or "conduct" in families:  # a script cannot judge these
        return False
    if "gain" in record.failed_checks and host.current.arithmetic.is_wide and (found := list(directions(host))):
        calls[-1]["directions"] = [each._asdict() | {"values": each.values.contiguous()} for each in found]
    if "shared_state" in conditions:
        other = HostInputs(job, executor.crash_context)
        other.draw(replace(host.current, probe=RANDOM, number=1, negated=False))
        calls[-1]["other"] = {name: tensor.clone() for name, tensor in other.tensors.items()}
    is_inline = sum(tensor.numel() for tensor in _tensors_in(calls)) <= MOST_INLINE
    if not is_inline:
        torch.save(calls, script.with_suffix(".pt"))

    results, expected = host.current.presented_results(), host.current.expected
    specs = shape.presented() | {name: results[name] for name in kernel.buffers}
    offered = offered_by(job) | shape.settings()
    env = {"python": platform.python_version(), "torch": torch.__version__} | backend.describe()
    about = [
        f"{job.kernel.name} {boundary}.",
        str(record.reason),
        f"{shape.op} {shape.dtype} {shape_text(fields)}",
        ", ".join(f"{name} {value}" for name, value in env.items()),
    ]
    source, _, function = str(job.kernel.target).rpartition(":")
    failures = record.accuracy.failures if record.accuracy else []
    guard = conditions.get("guard_pages") if backend.shares_host_memory else None
    is_backward = job.grad and "no_grad" not in conditions
    included = [importing, signatures, calling, declining, elementwise]
    included += [autograd, backward_call] if is_backward else []
    included += [allocations] if conditions.get("poisoned_output") else []
    included += [problem_kernels] if adapter else []
    values = {
        "adapter": adapter,
        "about": [line for text in about for line in textwrap.wrap(plain(text), 110)],
        "source": source,
        "folder": os.getcwd(),
        "function": function,
        "compiled": job.kernel.is_reference and job.kernel.name == "compiled",
        "backend": backend,
        "kernel": kernel,
        "preamble": backend.interpreter_source if is_interpreted(job, backend, kernel) else "",
        "settings": {name: value for name, value in offered.items() if name in kernel.names - set(specs)},
        "calls": _literal(calls, 0) if is_inline else None,
        "data_file": script.with_suffix(".pt").name,
        "results": results,
        "windows": shape.windows(),
        "zeroed": isinstance(shape, WindowedShape),
        "sizes": {name: spec.dims for name, spec in (specs | results).items()},
        "config": conditions.get("autotune"),
        "strides": "strides" in conditions
        and {name: layout(specs[name].dims, conditions["strides"], salt)[0] for salt, name in enumerate(specs)},
        "guard": (guard or "bands") if "bounds" in families or record.status == "crash" else None,
        "poison": 0xFF if "poisoned_output" in conditions else 0,
        "reuse": "reused_output" in conditions,
        "overall": {
            each.result: (expected[each.result].gain, expected[each.result].rms)
            for each in failures
            if each.result and each.check in ("gain", "rms") and "directions" not in calls[-1]
        },
        "raised": record.unstored.raised,
        "rounds": FLAKY_ROUNDS if flaky else 1,
        "hang_seconds": HANG_SECONDS if record.status == "timeout" else None,
        "backward": {check: setting for check, setting in conditions.items() if setting} if is_backward else None,
        "has_directions": "directions" in calls[-1],
        "skipped": job.skip_checks,
        "poisons_allocations": bool(conditions.get("poisoned_output")),
        "included": list(map(_source_of, included)),
    }
    templates = jinja2.Environment(
        trim_blocks=True, lstrip_blocks=True, keep_trailing_newline=True, undefined=jinja2.StrictUndefined
    )
    templates.filters["repr"] = repr
    script.write_text(templates.from_string(TEMPLATE.read_text()).render(values), encoding="utf-8")
    return True


def _call_data(
    host: HostInputs, recipe: dict[str, Any], conditions: dict[str, Any], harness: KernelHarness | None
) -> dict[str, Any]:
    shape, arithmetic = host.job.shape, host.job.arithmetic
    host.load(InputSet(shape, Probe(**recipe["probe"]), recipe["number"], arithmetic, recipe["negated"]))
    if isinstance(host.current.expected, DerivedResults):
        _settle_budget(host, host.current.expected, harness)
    host.pad(next((check for check in PADDINGS if check in conditions), None))
    expected = {
        name: {"value": each.value, "budget": each.budget, "judged": each.judged}
        for name, each in host.current.expected.items()
    }
    for name, (slots, rows) in host.definition.stores(shape, host.tensors).items():
        expected[name] = {"value": host.tensors[name].index_put(slots, rows), "budget": torch.zeros(())}
    inputs = {name: host.presented(name).clone() for name in host.tensors}
    for name, unread in host.unread().items() if "poisoned_output" in conditions else ():
        poison_elements(inputs[name], unread, POISON)
    return {"inputs": inputs, "expected": expected}


def _settle_budget(host: HostInputs, expected: DerivedResults, harness: KernelHarness | None) -> None:
    """A script cannot refine a budget, so it gets one that holds for every right kernel, with ties left open.

    If that would hide the fault, it gets the budget that this kernel failed, with the ties as this kernel chose them.
    """
    expected.update(expected.derived.for_any_kernel(host.tensors))
    if harness:
        results = harness.call({}, "random", rules=False).results
        if judge(results, expected).right and not any(overall_fault(results[name], expected[name]) for name in results):
            host.load(replace(host.current, expected={}))
            host.judge(results)
            host.overall_faults(results)


def _tensors_in(data: Any) -> list[Tensor]:
    if isinstance(data, dict | list):
        return [tensor for item in (data.values() if isinstance(data, dict) else data) for tensor in _tensors_in(item)]
    return [data] if isinstance(data, Tensor) else []


def _literal(data: Any, indent: int) -> str:
    """As Python source, with enough digits that each number comes back exactly."""
    inner = " " * (indent + 4)
    if isinstance(data, Tensor):
        digits, numbers = {1: 5, 2: 5, 4: 9, 8: 17}[data.element_size()], data.flatten().tolist()
        text = ", ".join(f"{each:.{digits}g}" if data.is_floating_point() else str(int(each)) for each in numbers)
        text = f"tensor({list(data.shape)}, {data.dtype}, [{text}])"
        return textwrap.fill(text, 100, subsequent_indent=inner, break_on_hyphens=False)
    if isinstance(data, dict):
        lines = [f"{inner}{key!r}: {_literal(item, indent + 4)},\n" for key, item in data.items() if item is not None]
        return f"{{\n{''.join(lines)}{' ' * indent}}}"
    return f"[{', '.join(_literal(item, indent) for item in data)}]" if isinstance(data, list) else repr(data)


def _source_of(module: ModuleType) -> str:
    """Without the docstring at its top, and without imports of the other included modules."""
    source = inspect.getsource(module)
    lines = source.splitlines()[ast.parse(source).body[0].end_lineno :]
    return "\n".join(line for line in lines if not line.startswith("from runner")).strip()
