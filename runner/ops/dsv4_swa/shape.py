from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from runner.ops.ragged_shapes import DeepSeekV4Shape
from runner.opspec.boundaries import WINDOWS
from runner.opspec.shape import Size, TensorSpec


@dataclass(frozen=True, kw_only=True)
class SlidingWindow(DeepSeekV4Shape):
    """DeepSeek-V4's attention to the latest tokens, which it stores first.

    It gives a partial result for the other two ops to merge, or with `normalize` a final one, with sinks.
    """

    op = "dsv4_swa"
    updates = "kv_cache"

    window: Size = 128
    normalize: bool = False

    def inputs(self) -> dict[str, TensorSpec]:
        own = {
            "q": self.by_token(self.head_dim, self.dtype),
            "new_kv": TensorSpec((self.queries, self.head_dim), self.dtype),
            "kv_cache": self.cache(2 * self.head_dim),
        }
        return own | ({"sinks": self.merged_inputs()["sinks"]} if self.normalize else {}) | self.index_tensors()

    def outputs(self) -> dict[str, TensorSpec]:
        return super().outputs() | dict.fromkeys(() if self.normalize else ("l", "m"), self.by_token(None, "float32"))

    def settings(self) -> dict[str, Any]:
        return super().settings() | {"window": self.window, "sinks": None}

    def needed_arguments(self) -> list[str]:
        return list(dict.fromkeys([*super().needed_arguments(), "window"]))

    def flops(self) -> int:
        return 4 * self.num_heads * self.head_dim * self.pairs(self.window)

    def bytes_moved(self) -> int:
        return self.traffic(("kv_cache",), self.keys_read(self.window))

    def boundaries(self) -> dict[str, Sequence[Any]]:
        return super().boundaries() | {"window": WINDOWS}
