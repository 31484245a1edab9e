"""A model's dimensions as the keys of its config give them."""

from dataclasses import dataclass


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
