"""Draws a definition's inputs: from its workload's files, by its own function, by their names, or as plain noise."""

import os
import re
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from runner.benchmarks.flashinfer.named_inputs import WEIGHT_MATRIX, Wanted, named_values
from runner.benchmarks.flashinfer.reader import SOL_FORMAT, DefinitionCode
from runner.benchmarks.flashinfer.sources import unpacked
from runner.benchmarks.plain_draws import drawn
from runner.core.errors import ReferenceFault, Unavailable, first_line
from runner.core.users_code import find_function
from runner.ops.draw import Draw, Probe, Tensors, spec_of
from runner.ops.general_probes import FREE, Bounds
from runner.opspec.shape import Shape
from runner.standalone.calling import kind_of

AS_UPSTREAM = Probe("upstream")
# The benchmarks' own limits on random integers, and on random FP8 values.
UPSTREAM_INTEGERS, UPSTREAM_FP8 = 1024, 2.0


def check_stored(code: DefinitionCode, shape: Shape) -> None:
    for name, (path, key) in code.stored.items():
        found, wanted = spec_of(_stored(path, key)), shape.inputs()[name]
        if found != wanted:
            sizes = [f"{each.dtype} {list(each.dims)}" for each in (found, wanted)]
            raise ReferenceFault(f"{key} in {path} is {sizes[0]}, but {name} must be {sizes[1]}")


def drawn_numbers(code: DefinitionCode, shape: Shape, seed: int) -> dict[str, Any]:
    """Draws, once, the numbers that only the definition's own function gives."""
    lacking = [name for name in code.definition.inputs if name not in shape.inputs() and shape[name] is None]
    made = _custom(code, shape, seed)[0] if lacking else {}
    return {name: made[name].item() if torch.is_tensor(made[name]) else made[name] for name in lacking}


def draw_inputs(code: DefinitionCode, shape: Shape, tensors: Tensors, draw: Draw) -> dict[str, Bounds]:
    """Fills the tensors, and gives those that are plain noise."""
    given, is_plain = _custom(code, shape, int(draw.randint(0, 2**31))) if code.custom else ({}, bool)
    axes, made, free = _axes(code, shape), dict[str, Tensor](), []
    ends = (re.fullmatch(r" *(\w+) *== *(\w+)__last *", formula) for _, formula in code.value_constraints)
    totals = {match[2]: axes[match[1]] for match in ends if match and match[1] in axes}
    is_sol, as_upstream = code.format == SOL_FORMAT, draw.probe == AS_UPSTREAM
    for name, tensor in tensors.items():
        wanted = Wanted(name, tuple(tensor.shape), tensor.dtype, axes, totals, made, draw)
        description = code.definition.inputs[name].description or ""
        if name in code.stored:
            tensor.copy_(_stored(*code.stored[name]))
        elif name in given:
            if not isinstance(given[name], Tensor) or given[name].shape != tensor.shape:
                raise ReferenceFault(f"{code.custom} does not give {name} the shape {list(tensor.shape)}")
            tensor.copy_(given[name])
            if is_plain(given[name]):
                free.append(name)
        elif (values := named_values(wanted, description, is_sol and as_upstream)) is not None:
            tensor.copy_(values)
        elif tensor.is_floating_point():
            is_matrix = tensor.dim() > 1 and WEIGHT_MATRIX.fullmatch(name) and (is_sol or not as_upstream)
            _fill_noise(tensor, tensor.shape[-1] ** -0.5 if is_matrix else 1, draw)
            free.append(name)
        else:
            reach = 128 if tensor.element_size() == 1 else UPSTREAM_INTEGERS
            tensor.copy_(draw.randint(*((0, 2) if tensor.dtype == torch.bool else (-reach, reach)), *tensor.shape))
        made[name] = tensor
    if draw.number and not free:  # without new values, a kernel that keeps its first result would pass
        for name in code.stored:
            if tensors[name].is_floating_point() and tensors[name].dim():
                tensors[name].copy_(tensors[name].roll(draw.number, -1))
    for text, formula in code.value_constraints:
        lasts = {f"{name}__last": tensors[name].flatten()[-1].item() for name in tensors if f"{name}__last" in formula}
        if not formula(axes | lasts):
            raise ReferenceFault(f"the inputs break the constraint {text}")
    return dict.fromkeys(free, FREE)


def function_of(code: DefinitionCode, name: str) -> Callable[..., Any]:
    return find_function(f"{unpacked(Path(code.path))}:{name}")


def _fill_noise(tensor: Tensor, scale: float, draw: Draw) -> None:
    if tensor.element_size() == 1:
        draw.fill_normal(tensor, lambda noise: noise.clamp(-UPSTREAM_FP8, UPSTREAM_FP8))
    else:
        draw.fill_normal(tensor, lambda noise: noise * scale)


def _axes(code: DefinitionCode, shape: Shape) -> dict[str, int]:
    return {name: int(size(shape)) for name, size in code.axes.items()}


def _custom(code: DefinitionCode, shape: Shape, seed: int) -> tuple[dict[str, Any], Callable[[Any], bool]]:
    function = function_of(code, str(code.custom))
    made, is_plain = drawn(partial(function, _axes(code, shape) | code.numbers(shape), torch.device("cpu")), seed)
    if not isinstance(made, dict):
        raise ReferenceFault(f"{code.custom} must return a dict of inputs, not {kind_of(made)}")
    return made, is_plain


@cache
def _stored(path: str, key: str) -> Tensor:
    from safetensors import SafetensorError, safe_open

    if not os.path.isfile(path):
        raise Unavailable(f"The workload needs the file {path}, which is missing: download the data set's blobs")
    with open(path, "rb") as file:
        if file.read(24).startswith(b"version https://git-lfs"):
            raise Unavailable(f"{path} is a Git LFS pointer, and not the data: run git lfs pull")
    try:
        with safe_open(path, "pt") as tensors:
            return tensors.get_tensor(key)
    except SafetensorError as error:
        raise ReferenceFault(f"cannot read {key} from {path} ({first_line(error)})") from error
