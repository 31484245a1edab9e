"""A tiler with the interface and the workspace formula of the first upstream revision."""

import struct

import torch


def make_pa_nd_decode_tiling(
    batch, kv_seq_lens, num_heads, kv_heads, head_dim, head_dim_v, num_blocks, block_size, max_blocks_per_query,
    scale, block_dim, device="npu", dtype=torch.float16,
):  # fmt: skip
    pages = -(-max(kv_seq_lens) // block_size)
    pages_a_split = -(-pages // block_dim) if max(kv_seq_lens) >= 256 * block_dim else pages
    splits = -(-pages // pages_a_split)
    words = [0] * (44 + 17 * batch)
    scale_bits = struct.unpack("i", struct.pack("f", scale))[0]
    words[:8] = batch, num_heads, head_dim, num_blocks, block_size, max_blocks_per_query, scale_bits, kv_heads
    words[16] = 128 * (head_dim == 256 and block_size >= 128) + 16 * (splits > 1) + (dtype != torch.float16)
    words[23:25] = pages_a_split * block_size, splits
    words[45::17] = kv_seq_lens
    return torch.tensor(words, dtype=torch.int32, device=device), block_dim


def workspace_sizes(batch, num_heads, head_dim, head_dim_v, block_dim):
    partials = int(0.8 * block_dim) * block_dim * num_heads
    widened = 1024 * block_dim * num_heads * head_dim
    fixed = {"s": 262144, "p": 131072, "o_tmp": 524288, "go": 262144}
    by_shape = {"o_core_tmp": 4 * partials * head_dim, "l": 4 * partials, "k16": widened, "v16": widened}
    return {name: size * block_dim for name, size in fixed.items()} | by_shape
