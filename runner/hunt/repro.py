"""Replays the call that failed, from the black box's account of it, into a script and its data."""

import os
import platform
import textwrap
from pathlib import Path
from typing import Any

import jinja2
import torch
from torch import Tensor

from runner.core.backend import Backend
from runner.core.checks import FAMILY_OF
from runner.core.job import Job
from runner.core.kernel import Kernel, offered_by
from runner.core.record import Record
from runner.harness.guarded_tensor import layout
from runner.inputs.draw import RANDOM, Probe
from runner.inputs.host_inputs import HostInputs, InputSet
from runner.numerics.formats import PRECISIONS, Arithmetic
from runner.report.text import plain, shape_text
from runner.tasks.execute import Executor

# With more numbers than this, the data goes into a file beside the script.
MOST_INLINE = 1500
FLAKY_ROUNDS = 50
HANG_SECONDS = 10
TEMPLATE = Path(__file__).with_name("repro.py.jinja")


def write_repro(executor: Executor, job: Job, record: Record, boundary: str, flaky: bool, script: Path) -> bool:
    backend, kernel = executor.load(job)
    checks, failures = record.failed_checks, record.accuracy.failures if record.accuracy else []
    families = {FAMILY_OF[check] for check in checks}
    call = record.unstored.call or {"probe": {"check": "random"}, "number": 0, "mirrored": False, "conditions": {}}
    calls = _calls(
        job, HostInputs(job, "cpu", executor.crash_context), kernel, backend, call, with_history="state" in families
    )
    count = sum(tensor.numel() for each in calls for group in each.values() for tensor in group.values())
    if count > MOST_INLINE:
        torch.save(calls, script.with_suffix(".pt"))

    source, _, function = str(job.kernel.target).rpartition(":")
    shape, conditions = job.shape, call["conditions"]
    specs = shape.presented() | {"out": shape.outputs()["out"]}
    strides = {
        name: layout(spec.dims, conditions.get("strides"), salt)[0] for salt, (name, spec) in enumerate(specs.items())
    }
    settings = {
        name: value for name, value in (offered_by(job) | shape.settings()).items() if name in kernel.names - set(specs)
    }
    env = {"python": platform.python_version(), "torch": torch.__version__} | backend.describe()
    about = [
        f"{job.kernel.name} {boundary}.",
        record.reason,
        f"{shape.op} {shape.dtype} {shape_text(shape.fields())}",
    ]
    about.append(", ".join(f"{name} {value}" for name, value in env.items()))
    values = {
        "about": [line for text in about for line in textwrap.wrap(plain(text), 110)],
        "source": source,
        "is_file": source.endswith(".py"),
        "folder": os.path.dirname(source) if source.endswith(".py") else os.getcwd(),
        "function": function,
        "backend": backend,
        "names": kernel.names,
        "prepare": kernel.prepare,
        "preamble": backend.interpreter_source
        if job.interpret or (kernel.traits.interpreted_on_host and backend.interprets)
        else "",
        "settings": settings,
        "calls": _literal(calls) if count <= MOST_INLINE else None,
        "data_file": script.with_suffix(".pt").name,
        "results": list(shape.outputs()),
        "out": shape.outputs()["out"],
        "updates": shape.updates,
        "idle": shape.idle_rows(),
        "strides": strides if "strides" in conditions else None,
        "guard": (conditions.get("guard_pages") or "bands")
        if "bounds" in families or record.status == "crash"
        else None,
        "poison": "poisoned_output" in conditions,
        "reuse": "reused_output" in conditions,
        "gain": next((each.allowed_gain for each in failures if each.allowed_gain), None),
        "rounds": FLAKY_ROUNDS if flaky else 1,
        "hang_seconds": HANG_SECONDS if record.status == "timeout" else None,
    }
    templates = jinja2.Environment(
        trim_blocks=True, lstrip_blocks=True, keep_trailing_newline=True, undefined=jinja2.StrictUndefined
    )
    templates.filters["repr"] = repr
    script.write_text(templates.from_string(TEMPLATE.read_text()).render(values), encoding="utf-8")
    return True


def _calls(
    job: Job, host_inputs: HostInputs, kernel: Kernel, backend: Backend, call: dict[str, Any], with_history: bool
) -> list[dict[str, dict[str, Tensor]]]:
    """A fault of state needs the calls before it: the first of all, and one with the same values negated."""
    precision = tuple(name for name in PRECISIONS if name in job.precision + kernel.precision(job, backend.describe()))
    arithmetic = Arithmetic.of(job.shape.dtype, job.shape.result_dtype, precision)
    failing = (Probe(**call["probe"]), call["number"], call["mirrored"])
    history = [(RANDOM, 0, False), (*failing[:2], not failing[2])] if with_history else []
    calls = []
    for probe, number, mirrored in dict.fromkeys([*history, failing]):
        sample = InputSet(job.shape, probe, number, arithmetic, mirrored=mirrored)
        host_inputs.load(sample)
        host_inputs.pad(next((check for check in ("nan_padding", "huge_padding") if check in call["conditions"]), None))
        inputs = {name: tensor.clone() for name, tensor in host_inputs.tensors.items()}
        expected = {name: each.value for name, each in sample.expected.items()}
        if job.shape.updates and host_inputs.inputs.update:
            slots, rows = host_inputs.inputs.update(job.shape, host_inputs.tensors)
            expected[job.shape.updates] = inputs[job.shape.updates].index_put(slots, rows)
        for name, shift in job.shape.index_shifts().items():
            inputs[name] += shift
        calls.append(
            {
                "inputs": inputs,
                "expected": expected,
                "budget": {name: each.budget for name, each in sample.expected.items()},
            }
        )
    return calls


def _literal(calls: list[dict[str, dict[str, Tensor]]]) -> str:
    def tensor(name: str, values: Tensor, digits: int) -> str:
        # Enough digits that each input comes back exactly.
        numbers = ", ".join(f"{number:.{digits}g}" for number in values.double().flatten().tolist())
        text = f"{name!r}: tensor({list(values.shape)}, {values.dtype}, [{numbers}]),"
        return textwrap.fill(text, 116, initial_indent=" " * 8, subsequent_indent=" " * 12, break_on_hyphens=False)

    lines = []
    for call in calls:
        for group, tensors in call.items():
            lines.append(f"    {'{' if group == 'inputs' else ' '}{group!r}: {{")
            lines += [
                tensor(name, values, 3 if group == "budget" else 10 if values.element_size() > 2 else 5)
                for name, values in tensors.items()
            ]
            lines.append("    }}," if group == "budget" else "    },")
    return "\n".join(lines)
