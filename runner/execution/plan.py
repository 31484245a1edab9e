"""What a job would take, from its outline alone."""

from functools import lru_cache

from runner.core.backend import Backend
from runner.core.errors import TooBig
from runner.core.host import free_host_memory
from runner.core.record import Plan, PlannedTensor
from runner.harness.checking_devices import CheckingDevices
from runner.opspec.code import Code
from runner.opspec.live_part import live_part
from runner.opspec.outline import Cost, Outline, declared_cost
from runner.opspec.shape import Shape
from runner.opspec.tensors import Layout, Specs, total_bytes

# A kernel that works through huge tensors may well widen them to float32, and so hold them this many times.
WIDENED_COPIES = 3


def plan(layout: Layout, cost: Cost) -> Plan:
    tensors = layout.whole_tensors
    return Plan(
        flops=cost.flops,
        bytes=cost.bytes_moved,
        memory_bytes=total_bytes(tensors) + cost.intermediate_bytes,
        tensors={name: PlannedTensor(list(spec.dims), spec.dtype, spec.nbytes) for name, spec in tensors.items()},
        backward_flops=cost.backward_flops,
        backward_bytes=cost.backward_bytes,
    )


def declared_plan(shape: Shape) -> Plan | None:
    """Plans as far as that can be done without running the op's code."""
    return None if shape.op.formulas.are_estimates else plan(shape.tensor_layout, declared_cost(shape))


def host_bytes(code: Code, layout: Layout, runs_there: bool) -> int:
    """Estimates what checking takes on the host, with the kernel's own tensors if it runs there."""
    checking = total_bytes(layout.inputs) + total_bytes(layout.updated) + code.judging_bytes(layout)
    if not runs_there:
        return checking
    widened = WIDENED_COPIES * _with_gaps(layout, layout.whole_tensors) if layout.is_all_computed else 0
    return checking + widened + _with_gaps(layout, layout.tensors)


@lru_cache(256)
def declared_host_bytes(shape: Shape, runs_there: bool, may_window: bool) -> int:
    """Estimates the same without running the op's code."""
    part = live_part(shape) if may_window else None
    layout = part.within_whole(part.shape.tensor_layout) if part else shape.tensor_layout
    return host_bytes(shape.op.code, layout, runs_there)


def check_fits(outline: Outline, backend: Backend) -> None:
    """Refuses a case for which the device, or the host that checks it, has too little memory."""
    code, layout, replays = outline.shape.op.code, outline.layout, outline.cost.replay_bytes
    if backend.shares_host_memory:
        what = "memory, with the copy that it is checked against,"
        needs = [(what, host_bytes(code, layout, True) + replays, backend.free_memory())]
    else:
        on_device = _with_gaps(layout, layout.whole_tensors)
        staged = on_device if backend.immutable else 0
        needs = [
            ("device memory", on_device, backend.free_memory()),
            ("host memory", host_bytes(code, layout, False) + replays + staged, free_host_memory()),
        ]
        if replays and checking_devices(outline, backend).inputs != "cpu":
            needs.pop()
    for what, needed, free in needs:
        if needed > free:
            raise TooBig(f"the case needs {_bytes(needed)} of {what} but {_bytes(free)} are free")


def checking_devices(outline: Outline, backend: Backend) -> CheckingDevices:
    """Lets the device do as much as it has room for, once the kernel has twice the memory of its tensors."""
    if backend.device == "cpu":
        return CheckingDevices(backend.reference_device)
    layout = outline.layout
    spare = backend.free_memory() - 2 * _with_gaps(layout, layout.whole_tensors)
    inputs, checking = total_bytes(layout.inputs), host_bytes(outline.shape.op.code, layout, False)
    checking += outline.cost.replay_bytes
    if backend.reference_device == backend.device and checking < spare:
        return CheckingDevices(backend.device, backend.device, backend.device, spare - checking)
    copy = backend.device if inputs < spare else None
    return CheckingDevices(backend.reference_device, "cpu", copy, spare - (inputs if copy else 0))


def _with_gaps(layout: Layout, tensors: Specs) -> int:
    return total_bytes(tensors) * (2 if layout.is_strided else 1)


def _bytes(count: int) -> str:
    return f"{count:,} bytes ({count / 2**30:,.1f} GiB)"
