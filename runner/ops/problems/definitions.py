"""A definition of FlashInfer Trace or SOL-ExecBench in a worker."""

import json
import math
import os
import re
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from inspect import signature
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from runner.core.calling import kind_of
from runner.core.errors import ReferenceFault, Unavailable, first_line
from runner.core.job import Job
from runner.core.kernel import Kernel
from runner.core.problem_kernels import by_position
from runner.inputs.draw import Draw, Probe, Tensors, torch_dtype
from runner.inputs.general_probes import general_probes, vary
from runner.inputs.plain_reference import PlainReference, find_function, spec_of
from runner.inputs.problem_code import Adapter, UpstreamCheck
from runner.numerics.formats import Arithmetic
from runner.ops.problems.named_inputs import WEIGHT_MATRIX, Wanted, named_values
from runner.ops.problems.plain_draws import drawn
from runner.opspec.expressions import Expression
from runner.opspec.op import Op
from runner.opspec.shape import Shape

AS_UPSTREAM = Probe("upstream")
UPSTREAM_DRAWS, UPSTREAM_INTEGERS, UPSTREAM_FP8 = 3, 1024, 2.0
FLASHINFER_TOLERANCE, MOE_SHARE = 0.01, 0.95
_free_floats: dict[str, int] = {}  # for each op's digest, known after its first draw


def completed(shape: Shape, seed: int) -> Shape:
    """A number that only the definition's own code gives is drawn once."""
    details = _details(shape.spec)
    for name, (path, key) in details["files"].items():
        found, wanted = spec_of(_stored(path, key)), shape.inputs()[name]
        if found != wanted:
            sizes = [f"{each.dtype} {list(each.dims)}" for each in (found, wanted)]
            raise ReferenceFault(f"{key} in {path} is {sizes[0]}, but {name} must be {sizes[1]}")
    lacking = [name for name in details["order"] if name not in shape.spec.inputs and shape[name] is None]
    made = _custom(shape, seed)[0] if lacking else {}
    numbers = {
        name: Expression(repr(made[name].item() if torch.is_tensor(made[name]) else made[name])) for name in lacking
    }
    return Shape(replace(shape.spec, arguments=numbers), shape.values)


def footprint(shape: Shape) -> tuple[int, ...]:
    """Without the tensors that no variable axis changes, such as weights."""
    op, variable = shape.spec, set(_details(shape.spec)["variable"])
    operands = {**op.inputs, **_details(op)["outputs"]}
    specs = Shape(replace(op, inputs=operands), shape.values).inputs()

    def varies(size: Expression) -> bool:
        return any(name in variable or (name in op.derived and varies(op.derived[name])) for name in size.names)

    return (sum(spec.nbytes for name, spec in specs.items() if varies(operands[name].shape)),)


def reference(op: Op) -> Callable[..., Any]:
    return by_position(find_function(str(op.reference)), _reference_order(op))


def _reference_order(op: Op) -> list[str]:
    """Some references take exactly the inputs' names, but in another order."""
    own, declared = list(signature(find_function(str(op.reference))).parameters), _details(op)["order"]
    return own if set(own) == set(declared) else declared


def probes(shape: Shape, arithmetic: Arithmetic, blended: bool) -> list[Probe]:
    free = _free_floats.get(shape.spec.digest, 1)
    return general_probes(arithmetic, blended, free) if free else []


def fill(shape: Shape, tensors: Tensors, draw: Draw) -> None:
    details, free = _details(shape.spec), []
    given, is_plain = _custom(shape, int(draw.randint(0, 2**31))) if details["custom"] else ({}, bool)
    axes, made = _axes(shape), dict[str, Tensor]()
    ends = (re.fullmatch(r" *(\w+) *== *(\w+)__last *", formula) for _, formula in details["constraints"])
    totals = {match[2]: axes[match[1]] for match in ends if match and match[1] in axes}
    is_sol = bool(shape.spec.problem and shape.spec.problem.format == "sol")
    for name, tensor in tensors.items():
        wanted = Wanted(name, tuple(tensor.shape), tensor.dtype, axes, totals, made, draw)
        if name in details["files"]:
            tensor.copy_(_stored(*details["files"][name]))
        elif name in given:
            if not isinstance(given[name], Tensor) or given[name].shape != tensor.shape:
                raise ReferenceFault(f"{details['custom']} does not give {name} the shape {list(tensor.shape)}")
            tensor.copy_(given[name])
            free += [tensor] if is_plain(given[name]) else []
        elif (
            values := named_values(wanted, details["descriptions"][name], is_sol and draw.probe == AS_UPSTREAM)
        ) is not None:
            tensor.copy_(values)
        elif tensor.is_floating_point():
            is_matrix = tensor.dim() > 1 and WEIGHT_MATRIX.fullmatch(name) and (is_sol or draw.probe != AS_UPSTREAM)
            if tensor.element_size() == 1:
                draw.fill_normal(tensor, lambda noise: noise.clamp(-UPSTREAM_FP8, UPSTREAM_FP8))
            else:
                draw.fill_normal(tensor, partial(torch.mul, other=tensor.shape[-1] ** -0.5 if is_matrix else 1))
            free.append(tensor)
        else:
            reach = 128 if tensor.element_size() == 1 else UPSTREAM_INTEGERS
            tensor.copy_(draw.randint(*((0, 2) if tensor.dtype == torch.bool else (-reach, reach)), *tensor.shape))
        made[name] = tensor
    # Without new values, a kernel that keeps its first result would pass.
    for name in details["files"] if (draw.number and not free) else ():
        if tensors[name].is_floating_point() and tensors[name].dim():
            tensors[name].copy_(tensors[name].roll(draw.number, -1))
    _free_floats[shape.spec.digest] = len(free)
    vary(free, draw)
    for text, formula in details["constraints"]:
        lasts = {f"{name}__last": tensors[name].flatten()[-1].item() for name in tensors if f"{name}__last" in formula}
        if not formula(axes | lasts):
            raise ReferenceFault(f"the inputs break the constraint {text}")


