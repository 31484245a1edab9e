"""What a job would take, from its shape alone."""

from functools import lru_cache

from runner.core.backend import Backend
from runner.core.host import free_host_memory
from runner.core.record import Plan, PlannedTensor
from runner.inputs.checking_devices import CheckingDevices
from runner.opspec.op import Op
from runner.opspec.shape import Shape, TensorSpec
from runner.opspec.windowed_shape import WindowedShape

# For each element of a result: two float64 references with their float32 budgets, and copies of the result.
JUDGING_BYTES = 2 * 12 + 3 * 4


class TooBig(NotImplementedError):
    pass


def plan(shape: Shape) -> Plan:
    tensors = shape.presented() | shape.outputs()
    return Plan(
        flops=shape.flops(),
        bytes=shape.bytes_moved(),
        memory_bytes=sum(spec.nbytes for spec in tensors.values()),
        tensors={name: PlannedTensor(list(spec.dims), spec.dtype, spec.nbytes) for name, spec in tensors.items()},
        backward_flops=shape.backward_flops() if shape.gradients else None,
        backward_bytes=shape.backward_bytes() if shape.gradients else None,
    )


def host_bytes(shape: Shape, runs_there: bool) -> int:
    """What checking takes on the host, and the kernel's own tensors if it runs there."""
    return _host_bytes(shape, runs_there, shape.spec)


@lru_cache(256)
def _host_bytes(shape: Shape, runs_there: bool, op: Op) -> int:
    """`op` is only for the cache: a shape is equal to itself after its reference has shown its results."""
    inputs = shape.inputs()
    checking = sum(spec.nbytes for spec in inputs.values()) + sum(spec.nbytes for spec in shape.updated().values())
    # Before a plain reference has run, its result is taken to be as large as the largest input.
    results = list((shape.outputs() | shape.updated() if shape.spec.reference else shape.outputs()).values())
    guess = 0 if shape.spec.problem else max(spec.numel for spec in inputs.values())  # a problem's is often a weight
    checking += JUDGING_BYTES * (sum(spec.numel for spec in results) if results else guess)
    if shape.spec.problem:  # its weights are held in float64, and often once more by the reference
        checking += 2 * 8 * sum(spec.numel for spec in inputs.values() if spec.nbytes > spec.numel)
    if runs_there and isinstance(shape, WindowedShape) and shape.spec.hunt.far[shape.field] == "end":
        # The kernel works through all of it, and may well widen it to float32.
        checking += 3 * _with_gaps(shape, shape.presented() | shape.presented_outputs())
    return checking + (_with_gaps(shape, shape.tensors()) if runs_there else 0)


def check_fits(shape: Shape, backend: Backend) -> None:
    """Refuse a case for which the device, or the host that checks it, has too little memory."""
    if backend.shares_host_memory:
        needs = [("memory, with the copy that it is checked against,", host_bytes(shape, True), backend.free_memory())]
    else:
        on_device = _with_gaps(shape, shape.presented() | shape.presented_outputs())
        staged = on_device if backend.immutable else 0
        needs = [
            ("device memory", on_device, backend.free_memory()),
            ("host memory", host_bytes(shape, False) + staged, free_host_memory()),
        ]
    for what, needed, free in needs:
        if needed > free:
            raise TooBig(f"the case needs {_bytes(needed)} of {what} but {_bytes(free)} are free")


def checking_devices(shape: Shape, backend: Backend) -> CheckingDevices:
    """The device does as much as it has room for, once the kernel has twice the memory of its tensors."""
    if backend.device == "cpu":
        return CheckingDevices(backend.reference_device)
    spare = backend.free_memory() - 2 * _with_gaps(shape, shape.presented() | shape.presented_outputs())
    inputs, checking = sum(spec.nbytes for spec in shape.inputs().values()), host_bytes(shape, False)
    if backend.reference_device == backend.device and checking < spare:
        return CheckingDevices(backend.device, backend.device, backend.device, spare - checking)
    copy = backend.device if inputs < spare else None
    return CheckingDevices(backend.reference_device, "cpu", copy, spare - (inputs if copy else 0))


def _with_gaps(shape: Shape, tensors: dict[str, TensorSpec]) -> int:
    return sum(spec.nbytes for spec in tensors.values()) * (2 if shape.strided else 1)


def _bytes(count: int) -> str:
    return f"{count:,} bytes ({count / 2**30:,.1f} GiB)"
