"""A plan for a chip: one call of the kernel at full size, in which each launch is compiled and none is run."""

from contextlib import suppress
from functools import partial
from typing import Any

import torch

from runner.core.backend import load_backend
from runner.core.crash_context import CrashContext
from runner.core.errors import ReferenceFault, RuleBroken, Unavailable, Undecided, describe, first_line
from runner.core.host import free_host_memory
from runner.core.kernel import Kernel
from runner.core.process_state import AT_IMPORT, UserState
from runner.core.record import Record
from runner.core.toolchain import CallLog
from runner.execution.launches import watching_launches
from runner.execution.plan import WIDENED_COPIES
from runner.harness.blame import blaming_the_reference
from runner.harness.terms import arithmetic_for
from runner.ops.draw import Draw, Tensors, empty_tensors
from runner.ops.problem import Problem
from runner.opspec.tensors import total_bytes
from runner.standalone.backward_call import BackwardCall, NoBackward
from runner.standalone.declining import is_deliberate

# Wrappers read lengths and tables on the host, and offsets depend on them. Larger tensors of integers are packed data.
INDEX_DTYPES, MOST_INDICES = ("int32", "int64", "bool"), 2**24
# Having no data cannot be the cause of these.
VERDICTS = (RuleBroken, Undecided, Unavailable, NoBackward, ImportError)


def compile_for_chip(problem: Problem, kernel: Kernel, record: Record, context: CrashContext) -> None:
    job, toolchain = kernel.job, load_backend(kernel.job.backend).toolchain
    indices = drawn_indices(problem, job.seed, context)
    with watching_launches(toolchain, job, record, context):
        context.note(doing="in the kernel, while it was compiled", checking=False)
        error = _error_of_call(problem, kernel, indices, "meta")
        # A wrapper may read a value. Memory that is never written costs nothing, but the wrapper may copy it.
        has_room = WIDENED_COPIES * total_bytes(problem.layout.whole_tensors) < free_host_memory()
        if has_room and (error or not toolchain.job.launch_count):
            toolchain.job.launch_count = 0
            error = _error_of_call(problem, kernel, indices, "cpu")
        if error:
            raise _as_meant(error, kernel, is_sure=has_room and not toolchain.job.launch_count)


def drawn_indices(problem: Problem, seed: int, context: CrashContext) -> Tensors:
    """Draws the inputs that hold lengths and indices, as the kernel sees them."""
    layout = problem.layout
    specs = {
        name: spec for name, spec in layout.inputs.items() if spec.dtype in INDEX_DTYPES and spec.numel <= MOST_INDICES
    }
    if not specs:
        return {}
    tensors = empty_tensors(layout.inputs, "meta") | empty_tensors(specs)
    draw = Draw(problem.inputs.plain_probes[0], arithmetic_for(problem), seed, 0)
    with suppress(ReferenceFault), blaming_the_reference(context, "while drawing the inputs"):
        problem.inputs.fill(tensors, draw)
        shifts = {name: layout.index_shifts.get(name, 0) for name in specs}
        return {
            name: tensors[name].where(tensors[name] < 0, tensors[name] + shift) if shift else tensors[name]
            for name, shift in shifts.items()
        }
    return {name: tensors[name].zero_() for name in specs}  # its `make` needs the values of the floats


def _error_of_call(problem: Problem, kernel: Kernel, indices: Tensors, device: str) -> Exception | None:
    backend, layout = load_backend(kernel.job.backend), problem.layout
    specs = layout.whole_inputs | {name: layout.whole_tensors[name] for name in kernel.buffers}
    tensors = empty_tensors({name: spec for name, spec in specs.items() if name not in indices}, device) | indices

    def scratch(nbytes: int, name: str | None = None) -> torch.Tensor:
        return torch.empty(int(nbytes), dtype=torch.uint8, device=device)

    offered = {**kernel.offered(kernel.job.precision), **problem.calling.arguments, "scratch": scratch}
    try:
        with UserState(AT_IMPORT).active(), backend.toolchain.calling(CallLog(is_run=False, has_data=device != "meta")):
            backend.toolchain.without_running(partial(_call, kernel, backend.vjp, offered), tensors)
    except VERDICTS:
        raise
    except Exception as error:
        return error
    return None


def _call(kernel: Kernel, vjp: Any, offered: dict[str, Any], tensors: dict[str, Any]) -> None:
    if kernel.convention.gradients:
        BackwardCall(kernel, vjp).forward(offered | tensors)[1]()
    else:
        kernel.main.function(**kernel.arguments(offered | tensors))


def _as_meant(error: Exception, kernel: Kernel, is_sure: bool) -> Exception:
    """`is_sure` says that the kernel raised it on real tensors, before any launch had left a result unwritten."""
    cause: BaseException = error
    while cause.__cause__:
        cause = cause.__cause__
    if type(cause).__name__ == "CompileTimeAssertionFailure" and not kernel.job.is_trial:
        return RuleBroken(
            "compile", f"a static assertion fails ({vars(cause)['error_message'] or 'it gives no reason'})"
        )
    if kernel.job.is_trial and is_deliberate(error):
        return NotImplementedError(describe(error))
    if is_sure and "Tracer" not in type(error).__name__ and "Concretization" not in type(error).__name__:
        return error
    why = first_line(error) if isinstance(error, NotImplementedError) else describe(error)
    return NotImplementedError(f"it cannot be compiled without being run ({why}): give task=accuracy, at a small size")
