"""The interpreter computes as a GPU does. test_inside.py runs this file."""

import contextlib
import math

import pytest
import torch
import triton
import triton.language as tl
from triton.language.extra import libdevice
from triton.language.extra.cuda.libdevice import tanh

from backends.triton.interpreter.launch import interpret
from backends.triton.toolchain import TOOLCHAIN
from runner.core.errors import InterpreterLimit, RuleBroken
from runner.core.toolchain import CallLog, JobLog
from tests.chips.inside import called, line_of

BF16, E4M3, E5M2 = torch.bfloat16, torch.float8_e4m3fn, torch.float8_e5m2
FP8 = [E4M3, E5M2, torch.float8_e4m3fnuz, torch.float8_e5m2fnuz]


@triton.jit
def _apply(out, inputs, FUNCTION: tl.constexpr, N: tl.constexpr, SIZE: tl.constexpr):
    tl.store(out + tl.arange(0, SIZE), FUNCTION(*[tl.load(x + tl.arange(0, N)) for x in inputs]))


def apply(function, *inputs, dtype=None, size=None):
    """Stores what the function gives for the inputs, each of which is loaded as one block. No compiler takes this."""
    out = torch.empty(size or len(inputs[0]), dtype=dtype or inputs[0].dtype)
    interpret(
        _apply, (1, 1, 1), {"out": out, "inputs": inputs, "FUNCTION": function, "N": len(inputs[0]), "SIZE": len(out)}
    )
    return out


def every(dtype):
    return torch.arange(256**dtype.itemsize).to(torch.uint8 if dtype.itemsize == 1 else torch.int16).view(dtype)


def shuffled(dtype, seed):
    return every(dtype)[torch.randperm(256**dtype.itemsize, generator=torch.Generator().manual_seed(seed))]


def near_ties():
    """Each bfloat16 number and each tie between two, with the float32 numbers on both sides."""
    low = torch.tensor([0, 1, 0x1000, 0x3000, 0x7FFF, 0x8000, 0x8001, 0xFFFF])
    return (torch.arange(2**16)[:, None] << 16 | low).int().view(torch.float32).flatten()


def assert_same(found, expected):
    torch.testing.assert_close(found.double(), expected.double(), rtol=0, atol=0, equal_nan=True)
    assert (found.double().signbit() == expected.double().signbit())[~expected.double().isnan()].all()


@pytest.mark.parametrize("source", [torch.float32, torch.float16, BF16, *FP8], ids=str)
@pytest.mark.parametrize("target", [torch.float64, torch.float32, torch.float16, BF16, *FP8], ids=str)
def test_casts_are_torchs_but_fp8_saturates(source, target):
    if "fnuz" in f"{source}{target}" and triton.__version__.startswith(("3.4.", "3.5.", "3.6.", "3.7.")):
        pytest.skip("this interpreter refuses AMD's formats")
    x = near_ties() if source == torch.float32 else every(source)
    limit = torch.finfo(target).max if target in FP8 and target != source else math.inf
    assert_same(apply(lambda x: x, x, dtype=target), x.float().clamp(-limit, limit).to(target))


@pytest.mark.parametrize("target", [torch.float16, BF16, E4M3, E5M2], ids=str)
def test_rounding_toward_zero(target):
    name = {torch.float16: tl.float16, BF16: tl.bfloat16, E4M3: tl.float8e4nv, E5M2: tl.float8e5}[target]
    x, numbers = near_ties().nan_to_num(), every(target).float()
    numbers = numbers[numbers.isfinite()].abs().unique()
    expected = numbers[torch.searchsorted(numbers, x.abs(), right=True) - 1].copysign(x)
    assert_same(apply(lambda x: x.to(name, fp_downcast_rounding="rtz"), x), expected)


def test_integers_and_bfloat16():
    integers, numbers = every(torch.int16).int() * 3, torch.linspace(-999, 999, 4096).to(BF16)
    assert_same(apply(lambda x: x, integers, dtype=BF16), integers.to(BF16))
    assert_same(apply(lambda x: x, numbers, dtype=torch.int32), numbers.int())
    assert_same(apply(lambda x: (x > 0).to(tl.bfloat16), numbers), numbers > 0)
    assert_same(apply(lambda x: x.to(tl.int1), every(BF16), dtype=torch.bool), every(BF16).bool())


