"""Plain references, each with a case, right kernels and subtly wrong ones. All are model-written."""

from tests.zoo.references.registry import Specimen, specimens

__all__ = ["Specimen", "specimens"]
