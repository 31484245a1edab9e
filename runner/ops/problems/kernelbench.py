"""A KernelBench problem in a worker. Its weights are constants of the reference, and its arguments are the inputs."""

import copy
import inspect
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

from runner.core.errors import ReferenceFault
from runner.core.job import Job
from runner.core.problem_kernels import UPSTREAM_SEED, Sizes, built, by_position, made_ready, run_file, solution_class
from runner.inputs.draw import Draw, Probe, Tensors
from runner.inputs.general_probes import general_probes, vary
from runner.inputs.plain_reference import spec_of
from runner.inputs.problem_code import Adapter, UpstreamCheck
from runner.numerics.derived.wide_tensor import each, tensors_in
from runner.numerics.formats import Arithmetic
from runner.ops.problems.plain_draws import drawn
from runner.opspec.expressions import Expression
from runner.opspec.op import COMMON_FIELDS, Op, Operand
from runner.opspec.shape import Shape

UPSTREAM_DRAWS = 5
# A forward pass that reads values is not run for its sizes above this.
MOST_BYTES_TO_RUN = 2**28
# A step without data takes a millisecond, so a long recurrence is quicker with data.
MOST_STEPS_WITHOUT_DATA = 1500


class _TooManySteps(Exception):
    pass


class _Watch(TorchDispatchMode):
    """The largest result of any step of a forward pass, and whether a step is random."""

    largest_bytes = steps = 0
    is_random = False

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        self.is_random |= any(word in func.__name__ for word in ("bernoulli", "dropout", "rand", "uniform", "normal_"))
        for tensor in () if func.is_view else tensors_in(result):
            self.largest_bytes, self.steps = max(self.largest_bytes, tensor.nbytes), self.steps + 1
            if tensor.is_meta and self.steps > MOST_STEPS_WITHOUT_DATA:
                raise _TooManySteps
        return result


def completed(shape: Shape, seed: int) -> Shape:
    op, sizes = shape.spec, _sizes(shape)
    assert op.problem is not None
    names, dtype = _names(op.problem.path, tuple(sizes.items())), getattr(torch, shape.dtype)
    model, arguments = _without_data(partial(built, names["Model"], names)), _without_data(names["get_inputs"])
    model.to("meta", dtype)
    arguments = each(lambda tensor: tensor.to("meta", dtype if tensor.is_floating_point() else None), list(arguments))
    given = dict(zip(_parameters(model), arguments, strict=False))
    tensors = {name: value for name, value in given.items() if isinstance(value, Tensor)}
    if not tensors or tensors_in([value for name, value in given.items() if name not in tensors]):
        raise ReferenceFault("get_inputs must return tensors and plain values, and no lists of tensors")
    watch, results = _watched(names, model, arguments, dtype)
    if not all(tensor.numel() for tensor in (*tensors.values(), *results)):
        raise ReferenceFault("an input or a result is empty at these sizes")
    weights = sum(weight.nbytes for weight in model.parameters())
    own = sum(tensor.nbytes for tensor in (*tensors.values(), *results))
    details = {"sizes": sizes, "order": list(given), "dtype": shape.dtype, "seed": seed, "is_random": watch.is_random}
    details |= {"footprint": (own, own + weights, watch.largest_bytes), "steps": watch.steps}
    problem = replace(op.problem, details=details, notes=tuple(_notes(model, watch.is_random)))
    specs = {name: spec_of(tensor) for name, tensor in tensors.items()}
    inputs = {name: Operand(Expression(list(own.dims)), Expression(repr(own.dtype))) for name, own in specs.items()}
    plain = {name: Expression(repr(value)) for name, value in given.items() if name not in tensors}
    op = replace(op, inputs=inputs, arguments=plain, bytes_moved=Expression(own + weights), problem=problem)
    return Shape(op, shape.values)


def footprint(shape: Shape) -> tuple[int, ...]:
    return _details(completed(shape, 0).spec)["footprint"]