@pytest.mark.parametrize("text", ["x + y", "x - y", "x * y", "x / y", "x < y", "x >= y", "x == y", "x != y", "x + 3"])
def test_bfloat16_arithmetic(text):
    function, x, y = eval(f"lambda x, y: {text}"), every(BF16), shuffled(BF16, 0)
    assert_same(apply(function, x, y), function(x, y))


def test_functions_of_bfloat16_and_fp8():
    x, y, z = (shuffled(BF16, seed).nan_to_num(1, 2, 3) for seed in range(3))
    assert torch.equal(apply(lambda x: -tl.abs(x), x), -x.abs())
    assert torch.equal(apply(lambda x, y: tl.maximum(x, y), x, y), x.maximum(y))
    assert torch.equal(apply(lambda x, y: tl.where(x > y, x, 0.3), x, y), torch.where(x > y, x, 0.3))
    assert torch.equal(apply(lambda x: tl.clamp(x, -1.5, 2.5), x), x.clamp(-1.5, 2.5))
    x, y, z = torch.tensor([[1 + 2**-7], [1 - 2**-7], [-1]], dtype=BF16)
    assert apply(lambda x, y, z: tl.fma(x, y, z), x, y, z).item() == -(2**-14)
    x = every(E4M3)
    assert_same(apply(lambda x: x + x, x), (2 * x.float()).clamp(-448, 448))


@pytest.mark.parametrize("dtype", [BF16, E4M3, E5M2], ids=str)
def test_dot(dtype):
    a, b = torch.randint(-7, 8, (2, 1024)).to(dtype)
    found = apply(lambda a, b: tl.dot(a.reshape(32, 32), b.reshape(32, 32)).reshape(1024), a, b, dtype=torch.float32)
    assert torch.equal(found.view(32, 32), a.float().view(32, 32) @ b.float().view(32, 32))


def test_a_dot_may_name_any_precision_that_a_chip_has():
    a, b = torch.randn(2, 1024)
    found = apply(lambda a, b: tl.dot(a.reshape(32, 32), b.reshape(32, 32), None, "bf16x3").reshape(1024), a, b)
    torch.testing.assert_close(found.view(32, 32), a.view(32, 32) @ b.view(32, 32))


def test_reductions_and_scans():
    x = torch.randint(-7, 8, (32,)).to(BF16)
    rows = x.view(4, 8)
    assert torch.equal(apply(lambda x: tl.sum(x.reshape(4, 8), 0), x, size=8), rows.sum(0))
    assert apply(lambda x: tl.sum(x), x, size=1) == x.sum()
    assert torch.equal(apply(lambda x: tl.min(x.reshape(4, 8), 1), x, size=4), rows.amin(1))
    assert torch.equal(apply(lambda x: tl.argmax(x.reshape(4, 8), 1), x, size=4).long(), rows.argmax(1))
    assert torch.equal(apply(lambda x: tl.cumsum(x.reshape(4, 8), 1).reshape(32), x), rows.cumsum(1).flatten())
    assert torch.equal(apply(lambda x: tl.cumprod(x, 0), x[:2]), x[:2].cumprod(0))
    assert torch.equal(apply(lambda x: tl.sort(x), x), x.sort().values)
    assert apply(lambda x: tl.sum(x), torch.ones(1024, dtype=BF16), size=1) == 1024  # in a row, it would stop at 256


def test_own_combining_functions_with_and_without_branches():
    @triton.jit
    def affine(scale, shift, next_scale, next_shift):
        return scale * next_scale, shift * next_scale + next_shift

    @triton.jit
    def larger(a, b):
        return a if a > b else b

    x, halves = torch.tensor([8, -4, 6, 1], dtype=BF16), torch.full([4], 0.5, dtype=BF16)
    assert apply(lambda a, b: tl.associative_scan((a, b), 0, affine)[1], halves, x).tolist() == [8, 0, 6, 4]
    assert apply(lambda a, b: tl.reduce((a, b), 0, affine)[1], halves, x, size=1) == 4
    assert apply(lambda x: tl.associative_scan(x, 0, larger, reverse=True), x).tolist() == [8, 6, 6, 1]
    assert apply(lambda x: tl.reduce(x, 0, larger), -x, size=1) == 4


