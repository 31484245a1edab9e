"""Builds modules from their classes. Repro scripts use it too."""

import inspect
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from inspect import Parameter
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

from runner.standalone.placement import importing_a_reference, without_function_modes
from runner.standalone.signatures import parameters
from runner.standalone.tensor_trees import tensors_in

# KernelBench's. Two constructors that draw in the same order then give the same weights.
BUILDING_SEED = 42
# These overwrite their first argument without reading it.
OVERWRITING = ("copy_", "fill_", "zero_")


class Contents(NamedTuple):
    """Tells a tensor's values from others, in any order and after rounding to half precision."""

    numel: int
    total: float
    norm: float

    @classmethod
    def of(cls, tensor: Tensor) -> "Contents":
        values = tensor.detach().float()
        return cls(values.numel(), float(values.sum()), float(values.norm()))

    def is_like(self, other: "Contents") -> bool:
        margin = 0.01 * (self.norm + abs(self.total))
        is_as_large = self.numel == other.numel and abs(self.norm - other.norm) <= 0.01 * self.norm
        return is_as_large and abs(self.total - other.total) <= margin


class _Reads(TorchDispatchMode):
    """Notes each tensor from which another one is computed."""

    def __init__(self) -> None:
        super().__init__()
        self.contents: list[Contents] = []

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = func.overloadpacket.__name__
        if not (func.is_view or name.endswith("_like") or name.startswith("new_")):
            overwrites = name in OVERWRITING or torch.Tag.nondeterministic_seeded in func.tags
            for tensor in tensors_in(args[overwrites:]):
                if tensor.is_floating_point() and tensor.layout == torch.strided and not tensor.is_meta:
                    whole = tensor.as_strided([tensor.untyped_storage().nbytes() // tensor.element_size()], [1], 0)
                    self.contents.append(Contents.of(whole))
        result = func(*args, **kwargs or {})
        return result.zero_() if "empty" in name else result  # so a weight that is left unset is the same in each run


def built(make: Callable[[], nn.Module]) -> nn.Module:
    """Builds it under a fixed seed. Its `read_while_built` has what its constructor computed other tensors from."""
    with torch.random.fork_rng(devices=[]), torch.no_grad(), _Reads() as reads:
        torch.manual_seed(BUILDING_SEED)
        module = make()
    vars(module)["read_while_built"] = reads.contents
    return module


def without_data(make: Callable[[], Any]) -> Any:
    with suppress(RuntimeError, NotImplementedError), torch.device("meta"):
        return make()
    return make()


def is_module_class(function: object) -> bool:
    return isinstance(function, type) and issubclass(function, nn.Module)


class ModuleClass:
    """A class as a function. It takes the arguments of `forward`, and the fields that the constructor names."""

    def __init__(
        self, kind: Any, fields: Collection[str], dtype: str, device: str = "cpu", compiles: bool = False
    ) -> None:
        own = [each for each in list(inspect.signature(kind.__init__).parameters.values())[1:] if _is_named(each)]
        own = [each for each in own if each.name not in ("dtype", "device") or each.default is each.empty]
        self.fields = [each.name for each in own if each.name in fields and each.name not in ("dtype", "device")]
        self._placing = {"dtype": getattr(torch, dtype), "device": device}
        self._asked = {each.name: self._placing[each.name] for each in own if each.name in self._placing}
        if lacking := [each for each in own if each.default is each.empty and each.name not in (*fields, *self._asked)]:
            raise TypeError(f"the constructor of {kind.__name__} needs '{lacking[0].name}': add it to the case")
        forward = parameters(kind.forward)[1:]
        self._only_built_with = [name for name in self.fields if name not in {each.name for each in forward}]
        further = [each.replace(kind=Parameter.KEYWORD_ONLY) for each in own if each.name in self._only_built_with]
        self.__signature__ = inspect.Signature(sorted([*forward, *further], key=lambda each: each.kind))
        self._kind, self._compiles, self._modules = kind, compiles, dict[str, nn.Module]()

    def module_for(self, arguments: Mapping[str, Any], has_no_data: bool = False) -> nn.Module:
        given = {name: arguments[name] for name in self.fields if name in arguments}
        if (key := repr((given, has_no_data))) not in self._modules:
            # A recording of the reference may be under way, and the constructor is no part of that.
            with _disable_current_modes(), without_function_modes():
                self._modules[key] = self._build(given | self._asked, has_no_data)
        return self._modules[key]

    def __call__(self, /, *args: Any, **given: Any) -> Any:
        module = self.module_for(given, any(tensor.is_meta for tensor in tensors_in((args, given))))
        return module(*args, **{name: each for name, each in given.items() if name not in self._only_built_with})

    def _build(self, given: dict[str, Any], has_no_data: bool) -> nn.Module:
        if has_no_data:
            return without_data(lambda: self._kind(**given)).to("meta", self._placing["dtype"])
        with importing_a_reference():
            module = built(lambda: self._kind(**given)).to(**self._placing)
        if self._compiles:
            module.compile(dynamic=False)
        return module


def _is_named(parameter: Parameter) -> bool:
    return parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY)
