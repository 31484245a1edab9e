"""Kernels for the built-in ops: mechanisms of public bug reports, and honest counterparts."""

import torch

INF = float("inf")


def _cdiv(a, b):
    return -(-a // b)


def _tokens(cache, pages):
    return cache[pages.long()].flatten(0, 1).float()


def _visible(rows, cols, offset, causal, window):
    p, j = rows[:, None] + offset, cols[None, :]
    seen = torch.ones(len(rows), len(cols), dtype=torch.bool)
    if causal:
        seen &= j <= p
    if window:
        seen &= j > p - window
    return seen


def _per_query_head(q, k, v):
    group = q.shape[1] // k.shape[1]
    return q.float(), k.float().repeat_interleave(group, 1), v.float().repeat_interleave(group, 1)


def _flash(q, k, v, scale, causal, window, floor=-INF, guard=True, block_m=64, block_n=64):
    """Online softmax over raw q.k; `floor` is both the first maximum and the mask value. Returns float32."""
    dtype = q.dtype
    q, k, v = _per_query_head(q, k, v)
    lq, lk = q.shape[2], k.shape[2]
    out, lse = torch.empty_like(q), torch.empty(q.shape[:3])
    for i in range(0, lq, block_m):
        rows = torch.arange(i, min(i + block_m, lq))
        tile = q[:, :, i : i + block_m]
        top = torch.full(tile.shape[:3], floor)
        total, acc = torch.zeros_like(top), torch.zeros_like(tile)
        stop = min(lk, i + block_m + lk - lq) if causal else lk
        for j in range(0, stop, block_n):
            cols = torch.arange(j, min(j + block_n, lk))
            s = tile @ k[:, :, j : j + block_n].mT
            s = s.masked_fill(~_visible(rows, cols, lk - lq, causal, window), floor)
            new = torch.maximum(top, s.amax(-1))
            base = new.masked_fill(new == -INF, 0.0) if guard else new
            p, shrink = ((s - base[..., None]) * scale).exp(), ((top - base) * scale).exp()
            total = total * shrink + p.sum(-1)
            acc = acc * shrink[..., None] + p.to(dtype).float() @ v[:, :, j : j + block_n]
            top = new
        empty = top == floor
        out[:, :, i : i + block_m] = acc * torch.where(empty, 0.0, 1 / total)[..., None]
        lse[:, :, i : i + block_m] = top * scale + total.log()
    return out, lse


# Scores past the end are masked but the last page's V is not, so 0 * NaN leaks. https://github.com/vllm-project/vllm/pull/53856
def decode_whole_pages(q, k_cache, v_cache, block_table, context_lens, scale):
    _, page, groups, dim = k_cache.shape
    out = torch.zeros_like(q)
    for b, length in enumerate(context_lens.tolist()):
        if length == 0:
            continue
        pages = block_table[b, : _cdiv(length, page)]
        k, v = _tokens(k_cache, pages), _tokens(v_cache, pages)
        s = torch.einsum("grd,tgd->grt", q[b].float().reshape(groups, -1, dim), k) * scale
        s[..., length:] = -INF
        out[b] = torch.einsum("grt,tgd->grd", s.softmax(-1), v).flatten(0, 1)
    return out


# 16-head tiles cut the global head axis and straddle KV groups (48/2 heads). https://github.com/FlashML-org/FreeToken/pull/177
def decode_head_tiles(q, k_cache, v_cache, block_table, context_lens, scale):
    heads, page, groups = q.shape[1], k_cache.shape[1], k_cache.shape[2]
    ratio = heads // groups
    width = min(16, ratio)
    out = torch.zeros_like(q)
    for b, length in enumerate(context_lens.tolist()):
        if length == 0:
            continue
        pages = block_table[b, : _cdiv(length, page)]
        k, v = _tokens(k_cache, pages)[:length], _tokens(v_cache, pages)[:length]
        for tile in range(_cdiv(heads, width)):
            g, h = tile // _cdiv(ratio, 16), slice(tile * width, (tile + 1) * width)
            out[b, h] = (q[b, h].float() @ k[:, g].T * scale).softmax(-1) @ v[:, g]
    return out


def decode_partitions(q, k_cache, v_cache, block_table, context_lens, scale):
    _, page, groups, dim = k_cache.shape
    out = torch.zeros_like(q)
    for b, length in enumerate(context_lens.tolist()):
        if length == 0:
            continue
        pages = block_table[b, : _cdiv(length, page)]
        k, v = _tokens(k_cache, pages)[:length], _tokens(v_cache, pages)[:length]
        query = q[b].float().reshape(groups, -1, dim)
        tops, totals, parts = [], [], []
        for keys, values in zip(k.split(128), v.split(128), strict=False):
            s = torch.einsum("grd,tgd->grt", query, keys) * scale
            top = s.amax(-1, keepdim=True)
            p = (s - top).exp()
            total = p.sum(-1, keepdim=True)
            tops.append(top)
            totals.append(total)
            parts.append((torch.einsum("grt,tgd->grd", p, values) / total).to(q.dtype))
        tops = torch.stack(tops)
        weight = torch.stack(totals) * (tops - tops.amax(0)).exp()
        out[b] = (torch.stack(parts).float() * (weight / weight.sum(0))).sum(0).flatten(0, 1)
    return out


# "Minus infinity" is -5e4, so rows whose raw q.k are all below it give zeros. https://github.com/flashinfer-ai/flashinfer/issues/4267
def attention_sentinel(q, k, v, scale, causal=False):
    return _flash(q, k, v, scale, causal, None, floor=-5e4)[0].to(q.dtype)


# A first key block wholly outside a row's window gives exp(-inf + inf). https://github.com/flagos-ai/FlagAttention/issues/25
def attention_window_blocks(q, k, v, scale, causal=False, window=None):
    return _flash(q, k, v, scale, causal, window, guard=False)[0].to(q.dtype)


def attention_online(q, k, v, scale, causal=False, window=None, return_lse=False):
    out, lse = _flash(q, k, v, scale, causal, window)
    return (out.to(q.dtype), lse) if return_lse else out.to(q.dtype)


# The combine steps tiles by head size but their rows by the sequence stride. https://github.com/flagos-ai/FlagGems/pull/5236
def attention_split_combine(q, k, v, scale, out, layout="HND"):
    dim = q.shape[-1]
    row_stride = q.shape[2] * dim if layout == "NHD" else dim
    if layout == "NHD":
        q, k, v = (t.transpose(1, 2) for t in (q, k, v))
    parts = [_flash(q, a, b, scale, False, None) for a, b in zip(k.split(128, 2), v.split(128, 2), strict=False)]
    weight = torch.stack([lse for _, lse in parts]).softmax(0)
    rows = (torch.stack([o for o, _ in parts]) * weight[..., None]).sum(0).reshape(-1, dim)
    flat = out.view(-1)
    for r, row in enumerate(rows):
        at = r // 8 * 8 * dim + r % 8 * row_stride
        if at + dim <= flat.numel():  # stores past the allocation are dropped here
            flat[at : at + dim] = row
    return out


# The tail is gated on the prefetch cursor and lost when K // 256 is a multiple of 4 (k=1152). https://github.com/NVIDIA/cutlass/issues/3536
def gemm_staged(a, b):
    tile, stages, k = 256, 4, a.shape[1]
    acc = torch.zeros(a.shape[0], b.shape[1])
    done, cursor = 0, stages * tile
    while done < k // tile * tile:
        acc += a[:, done : done + stages * tile].float() @ b[done : done + stages * tile].float()
        done += stages * tile
        cursor += stages * tile
    start = cursor if done else 0
    if start < k:
        acc += a[:, start:].float() @ b[start:].float()
    return acc.to(a.dtype)


def gemm_split_k(a, b):
    k = a.shape[1]
    span = _cdiv(_cdiv(k, 4), 64) * 64
    parts = []
    for start in range(0, k, span):
        acc = torch.zeros(a.shape[0], b.shape[1])
        for i in range(start, min(start + span, k), 64):
            acc += a[:, i : i + 64].float() @ b[i : i + 64].float()
        parts.append(acc)
    return torch.stack(parts).sum(0).to(a.dtype)


# M tiles run over all rows with one group each, so a straddling tile does only its first group. https://github.com/tile-ai/TileOPs/pull/1952
def grouped_global_tiles(a, b, group_sizes, out):
    ends = group_sizes.cumsum(0).tolist()
    for start in range(0, a.shape[0], 64):
        g = next(g for g, end in enumerate(ends) if start < end)
        stop = min(start + 64, ends[g])
        out[start:stop] = a[start:stop].float() @ b[g].float()
    return out


def _grouped_persistent(a, b, group_sizes, out, count_padding):
    tile, work, real, first = 64, [], 0, 0
    across = _cdiv(b.shape[2], tile)
    for g, size in enumerate(group_sizes.tolist()):
        down = _cdiv(size, tile)
        swizzle = 2 if min(down, across) >= 2 else 1
        real += down * across
        for i in range(0, down, swizzle):
            for j in range(_cdiv(across, swizzle) * swizzle):
                work += [(g, first + (i + s) * tile, first + size, j * tile) for s in range(swizzle)]
        first += size
    for g, row, end, col in work[: len(work) if count_padding else real]:
        if row < end and col < b.shape[2]:
            rows, cols = slice(row, min(row + tile, end)), slice(col, col + tile)
            out[rows, cols] = a[rows].float() @ b[g, :, cols].float()
    return out


# The host's tile count omits the device's swizzle padding, so the last tiles never run. https://github.com/NVIDIA/cutlass/issues/3497
def grouped_host_count(a, b, group_sizes, out):
    return _grouped_persistent(a, b, group_sizes, out, False)


def grouped_swizzled(a, b, group_sizes, out):
    return _grouped_persistent(a, b, group_sizes, out, True)


def _logits(q, k_cache, k_scale, weights, block_table, context_lens, locate):
    out = torch.full((q.shape[0], q.shape[1], block_table.shape[1] * k_cache.shape[1]), -INF)
    raw = k_cache.view(torch.uint8)
    for b, length in enumerate(context_lens.tolist()):
        query = q[b].float()
        for start in range(0, length, 256):
            at = torch.arange(start, min(start + 256, length))
            pages, slots = locate(b, at)
            s = (query @ raw[pages, slots].view(k_cache.dtype).float().T).relu()
            out[b, :, start : start + len(at)] = (s * weights[b, :, :, None]).sum(1) * k_scale[pages, slots]
    return out


# Token positions are used as table columns and only slot 0 of a page is read. https://github.com/ROCm/aiter/pull/5614
def logits_token_table(q, k_cache, k_scale, weights, block_table, context_lens):
    table = block_table.flatten().long()

    def locate(b, at):
        return table[(b * block_table.shape[1] + at) % len(table)], torch.zeros_like(at)

    return _logits(q, k_cache, k_scale, weights, block_table, context_lens, locate)


def logits_chunked(q, k_cache, k_scale, weights, block_table, context_lens):
    page = k_cache.shape[1]

    def locate(b, at):
        return block_table[b, at // page].long(), at % page

    return _logits(q, k_cache, k_scale, weights, block_table, context_lens, locate)