def test_atomic_add_of_bfloat16():
    @triton.jit
    def kernel(sums, before):
        i = tl.arange(0, 8)
        tl.store(before + i, tl.atomic_add(sums + i % 2, tl.full([8], 1.5, tl.bfloat16), i < 5), i < 5)

    sums, before = torch.tensor([1, -4], dtype=BF16), torch.zeros(5, dtype=BF16)
    kernel[1,](sums, before)
    assert (sums.tolist(), before.tolist()) == ([5.5, -1], [1, -4, 2.5, -2.5, 4])


def test_python_means_what_it_does_to_the_compiler():
    @triton.jit
    def kernel(out, scale, exact: tl.float64, stride: tl.int64, N: tl.constexpr):
        i = tl.arange(0, N.value)
        tl.store(out, scale.to(tl.bfloat16))
        tl.store(out + 1, exact)
        for step in range(2, 4):
            tl.store(out + step, step.to(tl.float32))
        tl.store(out + 4 + i, max(i, 2), (i < 1 or i > 1) and not i > 2)
        tl.store(out + 7, stride * 4)

    kernel[1,](out := torch.zeros(8, dtype=torch.float64), 0.1, 0.1, 2**30, 4)
    assert out.tolist() == [0.10009765625, 0.1, 2, 3, 2, 0, 2, 2**32]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_libdevice(dtype):
    x, y = torch.linspace(0.05, 0.95, 16, dtype=dtype), torch.linspace(-3.5, 4, 16, dtype=dtype)
    for name in ("tan", "asin", "atanh", "erf", "erfc", "erfinv", "expm1", "log1p", "rsqrt", "lgamma", "exp2", "isnan"):
        torch.testing.assert_close(apply(getattr(libdevice, name), x), getattr(torch, name)(x).to(dtype))
    for name in ("pow", "atan2", "hypot", "copysign"):
        torch.testing.assert_close(apply(getattr(libdevice, name), x, y), getattr(torch, name)(x, y))
    torch.testing.assert_close(apply(tanh, y), y.tanh())
    torch.testing.assert_close(apply(libdevice.div_rn, y, x), y / x)
    assert apply(libdevice.round, y)[:4].tolist() == [-4, -3, -3, -2]
    assert apply(libdevice.llrint, y)[:4].tolist() == [-4, -3, -2, -2]
    with pytest.raises(InterpreterLimit, match="it has no __nv_j0"):
        apply(libdevice.j0, x)


def test_configs_take_turns():
    hooked = []
    configs = [triton.Config({"B": size}, num_warps=warps) for size in (1, 2, 4, 64) for warps in (4, 8)]
    configs.append(triton.Config({"B": 8}, pre_hook=lambda named: hooked.append(named["B"])))
    prune = {"early_config_prune": lambda configs, named, **_: [c for c in configs if c.kwargs["B"] <= named["n"]]}

    @triton.autotune(configs, ["n"], prune, reset_to_zero=["out"])
    @triton.jit
    def kernel(out, n, B: tl.constexpr):
        tl.static_assert(B != 2)
        tl.atomic_add(out, B)

    out, found = torch.ones(1, dtype=torch.int32), []
    for number in range(5):
        TOOLCHAIN.begin_job(JobLog())
        with TOOLCHAIN.calling(log := CallLog(number)):
            kernel[1,](out, 8)
        found.append((out.item(), *log.configs, TOOLCHAIN.job.config_count))
    assert found == [(size, f"kernel: B={size}", 4) for size in (1, 4, 4, 8, 1)] and set(hooked) == {8}
    kernel[1,](out, 8)
    assert out == 2  # as on a GPU, only the call that tunes resets it


@pytest.mark.parametrize(("restored", "first"), [([], 4), (["x"], 2)])
def test_the_call_that_tunes_runs_a_kernel_again_on_the_same_tensors(restored, first):
    @triton.autotune([triton.Config({"B": size}) for size in (1, 2)], [], restore_value=restored)
    @triton.jit
    def double(x, B: tl.constexpr):
        tl.store(x, 2 * tl.load(x))

    found = [torch.ones(1), torch.ones(1)]
    for x in found:
        double[1,](x)
    assert found == [first, 2]


