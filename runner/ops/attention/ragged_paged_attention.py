"""out = softmax(q·k × scale) @ v, where each new token sees the keys up to its own.

Each sequence brings q_len new tokens, which are the last of its context_len. All of them lie end to end, and sequence
b has those from cu_q_lens[b] up to cu_q_lens[b + 1]. A token at position p sees the keys j ≤ p.
"""

from torch import Tensor

from runner.numerics.budget import Expected
from runner.numerics.formats import Arithmetic
from runner.ops.attention.mistakes import paged_mistakes
from runner.ops.attention.options import dequantised, option_probes, softmax_of
from runner.ops.attention.pages import fill_kv_caches, kv_padding
from runner.ops.attention.ragged import attend_ragged, begin_draw, causal, ragged_probes
from runner.ops.attention.softmax_reference import stalled_denominator
from runner.ops.builders.hand_derived import HandDefinition
from runner.ops.draw import Draw, Probe, Tensors
from runner.opspec.shape import Shape


def fill(shape: Shape, tensors: Tensors, draw: Draw) -> None:
    fill_kv_caches(shape, tensors, begin_draw(shape, tensors, draw, shape.window))


def probes(shape: Shape, arithmetic: Arithmetic, blended: bool) -> list[Probe]:
    return ragged_probes(shape, arithmetic, blended) + option_probes(shape, blended)


def expected(shape: Shape, tensors: Tensors, arithmetic: Arithmetic, device: str) -> dict[str, Expected]:
    def read(slots: Tensor) -> tuple[Tensor, Tensor]:
        rows = {name: tensors[name].flatten(0, 1).index_select(0, slots) for name in ("k_cache", "v_cache")}
        k, v = (dequantised(each, tensors, name).transpose(0, 1) for name, each in rows.items())
        return k, v

    softmax = softmax_of(shape, tensors, arithmetic, "k_cache")
    return {"out": attend_ragged(shape, tensors, tensors["q"], read, causal(tensors, shape.window), softmax, device)[0]}


DEFINITION = HandDefinition(
    probes=probes,
    fill=fill,
    expected=expected,
    padding=kv_padding,
    mistakes=paged_mistakes,
    gain_slack=stalled_denominator,
)
