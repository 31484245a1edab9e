"""The cases of a whole model, on one device, and how often each runs in each step."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, fields
from itertools import product
from typing import Any

from runner.core.errors import UsageError
from runner.core.job import Occurrence
from runner.importers.models.parts import ModelPart, Parts
from runner.reading.case_spec import CaseSpec, Layer
from runner.reading.values import whole_number

# A case's name and fields, and how many calls of it make one call of its part.
Made = Iterator[tuple[str, dict[str, Any], int]]
ROWS = {"rope": "tokens", "moe_routing": "tokens"} | dict.fromkeys(("gemm", "scaled_gemm", "w4a16_gemm"), "m")
ALONG_SEQUENCES = ("causal_conv1d", "gated_delta_rule", "selective_scan")
LATENT = ("kv_lora_rank", "rope_dim")


@dataclass(frozen=True)
class Step:
    """One forward pass. Without a name, it only stands for a number of tokens."""

    name: str | None
    batch: int
    new: int  # tokens of each sequence
    context: int = 0
    page: int = 0


@dataclass(frozen=True)
class ModelWorkload:
    """The sizes that do not come from the model's config."""

    decode_batches: tuple[int, ...]
    decode_lengths: tuple[int, ...]
    block_sizes: tuple[int, ...]
    prefill_lengths: tuple[int, ...]
    tokens: tuple[int, ...]

    @classmethod
    def of(cls, given: Any) -> "ModelWorkload":
        names = [field.name for field in fields(cls)]
        has_every_name = isinstance(given, dict) and set(given) == set(names)
        if not has_every_name or not all(isinstance(each, list) for each in given.values()):
            raise UsageError(f"whole_model takes a list for each of {', '.join(names)}.")
        return cls(*(tuple(whole_number(name, value, 1) for value in given[name]) for name in names))

    def cases(self, model: str, found: Parts, longest: int | None) -> list[CaseSpec]:
        calls: dict[tuple[str, tuple[Any, ...]], Counter[Step]] = {}
        for part, step in product(found.parts, list(self._steps(longest))):
            for name, own, repeats in _cases_of(part, step):
                key = name, tuple(sorted((name, value) for name, value in own.items() if value is not None))
                calls.setdefault(key, Counter())[step] += repeats * (part.calls or 0)
        coverage = f"Not covered in {model}: {'; '.join(found.left_out)}." if found.left_out else None
        cases = []
        for (name, items), counts in calls.items():
            steps = tuple((step.name, count) for step, count in counts.items() if step.name and count)
            occurrence = Occurrence(next(iter(counts.values())) or None, steps, coverage)
            cases.append(CaseSpec(name, (Layer({"dtype": "bfloat16"} | dict(items), model),), occurrence=occurrence))
        first = {name: place for place, name in enumerate(dict.fromkeys(case.name for case in cases))}
        return sorted(cases, key=lambda case: (first[case.name], _rows_of(case)))

    def _steps(self, longest: int | None) -> Iterator[Step]:
        def within(lengths: tuple[int, ...]) -> list[int]:
            return list(dict.fromkeys(min(length, longest or length) for length in lengths))

        for batch, length, page in product(self.decode_batches, within(self.decode_lengths), self.block_sizes):
            pages = f", pages of {page}" if len(self.block_sizes) > 1 else ""
            yield Step(f"decode {batch}×{length}{pages}", batch, 1, length, page)
        for length in within(self.prefill_lengths):
            yield Step(f"prefill {length}", 1, length, length, self.block_sizes[0] if self.block_sizes else 16)
        yield from (Step(None, 1, tokens) for tokens in self.tokens)


def _rows_of(case: CaseSpec) -> int:
    return sum(case.layers[0].fields.get(name, 0) for name in ("m", "rows", "tokens"))


def _cases_of(part: ModelPart, step: Step) -> Made:
    own: dict[str, Any] = {"op": part.op} | part.fields
    if part.op in ("attention", "paged_mqa_logits", *ALONG_SEQUENCES) and not step.name:
        return
    if part.op == "attention":
        yield from (_compressed if "compress" in own else _attention)(dict(part.fields), step)
    elif part.op == "paged_mqa_logits":
        length = math.ceil(step.context / own.pop("compress", 1))
        sizes = {"next_n": min(step.new, length), "top_k": None}
        yield "indexer", own | _pages(step, length) | sizes, math.ceil(step.new / length)
    elif part.op in ALONG_SEQUENCES:
        yield part.name, own | {"batch": step.batch, "seq_len": step.new}, 1
    else:
        # A step needs the logits of each sequence's last token only.
        rows = math.ceil(part.rows * step.batch * (1 if part.name == "lm_head" and step.name else step.new))
        if part.op == "gemm":
            yield (
                part.name,
                own | {"m": rows} | ({"op": "grouped_gemm", "num_groups": part.experts} if part.experts else {}),
                1,
            )
        elif ROWS.get(part.op) == "m":  # no quantised op has groups, so each is a call
            groups = min(rows, part.experts) or 1
            yield (
                part.name,
                own | {"m": math.ceil(rows / groups), "batch_count": None},
                groups * own.get("batch_count", 1),
            )
        else:
            yield part.name, own | {ROWS.get(part.op, "rows"): rows}, 1


def _pages(step: Step, length: int) -> dict[str, Any]:
    return {"batch": step.batch, "context_len": length, "block_size": step.page}


def _attention(own: dict[str, Any], step: Step) -> Made:
    latent, window = {name: own.pop(name, None) for name in LATENT}, "_window" if own.get("window") else ""
    if str(step.name).startswith("prefill"):
        sizes = {"op": "attention", "batch": 1, "causal": True, "q_len": step.new, "kv_len": step.new}
        yield f"prefill{window}", own | sizes | {"kv_dtype": None}, 1
    elif latent["kv_lora_rank"]:  # this op also stores the new token
        yield "decode", {"op": "paged_mla", "num_heads": own["num_heads"]} | latent | _pages(step, step.context), 1
    else:
        op = "ragged_paged_attention" if window else "paged_decode"
        yield f"decode{window}", own | {"op": op} | _pages(step, step.context), 1
    if not latent["kv_lora_rank"]:
        sizes = {name: own.get(name) for name in ("num_kv_heads", "head_dim", "kv_dtype")}
        # One width for both caches, which moves as many bytes as two different ones.
        sizes["head_dim"] = (own["head_dim"] + (own.get("head_dim_v") or own["head_dim"])) // 2
        yield (
            "kv_cache_write",
            sizes | {"op": "kv_cache_write", "tokens": step.batch * step.new, "block_size": step.page},
            1,
        )


def _compressed(own: dict[str, Any], step: Step) -> Made:
    """DeepSeek-V4 attends to a window in every layer, and to compressed keys in most."""
    phase, ratio = str(step.name).split()[0], own["compress"]
    sizes = {"num_heads": own["num_heads"], "head_dim": own["head_dim"], "q_len": step.new}
    window = {"op": "dsv4_swa", "window": own["window"], "normalize": ratio == 1}
    yield f"{phase}_window", sizes | window | _pages(step, step.context), 1
    if ratio > 1:
        kind = "csa" if own["top_k"] else "hca"
        # These ops need a key for each query, so a prefill is taken in as many pieces as it is compressed.
        length = math.ceil(step.context / ratio)
        sizes |= {"op": f"dsv4_{kind}", "top_k": own["top_k"], "q_len": min(step.new, length)}
        yield f"{phase}_{kind}", sizes | _pages(step, length), math.ceil(step.new / length)
