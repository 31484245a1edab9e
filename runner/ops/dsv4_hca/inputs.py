from runner.inputs.draw import Draw, Inputs, Tensors
from runner.ops.common.latent import fill_latent, fill_merged, latent_probes
from runner.ops.common.packed_caches import split_bytes, split_sign_bits
from runner.ops.common.pages import unused_slots
from runner.ops.common.ragged import begin_draw, places
from runner.ops.dsv4_hca.shape import HeavilyCompressed


def fill(shape: HeavilyCompressed, tensors: Tensors, draw: Draw) -> None:
    recipe = begin_draw(shape, tensors, draw)
    fill_latent(shape, tensors, recipe, lambda rows: {"kv_cache": split_bytes(rows)})
    counts = places(tensors)[1] + 1
    if draw.number % 2:  # in the model a token sees far fewer rows than its position, and at first none
        counts[1::2] = draw.randint(0, 2**31, len(counts) // 2) % (counts[1::2] + 1)
        counts[3::8] = 0
    tensors["lens_to_attend"].copy_(counts)
    fill_merged(tensors, recipe, counts)


INPUTS = Inputs(
    latent_probes,
    fill,
    mirrored=("q", "kv_cache", "window_acc"),
    sign_bits=lambda shape: {"kv_cache": split_sign_bits(shape.head_dim)},
    padding=lambda shape, tensors: {"kv_cache": unused_slots(shape, tensors)},
)
