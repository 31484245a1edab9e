"""torch_npu's grouped matrix product. The dense one is torch.matmul."""

import torch
from torch import Tensor

from backends.common.limits import demand, half_and_contiguous
from runner.core.kernel import kernel
from runner.opspec.shape import Shape

ONE_RESULT = 2  # a value of split_item
ALONG_M = 0  # a value of group_type
CUMULATIVE = 0  # a value of group_list_type


def _limits(shape: Shape) -> None:
    demand(
        "npu_grouped_matmul",
        *half_and_contiguous(shape),
        (shape.num_groups <= 1024, "at most 1024 groups"),
        (max(shape.k, shape.n) < 65536, "k and n below 65536"),
    )


@kernel(prepare=lambda group_sizes: {"group_ends": group_sizes.cumsum(0, dtype=torch.int64)}, limits=_limits)
def grouped_matmul(a: Tensor, b: Tensor, group_ends: Tensor) -> Tensor:
    import torch_npu

    return torch_npu.npu_grouped_matmul(
        [a], [b], group_list=group_ends, split_item=ONE_RESULT, group_type=ALONG_M, group_list_type=CUMULATIVE
    )[0]
