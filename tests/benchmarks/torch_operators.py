"""Torch's own operators as kernels, each against its decomposition as the reference.

    python -m tests.benchmarks.torch_operators [development|held_out|all] [NAME ...]

A hash of the name holds a third of the operators out. The method was developed on the others.

These alarms are true. soft_margin_loss_backward gives NaN for an input of -100, where the gradient is finite. Others,
such as native_layer_norm_backward and nll_loss2d_forward, keep a running sum in bfloat16.
"""

import sys
import zlib
from dataclasses import dataclass, field

import torch
from torch._decomp import decomposition_table
from torch.utils._python_dispatch import TorchDispatchMode

from runner.numerics.derived import Derived, Recorded
from runner.ops.draw import RANDOM, Draw
from runner.ops.general_probes import FREE, general_probes, probed
from runner.ops.step_probes import step_probes
from tests.numerics.checking import arithmetic_of, as_written, copies, fault, named

DTYPES = (torch.float32, torch.bfloat16)


@dataclass(frozen=True)
class Sample:
    """A tensor argument. Without a range it is standard normal."""

    shape: tuple
    low: float | None = None
    high: float | None = None
    dtype: torch.dtype | None = None


@dataclass(frozen=True)
class Operator:
    name: str
    args: tuple
    kwargs: dict = field(default_factory=dict)
    results: int | None = None  # how many of the first results are public; the others serve the backward pass

    @property
    def kernel(self):
        packet, _, overload = self.name.partition(".")
        return getattr(getattr(torch.ops.aten, packet), overload or "default")

    @property
    def reference(self):
        return decomposition_table[self.kernel]

    @property
    def held_out(self):
        return zlib.crc32(self.name.encode()) % 3 == 0


def normal(*shape):
    return Sample(shape)


def whole(high, *shape):
    return Sample(shape, 0, high, torch.int64)


def each_of(names, *args, results=None, **kwargs):
    return [Operator(name, args, kwargs, results) for name in names.split()]


X, ROW, COLUMN = normal(12, 96), normal(96), normal(12)
IMAGE, VOLUME, LINE, CHANNELS = normal(2, 6, 9, 10), normal(1, 2, 4, 5, 6), normal(2, 6, 20), normal(6)
UNIT, POSITIVE, VARIANCES = Sample((12, 96), 0.02, 0.98), Sample((12, 96), 0.1, 8), Sample((6,), 0.5, 2)
MASK, CLASSES, ROWS = Sample((12, 96), 0, 2, torch.bool), whole(96, 12), whole(12, 12)

