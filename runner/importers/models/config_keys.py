"""Reads a model's dimensions from the usual keys of its config."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from runner.core.errors import UsageError
from runner.importers.models.model import Experts, Indexer, Latent, Model
from runner.reading.values import boolean, number, whole_number

HEADS = ("num_attention_heads", "n_head", "n_heads", "num_heads", "decoder_attention_heads", "attention_heads")
KV_HEADS = ("num_key_value_heads", "num_kv_heads", "n_kv_heads", "kv_n_heads", "n_head_kv", "num_attention_groups")
HEAD_DIM = ("head_dim", "d_kv", "kv_channels", "head_size", "attention_head_dim")
HIDDEN = ("hidden_size", "n_embd", "n_embed", "d_model", "dim")
WIDTH = ("intermediate_size", "n_inner", "d_ff", "ffn_dim", "ffn_hidden_size", "decoder_ffn_dim", "hidden_dim")
EXPERTS = ("n_routed_experts", "num_local_experts", "num_experts", "moe_num_experts")
PER_TOKEN = ("num_experts_per_tok", "experts_per_token", "moe_top_k", "moe_topk", "moe_k", "top_k_experts")
EXPERT_WIDTH = ("moe_intermediate_size", "expert_ffn_hidden_size", "expert_hidden_dim")
SHARED_WIDTH = (
    "shared_expert_intermediate_size",
    "shared_intermediate_size",
    "share_expert_dim",
    "moe_shared_expert_intermediate_size",
)
SHARED = ("n_shared_experts", "num_shared_experts", "num_shared_expert", "moe_num_shared_experts")
# If one of these is above 1, some layers have no experts.
EXPERT_PERIOD = ("expert_layer_period", "interleave_moe_layer_step", "decoder_sparse_step")
# With one of these, only some layers have the window.
PATTERNS = ("sliding_window_pattern", "max_window_layers", "hybrid_layer_pattern", "attention_layers")
ACTIVATION = (
    "hidden_act",
    "mlp_hidden_act",
    "hidden_activation",
    "activation_function",
    "activation",
    "feed_forward_proj",
)
NESTED = ("text_config", "llm_config", "language_config", "thinker_config", "decoder")
MERGED = ("attn_config", "ffn_config", "moe")
# A saved config may leave out what equals its family's default.
USUAL_HEAD_DIM = {"gemma": 256, "gemma2": 256, "gemma3_text": 256, "qwen3": 128}
USUAL_SIZES = {
    "llama": {"num_attention_heads": 32, "hidden_size": 4096, "intermediate_size": 11008},
    "mistral": {"num_attention_heads": 32, "num_key_value_heads": 8, "hidden_size": 4096, "intermediate_size": 14336},
    "gemma3_text": {"num_attention_heads": 8, "num_key_value_heads": 4, "hidden_size": 2304, "intermediate_size": 9216},
}
# Their feed-forward layers have no gate, and by default are four times as wide as the hidden size.
PLAIN_FAMILIES = ("gpt2", "gpt_neo", "gpt_bigcode", "gptj", "falcon", "RefinedWeb", "bloom", "mpt")
# For the words in a key that is not read: the parts whose sizes it may change, by their path or their op.
BEARS_ON = {
    "window|sparse|compress|interval": " attention",
    "kv|head|group|lora|linear|mamba|ssm|hybrid|attention_other": "self_attn",
    "expert|moe": "experts",
    "intermediate|ffn": "mlp",
}
HARMLESS = ("n_group", "topk_group", "moe_layer_freq", "encoder_attention_heads", "encoder_ffn_dim")
LAYERS = ("num_hidden_layers", "n_layer", "n_layers", "num_layers")
MOST_LAYERS = 1000


class ConfigKeys:
    def __init__(self, values: Mapping[str, Any]) -> None:
        while inner := next((values[key] for key in NESTED if isinstance(values.get(key), dict)), None):
            if any(values.get(key) for key in HEADS) and not any(inner.get(key) for key in HEADS):
                break
            values = inner
        parts = [values, *(values[key] for key in MERGED if isinstance(values.get(key), dict))]
        self._values = {key: value for part in parts for key, value in part.items() if value is not None}
        self._family = str(self._values.get("model_type", ""))
        if not self._values.keys() & HEADS:
            self._values = USUAL_SIZES.get(self._family, {}) | self._values
        self._read = {*HARMLESS, *PATTERNS, *MERGED}

    def layers(self) -> int | None:
        if (count := self._size(*LAYERS)) and count > MOST_LAYERS:
            raise UsageError(f"it has {count:,} layers, and at most {MOST_LAYERS:,} are read.")
        return count

    def longest(self) -> int | None:
        return self._size("max_position_embeddings", "n_positions", "max_seq_len")

    def model(self, name: str) -> Model:
        model, rope = self._dimensions(name), self._values.get("rope_parameters") or self._values.get("rope_scaling")
        rope = rope if isinstance(rope, dict) else {}
        eps, theta = self._values.get("rms_norm_eps"), rope.get("rope_theta") or self._values.get("rope_theta")
        scaling = rope.get("rope_type") or rope.get("type", "default")
        remarks = [f"RoPE's {scaling} scaling"] if scaling != "default" else []
        remarks += [key for key in ("attention_bias", "mlp_bias") if self._values.get(key)]
        return replace(
            model,
            family=self._family,
            layers=self.layers(),
            vocab=self._size("vocab_size"),
            eps=eps and number("rms_norm_eps", eps),
            theta=theta and number("rope_theta", theta),
            unread=self._unread(),
            remarks=tuple(remarks),
        )

    def _unread(self) -> tuple[str, ...]:
        """A list gives each layer a value of its own, and a mapping holds the sizes of some other kind of layer."""
        sizes = [key for key, value in self._values.items() if type(value) is int and value > 0]
        keys = [key for key in sizes if key not in self._read]
        keys += [key for key, value in self._values.items() if isinstance(value, list | dict) and key not in self._read]
        return tuple(key for key in keys if re.search("|".join(BEARS_ON), str(key)))

    def _dimensions(self, name: str) -> Model:
        if "block_configs" in self._values:
            raise UsageError("its layers each have a shape of their own (block_configs): declare those as cases.")
        heads, hidden, latent, experts = self._needed(*HEADS), self._size(*HIDDEN), self._latent(), self._experts()
        kv_heads = heads if latent else self._kv_heads() or heads
        if heads % kv_heads:
            raise UsageError(f"its {heads} heads are not a multiple of its {kv_heads} KV heads.")
        window, longest = self._window(), self.longest()
        window = None if window and longest and window > longest else window
        width = self._dense_width(hidden)
        self._read.update(HEAD_DIM + KV_HEADS)
        indexer = self._size("index_n_heads"), self._size("index_head_dim")
        return Model(
            name,
            heads,
            kv_heads,
            latent.nope_dim + latent.rope_dim if latent else self._head_dim(heads, hidden),
            hidden,
            width if not experts or self._has_dense_layers() else None,
            self._is_gated(),
            window,
            not window or self._has_full_layers(),
            longest,
            latent,
            experts,
            Indexer(indexer[0], indexer[1], self._size("index_topk")) if indexer[0] and indexer[1] else None,
        )

    def _size(self, *names: str) -> int | None:
        """The value of the first name that is set. Configs turn a feature off with 0, -1, false or null."""
        self._read.update(names)
        if name := next((name for name in names if self._values.get(name, 0) not in (0, -1)), None):
            value = self._values[name]
            if isinstance(value, list) and value and value.count(value[0]) == len(value):  # one for each layer
                value = value[0]
            return whole_number(name, value, 1)
        return None

    def _needed(self, *names: str) -> int:
        if (size := self._size(*names)) is None:
            raise UsageError(f"it has no {names[0]}.")
        return size

    def _flag(self, name: str, default: bool = False) -> bool:
        return boolean(name, self._values.get(name, default))

    def _kv_heads(self) -> int | None:
        is_multi_query = self._flag("multi_query") and not self._flag("new_decoder_architecture")
        if is_multi_query or self._values.get("attn_type") == "multiquery_attention":
            return 1
        if self._flag("multi_query_attention"):
            return self._size(*KV_HEADS, "multi_query_group_num")
        return self._size(*KV_HEADS)

    def _head_dim(self, heads: int, hidden: int | None) -> int:
        if stated := self._size(*HEAD_DIM) or USUAL_HEAD_DIM.get(self._family):
            return stated
        if not hidden or hidden % heads:
            raise UsageError(f"it has no head_dim, and no hidden_size that its {heads} heads divide.")
        return hidden // heads

    def _window(self) -> int | None:
        layers = self._values.get("layer_types")
        if isinstance(layers, list):
            has_windowed_layers = any("sliding" in str(layer) for layer in layers)
        else:
            first_windowed, count = self._size("max_window_layers"), self._size("num_hidden_layers")
            has_windowed_layers = not (first_windowed and count and first_windowed >= count)
        is_on = self._flag("use_sliding_window", default=not self._family.startswith("qwen"))
        size = self._size("sliding_window", "sliding_window_size", "window_size")
        return size if is_on and has_windowed_layers else None

    def _has_full_layers(self) -> bool:
        layers = self._values.get("layer_types")
        if isinstance(layers, list):
            return "full_attention" in layers
        return self._family.startswith(("gemma", "gpt_oss")) or any(map(self._values.get, PATTERNS))

    def _dense_width(self, hidden: int | None) -> int | None:
        if width := self._size("dense_intermediate_size", "intermediate_size_mlp", *WIDTH):
            return width // 2 if self._family == "qwen" else width  # Qwen 1 includes the gate in its width
        is_plain = self._family.startswith(PLAIN_FAMILIES) or self._values.keys() & {"n_embd", "n_embed"}
        return hidden * (self._size("expansion_ratio") or 4) if hidden and is_plain else None

    def _has_dense_layers(self) -> bool:
        """Whether a model with experts also has layers without them."""
        listed = ("first_k_dense_replace", "mlp_only_layers", "moe_layer_start_index", "moe_layers_enum")
        self._read.update(listed)
        is_periodic = (self._size(*EXPERT_PERIOD) or 1) > 1
        return is_periodic or any(map(self._values.get, (*listed, "expert_ffn_hidden_size")))

    def _latent(self) -> Latent | None:
        if not (rank := self._size("kv_lora_rank")):
            return None
        nope, rope = self._needed("qk_nope_head_dim"), self._needed("qk_rope_head_dim")
        return Latent(rank, self._size("q_lora_rank"), nope, rope, self._size("v_head_dim") or nope)

    def _experts(self) -> Experts | None:
        if (count := self._size(*EXPERTS) or 1) == 1:
            return None
        width = self._needed(*EXPERT_WIDTH, *WIDTH)
        usually_shared = 1 if self._family.startswith("llama4") else 0
        shared_count = self._size(*SHARED) or usually_shared
        shared = self._size(*SHARED_WIDTH) or width * shared_count
        renormalize = self._flag("norm_topk_prob", default=not self._family.startswith("qwen"))
        return Experts(count, self._size(*PER_TOKEN), width, shared or None, self._size("moe_latent_size"), renormalize)

    def _is_gated(self) -> bool:
        """Whether the up projection also computes a gate."""
        activation = next((str(self._values[name]).lower() for name in ACTIVATION if name in self._values), None)
        if activation is None:
            return not self._family.startswith(PLAIN_FAMILIES) and "n_embd" not in self._values
        return self._family.startswith("gemma") or any(word in activation for word in ("silu", "swish", "glu", "gated"))
