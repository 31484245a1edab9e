"""The fields of ops in which each paged sequence brings several new tokens."""

import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from runner.ops.attention_shapes import SoftmaxShape
from runner.ops.paged_shapes import PagedShape
from runner.opspec.boundaries import Changes, uneven_lengths
from runner.opspec.shape import Count, Counts, Dtype, ImpossibleShape, Shape, Size, TensorSpec, triangle


@dataclass(frozen=True, kw_only=True)
class RaggedShape(PagedShape, SoftmaxShape):
    """The new tokens of all sequences lie end to end. They are the last of their context."""

    counts = ("batch", "q_len")

    q_len: Count | Counts = 1

    def q_lens(self) -> tuple[int, ...]:
        return self.q_len if isinstance(self.q_len, tuple) else (self.q_len,) * self.batch

    @cached_property
    def queries(self) -> int:
        return sum(self.q_len) if isinstance(self.q_len, tuple) else self.batch * self.q_len

    @cached_property
    def _kinds(self) -> list[tuple[int, int, int]]:
        """(new tokens, context, how many sequences are like that), without spelling out a uniform batch."""
        if isinstance(self.q_len, int) and isinstance(self.context_len, int):
            return [(self.q_len, self.context_len, self.batch)]
        return [(new, length, 1) for new, length in zip(self.q_lens(), self.lengths(), strict=True)]

    def validate(self) -> None:
        PagedShape.validate(self)
        if isinstance(self.q_len, tuple) and len(self.q_len) != self.batch:
            raise ImpossibleShape(f"q_len lists {len(self.q_len)} lengths, but batch is {self.batch}")
        for new, length, _ in self._kinds:
            if new > length:
                raise ImpossibleShape(f"q_len ({new}) exceeds context_len ({length}), which includes the new tokens")

    def pairs(self, most: int | None = None) -> int:
        """How many (query, key) pairs of one head are causal, if a query sees at most `most` keys."""

        def beyond(skipped: int, new: int, length: int) -> int:
            return triangle(length - skipped) - triangle(length - new - skipped)

        return sum(
            count * (beyond(0, new, length) - beyond(most or length, new, length)) for new, length, count in self._kinds
        )

    def keys_read(self, window: int | None = None) -> int:
        return sum(count * min(length, new - 1 + (window or length)) for new, length, count in self._kinds if new)

    def traffic(self, caches: tuple[str, ...], keys: int) -> int:
        """`keys` tokens of the caches, and every other tensor once."""
        tensors = self.tensors()
        token = sum(tensors.pop(name).nbytes for name in caches) // (self.pages * self.block_size)
        return keys * token + sum(spec.nbytes for spec in tensors.values() if spec.dtype != "int32")

    def index_tensors(self) -> dict[str, TensorSpec]:
        return super().index_tensors() | {"cu_q_lens": TensorSpec((self.batch + 1,), "int32")}

    def by_token(self, width: int | None, dtype: str) -> TensorSpec:
        if width is None:
            return TensorSpec((self.queries, self.num_heads), dtype, ("token", "head"))
        return TensorSpec((self.queries, self.num_heads, width), dtype, ("token", "head", "channel"))

    def row_lengths(self) -> tuple[int, ...] | None:
        return None

    def halved(self) -> Shape | None:
        half = super().halved()
        if not isinstance(half, RaggedShape):
            return None
        if self.batch == 1:
            return dataclasses.replace(half, q_len=min(half.longest, (self.queries + 1) // 2))
        return dataclasses.replace(
            half, q_len=self.q_len[: half.batch] if isinstance(self.q_len, tuple) else self.q_len
        )

    @property
    def half_is_front(self) -> bool:
        return False

    def corners(self) -> Iterator[Changes]:
        yield from super().corners()
        for lengths in uneven_lengths():
            yield {"q_len": lengths, "context_len": lengths}
            yield {
                "q_len": tuple(min(length, 40) for length in lengths),
                "context_len": tuple(length + 17 for length in lengths),
            }

    def following(self, changes: Changes) -> Changes:
        """The context includes the new tokens, so whichever was not changed gives way."""
        varied = dataclasses.replace(self, **super().following(changes))
        pairs = (
            list(zip(varied.q_lens(), varied.lengths(), strict=False))
            if varied._is_ragged
            else [(varied.queries // varied.batch, varied.longest)]
        )
        if ("q_len" in changes and "context_len" in changes) or all(new <= length for new, length in pairs):
            return super().following(changes)
        name, values = (
            ("context_len", tuple(map(max, pairs))) if "q_len" in changes else ("q_len", tuple(map(min, pairs)))
        )
        return super().following(changes | {name: values if varied._is_ragged else values[0]})

    @property
    def _is_ragged(self) -> bool:
        return isinstance(self.q_len, tuple) or isinstance(self.context_len, tuple)


@dataclass(frozen=True, kw_only=True)
class DeepSeekV4Shape(RaggedShape):
    """One cached vector a token is both key and value, for every head. The caches are packed into bytes."""

    has_own_formats = True

    dtype: Dtype = "bfloat16"
    head_dim: Size = 512

    @property
    def key_dim(self) -> int:
        return self.head_dim

    def validate(self) -> None:
        super().validate()
        if self.head_dim % 128:
            raise ImpossibleShape(f"head_dim ({self.head_dim}) must be a multiple of 128, as the cache is packed")

    def cache(self, token_bytes: int) -> TensorSpec:
        return TensorSpec((self.pages, self.block_size, token_bytes), "uint8")

    def merged_inputs(self) -> dict[str, TensorSpec]:
        """The sinks, and the partial result of the sliding window."""
        return {
            "sinks": TensorSpec((self.num_heads,), "float32"),
            "window_acc": self.by_token(self.head_dim, self.dtype),
            "window_l": self.by_token(None, "float32"),
            "window_m": self.by_token(None, "float32"),
        }

    def outputs(self) -> dict[str, TensorSpec]:
        return {"out": self.by_token(self.head_dim, self.result_dtype)}

    def boundaries(self) -> dict[str, Sequence[Any]]:
        return super().boundaries() | {"head_dim": (128, 256, 384, 512)}

    def slimmed(self) -> Changes:
        return {"head_dim": 128}
