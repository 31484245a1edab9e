"""What attention gives under the mistakes that kernels usually make. They serve only to explain a failure."""

from collections.abc import Iterator

import torch
from torch import Tensor

from runner.ops.attention.options import option_mistakes
from runner.ops.attention.ragged import places
from runner.ops.builders.shared import ShapeMistake
from runner.ops.draw import Tensors
from runner.opspec.shape import Shape

MOST_ELEMENTS = 2**23
TILES = (16, 32, 64, 128, 256)


def usual_mistakes(
    q: Tensor, k: Tensor, v: Tensor, visible: Tensor, bias: Tensor | float, scale: float
) -> Iterator[tuple[str, Tensor]]:
    """q is [B, H, R, D], k and v are [B, G, n, D], and `visible` broadcasts to [B, H, R, n]."""
    heads, groups = torch.arange(q.shape[1]), k.shape[1]
    own = heads // (len(heads) // groups)

    def attend(mask: Tensor = visible, read: Tensor = own, tile: int | None = None) -> Tensor:
        scores = (q.float() @ k[:, read].float().mT * scale + bias).masked_fill(~mask, -torch.inf)
        weights = scores.softmax(-1)
        if tile:  # each tile's sum stays relative to the maximum so far
            ends = (torch.arange(k.shape[2]) // tile * tile + tile - 1).clamp(max=k.shape[2] - 1)
            weights = weights * (scores.amax(-1, keepdim=True) - scores.cummax(-1).values[..., ends]).exp()
        return weights.nan_to_num(0, 0) @ v[:, read].float()

    earlier, later = (torch.nn.functional.pad(visible, sides) for sides in ((-1, 1), (1, -1)))
    yield "one key too many at the end", attend(visible | later)
    yield "the last key left out", attend(visible & earlier)
    yield "one key too many at the start of the window", attend(visible | earlier)
    yield "the first key left out", attend(visible & later)
    if groups > 1:
        yield "KV head h % num_kv_heads, where h // (heads per group) is right", attend(read=heads % groups)
        yield "KV head 0 for every query head", attend(read=heads * 0)
    for tile in (tile for tile in TILES if tile < k.shape[2]):
        yield f"an accumulator that is not rescaled when the maximum rises, in tiles of {tile} keys", attend(tile=tile)


def paged_mistakes(shape: Shape, tensors: Tensors) -> Iterator[ShapeMistake]:
    """Gives the usual mistakes, with each query as a sequence of its own. One key too many is the next slot."""
    yield from option_mistakes(shape, tensors)
    q, lengths = tensors["q"], tensors["context_lens"]
    keys = torch.arange(int(lengths.max()) + 1)
    if shape.has_options or not 0 < q.numel() * len(keys) <= MOST_ELEMENTS:
        return
    sequences, last = places(tensors) if "cu_q_lens" in tensors else (torch.arange(len(q)), lengths - 1)
    pages = tensors["block_table"][:, (keys // shape.block_size).clamp(max=shape.table_width - 1)].long()
    k, v = (tensors[name][pages, keys % shape.block_size][sequences].transpose(1, 2) for name in ("k_cache", "v_cache"))
    behind = last[:, None, None, None] - keys
    visible = (behind >= 0) & (behind < (shape.values.get("window") or len(keys)))
    for words, out in usual_mistakes(q[:, :, None], k, v, visible, 0.0, shape.softmax_scale):
        yield words, None, {"out": out[:, :, 0]}
