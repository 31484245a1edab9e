"""What a model sets in one case: the sizes of that part of it which the case's op is."""

from collections.abc import Callable
from typing import Any

from runner.importers.models.parts import ModelPart, Parts, share_of
from runner.opspec.op import Op
from runner.opspec.shape import ImpossibleShape

# Options such as sinks are left to the case, as most kernels take none.
ATTENTION_SIZES = ("num_heads", "num_kv_heads", "head_dim", "head_dim_v", "kv_lora_rank", "rope_dim", "window")


def fields_for(op: Op, model: str, read_parts: Callable[[], list[ModelPart]], tp: int, ep: int) -> dict[str, Any]:
    """The op's fields tell which part it is."""

    def share(what: str, wanted: Callable[[ModelPart], object]) -> list[ModelPart]:
        if not (found := [part for part in read_parts() if wanted(part)]):
            raise ImpossibleShape(f"{model} has no {what}")
        return share_of(Parts(found, []), model, tp, ep if found[0].experts else 1).parts

    if "num_groups" in op.fields:
        down = share("experts", lambda part: part.name == "experts_down_proj")[0]
        sizes = {"num_groups": down.experts, "n": down.fields["k"], "group_sizes": None}
        return sizes | ({"k": down.fields["n"]} if down.fields["n"] else {})
    if "next_n" in op.fields:
        indexer = share("indexer", lambda part: part.op == "paged_mqa_logits")[0]
        return {name: indexer.fields[name] for name in ("num_heads", "head_dim")}
    if "num_heads" not in op.fields:
        return {}
    if own := [part for part in read_parts() if part.op == op.name != "attention" and "indexer" not in part.name]:
        found = share(op.name, own.__contains__)[0].fields
        return {name: found[name] for name in ATTENTION_SIZES if name in op.fields and found.get(name)}
    is_latent = "kv_lora_rank" in op.fields
    layers = share(
        "latent attention" if is_latent else "attention",
        lambda part: part.op == "attention" and (part.fields.get("kv_lora_rank") or not is_latent),
    )
    top_k = next((part.fields.get("top_k") for part in read_parts() if part.op == "paged_mqa_logits"), None)
    return _of_attention(op, layers, top_k)


def _of_attention(op: Op, layers: list[ModelPart], top_k: int | None) -> dict[str, Any]:
    # A window is set in paged_decode only by hand, as most kernels for it take none.
    takes_window = "window" in op.fields and op.name != "paged_decode"
    found = max(layers, key=lambda part: bool(part.fields.get("window")) == takes_window).fields
    fields = {name: found[name] for name in ATTENTION_SIZES if found.get(name)} | ({"top_k": top_k} if top_k else {})
    if "kv_lora_rank" in fields and "num_kv_heads" not in op.fields:
        fields["head_dim"] = fields["kv_lora_rank"]
    if not takes_window:
        fields.pop("window", None)
    elif op.fields["window"].default is None:
        fields.setdefault("window", None)
    return {name: value for name, value in fields.items() if name in op.fields}
