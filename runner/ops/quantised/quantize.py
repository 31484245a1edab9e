"""Codes q and scales s, such that x is about q × s. With NVFP4, x is about q × s / global_scale."""

import torch
from torch import Tensor

from runner.ops.quantised import fp4

LARGEST = {"fp8": 448.0, "fp8_fnuz": 240.0, "int8": 127.0}
E8M0_BIAS = 127


def reference(
    x: Tensor,
    global_scale: Tensor | None,
    format: str,
    granularity: str,
    block: int,
    codes: str,
    least_amax: float,
    scale_rounding: str,
) -> tuple[Tensor, Tensor]:
    blocks = x.float().unflatten(-1, (-1, block or x.shape[-1]))
    amax = blocks.abs().amax(-1, keepdim=True)
    if global_scale is not None:
        stored = (amax * global_scale / fp4.LARGEST).clamp(max=LARGEST["fp8"]).to(torch.float8_e4m3fn)
        return fp4.encode(_divided(blocks, stored.float() / global_scale)), stored[..., 0]
    if format == "mxfp4":
        power = (amax / fp4.LARGEST).log2().ceil() if scale_rounding == "up" else amax.log2().floor() - 2
        power = power.clamp(-E8M0_BIAS, E8M0_BIAS)
        return fp4.encode(_divided(blocks, power.exp2())), (power[..., 0] + E8M0_BIAS).to(torch.uint8)
    scale = (amax.amax(0, keepdim=True) if granularity == "tensor" else amax).clamp(min=least_amax) / LARGEST[format]
    scale = scale.log2().ceil().exp2() if scale_rounding == "up" else scale
    values = _divided(blocks, scale).clamp(-LARGEST[format], LARGEST[format])
    return (values.round() if format == "int8" else values).to(getattr(torch, codes)), scale[..., 0]


def _divided(blocks: Tensor, scale: Tensor) -> Tensor:
    return (blocks / scale.masked_fill(scale == 0, torch.inf)).flatten(-2)


def make(rows: int, width: int, block: int, probe: str | None) -> dict[str, Tensor]:
    if not probe:
        return {}
    return {
        "x": torch.randn(rows, width) * ((torch.arange(rows)[:, None] + torch.arange(width) // (block or width)) % 2)
    }
