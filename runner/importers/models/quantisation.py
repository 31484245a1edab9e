"""Reads which of a model's products are quantised, and to what format."""

import re
from collections.abc import Iterable, Iterator, Mapping
from fnmatch import fnmatchcase
from typing import Any

from msgspec.structs import replace

from runner.importers.models.parts import ModelPart, Parts
from runner.importers.models.weight_formats import (
    PLAIN,
    WeightFormat,
    format_named,
    format_of_group,
    weight_only,
)

SKIPS = ("modules_to_not_convert", "ignore", "ignored_layers", "exclude_modules")
USUALLY_PLAIN = r"(lm_head|router|shared_expert_gate|weights_proj)$|compressor\.(indexer\.)?(kv|gate)_proj"
# A checkpoint's names for a module may differ from transformers'. Engines fuse some, which then share a format.
SAME_MODULE = {
    r"^((model|language_model|backbone|transformer)\.)+": "",
    r"\b(block_sparse_moe|feed_forward|ffn|moe)\b": "mlp",
    r"\battn\b": "self_attn",
    r"\bshared_expert\b": "shared_experts",
    r"\bexperts\.(\d+|\*)(?=\.)": "experts",
    r"\bindex_(?=[qk]_proj)": "indexer.",
    r"\b(q|k|v)_proj\b": "qkv_proj",
    r"\b(gate_up_proj|gate_proj|w1|w3)\b": "up_proj",
    r"\bw2\b": "down_proj",
    r"\bkv_a_proj_with_mqa\b": "kv_a_proj",
    r"^head$": "lm_head",
}


def quantised(found: Parts, config: Mapping[str, Any], beside: object = None) -> Parts:
    """`beside` is the content of hf_quant_config.json, where ModelOpt's checkpoints have their formats."""
    inner = config.get("text_config") if isinstance(config.get("text_config"), dict) else {}
    own = config.get("quantization_config") or (inner or {}).get("quantization_config")
    if not own and not beside:
        return found
    try:
        scheme = _Scheme(_unwrapped(own) | _unwrapped(beside), config.get("expert_dtype") == "fp4")
    except (AttributeError, LookupError, TypeError, ValueError):
        scheme = _Scheme({"quant_algo": "a format that this quantization_config does not make clear"}, False)
    parts = [each for part in found.parts for each in scheme.applied(part)]
    return Parts(parts, [*found.left_out, *dict.fromkeys(scheme.remarks)])


def _unwrapped(given: Any) -> dict[str, Any]:
    return dict((given or {}).get("quantization", given or {}))


class _Modules:
    """A list of names and patterns. Each also stands for all modules inside what it names."""

    def __init__(self, entries: Iterable[object]) -> None:
        texts = list(map(str, entries))
        self._expressions = [text.removeprefix("re:") for text in texts if text.startswith("re:")]
        patterns = {_canonical(text) for text in texts if not text.startswith("re:")}
        # A part that was read from keys stands for every layer.
        self._patterns = patterns, {re.sub(r"^layers\.(\d+|\*)\.", "", each) for each in patterns}

    def __contains__(self, path: str) -> bool:
        is_in_a_layer = bool(re.search(r"\.\d+\.", path))
        whole = path if is_in_a_layer or "." not in path else f"model.layers.0.{path}"
        if any(_matches(expression, whole) for expression in self._expressions):
            return True
        name = f".{_canonical(path)}."
        return any(
            fnmatchcase(name, f"*.{pattern}.*") if "*" in pattern else f".{pattern}." in name
            for pattern in self._patterns[not is_in_a_layer]
        )


class _Scheme:
    def __init__(self, given: Mapping[str, Any], has_fp4_experts: bool) -> None:
        self.remarks: list[str] = []
        self._has_fp4_experts, self._only_experts = has_fp4_experts, given.get("quant_method") == "mxfp4"
        self._skipped = _Modules(name for key in SKIPS for name in given.get(key) or ())
        self._listed: list[tuple[_Modules, WeightFormat]] = []
        self._usual = PLAIN
        if layers := given.get("quantized_layers"):
            for algorithm in dict.fromkeys(each["quant_algo"] for each in layers.values()):
                names = (name for name, each in layers.items() if each["quant_algo"] == algorithm)
                self._listed.append((_Modules(names), format_named({"quant_algo": algorithm})))
            # ModelOpt lists only its own work. What it has passed over is as it was, which may be FP8.
            self._skipped = _Modules(())
            self._usual = format_named(given) if given.get("quant_method") == "fp8" else PLAIN
        elif given.get("config_groups") and not given.get("quant_algo"):
            for group in given["config_groups"].values():
                targets = group.get("targets") or ["Linear"]
                self._listed.append((_Modules(targets), format_of_group(group)))
                self._usual = format_of_group(group) if "Linear" in targets else self._usual
        else:
            self._usual = format_named(given)
        cache = given.get("kv_cache_quant_algo") or given.get("kv_cache_scheme")
        self._cache = f"{cache.get('type')}{cache.get('num_bits')}" if isinstance(cache, dict) else cache

    def applied(self, part: ModelPart) -> Iterator[ModelPart]:
        if part.op == "attention":
            yield self._with_cache(part)
        elif part.op != "gemm" or (form := self._format_of(part)) is PLAIN:
            yield part
        elif form.op is None:
            yield replace(part, doubt=part.doubt or f"no op has weights in {form.name}")
        else:
            yield from _in_format(part, form)

    def _format_of(self, part: ModelPart) -> WeightFormat:
        if part.bare or part.path in self._skipped:
            return PLAIN
        if listed := next((form for modules, form in self._listed if part.path in modules), None):
            return listed
        if re.search(USUALLY_PLAIN, f"{part.path} {part.name}") or (self._only_experts and not part.experts):
            return PLAIN
        if part.experts and self._has_fp4_experts:
            self.remarks.append("the FP8 activations that its FP4 experts get on Blackwell (the cases have bfloat16)")
            return weight_only("mxfp4")
        return self._usual

    def _with_cache(self, part: ModelPart) -> ModelPart:
        if not self._cache or str(self._cache).lower() == "none":
            return part
        if str(self._cache).lower() in ("fp8", "float8") and not part.fields.keys() & {"kv_lora_rank", "compress"}:
            return replace(part, fields=part.fields | {"kv_dtype": "fp8"})
        self.remarks.append(f"its KV cache in {str(self._cache)[:20]} (the cases have bfloat16)")
        return part


def _canonical(path: str) -> str:
    for pattern, name in SAME_MODULE.items():
        path = re.sub(pattern, name, path)
    return path


def _matches(expression: str, path: str) -> bool:
    try:
        return bool(re.match(expression, path))
    except re.error:
        return False


def _in_format(part: ModelPart, form: WeightFormat) -> Iterator[ModelPart]:
    fields = {name: part.fields[name] for name in ("n", "k", "batch_count") if name in part.fields} | dict(form.fields)
    if form.op == "scaled_gemm":
        own, split = {**form.fields, "width": fields["k"]}, ("width",) if "k" in part.split else ()
        yield replace(part, op="quantize", name=f"{part.name}_input", fields=own, split=split, kv_columns=0)
        fields["bias"] = part.fields.get("bias")
    yield replace(part, op=str(form.op), fields=fields)
