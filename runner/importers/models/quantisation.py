"""Reads a config's quantization_config: which products are quantised, and to what format."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

from msgspec.structs import replace

from runner.importers.models.parts import ModelPart, Parts

SKIPS = ("modules_to_not_convert", "ignore", "ignored_layers", "exclude_modules")
USUALLY_PLAIN = ("lm_head", "router", "shared_expert_gate")
BLOCKS = {"nvfp4": 16, "mxfp4": 32}


@dataclass(frozen=True)
class WeightFormat:
    op: str
    fields: dict[str, Any]

    @property
    def block(self) -> int:
        return BLOCKS.get(self.fields.get("format", "")) or self.fields.get("group_size", 1)


def quantised(found: Parts, config: Mapping[str, Any]) -> Parts:
    if not (given := config.get("quantization_config")):
        return found
    try:
        given = given.get("quantization", given)
        usual, skipped = _format(given), [str(name) for key in SKIPS for name in given.get(key) or ()]
        if not usual or type(usual.block) is not int or usual.block < 1:
            raise LookupError
    except (AttributeError, LookupError, TypeError, ValueError):
        method = given.get("quant_method") if isinstance(given, dict) else None
        return Parts(
            found.parts, [*found.left_out, f"this quantization_config ({method}): the cases are not quantised"]
        )
    of_experts = _scaled("mxfp4") if config.get("expert_dtype") == "fp4" else usual
    only_experts = given.get("quant_method") == "mxfp4"
    parts = []
    for part in found.parts:
        is_plain = part.op != "gemm" or part.bare or part.name in USUALLY_PLAIN
        if is_plain or (only_experts and not part.experts) or any(_names(pattern, part.path) for pattern in skipped):
            parts.append(replace(part, fields=part.fields | _cache_format(part, given)))
        else:
            parts += _in_format(part, of_experts if part.experts else usual)
    is_weights_only = only_experts or of_experts is not usual
    remark = ["MXFP4 weights with wider activations (the cases have both in MXFP4)"] if is_weights_only else []
    return Parts(parts, found.left_out + remark)


def _format(given: Mapping[str, Any]) -> WeightFormat | None:
    method, algorithm = given.get("quant_method"), str(given.get("quant_algo")).upper()
    if method in ("awq", "gptq") and given.get("bits", given.get("w_bit")) == 4:
        is_first = method == "gptq" and given.get("checkpoint_format", "gptq") == "gptq"
        group_size = given.get("group_size", given.get("q_group_size", 128))
        return WeightFormat("w4a16_gemm", {"packing": "gptq_v1" if is_first else method, "group_size": group_size})
    if method == "fp8" and (block := given.get("weight_block_size")):
        return _scaled("fp8", "block", group_size=block[0]) if block[0] == block[1] else None
    if method == "compressed-tensors":
        [group] = given["config_groups"].values()
        return _compressed(group["weights"], group.get("input_activations"))
    by_name = {"fp8": _scaled("fp8", "tensor"), "fbgemm_fp8": _scaled("fp8", "token"), "mxfp4": _scaled("mxfp4")}
    return by_name.get(str(method)) or {"FP8": by_name["fp8"], "NVFP4": _scaled("nvfp4")}.get(algorithm)


def _compressed(weights: Mapping[str, Any], activations: object) -> WeightFormat | None:
    kind = weights["type"], weights["num_bits"]
    if not activations:
        return (
            WeightFormat("w4a16_gemm", {"packing": "gptq", "group_size": weights["group_size"]})
            if kind == ("int", 4)
            else None
        )
    if kind == ("float", 4):
        return _scaled({16: "nvfp4", 32: "mxfp4"}[weights["group_size"]])
    granularity = {"tensor": "tensor", "channel": "token", "block": "block"}[weights["strategy"]]
    block = {"group_size": weights["block_structure"][0]} if granularity == "block" else {}
    return _scaled({("float", 8): "fp8", ("int", 8): "int8"}[kind], granularity, **block)


def _scaled(name: str, granularity: str = "token", **more: Any) -> WeightFormat:
    return WeightFormat("scaled_gemm", {"format": name, "granularity": granularity, **more})


def _cache_format(part: ModelPart, given: Mapping[str, Any]) -> dict[str, str]:
    is_fp8 = given.get("kv_cache_scheme") or given.get("kv_cache_quant_algo") == "FP8"
    return {"kv_dtype": "fp8"} if part.op == "attention" and is_fp8 else {}


def _names(pattern: str, path: str) -> bool:
    """Whether an entry of a list of modules names this one, or one that holds it."""
    if pattern.startswith("re:"):
        try:
            return bool(re.match(pattern[3:], path))
        except re.error:
            return False
    return fnmatchcase(f".{path}.", f"*.{pattern.replace('language_model.', '')}.*")


def _in_format(part: ModelPart, form: WeightFormat) -> Iterator[ModelPart]:
    sizes = {"n": part.fields["n"], "k": part.fields["k"]}
    if form.op == "scaled_gemm":
        split = ("width",) if "k" in part.split else ()
        fields = form.fields | {"width": sizes["k"]}
        yield replace(part, op="quantize", name=f"{part.name}_input", fields=fields, split=split, kv_columns=0)
    bias = {"bias": part.fields.get("bias")} if form.op == "scaled_gemm" else {}
    batch = {"batch_count": part.fields["batch_count"]} if "batch_count" in part.fields else {}
    yield replace(part, op=form.op, fields=sizes | form.fields | bias | batch)