def test_num_warps_counts_if_the_kernel_takes_it():
    @triton.autotune([triton.Config({}, num_warps=warps, num_stages=n) for warps in (2, 8) for n in (1, 2)], [])
    @triton.jit
    def kernel(out, num_warps: tl.constexpr):
        tl.store(out, num_warps)

    with TOOLCHAIN.calling(log := CallLog(1)):
        kernel[1,](out := torch.zeros(1))
    assert (out.item(), *log.configs, TOOLCHAIN.job.config_count) == (8, "kernel: num_warps=8", 2)


@pytest.mark.parametrize(
    ("how", "shift", "line", "sentence"),
    [
        ("load", 2, 4, "read 2 elements past the end of x"),
        ("store", -1, 6, "wrote 1 element before the start of x"),
        ("add", 3, 8, "atomically wrote 3 elements past the end of x"),
    ],
)
def test_stray_access_is_stopped(how, shift, line, sentence):
    @triton.jit
    def kernel(other, x, shift, HOW: tl.constexpr):
        at = x + shift + tl.arange(0, 8)
        if HOW == "load":
            tl.load(at)
        if HOW == "store":
            tl.store(at, 1.0)
        if HOW == "add":
            tl.atomic_add(at, 1.0)

    memory = bytearray(256)
    with pytest.raises(RuleBroken) as caught:
        kernel[1,](torch.zeros(8), torch.frombuffer(memory, dtype=torch.float32, count=8, offset=64), shift, how)
    assert str(caught.value) == f"the kernel {sentence}, at {line_of(kernel, line)}" and not any(memory)


def test_views_tables_and_descriptors_are_not_stray():
    from triton.tools.tensor_descriptor import TensorDescriptor

    @triton.jit
    def kernel(out, view, descriptor, table):
        tl.store(out, tl.load(view - 1) + tl.load(view + 999, False, 0.0))
        tl.store(out + 1, tl.sum(descriptor.load([8])))
        tl.store(out + 2, tl.load(tl.load(table).to(tl.pointer_type(tl.float32)) + 2))

    out, (x, y, z) = torch.zeros(3), (torch.arange(10.0) for _ in range(3))
    kernel[1,](out, x[4:5], TensorDescriptor.from_tensor(y, [8]), torch.tensor([z.data_ptr()]))
    assert out.tolist() == [3, 17, 2]


def test_descriptor_pads_bfloat16_with_nan():
    @triton.jit
    def kernel(x, out):
        tl.store(out + tl.arange(0, 8), tl.make_tensor_descriptor(x, [5], [1], [8], padding_option="nan").load([0]))

    if triton.__version__.startswith("3.4."):
        pytest.skip("it has no such padding")
    kernel[1,](torch.ones(5, dtype=BF16), out := torch.zeros(8))
    assert_same(out, torch.tensor([1] * 5 + [math.nan] * 3))


def test_rows_of_padding_may_be_all_nan():
    x = torch.tensor([1, 3, math.nan, math.nan])
    assert apply(lambda x: tl.argmax(x.reshape(2, 2), 1), x, size=2)[0] == 1


def test_functions_are_found_by_any_name_and_in_closures():
    exp, factor = tl.exp, tl.constexpr(2)

    @triton.jit
    def kernel(x):
        values = tl.load(x + tl.arange(0, 2))
        fast = tl.inline_asm_elementwise("tanh.approx.f32 $0, $1;", "=f,f", [values], tl.float32, True, 1)
        tl.store(x + tl.arange(0, 2), exp(values).sum() * factor + libdevice.pow(values, 3) + fast)

    kernel[1,](x := torch.tensor([0.0, 1.0]))
    torch.testing.assert_close(x, 2 * (1 + math.e) + torch.tensor([0, 1 + math.tanh(1)]))


def test_a_limit_of_the_interpreter_is_not_the_kernels_fault_even_if_it_is_caught():
    @triton.jit
    def kernel(x):
        tl.store(x, tl.inline_asm_elementwise("brev.b32 $0, $1;", "=r,r", [tl.load(x)], tl.int32, True, 1))

    def falls_back():
        with contextlib.suppress(Exception):
            kernel[1,](torch.zeros(1, dtype=torch.int32))

    with pytest.raises(InterpreterLimit, match=f"no inline assembly, at {line_of(kernel, 2)}"):
        called(falls_back)
