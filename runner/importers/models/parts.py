"""The parts of a model's forward pass, whoever read them, and the share of each that one device holds."""

import math
import re
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from runner.opspec.shape import ImpossibleShape

# For a product's path, its name in serving engines, and the size that they split over devices. The first match wins.
ATTENTION = r"\w*(attn|attention|mixer)\."
PRODUCTS = (
    (r"(indexer|compressor)\..*", None, None),
    (r"q_proj|k_proj|v_proj|qkv_proj|c_attn|query_key_value|Wqkv", "qkv_proj", "n"),
    (r"(linear_attn|mamba)\.out_proj|mixer\.(out|x)_proj", None, "k"),
    (ATTENTION + r"(o_proj|out_proj|c_proj|dense)", "o_proj", "k"),
    (r"gate_proj|gate_up_proj|input_linear|w1|w3", "gate_up_proj", "n"),
    (r"up_proj|c_fc|fc1|fc_in|dense_h_to_4h", "up_proj", "n"),
    (r"down_proj|c_proj|fc2|fc_out|dense_4h_to_h|output_linear|w2", "down_proj", "k"),
    (r"kv_a_proj\w*", "kv_a_proj", None),
    (r"q_b_proj|kv_b_proj|in_proj\w*|dt_proj", None, "n"),
    (r"o_a_proj", None, "batch_count"),
    (r"o_b_proj", None, "k"),
    (r"lm_head|embed_out", "lm_head", "n"),
    (r"gate|router(\.\w+)?", "router", None),
)
PREFIXES = {"shared_": r"shared_(experts?|mlp)\.", "indexer_": r"indexer\.", "compressor_": r"compressor\."}
HEADS = ("num_heads", "num_kv_heads")
COUNTED = {"num_heads": "heads", "n": "columns", "k": "rows", "width": "columns"}
SPARSE = "an indexer chooses its keys, and no op reads only those"


class ModelPart(Struct, frozen=True):
    path: str  # of its module, as in model.layers.0.mlp.up_proj
    op: str
    fields: dict[str, Any]  # those that do not depend on the number of tokens
    name: str = ""
    rows: float = 1.0  # for each token
    calls: int | None = 1  # None if the number of layers is not known
    split: tuple[str, ...] = ()  # the fields that tensor parallelism divides; "rows" may be one
    experts: int = 0  # over how many its rows are shared out
    kv_columns: int = 0  # of a projection's columns, those that belong to its KV heads
    kv_heads: int = 1
    bare: bool = False  # whether its weight belongs to no linear layer, so that quantisers pass it by
    doubt: str | None = None  # why its case may be wrong, and so is left out of a suite


class Parts(Struct):
    parts: list[ModelPart]
    left_out: list[str]


def prefix_of(path: str) -> str:
    return next((prefix for prefix, pattern in PREFIXES.items() if re.search(pattern, path)), "")


def product(path: str, **fields: Any) -> ModelPart:
    matches = (each for each in PRODUCTS if re.search(rf"(^|\.)({each[0]})$", path))
    _, name, split = next(matches, (None, None, None))
    name = name or path.rpartition(".")[2]
    name = name if name.startswith(prefix_of(path)) else prefix_of(path) + name
    return ModelPart(path, "gemm", fields, name, split=(split,) if split else ())


def routed(parts: list[ModelPart], experts: int, top_k: int) -> list[ModelPart]:
    return [replace(part, name=f"experts_{part.name}", rows=top_k, experts=experts) for part in parts]


def without_doubts(found: Parts) -> Parts:
    """Leaves out each part whose case may be wrong, and names it."""
    names: dict[str, dict[str, None]] = {}
    for part in found.parts:
        if part.doubt and part.op != "quantize":
            names.setdefault(part.doubt, {})[part.name or part.op] = None
    left_out = [f"{', '.join(own)} ({doubt})" for doubt, own in names.items()]
    return Parts([part for part in found.parts if not part.doubt], [*left_out, *found.left_out])


def share_of(whole: Parts, model: str, tp: int, ep: int) -> Parts:
    if tp % ep and ep % tp:
        raise ImpossibleShape(f"one of tp={tp} and ep={ep} must divide the other")
    if ep > 1 and not any(part.experts for part in whole.parts):
        raise ImpossibleShape(f"{model} has no experts for ep={ep} to share out")
    parts = []
    for part in sorted(whole.parts, key=lambda part: part.op != "attention"):  # so that a message names the heads
        if part.experts:
            experts = divided(part.experts, ep, f"experts of {model}", "ep")
            part = replace(part, experts=experts, rows=part.rows / min(ep, tp))
        parts.append(_split(part, model, max(1, tp // ep) if part.experts else tp))
    if tp == ep == 1:
        return Parts(parts, whole.left_out)
    unsplit = dict.fromkeys(part.name for part in parts if "n" in part.fields and not part.split)
    kept = f" ({', '.join(unsplit)}: whole on every device)" if unsplit and tp > 1 else ""
    return Parts(parts, [*whole.left_out, f"communication between devices{kept}"])


def divided(count: int, devices: int, what: str, key: str = "tp") -> int:
    if count % devices:
        raise ImpossibleShape(f"{key}={devices} does not divide the {count} {what}")
    return count // devices


def kv_share(count: int, tp: int, model: str) -> int:
    """Counts one device's KV heads. If there are too few, each is copied to several devices."""
    if count % tp and tp % count:
        raise ImpossibleShape(f"tp={tp} can neither split nor replicate the {count} KV heads of {model}")
    return max(1, count // tp)


def _split(part: ModelPart, model: str, tp: int) -> ModelPart:
    fields, rows = dict(part.fields), part.rows
    for name in part.split:
        if name == "rows":
            rows = math.ceil(rows / tp)
        elif name == "num_kv_heads":
            fields[name] = kv_share(fields[name], tp, model)
        elif part.name == "lm_head":  # engines pad the vocabulary
            fields[name] = math.ceil(fields[name] / tp)
        else:
            what = f"{COUNTED.get(name, name)} of {model}" + ("" if name == "num_heads" else f"'s {part.name}")
            kv_columns = part.kv_columns // part.kv_heads * kv_share(part.kv_heads, tp, model)
            fields[name] = divided(fields[name] - part.kv_columns, tp, what) + kv_columns
    return replace(part, fields=fields, rows=rows)
