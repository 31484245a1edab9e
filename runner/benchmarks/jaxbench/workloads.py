"""Runs one config of a JAXBench workload in a worker: timed, or verified against its adapted copy."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

import jax
import numpy as np

from runner.benchmarks.jaxbench.modules import HARNESS_TOLERANCE, Original, load_adapted, load_module, load_original
from runner.core.backend import Backend, toolchain_of
from runner.core.errors import RuleBroken
from runner.core.job import Job
from runner.core.record import Accuracy, Perf, Record, typed
from runner.timing.intervals import FEWEST_SAMPLES
from runner.timing.sampling import Timing, measure

_not_a_copy = partial(RuleBroken, "adapted_copy")


def list_configs(job: Job, backend: Backend, record: Record) -> None:
    record.unstored.configs = _original(job, backend).names()


def run_config(job: Job, backend: Backend, record: Record) -> None:
    original, index = _original(job, backend), job.shape["config"]
    inputs = original.inputs(index)
    if dtypes := [each.dtype.name for each in _arrays(inputs) if jax.numpy.issubdtype(each.dtype, jax.numpy.floating)]:
        record.dtype = dtypes[0]
    if "against" in job.options:
        outputs, atol, rtol = _verify(original, index, inputs, Path(job.options["against"]))
        record.accuracy = Accuracy(rel_err=0.0, max_abs_err=0.0)
    else:
        outputs = _run(job, backend, record, original, index, inputs)
        atol, rtol = (float(original.setting(name, index, HARNESS_TOLERANCE)) for name in ("atol", "rtol"))
    for number, output in enumerate(outputs):
        sizes = np.abs(output.astype(np.float32))
        if not np.isfinite(sizes).all():
            record.warnings.append(f"Output {number} is not finite everywhere.")
        elif output.dtype.kind not in "iub" and sizes.size and (sizes <= atol + rtol * sizes).all():
            tolerance, peak = f"atol={atol:g} and rtol={rtol:g}", f"{sizes.max():.2g}"
            record.warnings.append(f"With {tolerance}, zeros would pass for output {number}, whose peak is {peak}.")


def _original(job: Job, backend: Backend) -> Original:
    toolchain_of(job)
    return load_original(_file(job).with_name("baseline.py"), "against" not in job.options)


def _file(job: Job) -> Path:
    return Path(str(job.kernel.target).rpartition(":")[0])


def _arrays(tree: Any) -> list[Any]:
    return [leaf for leaf in jax.tree.leaves(tree) if isinstance(leaf, jax.Array | np.ndarray)]


def _copies(inputs: Sequence[Any]) -> list[Any]:
    """Copies the inputs, for a function that may donate its arguments."""
    copies = jax.tree.map(lambda leaf: leaf.copy() if isinstance(leaf, jax.Array) else leaf, list(inputs))
    return jax.block_until_ready(copies)


def _on_host(tree: Any) -> list[np.ndarray]:
    leaves = jax.tree.leaves(tree)
    is_key = [isinstance(leaf, jax.Array) and jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key) for leaf in leaves]
    return [np.asarray(jax.random.key_data(leaf) if key else leaf) for leaf, key in zip(leaves, is_key, strict=True)]


def _compiled(module: ModuleType, inputs: Sequence[Any]) -> tuple[Callable[..., Any], float | None]:
    """Compiles the workload, and gives XLA's count of its FLOPs. Arguments without an array stay out of the jit."""
    workload = module.workload
    if getattr(module, "_skip_jit", False):
        return workload, None
    dynamic = [place for place, value in enumerate(inputs) if _arrays(value)]

    def with_static(*arrays: Any) -> Any:
        given = dict(zip(dynamic, arrays, strict=True))
        return workload(*(given.get(place, value) for place, value in enumerate(inputs)))

    compiled = jax.jit(with_static).lower(*(inputs[place] for place in dynamic)).compile()
    flops = (compiled.cost_analysis() or {}).get("flops", 0)
    return lambda *arguments: compiled(*(arguments[place] for place in dynamic)), flops if flops > 0 else None


def _run(
    job: Job, backend: Backend, record: Record, original: Original, index: int, inputs: list[Any]
) -> list[np.ndarray]:
    is_baseline = _file(job).name == "baseline.py"
    module = original.module if is_baseline else load_module(_file(job))
    given, before = _copies(inputs), backend.compile_ms() or 0.0
    function, counted = _compiled(module, inputs)
    outputs = _on_host(function(*given))
    compile_ms = (backend.compile_ms() or 0.0) - before
    if job.interpret:
        record.warnings.append("Interpreted, so not timed.")
        return outputs

    def call_on(arguments: list[Any]) -> Callable[[], object]:
        return lambda: jax.block_until_ready(function(*arguments))

    if any(isinstance(each, jax.Array) and each.is_deleted() for each in _arrays(given)):
        # Each call uses its arguments up, and copying them is no part of its time.
        samples_ms = [backend.time_ms(call_on(_copies(inputs)), 1) for _ in range(4 * FEWEST_SAMPLES)]
        timing = Timing(samples_ms, 1, backend.timer)
    else:
        [timing] = measure([backend.stopwatch(call_on(given), backend.usual_cache)])
    flops = original.flops(index) or (counted if is_baseline else None)  # XLA cannot see into a Pallas kernel
    traffic = sum(each.nbytes for each in [*_arrays(inputs), *outputs])
    record.perf = typed(Perf, timing.figures(flops, traffic) | {"compile_ms": compile_ms})
    return outputs


def _verify(original: Original, index: int, inputs: list[Any], folder: Path) -> tuple[list[np.ndarray], float, float]:
    """Both run without jit, as upstream runs them, and must agree exactly."""
    if missing := [name for name in ("reference.py", "kernel_task.yaml") if not (folder / name).is_file()]:
        raise _not_a_copy(f"{folder} has no {' and no '.join(missing)}")
    adapted = load_adapted(folder)
    counts = len(original.names()), len(adapted.inputs), len(adapted.task_inputs)
    if len(set(counts)) > 1:
        raise _not_a_copy("baseline.py has {} configs, reference.py {} and kernel_task.yaml {}".format(*counts))
    outputs = _on_host(original.module.workload(*_copies(inputs)))
    copied = _on_host(adapted.module.computation(*_copies(adapted.inputs[index])))
    _demand_equal("output", "baseline.py and reference.py", outputs, copied)
    given, generated = _on_host(adapted.inputs[index]), _on_host(adapted.task_inputs[index])
    _demand_equal("input", "reference.py and kernel_task.yaml", given, generated)
    return outputs, adapted.tolerance("atol", index), adapted.tolerance("rtol", index)


def _demand_equal(what: str, between: str, ours: list[np.ndarray], theirs: list[np.ndarray]) -> None:
    if len(ours) != len(theirs):
        raise _not_a_copy(f"{between} have {len(ours)} and {len(theirs)} {what}s")
    for number, (one, other) in enumerate(zip(ours, theirs, strict=True)):
        if (one.shape, one.dtype) != (other.shape, other.dtype):
            forms = f"{one.dtype}{list(one.shape)} and {other.dtype}{list(other.shape)}"
            raise _not_a_copy(f"{what} {number} of {between} are {forms}")
        differs = (one != other) & ((one == one) | (other == other))  # NaN equals NaN
        if np.any(differs):
            first = f"first {one[differs].flat[0]} against {other[differs].flat[0]}"
            raise _not_a_copy(f"{what} {number} differs between {between} in {np.sum(differs):,} elements, {first}")