OPERATORS = [
    *each_of("silu mish gelu hardswish hardsigmoid sigmoid softplus elu celu leaky_relu hardtanh relu sinc frac", X),
    *each_of("hardshrink softshrink deg2rad rad2deg sgn nan_to_num special_ndtr glu", X),
    *each_of("logit", UNIT),
    *each_of("special_entr", POSITIVE),
    *each_of("mvlgamma", Sample((12, 96), 2, 8), 3),
    *each_of("log_sigmoid_forward", X, results=1),
    *each_of("threshold", X, 0.5, -1.0),
    *each_of("clamp", X, -0.3, 0.7),
    *each_of("logaddexp logaddexp2 heaviside copysign.Tensor rsub.Tensor floor_divide", X, X),
    *each_of("xlogy.Tensor special_xlog1py", X, POSITIVE),
    *each_of("lerp.Tensor", X, X, UNIT),
    *each_of("lerp.Scalar", X, X, 0.3),
    *each_of("addcmul", X, X, X, value=0.7),
    *each_of("addcdiv", X, X, POSITIVE, value=0.7),
    *each_of("_prelu_kernel", X, normal(1, 96)),
    *each_of("_prelu_kernel_backward", X, X, X),
    *each_of("silu_backward mish_backward gelu_backward hardswish_backward hardsigmoid_backward", X, X),
    *each_of("sigmoid_backward tanh_backward logit_backward", X, UNIT),
    *each_of("softplus_backward", X, X, 1.0, 20.0),
    *each_of("elu_backward", X, 1.0, 1.0, 1.0, False, X),
    *each_of("leaky_relu_backward", X, X, 0.1, False),
    *each_of("hardtanh_backward", X, X, -1.0, 1.0),
    *each_of("threshold_backward", X, X, 0.5),
    *each_of("glu_backward", normal(12, 48), X, 1),
    *each_of("native_dropout_backward", X, MASK, 1.25),
    *each_of("_softmax _log_softmax", X, 1, False),
    *each_of("_safe_softmax cumsum", X, 1),
    *each_of("cumprod", Sample((12, 20), 0.5, 1.5), 1),
    *each_of("_softmax_backward_data", X, Sample((12, 96), 0, 0.02), 1, "dtype"),
    *each_of("_log_softmax_backward_data", X, Sample((12, 96), -8, -3), 1, "dtype"),
    *each_of("logsumexp nansum mean.dim std.correction std_mean.correction var_mean.correction", X, [1]),
    *each_of("linalg_vector_norm", X, 3, [1]),
    *each_of("renorm", X, 2, 0, 5.0),
    *each_of("dist", X, X),
    *each_of("trace", normal(40, 40)),
    *each_of("aminmax", X, dim=1),
    *each_of("native_layer_norm", X, [96], ROW, ROW, 1e-5, results=1),
    *each_of("native_group_norm", IMAGE, CHANNELS, CHANNELS, 2, 6, 90, 3, 1e-5, results=1),
    *each_of("native_batch_norm", IMAGE, CHANNELS, CHANNELS, None, None, True, 0.1, 1e-5, results=1),
    *each_of("_native_batch_norm_legit.no_stats", IMAGE, CHANNELS, CHANNELS, True, 0.1, 1e-5, results=1),
    *each_of("_native_batch_norm_legit_no_training", IMAGE, *[CHANNELS] * 3, VARIANCES, 0.1, 1e-5, results=1),
    *each_of("_weight_norm_interface", X, normal(12, 1), results=1),
    *each_of(
        "native_layer_norm_backward", X, X, [96], normal(12, 1), Sample((12, 1), 0.5, 2), ROW, ROW, [True, True, True]
    ),
    *each_of(
        "native_batch_norm_backward", IMAGE, IMAGE, CHANNELS, None, None, CHANNELS, VARIANCES, True, 1e-5, [True] * 3
    ),
    *each_of(
        "native_group_norm_backward",
        *(IMAGE, IMAGE, normal(2, 3), Sample((2, 3), 0.5, 2), CHANNELS, 2, 6, 90, 3, [True] * 3),
    ),
    *each_of("mse_loss smooth_l1_loss huber_loss soft_margin_loss", X, X),
    *each_of("mse_loss_backward soft_margin_loss_backward", X, X, X, 0),
    *each_of("smooth_l1_loss_backward huber_loss_backward", X, X, X, 0, 1.0),
    *each_of("binary_cross_entropy", UNIT, UNIT),
    *each_of("binary_cross_entropy_with_logits", X, UNIT),
    *each_of("binary_cross_entropy_backward", X, UNIT, UNIT, None, 0),
    *each_of("nll_loss_forward", X, CLASSES, Sample((96,), 0.5, 2), 1, -100),
    *each_of("nll_loss2d_forward", IMAGE, whole(6, 2, 9, 10), None, 1, -100),
    *each_of("nll_loss_backward", COLUMN, X, CLASSES, None, 0, -100, Sample((), 1, 2)),
    *each_of("addmm", normal(12, 20), X, normal(96, 20), beta=0.5, alpha=2),
    *each_of("_addmm_activation", normal(20), X, normal(96, 20)),
    *each_of("baddbmm", normal(2, 6, 7), LINE, normal(2, 20, 7)),
    *each_of("addmv", COLUMN, X, ROW),
    *each_of("addr", X, COLUMN, ROW),
    *each_of("mv", X, ROW),
    *each_of("dot vdot", ROW, ROW),
    *each_of("linalg_cross", normal(50, 3), normal(50, 3)),
    *each_of("_euclidean_dist", X, normal(7, 96)),
    *each_of("_scaled_dot_product_flash_attention_for_cpu", *[normal(1, 2, 40, 16)] * 3, 0.0, True, results=1),
    *each_of("_adaptive_avg_pool2d", IMAGE, [4, 3]),
    *each_of("upsample_linear1d", LINE, [33], False),
    *each_of("upsample_bilinear2d upsample_bicubic2d", IMAGE, [13, 17], False),
    *each_of("upsample_trilinear3d", VOLUME, [5, 7, 9], True),
    *each_of("upsample_nearest1d _upsample_nearest_exact1d", LINE, [33]),
    *each_of("upsample_nearest2d _upsample_nearest_exact2d", IMAGE, [13, 17]),
    *each_of("upsample_nearest3d", VOLUME, [5, 7, 9]),
    *each_of("grid_sampler_2d", IMAGE, Sample((2, 5, 5, 2), -1, 1), 0, 0, False),
    *each_of("affine_grid_generator", normal(2, 2, 3), [2, 3, 7, 9], False),
    *each_of("reflection_pad1d replication_pad1d", LINE, [2, 3]),
    *each_of("reflection_pad2d replication_pad2d constant_pad_nd", IMAGE, [1, 2, 3, 1]),
    *each_of("reflection_pad2d_backward", normal(2, 6, 13, 13), IMAGE, [1, 2, 3, 1]),
    *each_of("im2col", IMAGE, [3, 3], [1, 1], [1, 1], [1, 1]),
    *each_of("col2im", normal(2, 18, 20), [4, 5], [3, 3], [1, 1], [1, 1], [1, 1]),
    *each_of("unfold_backward", normal(12, 47, 4), [12, 96], 1, 4, 2),
    *each_of("pixel_shuffle pixel_unshuffle channel_shuffle", normal(2, 8, 4, 6), 2),
    *each_of("embedding", X, ROWS),
    *each_of("embedding_dense_backward", X, ROWS, 12, -1, False),
    *each_of("index_add", X, 0, ROWS, X),
    *each_of("index_select", X, 0, ROWS),
    *each_of("index_fill.int_Scalar", X, 0, ROWS, 0.3),
    *each_of("masked_fill.Scalar", X, MASK, 0.3),
    *each_of("take", X, CLASSES),
    *each_of("tril triu rot90 diag_embed", normal(12, 12)),
    *each_of("roll", X, [5], [1]),
    *each_of("repeat", X, [2, 1]),
]


