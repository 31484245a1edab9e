"""A model's parts from the keys of its config alone, for when its own code cannot be asked."""

import re
from collections.abc import Iterator

from msgspec.structs import replace

from runner.core.errors import UsageError
from runner.importers.models.config_keys import BEARS_ON
from runner.importers.models.model import Model
from runner.importers.models.parts import HEADS, SPARSE, ModelPart, Parts, product, routed

# Families whose layers are all alike, and are as below. A test compares each with what transformers builds.
KNOWN = ("llama", "mistral", "mixtral", "qwen2", "qwen3", "qwen3_moe")
NOT_READ = "norms, RoPE, activations, routing and the head"


def attention_part(model: Model) -> ModelPart:
    fields = {"num_heads": model.heads, "num_kv_heads": model.kv_heads, "head_dim": model.head_dim}
    if latent := model.latent:
        fields |= {"head_dim_v": latent.v_dim, "kv_lora_rank": latent.kv_rank, "rope_dim": latent.rope_dim}
    return ModelPart("self_attn", "attention", fields, split=HEADS)


def parts_from_keys(model: Model, why: str) -> Parts:
    """`why` says why its code was not asked."""
    if not model.hidden or not (model.dense_width or model.experts):
        lacking = "intermediate_size" if model.hidden else "hidden_size"
        raise UsageError(f"the config of {model.name} has no {lacking}, which its projections need.")
    parts = [*_attention(model), *_projections(model, model.hidden), *_feed_forward(model, model.hidden)]
    is_uniform = not (model.window and model.has_full_layers) and not (model.experts and model.dense_width)
    layers = model.layers if is_uniform and not model.unread else None
    parts = [replace(part, calls=layers, doubt=part.doubt or _doubt(part, model.unread)) for part in parts]
    if model.family in KNOWN and layers and model.vocab:
        return Parts([*parts, *_others(model, model.hidden, layers)], ["lookup (embed_tokens)", *model.remarks])
    guess = f"whatever else sets it apart from Llama: only the usual keys were read, as {why}"
    return Parts(parts, [NOT_READ, *([] if layers else ["how often each case runs"]), guess])


def main_parts(model: Model) -> list[ModelPart]:
    """Gives those that a single case may be. They need fewer keys than the whole model does."""
    parts = list(_attention(model))
    if experts := model.experts:
        down = product("mlp.experts.down_proj", n=experts.hidden or model.hidden, k=experts.width)
        parts += routed([down], experts.count, 1)
    return parts


def _doubt(part: ModelPart, unread: tuple[str, ...]) -> str | None:
    patterns = [keys for keys, parts in BEARS_ON.items() if re.search(parts, f"{part.path} {part.op}")]
    keys = [key for key in unread if any(re.search(pattern, key) for pattern in patterns)]
    return f"{', '.join(keys)} may change the sizes, and is not read" if keys else None


def _attention(model: Model) -> Iterator[ModelPart]:
    part = replace(attention_part(model), doubt=SPARSE if model.indexer else None)
    if model.has_full_layers:
        yield part
    if model.window:
        yield replace(part, fields=part.fields | {"window": model.window})
    if indexer := model.indexer:
        fields = {"num_heads": indexer.heads, "head_dim": indexer.head_dim, "top_k": indexer.top_k}
        yield ModelPart("self_attn.indexer", "paged_mqa_logits", fields)


def _projections(model: Model, hidden: int) -> Iterator[ModelPart]:
    queries = model.heads * model.head_dim
    if not (latent := model.latent):
        keys, bias = 2 * model.kv_heads * model.head_dim, model.family == "qwen2" or None
        part = product("self_attn.qkv_proj", n=queries + keys, k=hidden, bias=bias)
        yield replace(part, kv_columns=keys, kv_heads=model.kv_heads)
    elif latent.q_rank:
        yield product("self_attn.q_a_proj", n=latent.q_rank, k=hidden)
        yield product("self_attn.q_b_proj", n=queries, k=latent.q_rank)
    else:
        yield replace(product("self_attn.q_proj", n=queries, k=hidden), name="q_proj")
    if latent:
        yield product("self_attn.kv_a_proj", n=latent.kv_rank + latent.rope_dim, k=hidden)
        yield product("self_attn.kv_b_proj", n=model.heads * (latent.nope_dim + latent.v_dim), k=latent.kv_rank)
    yield product("self_attn.o_proj", n=hidden, k=model.heads * latent.v_dim if latent else queries)


def _feed_forward(model: Model, hidden: int) -> Iterator[ModelPart]:
    def mlp(path: str, width: int, outer: int = hidden) -> list[ModelPart]:
        up = product(f"{path}.{'gate_up' if model.gated else 'up'}_proj", n=width * (1 + model.gated), k=outer)
        gate = ModelPart(path, "gated_activation", {"width": width}, "activation", split=("width",))
        return [up, *([gate] if model.family in KNOWN else []), product(f"{path}.down_proj", n=outer, k=width)]

    yield from mlp("mlp", model.dense_width) if model.dense_width else ()
    if experts := model.experts:
        if not experts.per_token:
            raise UsageError(f"the config of {model.name} has no num_experts_per_tok, which its experts need.")
        yield from mlp("mlp.shared_experts", experts.shared_width) if experts.shared_width else ()
        yield from routed(mlp("mlp.experts", experts.width, experts.hidden or hidden), experts.count, experts.per_token)


def _others(model: Model, hidden: int, layers: int) -> Iterator[ModelPart]:
    norm, heads = {"width": hidden, "eps": model.eps}, {"num_heads": model.heads, "num_kv_heads": model.kv_heads}
    yield ModelPart("input_layernorm", "rms_norm", norm, "rms_norm")
    yield ModelPart("input_layernorm", "add_rms_norm", norm, "add_rms_norm", calls=2 * layers)
    if "qwen3" in model.family:
        for name, rows in zip(("q_norm", "k_norm"), heads.values(), strict=True):
            yield ModelPart(name, "rms_norm", norm | {"width": model.head_dim}, name, rows, layers, ("rows",))
    rope = heads | {"head_dim": model.head_dim, "theta": model.theta}
    yield ModelPart("self_attn", "rope", rope, "rope", calls=layers, split=HEADS)
    if experts := model.experts:
        yield replace(product("mlp.gate", n=experts.count, k=hidden), calls=layers)
        fields = {"num_experts": experts.count, "top_k": experts.per_token, "renormalize": experts.renormalize}
        yield ModelPart("mlp.gate", "moe_routing", fields, "routing", calls=layers)
    yield product("lm_head", n=model.vocab, k=hidden)
