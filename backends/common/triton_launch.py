"""Plans and launches our Triton kernels: compiled on CUDA, interpreted on the CPU."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from backends.common.limits import compiles_dtype, demand
from backends.common.mqa_schedule import check_schedule, make_schedule
from backends.triton.toolchain import TOOLCHAIN
from runner.core.backend import require
from runner.core.kernel import Facts, kernel
from runner.opspec.expressions import ceil_div
from runner.opspec.shape import Shape

SMALLEST_DOT = 16
# Few, so that the interpreter is quick, but enough to test merged splits and schedules that cross rows.
INTERPRETED_PROCESSORS = 5
FEWEST_KEYS_IN_A_SPLIT = 256
# Of one tile of keys. Shared memory holds a few of them, and has 99 KiB on some GPUs.
TILE_BYTES = 2**15
# Of any GPU so far, for when the chip is not known.
MOST_SHARED_BYTES = 232448


def _requires(shape: Shape) -> None:
    require("triton", "pip install triton")
    # Our kernels decode FP8 themselves.
    TOOLCHAIN.doubts([spec.dtype for spec in shape.tensors().values() if spec.dtype == "bfloat16"])


def _limits(tile: int | None = None, splits: int | None = None) -> None:
    demand(
        "the Triton kernel",
        (tile is None or (tile >= SMALLEST_DOT and tile.bit_count() == 1), "a tile that is a power of two from 16"),
        (splits is None or 1 <= splits <= 65535, "from 1 to 65535 splits"),
    )


def _decode_limits(
    shape: Shape, device_facts: Facts, shared_bytes: int | None, tile: int | None = None, splits: int | None = None
) -> None:
    _limits(tile, splits)
    demand("the Triton kernel", compiles_dtype(shape, device_facts))
    # Shared memory holds a tile of keys and one of values, beside the queries and the weights.
    cache, room = shape.inputs()["k_cache"], shared_bytes or MOST_SHARED_BYTES
    needed = 2 * (tile or 0) * _block(cache.dims[-1]) * (cache.nbytes // cache.numel)
    demand("the Triton kernel", (needed < room, f"a tile whose keys and values fit in {room:,} bytes of shared memory"))


def _block(size: int) -> int:
    return max(SMALLEST_DOT, 1 << (size - 1).bit_length())


def _processors(device: torch.device) -> int:
    if device.type != "cuda":
        return TOOLCHAIN.chip.processors if TOOLCHAIN.chip and not TOOLCHAIN.call.is_run else INTERPRETED_PROCESSORS
    return torch.cuda.get_device_properties(device).multi_processor_count


@contextmanager
def _writable(out: Tensor) -> Iterator[Tensor]:
    """Yields `out`. If it is not contiguous, yields a float32 tensor and copies it afterwards."""
    if out.is_contiguous():
        yield out
    else:
        yield (temporary := out.new_empty(out.shape, dtype=torch.float32))
        out.copy_(temporary)


def _plan_splits(
    q: Tensor,
    k_cache: Tensor,
    context_lens: Tensor,
    scratch: Callable[..., Tensor],
    tile: int | None = None,
    splits: int | None = None,
) -> dict[str, Any]:
    batch, heads, head_dim = q.shape
    tile = tile or max(SMALLEST_DOT, min(64, TILE_BYTES // (_block(head_dim) * q.element_size())))
    longest = max(1, int(context_lens.max()))
    if splits is None:  # enough programs to fill the device a few times over
        wanted = ceil_div(4 * _processors(q.device), batch * k_cache.shape[2])
        splits = min(wanted, ceil_div(longest, FEWEST_KEYS_IN_A_SPLIT))
    parts = batch * heads * splits
    sizes = {"partial sums": parts * head_dim, "partial maxima": parts, "partial totals": parts}
    return {
        "tile": tile,
        "splits": splits,
        "split_len": ceil_div(longest, splits * tile) * tile,
        "parts": [scratch(4 * size, name).view(torch.float32) for name, size in sizes.items()],
    }


@kernel(prepare=_plan_splits, limits=_decode_limits, requires=_requires, interpreted_on_host=True)
def paged_decode(
    q: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    block_table: Tensor,
    context_lens: Tensor,
    scale: float,
    out: Tensor,
    tile: int,
    splits: int,
    split_len: int,
    parts: list[Tensor],
    num_warps: int = 4,
    num_stages: int = 2,
) -> None:
    from backends.common.triton_kernels import decode_merge, decode_split

    batch, heads, head_dim = q.shape
    page, groups = k_cache.shape[1:3]
    inputs = [tensor.contiguous() for tensor in (q, k_cache, v_cache, block_table, context_lens)]
    sizes = {"HEAD_DIM": head_dim, "CHANNELS": _block(head_dim)}
    decode_split[batch * groups, splits](
        *inputs, *parts, scale, block_table.shape[1], split_len,
        GROUPS=groups, GROUP=heads // groups, PAGE=page, ROWS=_block(heads // groups), TILE=tile,
        num_warps=num_warps, num_stages=num_stages, **sizes,
    )  # fmt: skip
    programs = ceil_div(batch * heads, SMALLEST_DOT)
    with _writable(out) as target:
        decode_merge[programs,](*parts, target, batch * heads, splits, ROWS=SMALLEST_DOT, **sizes)


def _plan_segments(context_lens: Tensor, tile: int = 128, processors: int | None = None) -> dict[str, Any]:
    segments = [ceil_div(length, tile) for length in context_lens.tolist()]
    schedule = make_schedule(segments, processors or _processors(context_lens.device))
    check_schedule(schedule, segments)
    return {"tile": tile, "schedule": torch.tensor(schedule, dtype=torch.int32).to(context_lens.device)}


@kernel(prepare=_plan_segments, limits=lambda tile=None: _limits(tile), requires=_requires, interpreted_on_host=True)
def paged_mqa_logits(
    q: Tensor,
    k_cache: Tensor,
    k_scale: Tensor,
    weights: Tensor,
    block_table: Tensor,
    context_lens: Tensor,
    out: Tensor,
    tile: int,
    schedule: Tensor,
    num_warps: int = 4,
    num_stages: int = 2,
) -> None:
    from backends.common.triton_kernels import mqa_logits

    batch, next_n, heads, head_dim = q.shape
    inputs = (q.view(torch.int8), k_cache.view(torch.int8), k_scale, weights, block_table, context_lens)
    with _writable(out) as target:
        mqa_logits[len(schedule) - 1,](
            *(tensor.contiguous() for tensor in inputs), schedule, target, batch, block_table.shape[1],
            NEXT_N=next_n, HEADS=heads, HEAD_DIM=head_dim, PAGE=k_cache.shape[1], ROWS=_block(heads),
            CHANNELS=_block(head_dim), TILE=tile, num_warps=num_warps, num_stages=num_stages,
        )  # fmt: skip
