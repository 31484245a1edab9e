"""A definition whose reference draws a token for each row. Any token that it can draw is right."""

from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from runner.core.errors import ReferenceFault
from runner.numerics.formats import Arithmetic
from runner.numerics.sampled import SampledAnswer
from runner.ops.draw import Tensors, torch_dtype
from runner.ops.problem import Problem

# A running sum of probabilities in float32 can be off by this much, and then crosses top_p at another token.
TOP_P_SLACK = 1e-3


class _Weights(TorchFunctionMode):
    """Keeps what the reference draws from."""

    weights: Tensor | None = None

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(func, "__name__", "") == "multinomial":
            self.weights = args[0].flatten()
        return func(*args, **kwargs or {})


def as_sampler(problem: Problem) -> Problem:
    answer = partial(_answer, problem)
    reference = replace(problem.reference, answer=answer, runs_on_any_device=False, must_depend_on_inputs=False)
    return replace(problem, reference=reference, cost=replace(problem.cost, replayed_elements=0, replayed_steps=0))


def _answer(problem: Problem, tensors: Tensors, arithmetic: Arithmetic, device: str) -> SampledAnswer:
    [(name, spec), *others], call = problem.layout.outputs.items(), problem.as_written
    assert call is not None
    if others or "probs" not in tensors or len(spec.dims) != 1:
        raise ReferenceFault("a sampling definition must take probs, and return one token for each of its rows")
    probs, rows = tensors["probs"], []
    wider = tensors | ({"top_p": tensors["top_p"] * (1 + TOP_P_SLACK)} if "top_p" in tensors else {})
    for row in range(len(probs)):
        one_row = {key: each[row : row + 1].clone() if each.dim() else each for key, each in wider.items()}
        with _Weights() as seen:
            token = call(one_row)[name]
        rows.append(torch.zeros(probs.shape[1]).index_fill_(0, token, 1) if seen.weights is None else seen.weights)
    weights = torch.stack(rows).double()
    # A token that ties with the last one kept may stand in its place.
    smallest = probs.float().where(weights > 0, torch.inf).amin(1, keepdim=True)
    return SampledAnswer(name, weights / weights.sum(1, keepdim=True), probs.float() >= smallest, torch_dtype(spec))
