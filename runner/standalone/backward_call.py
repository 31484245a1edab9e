"""Runs a kernel's forward and backward pass, under the conditions of one call. Repro scripts use it too."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch

from runner.standalone.autograd import Named, Pullback
from runner.standalone.calling import KernelCall, WrongResultType

# How torch and JAX say that something has no derivative.
NO_DERIVATIVE = (
    "no autograd formula was registered",
    "You must implement either the backward or vjp method",
    "derivative for",
    "don't support automatic differentiation",
    "on Tensor that requires grad",
    "Reverse-mode differentiation does not work",
    "Linearization failed",
    "Differentiation rule for",
    "Transpose rule",
    "do not support JVP",
    "cannot be differentiated",
    "TracerArrayConversionError",
)
SAVED_TENSOR_CHANGED = "modified by an inplace operation"


class NoBackward(NotImplementedError):
    pass


@dataclass
class Passes:
    """The results and the gradients by name. A gradient that the kernel does not give is None."""

    results: Named
    overwritten: str | None = None  # what the backward pass changed, though it must not


@dataclass
class BackwardCall:
    kernel: KernelCall
    vjp: Callable[..., tuple[Named, Pullback]]

    def forward(self, offered: Named) -> tuple[Named, Callable[..., Named]]:
        """The results, and the backward pass as a function that gives the gradients."""
        kernel, convention = self.kernel, self.kernel.convention

        def run(arguments: Named) -> Named:
            return kernel.named_results(kernel.main.function(**kernel.arguments(arguments)), arguments)

        with _declining():
            results, pullback = self.vjp(run, offered, list(convention.gradients))

        def backward(upstream: Named | None = None, keep: bool = False) -> Named:
            with _declining():
                found = pullback(self._upstream(offered) if upstream is None else upstream, keep)
            return {convention.gradients[name]: each for name, each in found.items()}

        return results, backward

    def __call__(self, offered: Named, conditions: Mapping[str, Any], other: Named | None = None) -> Passes:
        """`other` has the arguments of a second call, for the condition `shared_state`."""
        results, backward = self.forward(offered)
        upstream = self._upstream(offered)
        if any(_form(results[name]) != _form(each) for name, each in upstream.items()):
            return Passes(results)  # judging them names what is wrong
        _check_attached({name: results[name] for name in upstream})
        kept = _copies(results)
        upstream.pop(conditions.get("unused_result", ""), None)
        kind, order = conditions.get("upstream_strides"), conditions.get("shared_state")
        other_backward = self.forward(offered | other)[1] if order and other else lambda: None
        if order == "last":
            other_backward()
        before = _copies(results) if order else kept

        def one_pass(keep: bool) -> Named:
            given = _copies(upstream) if keep else upstream
            return backward({name: _strided(each, kind) for name, each in given.items()} if kind else given, keep)

        if "saved_tensors" in conditions:
            gradients, overwritten = _second_pass(one_pass, lambda: self.forward(offered)[1]())
        else:
            gradients, overwritten = _copies(one_pass(False)) if order else one_pass(False), None
        overwritten = self._overwritten(results, before, offered) or overwritten
        if order == "first":
            other_backward()
        return Passes(kept | gradients, overwritten)

    def _upstream(self, offered: Named) -> Named:
        return {name: offered[own] for name, own in self.kernel.convention.upstream.items()}

    def _overwritten(self, results: Named, before: Named, offered: Named) -> str | None:
        clobbered = [offered[name] for name in self.kernel.convention.clobbers]
        for name, result in results.items():
            is_guarded = isinstance(result, torch.Tensor) and _memory(result) not in map(_memory, clobbered)
            if is_guarded and not torch.equal(_bytes(result), _bytes(before[name])):
                return f"the result {name}"
        return None


def _second_pass(one_pass: Callable[[bool], Named], anew: Callable[[], Named]) -> tuple[Named, str | None]:
    """The gradients of a second pass over one graph. They are wrong if the first has changed what was saved."""
    try:
        first = _copies(one_pass(True))
    except RuntimeError:  # torch.compile may refuse to keep the graph
        return anew(), None
    try:
        return one_pass(False), None
    except Exception as error:  # a kernel may free what it saved, and then refuse a second pass
        return first, "a tensor that the forward pass saved" if SAVED_TENSOR_CHANGED in str(error) else None


def _check_attached(results: Named) -> None:
    detached = [name for name, each in results.items() if not getattr(each, "requires_grad", True)]
    if len(detached) == len(results):
        raise NoBackward(f"the kernel has no backward pass: autograd does not track its result {detached[0]}")
    if name := next(iter(detached), None):
        raise WrongResultType(f"autograd does not track {name}: if it needs no gradient, detach it in the reference")


@contextmanager
def _declining() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if any(phrase in f"{type(error).__name__} {error}" for phrase in NO_DERIVATIVE):
            raise NoBackward(f"the kernel has no backward pass ({str(error).splitlines()[0].rstrip('. ')})") from error
        raise


def _strided(values: torch.Tensor, kind: str) -> torch.Tensor:
    """The same values in a view. A kernel that takes the view for contiguous reads NaN or other elements."""
    if not isinstance(values, torch.Tensor) or not values.dim() or not values.numel():
        return values
    if kind == "transposed" and values.dim() > 1:
        return values.mT.contiguous().mT
    width = values.shape[-1]
    room = values.new_full((*values.shape[:-1], 2 * width + 8), torch.nan)
    if kind != "expanded":
        return (room[..., :width] if kind == "sliced" else room[..., : 2 * width : 2]).copy_(values)
    first = values.flatten()[0]
    return room.view(-1)[0].copy_(first).expand(values.shape) if (values == first).all() else values


def _copies(named: Named) -> Named:
    return {name: each.detach().clone() if isinstance(each, torch.Tensor) else each for name, each in named.items()}


def _form(value: Any) -> object:
    return tuple(getattr(value, "shape", [None])), getattr(value, "dtype", None)


def _memory(tensor: torch.Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


def _bytes(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.detach().clone(memory_format=torch.contiguous_format).view(-1).view(torch.uint8)
