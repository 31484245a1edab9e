"""A model's dimensions, and the share of them that one device holds."""

from dataclasses import dataclass, replace
from typing import Any

from runner.opspec.op import Op
from runner.opspec.shape import ImpossibleShape


@dataclass(frozen=True)
class Latent:
    """Multi-head latent attention."""

    kv_rank: int
    q_rank: int | None
    nope_dim: int
    rope_dim: int
    v_dim: int


@dataclass(frozen=True)
class Experts:
    count: int
    per_token: int | None
    width: int
    shared_width: int | None


@dataclass(frozen=True)
class Indexer:
    heads: int
    head_dim: int
    top_k: int | None


@dataclass(frozen=True)
class Model:
    name: str
    heads: int
    kv_heads: int
    head_dim: int
    hidden: int | None = None
    dense_width: int | None = None  # of the feed-forward layers that have no experts
    gated: bool = True
    window: int | None = None
    has_full_layers: bool = True  # which see the whole context
    longest: int | None = None
    latent: Latent | None = None
    experts: Experts | None = None
    indexer: Indexer | None = None

    def split_attention(self, tp: int) -> "Model":
        """With too few KV heads, each is copied to several devices."""
        heads = self._share(self.heads, "heads", tp)
        if self.kv_heads % tp and tp % self.kv_heads:
            what = f"the {self.kv_heads} KV heads of {self.name}"
            raise ImpossibleShape(f"tp={tp} can neither split nor replicate {what}")
        return replace(self, heads=heads, kv_heads=max(1, self.kv_heads // tp))

    def split_experts(self, tp: int) -> "Model":
        """Each device has a slice of every expert."""
        if not self.experts:
            return self
        width, shared = self.experts.width, self.experts.shared_width
        shared = shared and self._share(shared, "shared experts' columns", tp)
        width = self._share(width, "expert columns", tp)
        return replace(self, experts=replace(self.experts, width=width, shared_width=shared))

    def split(self, tp: int) -> "Model":
        width = self.dense_width and self._share(self.dense_width, "feed-forward columns", tp)
        return replace(self.split_attention(tp).split_experts(tp), dense_width=width)

    def _share(self, count: int, what: str, tp: int) -> int:
        if count % tp:
            raise ImpossibleShape(f"tp={tp} does not divide the {count} {what} of {self.name}")
        return count // tp

    def fields_for(self, op: Op, tp: int) -> dict[str, Any]:
        """What it sets in a case. The op's fields tell which part of the model the op is."""
        defaults = {name: field.default for name, field in op.fields.items()}
        if "num_groups" in defaults:
            if not (experts := self.split_experts(tp).experts):
                raise ImpossibleShape(f"{self.name} has no experts")
            sizes = {"num_groups": experts.count, "n": experts.width, "group_sizes": None}
            return sizes | ({"k": self.hidden} if self.hidden else {})
        if "next_n" in defaults:
            if not self.indexer:
                raise ImpossibleShape(f"{self.name} has no indexer")
            return {"num_heads": self.indexer.heads, "head_dim": self.indexer.head_dim}  # whole on every device
        if "num_heads" not in defaults:
            return {}
        share, latent = self.split_attention(tp), self.latent
        fields: dict[str, Any] = {"num_heads": share.heads, "num_kv_heads": share.kv_heads, "head_dim": self.head_dim}
        if "kv_lora_rank" in defaults and not latent:
            raise ImpossibleShape(f"{self.name} has no latent attention")
        if latent:
            fields |= {"kv_lora_rank": latent.kv_rank, "rope_dim": latent.rope_dim}
            fields |= {} if "num_kv_heads" in defaults else {"head_dim": latent.kv_rank}
        if (self.window or defaults.get("window") is None) and "window" not in op.added:
            fields["window"] = self.window
        if self.indexer and self.indexer.top_k:
            fields["top_k"] = self.indexer.top_k
        return {name: value for name, value in fields.items() if name in defaults}