def reference(op: Op) -> Callable[..., Any]:
    details = _details(op)
    how = details["dtype"], details["seed"], details["is_random"], op.fixed
    # It is built when it is first called, as only then is it known which weights are varied.
    model = partial(_model, op.files[0], tuple(details["sizes"].items()), *how)

    def forward(*arguments: Any) -> Any:
        with _disable_current_modes():
            module = model()
        return _stateless(module, tensors_in(arguments)[0].is_meta, {})(*arguments)

    return by_position(forward, details["order"])


def probes(shape: Shape, arithmetic: Arithmetic, blended: bool) -> list[Probe]:
    free = len(_free(shape))
    return general_probes(arithmetic, blended, free) if free else []


def fill(shape: Shape, tensors: Tensors, draw: Draw) -> None:
    """The first draw is the problem's own. In later ones, plain noise is standard normal if the model takes that."""
    given = _given(shape.spec, int(draw.randint(0, 2**31)))[0]
    for name, tensor in tensors.items():
        tensor.copy_(given[name])
    free = [tensors[name] for name in _free(shape)] if draw.number else []
    for tensor in free if free and _takes_any_values(shape) else ():
        draw.fill_normal(tensor)
    vary(free, draw)


def adapter(job: Job, device: str) -> Adapter:
    op, (source, _, name) = job.shape.spec, str(job.kernel.target).rpartition(":")
    details = _details(op)
    arguments = {"source": source, "name": name, "problem": op.files[0], "device": device, "seed": job.seed}
    arguments |= {key: details[key] for key in ("sizes", "order", "dtype")}
    is_triton = source.endswith(".py") and b"@triton." in Path(source).read_bytes()
    return Adapter("module_kernel", arguments | {"without_dropout": details["is_random"]}, is_triton)


def upstream_check(job: Job, kernel: Any, device: str) -> UpstreamCheck:
    """Every tensor is cast, nothing is varied, dropout stays on, and the solution gets the reference's own tensors."""
    op, dtype, (source, _, name) = (
        job.shape.spec,
        getattr(torch, job.shape.dtype),
        str(job.kernel.target).rpartition(":"),
    )
    names = run_file(op.files[0], sizes := _details(op)["sizes"])
    model, solution = built(names["Model"], names).to(device, dtype), solution_class(names, source, name, sizes)
    solution = built(solution, names).to(device, dtype) if isinstance(solution, type) else solution
    tolerance, worst = 1e-4 if dtype == torch.float32 else 1e-2, 0.0
    generator = torch.Generator().manual_seed(UPSTREAM_SEED)
    for seed in torch.randint(0, 2**32 - 1, (UPSTREAM_DRAWS,), generator=generator).tolist():
        torch.manual_seed(seed)
        arguments = each(lambda tensor: tensor.to(device, dtype), list(names["get_inputs"]()))
        torch.manual_seed(seed)
        wanted, found = model(*arguments), solution(*arguments)
        if wanted.shape != found.shape:
            return UpstreamCheck(False)
        worst = max(worst, float((wanted.double() - found.double()).abs().max()))
        if not torch.allclose(wanted, found, tolerance, tolerance):
            return UpstreamCheck(False, worst)
    return UpstreamCheck(True, worst, None, (partial(solution, *arguments), partial(model, *arguments)))


def _details(op: Op) -> Any:
    assert op.problem is not None
    return op.problem.details


def _sizes(shape: Shape) -> Sizes:
    fields = {name: field for name, field in shape.spec.fields.items() if name not in COMMON_FIELDS}
    return {name: (field.default, shape[name]) for name, field in fields.items() if shape[name] != field.default}


@lru_cache(4)
def _names(path: str, sizes: tuple[Any, ...]) -> dict[str, Any]:
    return run_file(path, dict(sizes))


