"""Calls a build of the high-performance paged-attention library of hw-native-sys/simpler."""

import ctypes
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from backends.ascend.pa_tiler import WORKSPACES, library_file, plan_launch
from backends.common.limits import demand, half_and_contiguous
from runner.core.errors import RuleBroken, Unavailable, first_line
from runner.core.kernel import Facts, kernel
from runner.opspec.shape import Shape

USUAL_CORES = 24
UNUSED_ARGUMENTS = 9
# The library keeps counters between launches, so its own tests launch each new shape this many times first.
WARM_UP_LAUNCHES = 4
_last_warmed: list[object] = []


@cache
def _entry_point(path: Path) -> Callable[..., None]:
    try:
        function = ctypes.CDLL(str(path)).call_kernel
    except (OSError, AttributeError) as error:
        remedy = "build it, and source CANN's set_env.sh"
        raise Unavailable(f"{path} does not load ({first_line(error)}): {remedy}") from error
    function.argtypes = [ctypes.c_uint32, *[ctypes.c_void_p] * 24]
    function.restype = None
    return function


def _requires(dir: str | None = None) -> None:
    _entry_point(library_file(dir, "pa_lib.so"))


def _limits(
    shape: Shape, device_facts: Facts, dir: str | None = None, workspace: str = "as_given", cores: int | None = None
) -> None:
    demand(
        "pa_highperf",
        (workspace in ("needed", "as_given"), "a workspace of needed or as_given"),
        *half_and_contiguous(shape),  # the tiler takes every other dtype for bfloat16
        (shape.longest > 0, "a sequence that is not empty"),
        (
            shape.head_dim <= 256 and shape.block_size % 16 == 0,
            "a head_dim of at most 256, and a block_size that is a multiple of 16",
        ),
        (shape.head_dim * shape.block_size <= 16384, "head_dim × block_size of at most 16384"),
    )
    cores = cores or (device_facts or {}).get("cube_cores") or USUAL_CORES
    dims, dtype = shape.tensor_layout.whole_inputs["k_cache"].dims, getattr(torch, shape.dtype)
    lengths = list(shape.spelt_out("context_len"))
    plan = plan_launch(dir, lengths, shape.num_heads, dims, shape.table_width, shape.softmax_scale, dtype, cores)
    if workspace == "as_given" and (shortfalls := ", and ".join(plan.shortfalls())):
        remedy = "to launch it with enough, give options.workspace=needed"
        raise RuleBroken("workspace_size", f"with {plan.splits} KV splits on {cores} cores, {shortfalls}; {remedy}")


def _prepare(
    q: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    block_table: Tensor,
    context_lens: Tensor,
    scale: float,
    out: Tensor,
    scratch: Callable[..., Tensor],
    dir: str,
    workspace: str = "as_given",
    cores: int | None = None,
) -> dict[str, Any]:
    npu = None if q.device.type == "cpu" else vars(torch)["npu"]
    cores = cores or (getattr(npu.get_device_properties(0), "cube_core_num", None) if npu else None) or USUAL_CORES
    lengths = context_lens.tolist()
    plan = plan_launch(dir, lengths, q.shape[1], tuple(k_cache.shape), block_table.shape[1], scale, q.dtype, cores)
    needed = plan.needed if workspace == "needed" else {}
    spaces = [scratch(max(plan.given[name], needed.get(name, 0)), f"workspace {name}").zero_() for name in WORKSPACES]
    unused, tiling = torch.zeros(1, dtype=torch.uint8, device=q.device), plan.tiling.to(q.device)
    entry_point = _entry_point(library_file(dir, "pa_lib.so"))

    def launcher(result: Tensor) -> Callable[[], None]:
        tensors = [q, k_cache, v_cache, block_table, *[unused] * UNUSED_ARGUMENTS, result, *spaces, tiling]

        def launch() -> None:
            # Asking for the stream also drains torch_npu's queue on the host, so it is done for each launch.
            stream = npu.current_stream()._as_parameter_ if npu else None
            entry_point(plan.block_dim, stream, *(tensor.data_ptr() for tensor in tensors))

        return launch

    if _last_warmed != (shape := [dir, q.shape, q.dtype, lengths]):
        _last_warmed[:] = shape
        warm_up = launcher(scratch(out.nbytes, "the warm-up's result"))
        for _ in range(WARM_UP_LAUNCHES):
            warm_up()
            for space in spaces:
                space.zero_()
    return {"launch": launcher(out)}


@kernel(prepare=_prepare, limits=_limits, requires=_requires)
def paged_decode(launch: Callable[[], None]) -> None:
    launch()
