from runner.inputs.draw import Draw, Inputs, Probe, Tensors
from runner.numerics.formats import Arithmetic
from runner.ops.common.pages import fill_kv_caches, fill_page_table, kv_padding
from runner.ops.common.softmax_probes import Recipe, softmax_probes, without_scale
from runner.ops.paged_decode.shape import PagedDecode


def probes(shape: PagedDecode, arithmetic: Arithmetic, blended: bool) -> list[Probe]:
    return softmax_probes(shape, shape.longest, arithmetic, blended)


def fill(shape: PagedDecode, tensors: Tensors, draw: Draw) -> None:
    fill_page_table(shape, tensors, draw)
    fill_kv_caches(shape, tensors, Recipe(shape, shape.batch * shape.num_heads, shape.longest, draw))


INPUTS = Inputs(probes, fill, mirrored=("q", "k_cache", "v_cache"), padding=kv_padding, mistakes=without_scale)
