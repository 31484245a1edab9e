"""What a backend or an op of your own is built from. docs/extending.md has an example of each."""

from runner.core.backend import Backend, Fault
from runner.core.errors import Unavailable
from runner.numerics.budget import Expected, expected_sum
from runner.ops.builders.python_class import plain_inputs
from runner.ops.files.shape_class import ShapeClass as Shape
from runner.opspec.fields import Size
from runner.opspec.shape import ImpossibleShape
from runner.opspec.tensors import TensorSpec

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
