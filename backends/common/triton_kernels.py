"""Our Triton kernels. Import this only once the interpreter has been turned on or off."""

import triton
import triton.language as tl


@triton.jit
def decode_split(
    q: tl.tensor,
    k_cache: tl.tensor,
    v_cache: tl.tensor,
    block_table: tl.tensor,
    context_lens: tl.tensor,
    part_sums: tl.tensor,
    part_tops: tl.tensor,
    part_totals: tl.tensor,
    scale: tl.tensor,
    table_width: tl.tensor,
    split_len: tl.tensor,
    GROUPS: tl.constexpr,
    GROUP: tl.constexpr,
    HEAD_DIM: tl.constexpr,
    PAGE: tl.constexpr,
    ROWS: tl.constexpr,
    CHANNELS: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    """One split of one KV head of one sequence: its unnormalised sum, largest score and total weight."""
    # The long axis of the grid comes first, as the others are limited to 65,535.
    lane, split = tl.program_id(0).to(tl.int64), tl.program_id(1)
    sequence, kv_head = lane // GROUPS, lane % GROUPS
    rows, channels = tl.arange(0, ROWS), tl.arange(0, CHANNELS)
    heads = lane * GROUP + rows
    in_head = (rows < GROUP)[:, None] & (channels < HEAD_DIM)[None, :]
    query = tl.load(q + heads[:, None] * HEAD_DIM + channels[None, :], in_head, 0.0)

    start = split * split_len
    end = tl.minimum(start + split_len, tl.load(context_lens + sequence))
    top = tl.full([ROWS], float("-inf"), tl.float32)
    total = tl.zeros([ROWS], tl.float32)
    weighted = tl.zeros([ROWS, CHANNELS], tl.float32)
    for first in range(start, end, TILE):
        keys = first + tl.arange(0, TILE)
        live = keys < end
        pages = tl.load(block_table + sequence * table_width + keys // PAGE, live, 0).to(tl.int64)
        offsets = (((pages * PAGE + keys % PAGE) * GROUPS + kv_head) * HEAD_DIM)[:, None] + channels[None, :]
        in_cache = live[:, None] & (channels < HEAD_DIM)[None, :]
        k = tl.load(k_cache + offsets, in_cache, 0.0)
        v = tl.load(v_cache + offsets, in_cache, 0.0)
        scores = tl.where(live[None, :], tl.dot(query, tl.trans(k), input_precision="ieee") * scale, float("-inf"))
        new_top = tl.maximum(top, tl.max(scores, 1))
        shrink = tl.exp(top - new_top)
        weights = tl.exp(scores - new_top[:, None])
        total = total * shrink + tl.sum(weights, 1)
        weighted = tl.dot(weights.to(query.dtype), v, weighted * shrink[:, None], input_precision="ieee")
        top = new_top

    parts = heads * tl.num_programs(1) + split
    tl.store(part_sums + parts[:, None] * HEAD_DIM + channels[None, :], weighted, in_head)
    tl.store(part_tops + parts, top, rows < GROUP)
    tl.store(part_totals + parts, total, rows < GROUP)


@triton.jit
def decode_merge(
    part_sums: tl.tensor,
    part_tops: tl.tensor,
    part_totals: tl.tensor,
    out: tl.tensor,
    head_count: tl.tensor,
    splits: tl.tensor,
    HEAD_DIM: tl.constexpr,
    ROWS: tl.constexpr,
    CHANNELS: tl.constexpr,
) -> None:
    """Joins the splits of ROWS heads. An empty split gets zero weight, and an empty sequence gives zeros."""
    heads, channels = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS), tl.arange(0, CHANNELS)
    in_head = (heads < head_count)[:, None] & (channels < HEAD_DIM)[None, :]
    top = tl.full([ROWS], float("-inf"), tl.float32)
    total = tl.zeros([ROWS], tl.float32)
    weighted = tl.zeros([ROWS, CHANNELS], tl.float32)
    for split in range(splits):
        parts = heads * splits + split
        part_top = tl.load(part_tops + parts, heads < head_count, 0.0)
        new_top = tl.maximum(top, part_top)
        base = tl.where(new_top == float("-inf"), 0.0, new_top)
        shrink, share = tl.exp(top - base), tl.exp(part_top - base)
        total = total * shrink + tl.load(part_totals + parts, heads < head_count, 0.0) * share
        part = tl.load(part_sums + parts[:, None] * HEAD_DIM + channels[None, :], in_head, 0.0)
        weighted = weighted * shrink[:, None] + part * share[:, None]
        top = new_top
    result = weighted / tl.where(total == 0, 1.0, total)[:, None]
    tl.store(out + heads[:, None] * HEAD_DIM + channels[None, :], result.to(out.dtype.element_ty), in_head)


@triton.jit
def _as_float16(codes: tl.tensor) -> tl.tensor:
    """e4m3 from its int8 code, exactly. GPUs before sm89 have no such type."""
    return ((codes.to(tl.int16) << 7) & -0x4001).to(tl.float16, bitcast=True) * 256.0


@triton.jit
def mqa_logits(
    q: tl.tensor,
    k_cache: tl.tensor,
    k_scale: tl.tensor,
    weights: tl.tensor,
    block_table: tl.tensor,
    context_lens: tl.tensor,
    schedule: tl.tensor,
    out: tl.tensor,
    batch: tl.tensor,
    table_width: tl.tensor,
    NEXT_N: tl.constexpr,
    HEADS: tl.constexpr,
    HEAD_DIM: tl.constexpr,
    PAGE: tl.constexpr,
    ROWS: tl.constexpr,
    CHANNELS: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    """One processor's share of the schedule. A segment is TILE keys."""
    entry = schedule + tl.program_id(0) * 2
    first_row, first_segment = tl.load(entry), tl.load(entry + 1)
    last_row, end_segment = tl.load(entry + 2), tl.load(entry + 3)
    heads, channels = tl.arange(0, ROWS), tl.arange(0, CHANNELS)
    in_head = (heads < HEADS)[:, None] & (channels < HEAD_DIM)[None, :]
    for row in range(first_row, tl.minimum(last_row + 1, batch)):
        sequence = tl.cast(row, tl.int64)
        length = tl.load(context_lens + sequence)
        start = tl.where(row == first_row, first_segment * TILE, 0)
        end = tl.where(row == last_row, end_segment * TILE, length)
        for first in range(start, end, TILE):
            keys = first + tl.arange(0, TILE)
            live = keys < length
            pages = tl.load(block_table + sequence * table_width + keys // PAGE, live, 0).to(tl.int64)
            slots = pages * PAGE + keys % PAGE
            in_cache = live[None, :] & (channels < HEAD_DIM)[:, None]
            k = _as_float16(tl.load(k_cache + slots[None, :] * HEAD_DIM + channels[:, None], in_cache, 0))
            scales = tl.load(k_scale + slots, live, 0.0)
            for token in range(NEXT_N):
                at = sequence * NEXT_N + token
                codes = tl.load(q + (at * HEADS + heads)[:, None] * HEAD_DIM + channels[None, :], in_head, 0)
                query = _as_float16(codes)
                weight = tl.load(weights + at * HEADS + heads, heads < HEADS, 0.0)
                logits = tl.sum(tl.maximum(tl.dot(query, k), 0.0) * weight[:, None], 0) * scales
                tl.store(out + at * table_width * PAGE + keys, logits.to(out.dtype.element_ty), live)
