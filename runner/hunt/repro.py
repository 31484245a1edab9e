"""Writes a script that repeats one failing call without this project."""

import ast
import inspect
import os
import platform
import textwrap
from pathlib import Path
from types import ModuleType
from typing import Any

import jinja2
import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from runner.core.checks import CHECKS, FAMILY_OF, PADDINGS
from runner.core.job import Job
from runner.core.record import Record, make_record
from runner.diagnosis.systematic import directions, systematic_fault
from runner.execution.admission import admit, is_interpreted
from runner.execution.executor import Executor
from runner.harness.guarded_tensor import POISON, poison_elements, strides_of
from runner.harness.input_set import InputSet
from runner.harness.kernel_files import adapter_of
from runner.harness.kernel_harness import KernelHarness
from runner.harness.master_inputs import MasterInputs
from runner.numerics.budget import Direction
from runner.numerics.judge import judge, overall_fault
from runner.ops.draw import RANDOM
from runner.report.text import plain, shape_text
from runner.standalone import (
    allocations,
    autograd,
    backward_call,
    calling,
    declining,
    elementwise,
    importing,
    signatures,
)

# With more numbers than this, the data goes into a file beside the script.
MOST_INLINE = 1500
FLAKY_ROUNDS = 50
HANG_SECONDS = 10
TEMPLATE = Path(__file__).with_name("repro.py.jinja")
FIRST_INPUTS = {"probe": RANDOM.key(), "number": 0, "negated": False}


