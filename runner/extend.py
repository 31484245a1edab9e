"""What a backend or an op of your own is built from. docs/extending.md has an example of each."""

from runner.backend import Backend, Fault
from runner.errors import Unavailable
from runner.ops.common.budget import Expected, expected_sum
from runner.ops.common.plain_inputs import plain_inputs
from runner.ops.shape import ImpossibleShape, Shape, Size, TensorSpec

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
