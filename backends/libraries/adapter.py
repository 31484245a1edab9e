"""Declares the adapters of one library."""

from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from backends.common.limits import Rule, compiles_dtype, demand, sm
from runner.core.backend import require
from runner.core.kernel import Facts, Function, kernel
from runner.opspec.expressions import Expression
from runner.opspec.shape import Shape

HALF = "dtype in ['bfloat16', 'float16']"


@dataclass(frozen=True)
class Library:
    package: str
    remedy: str
    is_triton: bool = False  # then it can run interpreted

    def __getitem__(self, module: str) -> Any:
        return require(f"{self.package}.{module}".rstrip("."), self.remedy)

    def __call__(
        self, *rules: str, on_device: Callable[[Shape, Facts], list[Rule]] | None = None, **traits: Any
    ) -> Callable[[Function], Function]:
        """Declares a kernel, with conditions on its fields. `on_device` gives those that depend on the machine."""

        def limits(shape: Shape, device_facts: Facts) -> None:
            demand(self.package, *((Expression(rule)(shape), rule) for rule in ("not strided", *rules)))
            demand(self.package, *(on_device(shape, device_facts) if on_device else ()))
            if self.package != "torch":
                demand(self.package, compiles_dtype(shape, device_facts))

        return kernel(limits=limits, requires=self._load, interpreted_on_host=self.is_triton, **traits)

    def _load(self) -> ModuleType:
        if self.is_triton:
            require("triton", "pip install triton")
        return self[""]


def fp8_sums(shape: Shape, device_facts: Facts) -> tuple[str, ...]:
    """Ada's and Hopper's tensor cores keep about 14 bits of an FP8 product's sum. A float32 case shows that."""
    is_coarse = sm(device_facts) in (89, 90) and shape.values["format"] == "fp8"
    return ("fp8_accumulate",) if is_coarse and shape.dtype == "float32" else ()


def cos_sin_table(positions: Tensor, theta: float, rotary_dim: int) -> Tensor:
    """Makes a float32 table with a row for each position: all cosines and then all sines."""
    pairs = torch.arange(0, rotary_dim, 2, dtype=torch.float32, device=positions.device)
    angles = positions.float()[:, None] * theta ** (-pairs / rotary_dim)
    return torch.cat([angles.cos(), angles.sin()], -1)


def whole_table(q: Tensor, theta: float, rotary_dim: int, max_position: int) -> dict[str, Tensor]:
    return {"table": cos_sin_table(torch.arange(max_position, device=q.device), theta, rotary_dim)}


def narrow_table(q: Tensor, theta: float, rotary_dim: int, max_position: int) -> dict[str, Tensor]:
    return {"table": whole_table(q, theta, rotary_dim, max_position)["table"].to(q.dtype)}
