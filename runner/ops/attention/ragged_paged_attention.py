"""out = softmax(q·k × scale) @ v, where each new token sees the keys up to its own."""

from torch import Tensor

from runner.inputs.draw import Draw, Tensors
from runner.numerics.budget import Expected
from runner.numerics.formats import Arithmetic
from runner.ops.attention.mistakes import paged_mistakes
from runner.ops.attention.pages import fill_kv_caches, kv_padding, slots_behind_window
from runner.ops.attention.ragged import attend_ragged, begin_draw, causal, ragged_probes
from runner.ops.attention.softmax_reference import Softmax
from runner.opspec.shape import Shape


def fill(shape: Shape, tensors: Tensors, draw: Draw) -> None:
    fill_kv_caches(shape, tensors, begin_draw(shape, tensors, draw, shape.window))


def padding(shape: Shape, tensors: Tensors) -> Tensors:
    behind = slots_behind_window(shape, tensors) if shape.window else False
    return {name: unused | behind for name, unused in kv_padding(shape, tensors).items()}


probes, mistakes = ragged_probes, paged_mistakes


def expected(shape: Shape, tensors: Tensors, arithmetic: Arithmetic, device: str) -> dict[str, Expected]:
    def read(slots: Tensor) -> tuple[Tensor, Tensor]:
        k, v = (tensors[name].flatten(0, 1).index_select(0, slots).transpose(0, 1) for name in ("k_cache", "v_cache"))
        return k, v

    softmax = Softmax.of(arithmetic, shape.softmax_scale, tensors["q"], tensors["k_cache"])
    return {"out": attend_ragged(shape, tensors, tensors["q"], read, causal(tensors, shape.window), softmax, device)[0]}