def _arguments(operator, dtype, draw):
    tensors, bounds = {}, {}
    for position, sample in enumerate(operator.args):
        if not isinstance(sample, Sample):
            continue
        if sample.low is None:
            tensor = draw.randn(*sample.shape).to(dtype)
            bounds[str(position)] = FREE
        elif sample.dtype:
            tensor = draw.randint(sample.low, sample.high, *sample.shape).to(sample.dtype)
        else:
            tensor = torch.empty(sample.shape).uniform_(sample.low, sample.high, generator=draw.generator).to(dtype)
            bounds[str(position)] = sample.low, sample.high
        tensors[str(position)] = tensor
    inputs = probed(tensors, bounds)
    draw.probe.apply(inputs, draw)
    return inputs


def _caller(function, operator, dtype):
    def call(tensors):
        args = [tensors.get(str(at), dtype if each == "dtype" else each) for at, each in enumerate(operator.args)]
        return dict(list(named(function(*args, **operator.kwargs)).items())[: operator.results])

    return call


def is_only_itself(operator):
    """Whether the decomposition leads back to the operator, or to its twin among torch's primitives."""
    seen = set()

    class Names(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            seen.add(func.overloadpacket.__name__)
            return func(*args, **(kwargs or {}))

    tensors = _arguments(operator, torch.float32, Draw(RANDOM, arithmetic_of(torch.float32), 0, 0)).tensors
    with Names():
        _caller(operator.reference, operator, torch.float32)(tensors)
    return operator.name.partition(".")[0] in seen


def alarm(operator, dtype, seed=0):
    """What the check says is wrong with the operator, or None."""
    arithmetic, reference = arithmetic_of(dtype), Recorded(_caller(operator.reference, operator, dtype))
    plain = _arguments(operator, dtype, Draw(RANDOM, arithmetic, seed, 0))
    probes = [RANDOM, *general_probes(plain.bounds), *step_probes(reference, plain)]
    for number, probe in enumerate(probes):
        tensors = _arguments(operator, dtype, Draw(probe, arithmetic, seed, number)).tensors
        derived = Derived(reference, tensors, arithmetic, seed)
        own = as_written(reference, tensors)
        finite = all(result.isfinite().all() for result in own.values())
        if probe is not RANDOM and (not finite or fault(derived, own, tensors)):
            continue
        if what := fault(derived, _caller(operator.kernel, operator, dtype)(copies(tensors)), tensors):
            return f"{probe.note}: {what}"
    return None


def main(part="all", *names):
    torch.set_num_threads(1)
    chosen = [each for each in OPERATORS if part == "all" or each.held_out == (part == "held_out")]
    chosen = [each for each in chosen if (not names or each.name in names) and not is_only_itself(each)]
    alarms = 0
    for operator in chosen:
        for dtype in DTYPES:
            try:
                what = alarm(operator, dtype)
            except Exception as error:
                what = f"raised {error!r}"[:300]
            if what:
                alarms += 1
                print(f"{operator.name} {dtype}: {what}", flush=True)
    print(f"{len(chosen)} operators, {len(chosen) * len(DTYPES)} checks, {alarms} alarms")


if __name__ == "__main__":
    main(*sys.argv[1:])
