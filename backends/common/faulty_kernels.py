"""Kernels with one fault each, which the doctor command expects to be caught."""

import ctypes

import torch
from torch import Tensor

from backends.common.torch_attention import paged_decode
from runner.core.kernel import kernel

LEAST_POISON = 1e30


def right(a: Tensor, b: Tensor) -> Tensor:
    return a @ b


def wrong_result(a: Tensor, b: Tensor) -> Tensor:
    out = a @ b
    out[-1, -1] *= 1.01
    return out


def overrun(a: Tensor, b: Tensor, out: Tensor) -> None:
    out.copy_(a @ b)
    if out.device.type == "cpu":
        ctypes.memset(out.data_ptr() + out.nbytes, 1, 4)
    else:
        out.as_strided((1,), (1,), int(out.storage_offset()) + out.numel()).fill_(1)


def overread(a: Tensor, b: Tensor) -> Tensor:
    if a.device.type == "cpu":
        behind: float | Tensor = ctypes.c_float.from_address(a.data_ptr() + a.nbytes).value
    else:
        behind = a.as_strided((1,), (1,), int(a.storage_offset()) + a.numel())
    return a @ b + behind


def adds_to_result(a: Tensor, b: Tensor, out: Tensor) -> None:
    out += a @ b


def adds_to_last_result(a: Tensor, b: Tensor, out: Tensor) -> None:
    out.copy_(a @ b + out.where(out.abs() < LEAST_POISON, 0))


def reads_empty(a: Tensor, b: Tensor) -> Tensor:
    a.new_zeros(len(a), b.shape[1])  # an allocator hands this memory out again, so no earlier poison is left in it
    holds_numbers = (a.new_empty(len(a), b.shape[1]).abs() < LEAST_POISON).any()
    return a @ b + ~holds_numbers


def changes_input(a: Tensor, b: Tensor) -> Tensor:
    out = a @ b
    a[-1, -1] += 1
    return out


@kernel(prepare=vars(paged_decode)["prepare"])
def padding_read(
    q: Tensor, k_cache: Tensor, v_cache: Tensor, scale: float, out: Tensor, batches: list[tuple[Tensor, Tensor, int]]
) -> None:
    paged_decode(q, k_cache, v_cache, scale, out, batches)
    out += 1e-14 * v_cache.sum()  # too little to show, unless the unused slots hold NaN or huge numbers


def device_fault(a: Tensor, b: Tensor) -> Tensor:
    """At an odd number of rows."""
    if len(a) % 2 and a.device.type == "cpu":
        ctypes.memset(8, 1, 1)
    elif len(a) % 2:
        a.index_select(0, torch.full((1,), 2**30, device=a.device))
    return a @ b
