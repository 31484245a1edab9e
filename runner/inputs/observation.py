"""Completes a shape: with what one run of its plain reference shows, and with its backward pass."""

import contextlib
import resource
from collections.abc import Callable, Iterator
from dataclasses import replace

import psutil
import torch

from runner.core.backward_call import NoBackward
from runner.core.errors import ReferenceFault
from runner.inputs.definition import definition_of
from runner.inputs.draw import RANDOM, Draw, Tensors, torch_dtype
from runner.inputs.flop_count import FlopCount
from runner.inputs.plain_reference import PlainReference, reference_vjp
from runner.numerics.derived.blocks import is_same, run_as_written
from runner.numerics.derived.wide_tensor import eager, is_continuous
from runner.numerics.formats import Arithmetic
from runner.opspec.backward_shape import BackwardShape, gradient_names
from runner.opspec.expressions import Expression
from runner.opspec.shape import Shape
from runner.opspec.windowed_shape import WindowedShape

THREAD_STACK_BYTES = 2**24


def observed(shape: Shape, seed: int, grad: bool, without_data: bool = False, most_bytes: int | None = None) -> Shape:
    """`without_data` tries tensors that have no memory first. `most_bytes` limits what the reference may allocate."""
    if not shape.spec.reference:
        return _checked(BackwardShape(shape)) if grad else shape
    specs = shape.inputs()
    if without_data:
        with contextlib.suppress(Exception):  # the reference may read values, or hold tensors of its own
            empty = {
                name: torch.empty(each.dims, dtype=torch_dtype(each), device="meta") for name, each in specs.items()
            }
            return _run(shape, empty, grad)
    tensors = {name: torch.empty(each.dims, dtype=torch_dtype(each)) for name, each in specs.items()}
    draw = Draw(RANDOM, Arithmetic.of(shape.dtype, shape.result_dtype), seed, 0)
    definition_of(shape.spec).fill(shape, tensors, draw)
    with _memory_limit(most_bytes):
        return _run(shape, tensors, grad)


def _run(shape: Shape, tensors: Tensors, grad: bool) -> Shape:
    reference = PlainReference(shape.spec)
    copies = (
        {name: tensor.clone() for name, tensor in tensors.items()} if grad or isinstance(shape, WindowedShape) else {}
    )
    forward = Shape(reference.observed(shape, tensors), shape.values)
    if isinstance(shape, WindowedShape):
        _check_rows_are_independent(shape, reference.caller(forward), copies)
        return WindowedShape(shape.whole, shape.field, shape[shape.field], forward.spec)
    if not grad:
        return forward
    with eager():
        results, pullback = reference_vjp(reference.caller(forward), copies, list(gradient_names(forward)))
        upstream = {name: torch.zeros_like(each) for name, each in results.items() if each.requires_grad}
        upstream = {name: each for name, each in upstream.items() if is_continuous(each.dtype)}
        with FlopCount() as flops:
            pullback(upstream, False)
    if not shape.spec.flops:
        forward = Shape(replace(forward.spec, backward_flops=Expression(flops.total)), shape.values)
    return _checked(BackwardShape(forward, tuple(upstream)))


def _check_rows_are_independent(shape: WindowedShape, call: Callable[[Tensors], Tensors], tensors: Tensors) -> None:
    """Whether the last rows give the same results behind as many rows of zeros."""
    grown = {name for name, spec in shape.presented().items() if spec.dims != tensors[name].shape}
    longer = {name: torch.cat([torch.zeros_like(tensors[name]), tensors[name]]) for name in grown}
    own, behind = run_as_written(call, tensors), run_as_written(call, tensors | longer)
    if any(shape.presented()[name].dims[1:] != tensors[name].shape[1:] for name in grown) or not all(
        each.dim() and len(behind[name]) == 2 * len(each) and is_same(behind[name][len(each) :], each)
        for name, each in own.items()
    ):
        raise ReferenceFault("its rows depend on each other, so a part of a huge shape cannot be checked alone")


def _checked(shape: BackwardShape) -> Shape:
    if not shape.gradients:
        raise NoBackward("the case has no backward pass: no input is a float of 16 bits or more without `grad: false`")
    if not shape.upstream:
        raise NoBackward("the case has no backward pass: none of its results has a gradient")
    for name in {*shape.gradients.values(), *shape.upstream.values()} & shape.forward_shape.tensors().keys():
        raise ReferenceFault(f"grad=true needs the name {name} for a gradient, but a tensor of the case has it")
    return shape


@contextlib.contextmanager
def _memory_limit(most_bytes: int | None) -> Iterator[None]:
    """Small inputs can have huge intermediate results. An allocation that fails is better than a killed machine."""
    before = resource.getrlimit(resource.RLIMIT_DATA)
    used = getattr(psutil.Process().memory_info(), "data", None)  # only Linux tells
    if most_bytes and used and before[0] == resource.RLIM_INFINITY:
        stacks = torch.get_num_threads() * THREAD_STACK_BYTES
        resource.setrlimit(resource.RLIMIT_DATA, (used + stacks + most_bytes, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, before)
