from runner.inputs.draw import Draw, Inputs, Tensors
from runner.ops.common.pages import fill_kv_caches, kv_padding
from runner.ops.common.ragged import begin_draw, ragged_probes
from runner.ops.common.softmax_probes import without_scale
from runner.ops.ragged_paged_attention.shape import RaggedPagedAttention


def fill(shape: RaggedPagedAttention, tensors: Tensors, draw: Draw) -> None:
    fill_kv_caches(shape, tensors, begin_draw(shape, tensors, draw, shape.window))


INPUTS = Inputs(ragged_probes, fill, mirrored=("q", "k_cache", "v_cache"), padding=kv_padding, mistakes=without_scale)
