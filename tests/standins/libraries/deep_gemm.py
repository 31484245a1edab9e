"""A stand-in for DeepGEMM: its argument checks by release and GPU, its page format, and its scheduler's overrun."""

import os
from itertools import accumulate

import torch

from tests.standins.tensors import host, need, on_device

__version__ = os.environ.get("STAND_IN_RELEASE", "2.6.1")
RELEASE = tuple(map(int, __version__.split(".")[:2]))
SM100 = os.environ.get("STAND_IN_SM") == "100"
BY_TOKEN = SM100 and RELEASE >= (2, 6)
PAGES = {"90": ((64,), (32, 64)), "100": ((32, 64), (32, 64, 128)), "120": ((), (64,))}  # before 2.8, and from it


def _assert(condition, what):
    need(condition, f"Assertion error (stand-in): {what}")


def get_num_sms():
    return 132


def get_mk_alignment_for_contiguous_layout():
    return 128


def _lengths(context_lens, next_n=1):
    [lengths] = host(context_lens)
    _assert(lengths.dtype == torch.int32, "context_lens.scalar_type() == kInt")
    _assert(lengths.dim() in ((1,) if RELEASE < (2, 2) else (1, 2) if RELEASE < (2, 4) else (2,)), "context_lens.dim()")
    return lengths if lengths.dim() == 2 else lengths[:, None] + torch.arange(1 - next_n, 1)


def get_paged_mqa_logits_metadata(context_lens, block_kv, num_sms, indices=None):
    lengths = _lengths(context_lens)
    _assert(block_kv in PAGES[os.environ.get("STAND_IN_SM", "90")][RELEASE >= (2, 8)], "block_kv")
    batch, weight = len(lengths), lengths.shape[1] if BY_TOKEN else 1
    segments = [-(-length // 256) for length in lengths[:, -1].tolist()]
    # The prefix sums lie in a whole number of warps' slots.
    slots = list(accumulate(segments + [0] * (-batch % 32)))
    share, extra = divmod(slots[-1] * weight, num_sms)
    rows = []
    for sm in range(num_sms):
        start = (sm * share + (min(sm, extra) if SM100 else max(0, sm - (num_sms - extra)))) // weight
        row = next((row for row in range(batch) if slots[row] > start), batch)
        if row == len(slots) and not BY_TOKEN and RELEASE >= (2, 4):
            torch.cuda.fault("CUDA error: an illegal memory access was encountered")
        rows.append((row * weight, start - (slots[row - 1] if row else 0)))
    rows.append((batch * weight, 0))
    if os.environ.get("STAND_IN_DROPS_A_SEGMENT"):
        rows = [max(row, (0, 1)) for row in rows]
    return on_device(torch.tensor(rows, dtype=torch.int32))


def fp8_paged_mqa_logits(
    q, kv_cache, weights, context_lens, block_table, schedule_meta, max_context_len, clean_logits=False
):
    q, cache, weights, table, schedule = host(q, kv_cache, weights, block_table, schedule_meta)
    (batch, next_n, heads, dim), page = q.shape, cache.shape[1]
    lengths = _lengths(context_lens, next_n)
    _assert(not os.environ.get("STAND_IN_DROPS_A_SEGMENT"), "launched on a broken schedule")
    _assert(not clean_logits or context_lens.dim() == 1, "not is_context_lens_2d")
    _assert(next_n in (1, 2) or BY_TOKEN, "next_n == 1 or next_n == 2")
    _assert(heads in ((8, 16, 32, 64) if SM100 else (32, 64)) and dim in (32, 64, 128), "num_heads, head_dim")
    _assert(
        q.dtype == torch.float8_e4m3fn and cache.dtype == torch.uint8 and cache.shape[2:] == (1, dim + 4), "formats"
    )
    _assert(weights.shape == (batch * next_n, heads) and weights.dtype == torch.float32, "weights")
    _assert(lengths.shape == (batch, next_n) and len(table) == batch and schedule.shape == (133, 2), "shapes")

    flat = cache.flatten(1)
    keys = flat[:, : page * dim].view(torch.float8_e4m3fn).float().view(-1, page, dim)
    scales = flat[:, page * dim :].contiguous().view(torch.float32)
    logits = torch.full((batch * next_n, -(-max_context_len // 256) * 256), torch.nan)
    for row, length in enumerate(lengths.flatten().clamp(min=0).tolist()):
        pages = table[row // next_n].long()
        scores = q.flatten(0, 1)[row].float() @ keys[pages].flatten(0, 1)[:length].T
        logits[row, :length] = weights[row] @ scores.relu() * scales[pages].flatten()[:length]
    return on_device(logits)[:, :max_context_len]


def _bf16(matrix):
    [matrix] = host(matrix)
    _assert(matrix.dtype == torch.bfloat16 and matrix.shape[-1] % 8 == 0, "bf16, K-major, aligned")
    return matrix.float()


def transform_sf_into_required_layout(sf, mn, k, recipe, num_groups=None, is_sfa=None):
    _assert(is_sfa is not None and (num_groups is None) == (sf.dim() == 2), "is_sfa, num_groups")
    _assert(sf.shape[-2:] == (-(-mn // recipe[0 if is_sfa else 1]), -(-k // recipe[2])), "check_sf_layout")
    sf.is_in_layout = True
    return sf


def _fp8(operand, block_rows):
    _assert(hasattr(operand[1], "is_in_layout"), "the real library would now lay the scales out, in the timed call")
    values, scales = host(*operand)
    rows, columns = values.shape[-2:]
    _assert(values.dtype == torch.float8_e4m3fn and columns % 16 == 0 and scales.dtype == torch.float32, "formats")
    _assert(scales.shape == (*values.shape[:-2], -(-rows // block_rows), -(-columns // 128)), "check_sf_layout")
    _assert(not SM100 or scales.log2().frac().eq(0).all(), "UE8M0 scales")
    return values.float() * scales.repeat_interleave(block_rows, -2).repeat_interleave(128, -1)[..., :rows, :columns]


def _store(product, d, dtypes):
    _assert(host(d)[0].shape == product.shape and d.dtype in dtypes, "d")
    d.copy_(product)


def bf16_gemm_nt(a, b, d, c=None):
    _store(_bf16(a) @ _bf16(b).T, d, (torch.bfloat16, torch.float32))


def fp8_gemm_nt(a, b, d, c=None, recipe=None):
    _store(_fp8(a, 1) @ _fp8(b, 128).T, d, (torch.bfloat16, torch.float32) if SM100 else (torch.bfloat16,))


def _grouped(a, b, d, grouped_layout):
    [layout] = host(grouped_layout)
    _assert(layout.dtype == torch.int32 and len(layout) == len(a) and len(a) % 128 == 0, "grouped_layout")
    # Each block of rows takes the group of its first row.
    blocks = [rows @ b[group].T for rows, group in zip(a.split(128), layout[::128].tolist(), strict=True)]
    _store(torch.cat(blocks), d, (torch.bfloat16,))


def m_grouped_bf16_gemm_nt_contiguous(a, b, d, grouped_layout):
    _assert(SM100 or a.shape[1] % 64 == 0, "k % 64 == 0")
    _grouped(_bf16(a), _bf16(b), d, grouped_layout)


def m_grouped_fp8_gemm_nt_contiguous(a, b, d, grouped_layout):
    _grouped(_fp8(a, 1), _fp8(b, 128), d, grouped_layout)
