"""Finds out which convention a model's norm, activation or RoPE follows, by calling it on a few real values."""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.nn import functional

ACTIVATIONS: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
    "silu": functional.silu,
    "gelu": functional.gelu,
    "gelu_tanh": partial(functional.gelu, approximate="tanh"),
}
WEIGHT = 3.0


def norm_of(module: torch.nn.Module, like: torch.Tensor) -> tuple[str, bool] | None:
    """Its op, and whether it adds 1 to its weight. None for any other norm, such as one by groups."""
    real = copy.deepcopy(module).to_empty(device="cpu").float()
    for name, weight in real.named_parameters():
        weight.data.fill_(0.0 if name == "bias" else WEIGHT)
    x = torch.linspace(1, 9, like.shape[-1]).expand(1, 1, *like.shape[2:]).contiguous()
    gains = {False: WEIGHT, True: WEIGHT + 1} if any(True for _ in real.parameters()) else {False: 1.0}
    result = real(x)
    for op in ("rms_norm", "layer_norm"):
        for adds_one, gain in gains.items():
            if isinstance(result, torch.Tensor) and _is_near(result, gain * getattr(functional, op)(x, x.shape[-1:])):
                return op, adds_one
    return None


def activation_of(function: Any) -> str | None:
    x = torch.linspace(-4, 4, 33)
    if isinstance(function, torch.nn.Module) and any(True for _ in function.parameters()):
        return None
    return next((name for name, ours in ACTIVATIONS.items() if (function(x) - ours(x)).abs().max() < 1e-5), None)


def rotation_of(function: Callable[..., Any], args: tuple[Any, ...]) -> tuple[int, str]:
    """How many values of a head it turns, and how it pairs them."""
    turned = 1 if len(args) == 3 and not args[2].is_complex() else 2

    def first_head(sine: float) -> torch.Tensor:
        heads = [torch.arange(1.0, each.shape[-1] + 1).expand(each.shape).contiguous() for each in args[:turned]]
        angles = [torch.full(each.shape, sine * 1j if each.is_complex() else sine) for each in args[turned:][:2]]
        if len(angles) == 2:
            angles[0].zero_()
        result = function(*heads, *angles, *args[turned + 2 :])
        return (result if turned == 1 else result[0]).flatten(0, -2)[0]

    # With a cosine of 0, a value becomes its partner times the sine.
    places = (first_head(0.0) == 0).nonzero()[:, 0]
    partner = int(first_head(1.0)[places[0]].abs()) - 1
    return len(places), "interleaved" if partner == places[0] + 1 else "neox"


def _is_near(result: torch.Tensor, expected: torch.Tensor) -> bool:
    return result.shape == expected.shape and bool((result - expected).abs().max() < 0.01)
