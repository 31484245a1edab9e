"""The op that is derived from a forward one: its results, and the gradient of each float input."""

from dataclasses import replace
from typing import Any

from runner.numerics.formats import FORMATS, ITEM_BYTES
from runner.opspec.op import Negation
from runner.opspec.shape import Shape, TensorSpec

# In clobbers=, this name stands for every upstream gradient.
UPSTREAM = "grad"


class BackwardShape(Shape):
    """Its further inputs are the upstream gradients. `flops` and `bytes_moved` stay those of the forward pass."""

    def __init__(self, forward: Shape, differentiable: tuple[str, ...] | None = None) -> None:
        """`differentiable` names the results that have a gradient, if a run of the reference has shown them."""
        self.forward_shape, self._results = forward, forward.outputs() | forward.updated()
        if differentiable is None:
            differentiable = _with_gradient(forward, self._results)
        self.gradients = gradient_names(forward)
        self.upstream = {name: f"upstream_{name}" for name in differentiable}
        super().__init__(replace(forward.spec, negation=self._negation()), forward.values)
        self._key = *self._key, UPSTREAM

    def __getattr__(self, name: str) -> Any:
        return super().__getattr__(name) if name.startswith("_") else getattr(self.forward_shape, name)

    def __repr__(self) -> str:
        return f"backward of {self.forward_shape!r}"

    def __reduce__(self) -> tuple[Any, ...]:
        return BackwardShape, (self.forward_shape, tuple(self.upstream))

    def over(self, forward: Shape) -> Shape:
        return BackwardShape(forward, tuple(self.upstream))

    def inputs(self) -> dict[str, TensorSpec]:
        return self.forward_shape.inputs() | {own: self._results[name] for name, own in self.upstream.items()}

    def outputs(self) -> dict[str, TensorSpec]:
        inputs = self.forward_shape.inputs()
        return self.forward_shape.outputs() | {own: inputs[name] for name, own in self.gradients.items()}

    def backward_flops(self) -> int:
        return int(self.spec.backward_flops(self)) if self.spec.backward_flops else 2 * self.flops()

    def backward_bytes(self) -> int:
        """It reads the inputs, and upstream gradients as large as the results, and writes the gradients."""
        return self.bytes_moved() + sum(self.outputs()[own].nbytes for own in self.gradients.values())

    def halved(self) -> tuple[Shape, bool] | None:
        """A forward shape. It is never the front of this one, as a gradient may sum over all rows."""
        half = self.forward_shape.halved()
        return (half[0], False) if half else None

    def _negation(self) -> Negation | None:
        """With each upstream gradient following its result, the gradients of the negated inputs change sign."""
        forward = self.forward_shape.spec.negation
        if forward is None:
            return None
        following = [own for name, own in self.upstream.items() if forward.signs[name] < 0]
        signs = {own: -1 if name in forward.inputs else 1 for name, own in self.gradients.items()}
        return Negation((*forward.inputs, *following), {**forward.signs, **signs})


for _name in ("settings", "needed_arguments", "flops", "bytes_moved", "row_lengths", "idle_rows", "index_shifts"):
    setattr(BackwardShape, _name, lambda self, name=_name: getattr(self.forward_shape, name)())


def gradient_names(forward: Shape) -> dict[str, str]:
    """For each input that gets a gradient, the name of that result."""
    return {name: f"grad_{name}" for name in _with_gradient(forward, forward.inputs())}


def _with_gradient(shape: Shape, specs: dict[str, TensorSpec]) -> tuple[str, ...]:
    """Floats of 8 bits have none: rounding to them is part of the op."""
    operands = {**shape.spec.inputs, **shape.spec.outputs}
    floats = (name for name, spec in specs.items() if spec.dtype in FORMATS and ITEM_BYTES[spec.dtype] > 1)
    return tuple(name for name in floats if name not in operands or operands[name].grad(shape))