def write_repro(executor: Executor, job: Job, record: Record, boundary: str, flaky: bool, script: Path) -> bool:
    """Tells whether it was written. A script cannot judge every kind of failure."""
    backend = executor.open(job.backend)
    problem, kernel = executor.load(job, executor.build(job))
    terms, shape = admit(problem, kernel, backend, make_record(job, "pass")), job.shape
    families = {FAMILY_OF[check] for check in record.failed_checks}
    call = record.unstored.call or {"inputs": FIRST_INPUTS, "earlier_inputs": None, "conditions": {}}
    conditions, recipes = call["conditions"], [call["inputs"]]
    if "state" in families or "reused_output" in conditions:
        earlier = call["earlier_inputs"] or FIRST_INPUTS
        recipes = [earlier, *recipes] if earlier == FIRST_INPUTS else [FIRST_INPUTS, earlier, *recipes]
    master, adapter = MasterInputs(problem, terms, executor.crash_context), adapter_of(job, problem)
    # The kernel is called again only where that is safe.
    is_safe = families == {"values"} and record.status == "fail"
    harness = KernelHarness(master, backend, kernel, terms.precision) if is_safe else None
    calls = [_call_data(master, recipe, conditions, harness) for recipe in recipes]
    assert master.current.answer is not None
    if not master.current.answer.can_be_scripted or not all(CHECKS[check].has_repro for check in record.failed_checks):
        return False
    if harness and "gain" in record.failed_checks and (found := _failed_directions(master, harness)):
        calls[-1]["directions"] = [each._asdict() | {"values": each.values.contiguous()} for each in found]
    if "shared_state" in conditions:
        other = MasterInputs(problem, terms, executor.crash_context)
        other.draw(master.current.changed(probe=RANDOM, number=1, negated=False))
        calls[-1]["other"] = {name: tensor.clone() for name, tensor in other.tensors.items()}
    is_inline = sum(each.numel() for each in tree_leaves(calls) if isinstance(each, Tensor)) <= MOST_INLINE
    if not is_inline:
        torch.save(calls, script.with_suffix(".pt"))

    results, expected = master.current.whole_result_specs(), master.current.expected
    specs = problem.layout.whole_inputs | {name: results[name] for name in kernel.buffers}
    offered = {**kernel.offered(terms.precision), **problem.calling.arguments}
    env = {"python": platform.python_version(), "torch": torch.__version__} | backend.describe()
    about = [
        f"{job.kernel.name} {boundary}.",
        str(record.reason),
        f"{shape.op.name} {shape.dtype} {shape_text(shape.fields())}",
        ", ".join(f"{name} {value}" for name, value in env.items()),
    ]
    source, _, function = str(job.kernel.target).rpartition(":")
    failures = record.accuracy.failures if record.accuracy else []
    guard = conditions.get("guard_pages") if backend.shares_host_memory else None
    is_backward = job.grad and "no_grad" not in conditions
    included = [importing, signatures, calling, declining, elementwise]
    included += [autograd, backward_call] if is_backward else []
    included += [allocations] if conditions.get("poisoned_output") else []
    included += adapter.modules if adapter else []
    values = {
        "adapter": adapter,
        "about": [line for text in about for line in textwrap.wrap(plain(text), 110)],
        "source": source,
        "folder": os.getcwd(),
        "function": function,
        "compiled": job.kernel.is_reference and job.kernel.name == "compiled",
        "backend": backend,
        "kernel": kernel,
        "preamble": backend.interpreter_source if is_interpreted(kernel, backend) else "",
        "settings": {name: value for name, value in offered.items() if name in kernel.names - set(specs)},
        "calls": _literal(calls, 0) if is_inline else None,
        "data_file": script.with_suffix(".pt").name,
        "results": results,
        "windows": problem.layout.windows,
        "zeroed": problem.layout.is_zero_filled,
        "sizes": {name: spec.dims for name, spec in (specs | results).items()},
        "config": conditions.get("autotune"),
        "strides": "strides" in conditions
        and {name: strides_of(specs[name].dims, conditions["strides"], salt)[0] for salt, name in enumerate(specs)},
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
        "skipped": terms.waived,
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
    master: MasterInputs, recipe: dict[str, Any], conditions: dict[str, Any], harness: KernelHarness | None
) -> dict[str, Any]:
    problem, arithmetic = master.problem, master.terms.arithmetic
    probe = problem.find_probe(recipe["probe"], arithmetic)
    master.load(InputSet(problem, probe, recipe["number"], arithmetic, recipe["negated"]))
    _settle_budget(master, harness)
    master.pad(next((check for check in PADDINGS if check in conditions), None))
    expected = {
        name: {"value": each.value, "budget": each.budget, "judged": each.judged}
        for name, each in master.current.expected.items()
    }
    for name, (slots, rows) in master.stores().items():
        expected[name] = {"value": master.tensors[name].index_put(slots, rows), "budget": torch.zeros(())}
    inputs = {name: master.for_kernel(name).clone() for name in master.tensors}
    if "poisoned_output" in conditions:
        for name, unread in master.unread().items():
            poison_elements(inputs[name], unread, POISON)
    return {"inputs": inputs, "expected": expected}


def _settle_budget(master: MasterInputs, harness: KernelHarness | None) -> None:
    """A script cannot refine a budget, so it gets one that holds for every right kernel, with ties left open.

    If that would hide the fault, it gets the budget that this kernel failed, with the ties as this kernel chose them.
    """
    answer = master.current.answer
    assert answer is not None
    if answer.widen_for_any_kernel() and harness:
        expected = answer.expected
        results = harness.call({}, "random", rules=False).results
        if judge(results, expected).right and not any(overall_fault(results[name], expected[name]) for name in results):
            master.load(master.current.changed())
            master.judge(results)
            master.answer.overall_faults(results)


def _failed_directions(master: MasterInputs, harness: KernelHarness) -> list[Direction]:
    results = harness.call({}, "random", rules=False).results
    if not systematic_fault(master, results):
        return []
    rows = master.answer.first_part.rows
    return [
        each._replace(values=rows.among_zeros(each.result, each.values, results[each.result].shape))
        for each in directions(master, results, is_thorough=True)
    ]


def _literal(data: Any, indent: int) -> str:
    """Writes Python source, with enough digits that each number comes back exactly."""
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
    """Gives its source, without the docstring at its top and without imports of the other included modules."""
    source = inspect.getsource(module)
    lines = source.splitlines()[ast.parse(source).body[0].end_lineno :]
    return "\n".join(line for line in lines if not line.startswith("from runner")).strip()