@lru_cache(1)
def _model(path: str, sizes: tuple[Any, ...], dtype: str, seed: int, is_random: bool, fixed: tuple[str, ...]) -> Any:
    model = built(_names(path, sizes)["Model"], _names(path, sizes))
    varied = {name: name for name, _ in model.named_parameters() if name not in fixed}
    return made_ready(model, varied, seed, is_random).to(getattr(torch, dtype))


def _without_data(make: Callable[[], Any]) -> Any:
    with suppress(RuntimeError, NotImplementedError), torch.device("meta"):
        return make()
    return make()


def _parameters(model: nn.Module) -> Iterator[str]:
    for parameter in inspect.signature(model.forward).parameters.values():
        is_many = parameter.kind == parameter.VAR_POSITIONAL
        yield from (f"{parameter.name}{number}" for number in range(99)) if is_many else [parameter.name]


def _watched(names: dict[str, Any], model: nn.Module, arguments: list[Any], dtype: torch.dtype) -> tuple[_Watch, Any]:
    """One forward pass, without data if it can be."""
    try:
        with torch.no_grad(), _Watch() as watch:
            return watch, tensors_in(_stateless(model, True, {})(*arguments))
    except (RuntimeError, NotImplementedError, _TooManySteps) as error:
        if "meta" not in str(error).lower() and not isinstance(error, _TooManySteps):
            raise
    if sum(tensor.nbytes for tensor in (*tensors_in(arguments), *model.parameters())) > MOST_BYTES_TO_RUN:
        return watch, []
    model = built(names["Model"], names).to(dtype)
    arguments = each(lambda tensor: tensor.to(dtype) if tensor.is_floating_point() else tensor, names["get_inputs"]())
    with torch.no_grad(), watch:
        return watch, tensors_in(model(*arguments))


def _notes(model: nn.Module, is_random: bool) -> Iterator[str]:
    if is_random:
        yield "Dropout is off: the model and the solution are in eval mode, except for their batch norm layers."
    if any(isinstance(part, nn.modules.batchnorm._BatchNorm) for part in model.modules()):
        yield "Batch norm uses the batch's statistics, as in KernelBench. Its running statistics are not judged."


def _stateless(module: Any, without_data: bool, copies: dict[int, Any]) -> Any:
    """A copy that shares only the weights, so that no call leaves anything for the next."""
    if id(module) not in copies:
        own = copies[id(module)] = copy.copy(module)
        state = {name: value for name, value in vars(own).items() if isinstance(value, Tensor) or name == "_buffers"}
        vars(own).update(each(lambda tensor: tensor.to("meta") if without_data else tensor.clone(), state))
        own._parameters = each(lambda tensor: tensor.to("meta") if without_data else tensor, own._parameters)
        own._modules = {
            name: part if part is None else _stateless(part, without_data, copies)
            for name, part in own._modules.items()
        }
    return copies[id(module)]


def _given(op: Op, seed: int) -> tuple[dict[str, Any], list[str]]:
    """What get_inputs gives, and the names of those that are plain noise."""
    details = _details(op)
    values, is_plain = drawn(_names(op.files[0], tuple(details["sizes"].items()))["get_inputs"], seed)
    given = dict(zip(details["order"], values, strict=True))
    return given, [name for name, value in given.items() if is_plain(value)]


@cache
def _free(shape: Shape) -> list[str]:
    return _given(shape.spec, 0)[1]


@cache
def _takes_any_values(shape: Shape) -> bool:
    """Whether the results stay finite on standard-normal values."""
    given, dtype = _given(shape.spec, 0)[0], getattr(torch, shape.dtype)
    generator = torch.Generator().manual_seed(0)
    given |= {name: torch.randn(given[name].shape, generator=generator) for name in _free(shape)}
    arguments = each(lambda tensor: tensor.to(dtype) if tensor.is_floating_point() else tensor, list(given.values()))
    with suppress(Exception), torch.no_grad():  # it may assert the range of its inputs
        return all(bool(result.isfinite().all()) for result in tensors_in(reference(shape.spec)(*arguments)))
    return False
