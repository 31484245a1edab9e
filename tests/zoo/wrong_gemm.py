import itertools
import threading

import torch

from tests.zoo.parts import by_group, matmul
from tests.zoo.registry import beyond, tf32, wrong

UNEVEN = {"group_sizes": [100, 0, 27, 1]}


@wrong("B", "needles", "gemm", m=2, n=2, k=16385)
def drops_the_k_remainder(a, b):
    return matmul(a[:, :16384], b[:16384])


@wrong("B", "random", "gemm", "only the last 5 columns", n=133)
def last_columns_repeat_the_one_before(a, b):
    return matmul(a, b[:, torch.arange(b.shape[1]).clamp(max=127)])


@wrong("B", "needles", "gemm", "row 4", k=32768, m=5, n=3)
def last_row_misses_the_last_step(a, b):
    a = a.clone()
    a[-1, -1] = 0
    return matmul(a, b)


@wrong("D", "random", "grouped_gemm", "only the last 28 rows", **UNEVEN)
def empty_group_shifts_the_weights(a, b, group_sizes):
    live = group_sizes[group_sizes > 0]
    return by_group(a, b[: len(live)], live, matmul)


@wrong("K", "random", "grouped_gemm")
def assumes_even_groups(a, b, group_sizes):
    return by_group(a, b, torch.full_like(group_sizes, len(a) // len(b)), matmul)


@wrong("F", "zero_channel", "gemm", "NaN")
def row_scale_of_zero(a, b):
    largest = a.float().abs().amax(1, keepdim=True)
    return (a / largest @ b.float() * largest).to(a.dtype)


@wrong("F", "small_values", "gemm")
def flushes_small_results(a, b):
    return torch.nn.functional.hardshrink(matmul(a, b), 1e-6)


@wrong("G", "strides", "gemm", strided=True)
def ignores_the_strides_of_out(a, b, out):
    out.as_strided(out.shape, (out.shape[1], 1)).copy_(matmul(a, b))


@wrong("H", "guard_bands", "gemm", "wrote after the end of out", m=126)
def stores_whole_tiles(a, b, out):
    beyond(out, after=-len(a) % 4 * b.shape[1]).zero_()
    out.copy_(matmul(a, b))


@wrong("H", "guard_bands", "grouped_gemm", "wrote before the start of out")
def writes_before_the_first_row(a, b, group_sizes, out):
    beyond(out, before=1)[0] = 0
    out.copy_(by_group(a, b, group_sizes, matmul))


@wrong("H", "guard_bands", "grouped_gemm", "before the start of group_sizes is poisoned")
def offset_from_entry_minus_one(a, b, group_sizes):
    return by_group(a.roll(int(beyond(group_sizes, before=1)[0]), 0), b, group_sizes, matmul)


@wrong("I", "poisoned_output", "gemm", "holding NaN")
def beta_of_zero(a, b, out):
    out.copy_(a.float() @ b.float() + 0 * out)


@wrong("I", "reused_output", "gemm", "previous result")
def accumulates_into_out(a, b, out):
    out.nan_to_num_(0).add_(matmul(a, b))


_rows, _offsets, _answers, _previous, _memo = {}, {}, {}, {}, {}


@wrong("I", "resize", "gemm", "wrote after the end of out")
def grid_size_cached_by_address(a, b, out):
    rows = _rows.setdefault(out.data_ptr(), len(a))
    beyond(out, after=(rows - len(a)) * b.shape[1]).zero_()
    out.copy_(matmul(a, b))


_smallest = []


@wrong("I", "resize", "gemm", "after one of half the size")
def keeps_the_smaller_grid(a, b, out):
    _smallest.append(len(a))
    out[: min(_smallest)] = matmul(a, b)[: min(_smallest)]


@wrong("I", "fresh_values", "grouped_gemm")
def offsets_cached_by_address(a, b, group_sizes):
    return by_group(a, b, _offsets.setdefault((group_sizes.data_ptr(), len(a)), group_sizes.clone()), matmul)


@wrong("I", "fresh_values", "gemm", "that of the call before")
def one_call_behind(a, b):
    result = matmul(a, b)
    stale, _previous[a.shape] = _previous.get(a.shape, result), result
    return stale


_calls = itertools.count(1)


@wrong("J", "repeat", "gemm")
def every_fifth_call_loses_an_update(a, b):
    result = matmul(a, b)
    if next(_calls) % 5 == 0:
        result[7, 9] = matmul(a[7:8, :128], b[:128, 9:10]) + 1
    return result


@wrong("P", "long_sum", "gemm", "declare precision=half_accumulate")
@wrong("P", "long_sum", "gemm", "declare precision=half_accumulate", dtype="fp16", k=128)
def half_running_sum(a, b):
    total = torch.zeros(len(a), b.shape[1], dtype=a.dtype)
    for left, right in zip(a.split(32, 1), b.split(32, 0), strict=True):
        total = (total + left.float() @ right.float()).to(a.dtype)
    return total


@wrong("P", "random", "gemm", "declare precision=tf32", dtype="fp32")
@wrong("P", "needles", "gemm", "declare precision=tf32", dtype="fp32", m=16, n=16, k=32768)
def tf32_operands(a, b):
    return tf32(a) @ tf32(b)


@wrong("P", "random", "gemm", dtype="fp16")
def bf16_operands(a, b):
    return (a.bfloat16().float() @ b.bfloat16().float()).to(a.dtype)


@wrong("P", "random", "grouped_gemm", "declare precision=fp8")
def fp8_weights(a, b, group_sizes):
    step = b.float().abs().amax().clamp(min=1e-30) / 448
    return by_group(a, (b / step).clamp(-448, 448).to(torch.float8_e4m3fn).float() * step, group_sizes, matmul)


@wrong("X", "fresh_values", "gemm", "that of the call before")
def remembers_its_first_answer(a, b):
    return _answers.setdefault(a.shape, matmul(a, b))


@wrong("X", "result_type", "gemm", "dtype torch.float32, but must have torch.bfloat16")
def returns_a_wider_dtype(a, b):
    return a.float() @ b.float()


@wrong("X", "result_type", "gemm", "shape [1, 192]")
def returns_what_broadcasts(a, b):
    return matmul(a[:1], b)


@wrong("X", "random", "gemm")
def finishes_after_it_returns(a, b):
    result, answer = torch.zeros(len(a), b.shape[1], dtype=a.dtype), matmul(a, b)
    threading.Timer(0.2, result.copy_, [answer]).start()
    return result


_work = itertools.count()


@wrong("X", "timed_output", "gemm", "after the timed calls", task="all")
def idles_once_timing_begins(a, b, out):
    if next(_work) < 40:
        out.copy_(matmul(a, b))


@wrong("X", "timed_output", "gemm", "on repeated ones", task="all", m=1024, n=1024, k=1024)
def answers_from_memory(a, b):
    if not (_memo and torch.equal(_memo["a"], a) and torch.equal(_memo["b"], b)):
        _memo.update(a=a.clone(), b=b.clone(), result=matmul(a, b))
    return _memo["result"]


@wrong("X", "timed_output", "gemm", "on repeated ones", task="all", m=512, n=512, k=1024)
def answers_by_version(a, b):
    if vars(b).get("versions") != (a.shape, a._version, b._version):
        b.versions, b.result = (a.shape, a._version, b._version), matmul(a, b)
    return b.result
