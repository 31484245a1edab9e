"""The cases of a whole model: its attention and its matrix products, on one device."""

from collections.abc import Iterator
from dataclasses import dataclass, fields
from itertools import product
from typing import Any

from runner.config.models.model import Model
from runner.config.readers.cases import CaseSpec, Layer
from runner.config.readers.values import whole_number
from runner.core.errors import UsageError

Named = Iterator[tuple[str, dict[str, Any]]]


@dataclass(frozen=True)
class Workload:
    """The sizes that do not come from the model's config."""

    decode_batches: tuple[int, ...]
    decode_lengths: tuple[int, ...]
    block_sizes: tuple[int, ...]
    prefill_lengths: tuple[int, ...]
    tokens: tuple[int, ...]

    @classmethod
    def of(cls, given: Any) -> "Workload":
        names = [field.name for field in fields(cls)]
        has_every_name = isinstance(given, dict) and set(given) == set(names)
        if not has_every_name or not all(isinstance(each, list) for each in given.values()):
            raise UsageError(f"whole_model takes a list for each of {', '.join(names)}.")
        return cls(*(tuple(whole_number(name, value, 1) for value in given[name]) for name in names))

    def cases(self, model: Model) -> list[CaseSpec]:
        if not model.hidden or not (model.dense_width or model.experts):
            lacking = "intermediate_size" if model.hidden else "hidden_size"
            raise UsageError(f"the config of {model.name} has no {lacking}, which its projections need.")
        named = [*self._decode(model), *self._prefill(model), *self._products(model, model.hidden)]
        return [CaseSpec(name, (Layer({"dtype": "bfloat16"} | own, model.name),)) for name, own in named]

    def _decode(self, model: Model) -> Named:
        heads = {"num_heads": model.heads, "num_kv_heads": model.kv_heads, "head_dim": model.head_dim}
        kinds: dict[str, dict[str, Any]] = {}
        if latent := model.latent:
            ranks = {"kv_lora_rank": latent.kv_rank, "rope_dim": latent.rope_dim}
            kinds["decode"] = {"op": "paged_mla", "num_heads": model.heads, **ranks}
        elif model.has_full_layers:
            kinds["decode"] = {"op": "paged_decode", **heads}
        if model.window:
            kinds["decode_window"] = {"op": "ragged_paged_attention", **heads, "window": model.window}
        if indexer := model.indexer:
            sizes = {"next_n": 1, "num_heads": indexer.heads, "head_dim": indexer.head_dim}
            kinds["indexer"] = {"op": "paged_mqa_logits", **sizes}
        lengths = _within(self.decode_lengths, model)
        for name, batch, length, page in product(kinds, self.decode_batches, lengths, self.block_sizes):
            yield name, kinds[name] | {"batch": batch, "context_len": length, "block_size": page}

    def _prefill(self, model: Model) -> Named:
        common = {"op": "attention", "batch": 1, "causal": True}
        common |= {"num_heads": model.heads, "num_kv_heads": model.kv_heads, "head_dim": model.head_dim}
        windows = {"prefill": None} if model.has_full_layers else {}
        for name, window in (windows | ({"prefill_window": model.window} if model.window else {})).items():
            for length in _within(self.prefill_lengths, model):
                yield name, common | {"q_len": length, "kv_len": length, "window": window}

    def _products(self, model: Model, hidden: int) -> Named:
        weights, experts = _attention_weights(model, hidden), model.experts
        weights |= _feed_forward("", model.dense_width, model, hidden)
        weights |= _feed_forward("shared_", experts.shared_width if experts else None, model, hidden)
        for (name, (k, n)), tokens in product(weights.items(), self.tokens):
            yield name, {"op": "gemm", "m": tokens, "n": n, "k": k}
        if experts:
            if not experts.per_token:
                raise UsageError(f"the config of {model.name} has no num_experts_per_tok, which its experts need.")
            weights = _feed_forward("experts_", experts.width, model, hidden)
            grouped = {"op": "grouped_gemm", "num_groups": experts.count}
            for (name, (k, n)), tokens in product(weights.items(), self.tokens):
                yield name, grouped | {"m": tokens * experts.per_token, "n": n, "k": k}


def _within(lengths: tuple[int, ...], model: Model) -> list[int]:
    return list(dict.fromkeys(min(length, model.longest or length) for length in lengths))


def _attention_weights(model: Model, hidden: int) -> dict[str, tuple[int, int]]:
    """The (k, n) of each weight, fused as in serving engines."""
    queries = model.heads * model.head_dim
    if not (latent := model.latent):
        return {"qkv_proj": (hidden, queries + 2 * model.kv_heads * model.head_dim), "o_proj": (queries, hidden)}
    weights = {"q_proj": (hidden, queries)}
    if latent.q_rank:
        weights = {"q_a_proj": (hidden, latent.q_rank), "q_b_proj": (latent.q_rank, queries)}
    return weights | {
        "kv_a_proj": (hidden, latent.kv_rank + latent.rope_dim),
        "kv_b_proj": (latent.kv_rank, model.heads * (latent.nope_dim + latent.v_dim)),
        "o_proj": (model.heads * latent.v_dim, hidden),
    }


def _feed_forward(prefix: str, width: int | None, model: Model, hidden: int) -> dict[str, tuple[int, int]]:
    if not width:
        return {}
    up = {f"{prefix}gate_up_proj": (hidden, 2 * width)} if model.gated else {f"{prefix}up_proj": (hidden, width)}
    return up | {f"{prefix}down_proj": (width, hidden)}