def adapter(job: Job, device: str) -> Adapter | None:
    """None for a plain function of the user's, which is called as any kernel is."""
    op, source = job.shape.spec, str(job.kernel.target).rpartition(":")[0]
    if job.kernel.is_reference:
        return Adapter("by_position", {"names": _reference_order(op)})
    if not job.kernel.solution:
        return None
    spec = json.loads(Path(source).read_bytes())["spec"]
    languages = [str(each).lower() for each in spec.get("languages") or [spec.get("language")]]
    if not spec["entry_point"].rpartition("::")[0].endswith(".py"):
        raise Unavailable(f"A solution in {', '.join(languages)} cannot be built here: only Python and Triton are run")
    buffers = op.result_names if spec.get("destination_passing_style", True) else ()
    return Adapter("by_position", {"names": [*_details(op)["order"], *buffers]}, "triton" in languages)


def upstream_check(job: Job, kernel: Kernel, device: str) -> UpstreamCheck | None:
    shape, errors = job.shape.forward_shape, [(0.0, 0.0)]
    assert shape.spec.problem is not None
    is_sol, call = shape.spec.problem.format == "sol", PlainReference(shape.spec).caller(shape)
    for number in range(UPSTREAM_DRAWS):
        tensors = {name: torch.empty(spec.dims, dtype=torch_dtype(spec)) for name, spec in shape.inputs().items()}
        fill(shape, tensors, Draw(AS_UPSTREAM, job.arithmetic, job.seed + number, 0))
        tensors = {name: tensor.to(device) for name, tensor in tensors.items()}
        wanted = call({name: tensor.clone() for name, tensor in tensors.items()})
        offered = tensors | {name: torch.zeros_like(wanted[name]) for name in kernel.buffers}
        own = partial(kernel.main.function, **kernel.arguments(job.options | shape.settings() | offered))
        for name, found in kernel.named_results(own(), offered).items():
            if (found.shape, found.dtype) != (wanted[name].shape, wanted[name].dtype):
                return UpstreamCheck(False)
            passed, *worst = (_by_sol if is_sol else _by_flashinfer)(found.float(), wanted[name].float(), shape.spec)
            errors.append((worst[0], worst[1]))
            if not passed:
                return UpstreamCheck(False, *errors[-1])
    absolute, relative = map(max, zip(*errors, strict=True))
    return UpstreamCheck(True, absolute, relative, (own, partial(call, tensors)))


def _by_flashinfer(found: Tensor, wanted: Tensor, op: Op) -> tuple[bool, float, float]:
    error = (found - wanted).abs()
    relative = error / (wanted.abs() + 1e-8)
    wrong = ((error > FLASHINFER_TOLERANCE) & (relative > FLASHINFER_TOLERANCE)).double().mean()
    allowed = 1 - MOE_SHARE if _details(op)["op_type"] == "moe" else 0
    return bool(found.isfinite().all() and wrong <= allowed), float(error.max()), float(relative.max())


def _by_sol(found: Tensor, wanted: Tensor, op: Op) -> tuple[bool, float, float]:
    rule = _details(op)["tolerance"]
    if rule["allow_negative_inf"]:
        both = found.isneginf() & wanted.isneginf()
        found, wanted = found.masked_fill(both, 0), wanted.masked_fill(both, 0)
    error = (found - wanted).abs()
    right = (error <= rule["max_atol"] + rule["max_rtol"] * wanted.abs()).double().mean()
    passed = error.isfinite().all() and right >= rule["required_matched_ratio"] and (found.any() or not wanted.any())
    relative = error / wanted.abs().clamp(min=rule["max_atol"])
    return (
        bool(passed and error.max() <= (rule["max_error_cap"] or math.inf)),
        float(error.max()),
        float(relative.max()),
    )


def _details(op: Op) -> Any:
    assert op.problem is not None
    return op.problem.details


def _axes(shape: Shape) -> dict[str, int]:
    return {name: int(size(shape)) for name, size in _details(shape.spec)["axes"].items()}


def _custom(shape: Shape, seed: int) -> tuple[dict[str, Any], Callable[[Any], bool]]:
    details = _details(shape.spec)
    numbers = {name: shape[name] for name in details["order"] if shape.values.get(name) is not None}
    function = find_function(f"{shape.spec.files[0]}:{details['custom']}")
    made, is_plain = drawn(partial(function, _axes(shape) | numbers, torch.device("cpu")), seed)
    if not isinstance(made, dict):
        raise ReferenceFault(f"{details['custom']} must return a dict of inputs, not {kind_of(made)}")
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
