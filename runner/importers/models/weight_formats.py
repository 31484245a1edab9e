"""The formats that a checkpoint's quantiser may name, each as the op that multiplies by such a weight."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class WeightFormat:
    op: str | None  # None if no op of ours has this format
    fields: Mapping[str, Any]
    name: str = ""  # of one that no op has


PLAIN = WeightFormat("gemm", {})


def scaled(name: str, granularity: str = "token", **more: Any) -> WeightFormat:
    return WeightFormat("scaled_gemm", {"format": name, "granularity": granularity, **more})


def weight_only(packing: str, **more: Any) -> WeightFormat:
    return WeightFormat("w4a16_gemm", {"packing": packing, **more})


def without_op(name: object) -> WeightFormat:
    return WeightFormat(None, {}, str(name)[:60])


BY_METHOD = {"fp8": scaled("fp8", "tensor"), "fbgemm_fp8": scaled("fp8", "token"), "mxfp4": weight_only("mxfp4")}
# As NVIDIA's ModelOpt names them.
BY_ALGORITHM = {
    "FP8": scaled("fp8", "tensor"),
    "FP8_PER_CHANNEL_PER_TOKEN": scaled("fp8", "token"),
    "FP8_BLOCK_SCALES": scaled("fp8", "block", group_size=128),
    "NVFP4": scaled("nvfp4"),
    "NVFP4_AWQ": scaled("nvfp4"),
    "W4A16_NVFP4": weight_only("nvfp4"),
    "W4A16_MXFP4": weight_only("mxfp4"),
}
FP4_BY_GROUP = {16: "nvfp4", 32: "mxfp4"}


def format_named(given: Mapping[str, Any]) -> WeightFormat:
    """Reads `quant_method` or `quant_algo`, with the keys that go with it."""
    method, algorithm = given.get("quant_method"), given.get("quant_algo")
    if method in ("awq", "gptq") and given.get("bits", given.get("w_bit")) == 4:
        is_first = method == "gptq" and given.get("checkpoint_format", "gptq") == "gptq"
        group_size = given.get("group_size", given.get("q_group_size", 128))
        return weight_only("gptq_v1" if is_first else method, group_size=_group(group_size))
    if method == "fp8" and (block := given.get("weight_block_size")):
        return scaled("fp8", "block", group_size=_square(block))
    return BY_METHOD.get(str(method)) or BY_ALGORITHM.get(str(algorithm).upper()) or without_op(algorithm or method)


def format_of_group(group: Mapping[str, Any]) -> WeightFormat:
    """Reads one of the `config_groups` of compressed-tensors."""
    weights, activations = group["weights"], group.get("input_activations")
    kind = f"{weights['type']}{weights['num_bits']}"
    if not activations and kind == "int4":
        return weight_only("gptq", group_size=_group(weights["group_size"]))
    if not activations and kind == "float4":
        return weight_only(FP4_BY_GROUP[weights["group_size"]])
    if not activations or f"{activations['type']}{activations['num_bits']}" != kind:
        return without_op(f"{kind} weights with wider activations")
    if kind == "float4":
        return scaled(FP4_BY_GROUP[weights["group_size"]])
    granularity = {"tensor": "tensor", "channel": "token", "block": "block"}[weights.get("strategy", "tensor")]
    block = {"group_size": _square(weights["block_structure"])} if granularity == "block" else {}
    return scaled({"float8": "fp8", "int8": "int8"}[kind], granularity, **block)


def _group(size: object) -> int:
    if type(size) is not int or size < 1:
        raise ValueError(f"groups of {size}")
    return size


def _square(block: list[object]) -> int:
    [size] = set(block)
    return _group(size)
