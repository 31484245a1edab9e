"""Differentiates a function through torch's autograd. Repro scripts use it too."""

from collections.abc import Callable, Collection
from typing import Any

import torch

Named = dict[str, Any]
# (upstream gradients by result, whether to keep the graph) → for each input, its gradient or None
Pullback = Callable[[Named, bool], Named]


class _Attach(torch.autograd.Function):
    """Gives a tensor the gradient of `leaf`. Unlike a leaf it may be changed in place, and it keeps its memory."""

    @staticmethod
    def forward(ctx: Any, tensor: torch.Tensor, leaf: torch.Tensor) -> torch.Tensor:
        ctx.mark_dirty(tensor)
        ctx.set_materialize_grads(False)
        return tensor

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor | None) -> tuple[None, torch.Tensor | None]:
        return None, gradient


class _Loss(torch.autograd.Function):
    """Hands each result its upstream gradient. Given `grad_outputs` instead, torch would spend a second on imports."""

    @staticmethod
    def forward(ctx: Any, upstream: list[torch.Tensor], *results: torch.Tensor) -> torch.Tensor:
        ctx.upstream = upstream
        return torch.zeros((), device="cpu")  # on a device, making its gradient would be one more launch

    @staticmethod
    def backward(ctx: Any, _: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        return None, *ctx.upstream


def torch_vjp(function: Callable[[Named], Named], arguments: Named, names: Collection[str]) -> tuple[Named, Pullback]:
    """The results, and the function that gives the gradients of the arguments with these `names`."""
    with torch.enable_grad():
        given = {name: each.detach() if isinstance(each, torch.Tensor) else each for name, each in arguments.items()}
        leaves = {name: given[name].new_zeros(()).expand(given[name].shape).detach().requires_grad_() for name in names}
        results = function(given | {name: _Attach.apply(given[name], leaf) for name, leaf in leaves.items()})

    def pullback(upstream: Named, keep: bool) -> Named:
        used = [name for name in upstream if results[name].requires_grad]
        if not used:
            return dict.fromkeys(leaves)
        with torch.enable_grad():
            loss = _Loss.apply([upstream[name] for name in used], *(results[name] for name in used))
        gradients = torch.autograd.grad(loss, list(leaves.values()), retain_graph=keep, allow_unused=True)
        return dict(zip(leaves, gradients, strict=True))

    return results, pullback
