"""Calls a function in a worker with the arguments that a caller of assert_matches gave."""

import pickle
from dataclasses import dataclass
from inspect import Parameter, Signature
from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from runner.core.users_code import find_function, module_function
from runner.standalone.module_class import is_module_class
from runner.standalone.signatures import Callee, parameters
from runner.standalone.weights import module_of


@dataclass(frozen=True)
class Placeholder:
    """Stands for a tensor or a seed among the arguments. A sample that is not contiguous keeps its strides."""

    name: str
    view: tuple[tuple[int, ...], tuple[int, ...]] | None = None  # the sizes and strides

    @classmethod
    def of(cls, name: str, sample: Tensor) -> tuple["Placeholder", Tensor]:
        """Gives a sample's placeholder, and the memory that the sample spans."""
        if sample.is_contiguous():
            return cls(name), sample
        span = 1 + sum((size - 1) * stride for size, stride in zip(sample.shape, sample.stride(), strict=True))
        width = max(sample.stride()) if max(sample.stride()) > 0 and span % max(sample.stride()) == 0 else span
        return cls(name, (tuple(sample.shape), sample.stride())), sample.as_strided((span // width, width), (width, 1))

    def tensor(self, tensors: dict[str, Any]) -> Tensor:
        return tensors[self.name].as_strided(*self.view) if self.view else tensors[self.name]


class SameCall:
    """A function of the tensors by name. A kernel may name more, such as `out` or an option."""

    def __init__(self, target: str, arguments: bytes, is_kernel: bool, dtype: str, device: str) -> None:
        self._function = find_function(target)
        self._leaves, self._structure = pytree.tree_flatten(call := pickle.loads(arguments))
        self._keywords = call[1]
        if is_module_class(self._function):
            self._function = module_function(self._function, call[1], dtype, device=device if is_kernel else "cpu")
        names = dict.fromkeys(leaf.name for leaf in self._leaves if isinstance(leaf, Placeholder))
        unbound = parameters(self._function)[len(call[0]) :] if is_kernel else []
        by_keyword = (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY)
        self._more = {
            each.name: each for each in unbound if each.kind in by_keyword and each.name not in (*call[1], *names)
        }
        own = [Parameter(name, Parameter.KEYWORD_ONLY) for name in names]
        self.__signature__ = Signature([*own, *(each.replace(kind=each.KEYWORD_ONLY) for each in self._more.values())])
        self.prepare = getattr(self._function, "prepare", None) if is_kernel else None

    def module_for(self, arguments: object, without_data: bool) -> Any:
        return module_of(self._function, self._keywords, without_data)

    def __call__(self, /, **given: Any) -> Any:
        leaves = [leaf.tensor(given) if isinstance(leaf, Placeholder) else leaf for leaf in self._leaves]
        args, kwargs = pytree.tree_unflatten(leaves, self._structure)
        return self._function(*args, **kwargs, **{name: given[name] for name in self._more if name in given})


class MaskCall:
    """The same for `undefined`, which gets only the arguments that it names."""

    def __init__(self, target: str, arguments: bytes) -> None:
        self._callee, self._arguments = Callee(find_function(target)), pickle.loads(arguments)
        leaves = [leaf for leaf in pytree.tree_leaves(self._arguments) if isinstance(leaf, Placeholder)]
        self._placeholders = {leaf.name: leaf for leaf in leaves}
        self.__signature__ = Signature([Parameter(name, Parameter.KEYWORD_ONLY) for name in self._placeholders])

    def __call__(self, /, **given: Any) -> Any:
        masks = self._callee(pytree.tree_map_only(Placeholder, lambda leaf: leaf.tensor(given), self._arguments))
        for name, placeholder in self._placeholders.items():
            if placeholder.view and isinstance(masks, dict) and name in masks:  # the mask must cover its memory
                mask, masks[name] = masks[name], given[name].new_zeros(given[name].shape, dtype=torch.bool)
                placeholder.tensor(masks)[mask] = True
        return masks
