"""Makes kernels of the solutions to public benchmarks. Repro scripts include this file, so it stands alone."""

import __future__

import ast
import hashlib
import importlib
import sys
from collections.abc import Callable, Collection, Mapping
from inspect import Parameter, Signature
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from torch import Tensor, nn

Sizes = Mapping[str, tuple[Any, Any]]  # for each constant that is changed, the problem's own value and the new one
UPSTREAM_SEED = 42
SPREAD = 0.25


def by_position(function: Callable[..., Any], names: list[str]) -> Callable[..., Any]:
    """It takes these names, whatever its own are. A Python number among its results becomes a tensor."""

    def call(*arguments: Any) -> Any:
        returned = function(*arguments)
        if isinstance(returned, tuple | list):
            return [torch.tensor(each) if isinstance(each, int | float) else each for each in returned]
        return torch.tensor(returned) if isinstance(returned, int | float) else returned

    vars(call)["__signature__"] = Signature([Parameter(name, Parameter.POSITIONAL_ONLY) for name in names])
    return call


def run_file(path: str, sizes: Sizes, start: Mapping[str, Any] = {}) -> dict[str, Any]:
    """Its names, with each size changed where it is assigned, so that what is derived from it follows."""
    module = ModuleType(f"problem_{hashlib.sha256(repr((path, sizes)).encode()).hexdigest()[:8]}")
    names = vars(module)
    names.update({name: value for name, value in start.items() if not name.startswith("__")}, __file__=path)
    sys.modules[module.__name__] = module
    if start:
        sys.path[:] = dict.fromkeys([str(Path(path).parent), *sys.path])
    flags = 0
    for node in ast.parse(Path(path).read_bytes(), path).body:
        code = compile(ast.Module([node], []), path, "exec", flags, dont_inherit=True)
        flags |= code.co_flags & __future__.annotations.compiler_flag
        exec(code, names)
        stored = code.co_names if isinstance(node, ast.Assign | ast.AnnAssign) else ()
        for name in (name for name in stored if name in sizes):
            (old, new), value = sizes[name], names.get(name)
            if isinstance(value, list | tuple | int | float | str | None) and _frozen(value) == old:
                names[name] = list(new) if isinstance(value, list) and isinstance(new, tuple) else new
    return names


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if isinstance(value, list | tuple) else value


def built(kind: Callable[..., nn.Module], problem: Mapping[str, Any]) -> nn.Module:
    """As KernelBench does it: only the seed makes the weights of two modules agree."""
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.manual_seed(UPSTREAM_SEED)
        arguments = problem["get_init_inputs"]()
        torch.manual_seed(UPSTREAM_SEED)
        return kind(*arguments).requires_grad_(False)


def solution_class(problem: Mapping[str, Any], source: str, name: str, sizes: Sizes) -> Any:
    """A solution's file sees the problem's names, as it does in KernelBench."""
    if source == problem["__file__"]:
        names = problem
    else:
        names = run_file(source, sizes, problem) if source.endswith(".py") else vars(importlib.import_module(source))
    if name not in names:
        raise AttributeError(f"{Path(source).name} defines no {name}")
    return names[name]


def unmatched_weights(model: nn.Module, solution: nn.Module) -> list[str]:
    """The model's weights that cannot be changed in both by name."""
    own, theirs = _tensors(model), _tensors(solution)

    def is_same(one: Tensor, other: Tensor | None) -> bool:
        return other is not None and one.shape == other.shape and torch.equal(one, other.to(one))

    lacking = {name: tensor for name, tensor in own.items() if not is_same(tensor, theirs.get(name))}
    extra = [each for name, each in theirs.items() if each.is_floating_point() and (name in lacking or name not in own)]
    weights = [name for name, _ in model.named_parameters()]
    # A tensor that is not merely a renamed one may have been computed from any weight.
    if not all(any(is_same(tensor, each) for tensor in lacking.values()) for each in extra):
        return weights
    return [name for name in weights if name in lacking]


def _tensors(module: nn.Module) -> dict[str, Tensor]:
    found: dict[str, Any] = dict(module.named_parameters()) | dict(module.named_buffers())
    for prefix, part in module.named_modules():
        for name, value in vars(part).items():
            is_list = isinstance(value, list | tuple | dict) and name not in (
                "_parameters",
                "_buffers",
                "_flat_weights",
            )
            items = (value.values() if isinstance(value, dict) else value) if is_list else [value]
            found |= {f"{prefix}.{name}.{number}": item for number, item in enumerate(items)}
    return {name: value for name, value in found.items() if isinstance(value, Tensor)}


def made_ready(module: nn.Module, varied: Collection[str], seed: int, without_dropout: bool) -> nn.Module:
    """Ones and zeros, with which a forgotten weight would pass, become other values."""
    for name, weight in module.named_parameters():
        if name in varied and weight.is_floating_point() and weight.numel():
            digest = hashlib.sha256(f"{seed} {name}".encode()).digest()
            generator = torch.Generator().manual_seed(int.from_bytes(digest[:4], "big"))
            change = torch.rand(weight.shape, generator=generator, device="cpu").sub_(0.5).mul_(4 * SPREAD)
            is_constant = bool(weight.min() == weight.max())
            weight.data.add_(change.to(weight).mul_(1 if is_constant else weight.data))
    if without_dropout:
        for part in module.modules():
            part.training = isinstance(part, nn.modules.batchnorm._NormBase)
    return module


def module_kernel(
    source: str, name: str, problem: str, sizes: Sizes, order: list[str], dtype: str, device: str, **how: Any
) -> Callable[..., Any]:
    """`how` is for `made_ready`. What is returned has `fixed_weights`: those that are not varied."""
    names = run_file(problem, sizes)
    model, kind = built(names["Model"], names), solution_class(dict(names), source, name, sizes)
    weights = dict(model.named_parameters())
    if isinstance(kind, type):
        module = model if source == problem and name == "Model" else built(kind, names)
        fixed = [] if module is model else unmatched_weights(model, module)
        kind = made_ready(module, weights.keys() - fixed, **how).to(device, getattr(torch, dtype))
    elif fixed := list(weights):
        raise NotImplementedError(f"the problem has weights, so {name} must be a class that is built as Model is")
    function = by_position(kind, order)
    vars(function)["fixed_weights"] = tuple(fixed)
    return function
