from runner.inputs.draw import Draw, Inputs, Tensors
from runner.ops.common.latent import fill_latent, fill_merged, latent_probes
from runner.ops.common.packed_caches import join_bytes, split_bytes, split_sign_bits
from runner.ops.common.ragged import begin_draw, new_slots, places, slots_before_update
from runner.ops.dsv4_swa.shape import SlidingWindow


def fill(shape: SlidingWindow, tensors: Tensors, draw: Draw) -> None:
    recipe = begin_draw(shape, tensors, draw, shape.window)
    fill_latent(shape, tensors, recipe, lambda rows: {"kv_cache": split_bytes(rows)})
    tensors["new_kv"].copy_(join_bytes(tensors["kv_cache"][new_slots(shape, tensors)]))
    if shape.normalize:
        fill_merged(tensors, recipe, (places(tensors)[1] + 1).clamp(max=shape.window))


INPUTS = Inputs(
    latent_probes,
    fill,
    mirrored=("q", "new_kv", "kv_cache"),
    sign_bits=lambda shape: {"kv_cache": split_sign_bits(shape.head_dim)},
    padding=lambda shape, tensors: {"kv_cache": slots_before_update(shape, tensors)},
    update=lambda shape, tensors: (new_slots(shape, tensors), split_bytes(tensors["new_kv"])),
)
