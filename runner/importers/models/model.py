"""A model's dimensions as the keys of its config give them, and what they set in a case."""

from dataclasses import dataclass
from typing import Any

from runner.importers.models.parts import Parts, divided, kv_share, product, routed, share_of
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
    hidden: int | None  # if they work at another width than the model's
    renormalize: bool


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
    family: str = ""
    layers: int | None = None
    vocab: int | None = None
    eps: float | None = None
    theta: float | None = None
    unread: tuple[str, ...] = ()  # keys that may bear on the shapes
    remarks: tuple[str, ...] = ()  # on what is set, and changes no shape

    def fields_for(self, op: Op, tp: int, ep: int) -> dict[str, Any]:
        """Gives what it sets in a case. The op's fields tell which part of the model the op is."""
        defaults = {name: field.default for name, field in op.fields.items()}
        if "num_groups" in defaults:
            if not (experts := self.experts):
                raise ImpossibleShape(f"{self.name} has no experts")
            hidden = experts.hidden or self.hidden
            whole = routed([product("up_proj", n=experts.width)], experts.count, 1)
            [own] = share_of(Parts(whole, []), self.name, tp, ep).parts
            sizes = {"num_groups": own.experts, "n": own.fields["n"], "group_sizes": None}
            return sizes | ({"k": hidden} if hidden else {})
        if "next_n" in defaults:
            if not self.indexer:
                raise ImpossibleShape(f"{self.name} has no indexer")
            return {"num_heads": self.indexer.heads, "head_dim": self.indexer.head_dim}  # whole on every device
        if "num_heads" not in defaults:
            return {}
        heads, latent = divided(self.heads, tp, f"heads of {self.name}"), self.latent
        fields: dict[str, Any] = {"num_heads": heads, "head_dim": self.head_dim}
        fields["num_kv_heads"] = kv_share(self.kv_heads, tp, self.name)
        if "kv_lora_rank" in defaults and not latent:
            raise ImpossibleShape(f"{self.name} has no latent attention")
        if latent:
            fields |= {"kv_lora_rank": latent.kv_rank, "rope_dim": latent.rope_dim}
            fields |= {} if "num_kv_heads" in defaults else {"head_dim": latent.kv_rank}
        # A window is set in paged_decode only by hand, as most kernels for it take none.
        if (self.window or defaults.get("window") is None) and op.name != "paged_decode":
            fields["window"] = self.window
        if self.indexer and self.indexer.top_k:
            fields["top_k"] = self.indexer.top_k
        return {name: value for name, value in fields.items() if name in defaults}
