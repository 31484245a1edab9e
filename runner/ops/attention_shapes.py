"""The fields that ops with a softmax share."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from runner.numerics.formats import PRECISIONS
from runner.opspec import boundaries as usual
from runner.opspec.boundaries import Changes
from runner.opspec.shape import ImpossibleShape, Shape, Size


@dataclass(frozen=True, kw_only=True)
class SoftmaxShape(Shape):
    precisions = PRECISIONS
    breadths: ClassVar[tuple[str, ...]] = ("num_heads",)

    batch: Size
    num_heads: Size
    scale: float | None = None

    @property
    @abstractmethod
    def key_dim(self) -> int:
        """The length of a query's dot product with a key."""

    @property
    def softmax_scale(self) -> float:
        return self.key_dim**-0.5 if self.scale is None else self.scale

    def settings(self) -> dict[str, Any]:
        return {"scale": self.softmax_scale}

    def boundaries(self) -> dict[str, Sequence[Any]]:
        return super().boundaries() | {"num_heads": usual.HEADS, "scale": usual.SCALES}


@dataclass(frozen=True, kw_only=True)
class HeadsShape(SoftmaxShape):
    breadths = ("num_kv_heads", "num_heads")

    num_kv_heads: Size
    head_dim: Size

    @property
    def key_dim(self) -> int:
        return self.head_dim

    @property
    def group_size(self) -> int:
        return self.num_heads // self.num_kv_heads

    def validate(self) -> None:
        if self.num_heads % self.num_kv_heads:
            raise ImpossibleShape(
                f"num_heads ({self.num_heads}) is not divisible by num_kv_heads ({self.num_kv_heads})"
            )

    def boundaries(self) -> dict[str, Sequence[Any]]:
        heads = [self.num_kv_heads * size for size in usual.GROUP_SIZES]
        return super().boundaries() | {"num_heads": heads, "num_kv_heads": usual.HEADS[:8], "head_dim": usual.HEAD_DIMS}

    def slimmed(self) -> Changes:
        return super().slimmed() | {"head_dim": 8}

    def following(self, changes: Changes) -> Changes:
        if "num_kv_heads" in changes:
            changes = {"num_heads": changes["num_kv_heads"] * self.group_size} | changes
        elif changes.get("num_heads", 0) % self.num_kv_heads:
            changes = changes | {"num_kv_heads": math.gcd(changes["num_heads"], self.num_kv_heads)}
        return super().following(changes)
