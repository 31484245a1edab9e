"""Wraps the problem of a small shape, so that the kernel sees it as a part of a huge one."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import torch

from runner.core.errors import ReferenceFault
from runner.numerics.derived.as_written import is_same, run_as_written
from runner.ops.builders.observation import observe
from runner.ops.draw import Tensors
from runner.ops.problem import BuildContext, Problem
from runner.opspec.live_part import LivePart
from runner.opspec.tensors import Specs


def windowed(small: Problem, part: LivePart, context: BuildContext) -> Problem:
    if as_written := small.as_written:  # nobody has shown that its rows are independent
        check = partial(_check_rows_are_independent, as_written, part.whole.tensor_layout.whole_inputs, context.grad)
        observe(small, small.inputs.fill, check, context)
    calling = replace(small.calling, arguments={**small.calling.arguments, **part.whole.arguments()})
    return replace(small, layout=part.within_whole(small.layout), calling=calling, half=lambda: None)


def _check_rows_are_independent(call: Callable[[Tensors], Tensors], whole: Specs, grad: bool, tensors: Tensors) -> None:
    """Tries whether the last rows give the same results behind as many rows of zeros."""
    grown = [name for name, spec in whole.items() if spec.dims != tensors[name].shape]
    longer = {name: torch.cat([torch.zeros_like(tensors[name]), tensors[name]]) for name in grown}
    own, behind = run_as_written(call, tensors), run_as_written(call, tensors | longer)
    only_rows_grow = all(whole[name].dims[1:] == tensors[name].shape[1:] for name in grown)
    if not only_rows_grow or not all(
        each.dim() and len(behind[name]) == 2 * len(each) and is_same(behind[name][len(each) :], each)
        for name, each in own.items()
    ):
        raise ReferenceFault("its rows depend on each other, so a part of a huge shape cannot be checked alone")
    # A weight's gradient sums over all rows. Rows of zeros add nothing to it only if they give finite results.
    if grad and not all(each.double().isfinite().all() for each in behind.values()):
        raise ReferenceFault("it is not finite on rows of zeros, so a part of a huge shape cannot be checked alone")
