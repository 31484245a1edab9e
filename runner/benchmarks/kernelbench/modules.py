"""Makes a kernel of a solution to a KernelBench problem. Repro scripts use it too."""

import __future__

import ast
import hashlib
import importlib
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from runner.standalone.by_position import by_position

Sizes = Mapping[str, tuple[Any, Any]]  # for each constant that is changed, the problem's own value and the new one
UPSTREAM_SEED = 42
# Each weight is changed by up to twice this share of itself, up or down.
SPREAD = 0.25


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


class _Reads(TorchDispatchMode):
    """Keeps each tensor from which another one is computed."""

    def __init__(self) -> None:
        super().__init__()
        self.tensors: list[Tensor] = []

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if not func.is_view:
            sources = args[1:] if func._schema.is_mutable else args
            self.tensors += [each for each in tree_leaves(sources) if isinstance(each, Tensor)]
        return func(*args, **kwargs or {})


def matched_weights(model: nn.Module, solution: nn.Module, read: list[Tensor]) -> dict[str, str]:
    """Maps each of the solution's weights that can be changed along with one of the model's to that one's name.

    `read` has the tensors that the solution's constructor computed others from.
    """
    own, theirs, weights = _tensors(model), _tensors(solution), dict(model.named_parameters())
    alike = [name for name in own if name in theirs and _is_same(own[name], theirs[name])]
    matched = {name: name for name in alike if name in weights}
    # A weight under another name is known by its values, if no other on either side has them.
    lacking = [name for name in weights if name not in alike]
    spare = [name for name, _ in solution.named_parameters() if name not in alike]
    for name in lacking:
        twins = [other for other in spare if _is_same(own[name], theirs[other])]
        if len(twins) == 1 and sum(_is_same(own[name], own[other]) for other in lacking) == 1:
            matched[twins[0]] = name
    renamed = [each for name, each in own.items() if name not in alike and name not in weights]
    further = [
        tensor
        for name, tensor in theirs.items()
        if name not in (*alike, *matched) and not any(_is_same(each, tensor) for each in renamed)
    ]
    # A further tensor would go stale if it is a copy of a weight, or was computed from it.
    sources = [_whole(each) for each in (*further, *read) if further and each.layout == torch.strided]
    return {name: to for name, to in matched.items() if not any(_is_same(weights[to], each) for each in sources)}


def _is_same(weight: Tensor, other: Tensor) -> bool:
    is_alike = weight.numel() == other.numel() and weight.is_floating_point() == other.is_floating_point()
    return is_alike and not other.is_meta and torch.equal(weight.flatten(), other.to(weight).flatten())


def _whole(view: Tensor) -> Tensor:
    return view.as_strided([view.untyped_storage().nbytes() // view.element_size()], [1], 0)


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


def made_ready(module: nn.Module, varied: Mapping[str, str], seed: int, without_dropout: bool) -> nn.Module:
    """Ones and zeros, with which a forgotten weight would pass, become other values.

    `varied` gives the model's name for each weight to change, which seeds that change.
    """
    for name, weight in module.named_parameters():
        if name in varied and weight.is_floating_point() and weight.numel():
            digest = hashlib.sha256(f"{seed} {varied[name]}".encode()).digest()
            generator = torch.Generator().manual_seed(int.from_bytes(digest[:4], "big"))
            change = torch.rand(weight.shape, generator=generator, device="cpu").sub_(0.5).mul_(4 * SPREAD)
            weight.data.add_(change.to(weight).mul_(1 if _is_constant(weight) else weight.data))
    if without_dropout:
        for part in module.modules():
            part.training = isinstance(part, nn.modules.batchnorm._NormBase)
    return module


def _is_neutral(weight: Tensor) -> bool:
    """Whether a solution could forget it, and still be right."""
    return _is_constant(weight) and float(weight.min()) in (0, 1)


def _is_constant(weight: Tensor) -> bool:
    return bool(weight.numel() and weight.min() == weight.max())


def module_kernel(
    source: str, name: str, problem: str, sizes: Sizes, order: list[str], dtype: str, device: str, **how: Any
) -> Callable[..., Any]:
    """`how` is for `made_ready`. The result's `fixed_weights` are not varied; each says if it is all 0 or 1."""
    names = run_file(problem, sizes)
    model, kind = built(names["Model"], names), solution_class(dict(names), source, name, sizes)
    weights = dict(model.named_parameters())
    if isinstance(kind, type):
        with _Reads() as reads:
            module = model if source == problem and name == "Model" else built(kind, names)
        matched = {key: key for key in weights} if module is model else matched_weights(model, module, reads.tensors)
        weights = {key: each for key, each in weights.items() if key not in matched.values()}
        kind = made_ready(module, matched, **how).to(device, getattr(torch, dtype))
    elif weights:
        raise NotImplementedError(f"the problem has weights, so {name} must be a class that is built as Model is")
    function = by_position(kind, order)
    vars(function)["fixed_weights"] = {key: _is_neutral(each) for key, each in weights.items()}
    return function
