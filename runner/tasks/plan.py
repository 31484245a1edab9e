"""What a job would take, from its shape alone."""

from typing import Any

from runner.adapter import Backend
from runner.host import free_host_memory
from runner.ops.shape import Shape

# For each element of a result: two float64 references with their float32 budgets, and copies of the result.
JUDGING_BYTES = 2 * 12 + 3 * 4


class TooBig(NotImplementedError):
    pass


def plan(shape: Shape) -> dict[str, Any]:
    tensors = shape.presented() | shape.outputs()
    return {
        "flops": shape.flops(),
        "bytes": shape.bytes_moved(),
        "memory_bytes": sum(spec.nbytes for spec in tensors.values()),
        "floor_ms": None,
        "tensors": {
            name: {"shape": list(spec.dims), "dtype": spec.dtype, "bytes": spec.nbytes}
            for name, spec in tensors.items()
        },
    }


def check_fits(shape: Shape, backend: Backend) -> None:
    """Refuse a case for which the device, or the host that checks it, has too little memory."""
    tensors = shape.tensors() if backend.shares_host_memory else shape.presented() | shape.outputs()
    on_device = sum(spec.nbytes for spec in tensors.values()) * (2 if shape.strided else 1)
    on_host = sum(spec.nbytes for spec in shape.inputs().values())
    on_host += JUDGING_BYTES * sum(spec.numel for spec in shape.outputs().values())
    on_host += shape.inputs()[shape.updates].nbytes if shape.updates else 0
    on_host += on_device * backend.immutable  # staged there, then copied
    if backend.shares_host_memory:
        needs = [("memory, with the copy that it is checked against,", on_device + on_host, backend.free_memory())]
    else:
        needs = [
            ("device memory", on_device, backend.free_memory()),
            ("host memory", on_host, free_host_memory()),
        ]
    for what, needed, free in needs:
        if needed > free:
            raise TooBig(f"the case needs {_bytes(needed)} of {what} but {_bytes(free)} are free")


def _bytes(count: int) -> str:
    return f"{count:,} bytes ({count / 2**30:,.1f} GiB)"
