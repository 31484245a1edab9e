"""FlashInfer's batch decode over a paged cache."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from backends.common.limits import at_least, compiles_dtype, demand, half_and_contiguous, on_nvidia
from runner.core.backend import require
from runner.core.kernel import Facts, kernel
from runner.opspec.shape import Shape

WORKSPACE_BYTES = 128 * 2**20
# The group sizes that its kernel for plain cores is built for in every release. The one for tensor cores takes any.
PLAIN_GROUPS = (1, 2, 3, 4, 8)


def _limits(shape: Shape, device_facts: Facts, tensor_cores: bool | None = None) -> None:
    demand(
        "flashinfer",
        *half_and_contiguous(shape),
        on_nvidia(device_facts),
        at_least(device_facts, 75),
        compiles_dtype(shape, device_facts),
        (shape.head_dim in (64, 128, 256, 512), "a head_dim of 64, 128, 256 or 512"),
        (0 not in shape.spelt_out("context_len"), "sequences that are not empty, as each must have a last page"),
        (tensor_cores is not False or shape.group_size in PLAIN_GROUPS, "tensor cores for this group size"),
    )


def _plan(
    q: Tensor,
    k_cache: Tensor,
    block_table: Tensor,
    context_lens: Tensor,
    scale: float,
    scratch: Callable[..., Tensor],
    tensor_cores: bool | None = None,
) -> dict[str, Any]:
    import flashinfer

    _, heads, head_dim = q.shape
    page_size, kv_heads = k_cache.shape[1:3]
    pages = (context_lens + page_size - 1) // page_size
    used = torch.arange(block_table.shape[1], device=q.device) < pages[:, None]
    wrapper = flashinfer.BatchDecodeWithPagedKVCacheWrapper(
        scratch(WORKSPACE_BYTES, "workspace").zero_(),
        kv_layout="NHD",
        use_tensor_cores=heads // kv_heads not in PLAIN_GROUPS if tensor_cores is None else tensor_cores,
    )
    indptr = torch.nn.functional.pad(pages.cumsum(0), (1, 0)).int()
    wrapper.plan(
        indptr, block_table[used], (context_lens - 1) % page_size + 1, heads, kv_heads, head_dim, page_size,
        q_data_type=q.dtype, kv_data_type=q.dtype, sm_scale=scale,
    )  # fmt: skip
    return {"wrapper": wrapper}


@kernel(prepare=_plan, limits=_limits, requires=lambda: require("flashinfer", "pip install flashinfer-python"))
def paged_decode(q: Tensor, k_cache: Tensor, v_cache: Tensor, wrapper: Any) -> Tensor:
    return wrapper.run(q, (k_cache, v_cache))
