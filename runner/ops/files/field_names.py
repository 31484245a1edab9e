"""The names that other tools and spreadsheets give to a case's fields."""

import re
from functools import cache, lru_cache

from runner.core.errors import UsageError

Names = tuple[str, ...]

_LENGTHS = ("kv_seq", "kv_seq_len", "kv_seqlen", "seqlen_k", "seq_len", "seqlen", "context_length")
OTHER_NAMES = {
    "name": ("case_name",),
    "dtype": ("data_type", "input_dtype"),
    "out_dtype": ("output_dtype",),
    "batch": ("batch_size", "bs", "b"),
    "num_heads": ("heads", "head_num", "q_head_num", "num_q_heads", "num_qo_heads", "num_attention_heads", "nheads"),
    "num_kv_heads": ("kv_heads", "kv_head_num", "num_key_value_heads", "nheads_k"),
    "head_dim": ("head_size",),
    "block_size": ("page_size", "bs"),
    "num_blocks": ("num_pages",),
    "context_len": ("context_lens", *_LENGTHS),
    "kv_len": _LENGTHS,
    "q_len": ("qo_len", "q_seq", "q_seq_len", "query_len", "seqlen_q", "seq_len", "seqlen"),
    "causal": ("is_causal",),
    "window": ("sliding_window",),
    "scale": ("sm_scale", "softmax_scale", "scale_value"),
    "num_groups": ("num_experts", "groups", "g"),
    "batch_count": ("b",),
    "tokens": ("token", "num_tokens"),
    "hidden": ("model_dim", "hidden_size"),
    "intermediate": ("inter_dim", "intermediate_size"),
    "num_experts": ("expert", "experts"),
    "width": ("hidden_size", "cols"),
    "vocab": ("vocab_size",),
    "transpose_b": ("trans_b",),
}

# A case file may use either name. On the command line, each name sets only the ops that have that field.
COUNTERPARTS = {"kv_len": "context_len", "context_len": "kv_len", "batch": "batch_count"}


@lru_cache(4096, typed=True)
def squeezed(name: object) -> str:
    """The name in lower case, without spaces and punctuation."""
    return re.sub(r"[\W_]", "", str(name).strip().lower().removeprefix("case.").removeprefix("shape."))


@cache
def meanings(written: object, valid: Names) -> list[str]:
    if written in valid:  # a case may have both n and N
        return [str(written)]
    name = squeezed(written)
    own = [field for field in valid if squeezed(field) == name]
    return own or [field for field in valid if name in map(squeezed, OTHER_NAMES.get(field, ()))]


def field_meant(written: object, valid: Names, of_one_op: bool = False) -> str | None:
    found = meanings(written, valid)
    if of_one_op and not found:
        found = [COUNTERPARTS[name] for name in meanings(written, tuple(COUNTERPARTS)) if COUNTERPARTS[name] in valid]
    if len(found) > 1:
        raise UsageError(f"'{written}' could mean {' or '.join(found)}: use one of those names.")
    return found[0] if found else None
