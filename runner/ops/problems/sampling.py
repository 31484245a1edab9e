"""A definition whose reference draws a token for each row. Any token that it can draw is right."""

from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from runner.core.errors import ReferenceFault
from runner.inputs.draw import Tensors
from runner.inputs.plain_reference import PlainReference
from runner.numerics.budget import Expected
from runner.numerics.formats import Arithmetic
from runner.numerics.sampled import Sampled
from runner.ops.problems.definitions import adapter, completed, fill, footprint, probes, reference
from runner.opspec.shape import Shape

__all__ = ["adapter", "completed", "expected", "fill", "footprint", "probes", "reference", "upstream_check"]

# A running sum of probabilities in float32 can be off by this much, and then crosses top_p at another token.
TOP_P_SLACK = 1e-3


class _Weights(TorchFunctionMode):
    """Keeps what the reference draws from."""

    weights: Tensor | None = None

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(func, "__name__", "") == "multinomial":
            self.weights = args[0].flatten()
        return func(*args, **kwargs or {})


def expected(shape: Shape, tensors: Tensors, arithmetic: Arithmetic, device: str) -> dict[str, Expected]:
    [(name, spec), *others] = shape.outputs().items()
    if others or "probs" not in tensors or spec.dims != tensors["probs"].shape[:1]:
        raise ReferenceFault("a sampling definition must take probs, and return one token for each of its rows")
    call, probs = PlainReference(shape.spec).caller(shape), tensors["probs"]
    wider = tensors | ({"top_p": tensors["top_p"] * (1 + TOP_P_SLACK)} if "top_p" in tensors else {})
    rows = []
    for row in range(len(probs)):
        with _Weights() as seen:
            token = call({key: each[row : row + 1].clone() if each.dim() else each for key, each in wider.items()})[
                name
            ]
        rows.append(torch.zeros(probs.shape[1]).index_fill_(0, token, 1) if seen.weights is None else seen.weights)
    weights = torch.stack(rows).double()
    # A token that ties with the last one kept may stand in its place.
    least = probs.float().where(weights > 0, torch.inf).amin(1, keepdim=True)
    return Sampled(name, weights / weights.sum(1, keepdim=True), probs.float() >= least, getattr(torch, spec.dtype))


def upstream_check(*_: object) -> None:
    """FlashInfer-Bench draws 500,000 samples for its own rule, which is not repeated here."""
