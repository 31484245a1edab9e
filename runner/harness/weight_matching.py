"""Finds which parameter or buffer of a kernel's module stands for which input."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from runner.core.kernel import Matching
from runner.ops.draw import Tensors
from runner.opspec.outline import OWN_PREFIX, Outline
from runner.opspec.tensors import Specs
from runner.standalone.module_class import Contents
from runner.standalone.signatures import parameters
from runner.standalone.weights import module_of, weights_of

# torch's recurrent layers renew these lists by themselves.
RENEWED = ("_parameters", "_buffers", "_flat_weights")
Names = tuple[str, ...]


def match_weights(function: Any, outline: Outline, options: Mapping[str, Any], without_data: bool) -> Matching:
    """Matches by name, else by a word of the name, else by order among equal values, else among equal shapes."""
    if (module := module_of(function, {**options, **outline.calling.arguments}, without_data)) is None:
        return Matching()
    own, reference = weights_of(module), outline.calling.module
    inputs, theirs = _inputs_left(function, outline), _held_tensors(reference(without_data)) if reference else {}
    first = {name: theirs[key] for name in inputs if (key := name.removeprefix(OWN_PREFIX)) in theirs}

    def fits(name: str, weight: str) -> bool:
        is_float = "float" in inputs[name].dtype
        return _sizes(inputs[name].dims) == _sizes(own[weight].shape) and is_float == own[weight].is_floating_point()

    def is_equal(name: str, weight: str) -> bool:
        return name in first and fits(name, weight) and _is_same(first[name], own[weight])

    names = {name: key for name in inputs if (key := name.removeprefix(OWN_PREFIX)) in own and fits(name, key)}
    by_order: dict[str, str] = {}
    for pair, is_alike in ((_by_words, fits), (_in_order, is_equal), (_in_order, fits)):
        left, spare = (
            [name for name in inputs if name not in names],
            [each for each in own if each not in names.values()],
        )
        for alike, group in _groups(left, spare, is_alike).items():
            names |= (pairs := pair(group, alike))
            by_order |= pairs if pair is _in_order else {}
    guessed = {name: each for name, each in by_order.items() if sum(fits(other, each) for other in by_order) > 1}
    unequal = [name for name, weight in names.items() if name in first and not is_equal(name, weight)]
    stale = _with_other_tensors_made_of_them(module, names, unequal, first, theirs)
    names = {name: weight for name, weight in names.items() if name not in stale}
    unmatched: Tensors = {name: each for name, each in module.named_parameters() if name not in names.values()}
    unequal = [name for name in unequal if name in names]
    return Matching(names, tuple(unequal), unmatched, guessed, _foreign(unmatched, theirs, names))


def _foreign(unmatched: Tensors, theirs: Tensors, matched: Collection[str]) -> Names:
    """Lists the weights that may stand for some of the reference's in another form, such as two in one."""
    taken = {name.removeprefix(OWN_PREFIX) for name in matched}
    left = [weight for name, weight in theirs.items() if name not in taken and isinstance(weight, nn.Parameter)]
    return tuple(
        name
        for name, weight in unmatched.items()
        if left and not any(weight.numel() == each.numel() and _is_same(weight, each) for each in left)
    )


def _inputs_left(function: Any, outline: Outline) -> Specs:
    """Gives the inputs that the module's `forward` takes neither by name nor by position."""
    calling, inputs = outline.calling, outline.layout.inputs
    if calling.module:
        return {name: inputs[name] for name in calling.weights}
    own = [each for each in parameters(function) if each.kind != each.VAR_KEYWORD]
    if any(each.kind == each.VAR_POSITIONAL for each in own):
        return {}
    known = {*inputs, *calling.arguments}
    by_position = sum(each.name not in known and each.default is each.empty for each in own)
    left = [name for name in inputs if name not in {*calling.upstream.values(), *(each.name for each in own)}]
    return {name: inputs[name] for name in left[by_position:]}


def _groups(inputs: list[str], weights: list[str], is_alike: Callable[[str, str], bool]) -> dict[Names, list[str]]:
    """Gives the weights and the inputs that are alike, where both sides have as many."""
    groups: dict[Names, list[str]] = {}
    for name in inputs:
        groups.setdefault(tuple(weight for weight in weights if is_alike(name, weight)), []).append(name)
    return {alike: names for alike, names in groups.items() if len(alike) == len(names)}


def _in_order(inputs: list[str], weights: Names) -> dict[str, str]:
    return dict(zip(inputs, weights, strict=True))


def _by_words(inputs: list[str], weights: Names) -> dict[str, str]:
    """Pairs `gate_proj.weight` with `w_gate`, if a word that no other has tells every one of them apart."""

    def telling_words(names: Collection[str]) -> dict[str, set[str]]:
        words = {name: set(re.findall("[a-z]+", name.lower())) - {"weight", "bias"} for name in names}
        counts = Counter(word for each in words.values() for word in each)
        return {name: {word for word in each if counts[word] == 1} for name, each in words.items()}

    theirs, own = telling_words(inputs), telling_words(weights)
    pairs = [(name, weight) for name in inputs for weight in weights if theirs[name] & own[weight]]
    is_one_to_one = len(pairs) == len(dict(pairs)) == len(set(dict(pairs).values())) == len(inputs)
    return dict(pairs) if is_one_to_one and len(inputs) > 1 else {}


def _with_other_tensors_made_of_them(
    module: nn.Module, names: Mapping[str, str], unequal: Collection[str], first: Tensors, theirs: Tensors
) -> list[str]:
    """Lists the inputs of which the module holds a copy, or something computed. That would not follow new values."""
    held = _held_tensors(module)
    further = [
        tensor
        for name, tensor in held.items()
        if name not in (*names.values(), *theirs) and "running_" not in name
        if tensor.is_floating_point() and tensor.layout == torch.strided and not tensor.is_meta
    ]
    sources = [*getattr(module, "read_while_built", ()), *map(Contents.of, further)]

    def is_source(tensor: Tensor) -> bool:
        candidates = [each for each in sources if each.numel == tensor.numel() and not tensor.is_meta]
        return bool(candidates) and any(map(Contents.of(tensor).is_like, candidates))

    return [
        name
        for name, weight in names.items()
        if (further and is_source(held[weight])) or (name in unequal and is_source(first[name]))
    ]


def _sizes(dims: Collection[int]) -> list[int]:
    return [size for size in dims if size != 1]


def _is_same(weight: Tensor, other: Tensor) -> bool:
    if weight.is_meta or other.is_meta:
        return True
    return torch.equal(weight.flatten().cpu(), other.flatten().to("cpu", weight.dtype))


def _held_tensors(module: nn.Module) -> Tensors:
    """Gives its weights, and the tensors in its plain attributes."""
    found: dict[str, object] = {**dict(module.named_parameters()), **dict(module.named_buffers())}
    for prefix, part in module.named_modules():
        for name, value in vars(part).items():
            is_many = isinstance(value, list | tuple | dict) and name not in RENEWED
            items = (value.values() if isinstance(value, dict) else value) if is_many else [value]
            found |= {f"{prefix}.{name}[{number}]": item for number, item in enumerate(items)}
    return {name: value for name, value in found.items() if isinstance(value, Tensor)}
