"""What a backend or an op of your own is built from. docs/extending.md has an example of each."""

from runner.core.backend import Backend, Fault
from runner.core.errors import Unavailable
from runner.inputs.plain_inputs import plain_inputs
from runner.numerics.budget import Expected, expected_sum
from runner.opspec.op import Size
from runner.opspec.shape import ImpossibleShape, TensorSpec
from runner.opspec.shape_class import ShapeClass as Shape

__all__ = [
    "Backend",
    "Expected",
    "Fault",
    "ImpossibleShape",
    "Shape",
    "Size",
    "TensorSpec",
    "Unavailable",
    "expected_sum",
    "plain_inputs",
]
