"""Checks the form of what a kernel gave back, and the rows that it stored into a cache."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from runner.harness.input_set import InputSet
from runner.numerics.bits import bits
from runner.ops.draw import torch_dtype
from runner.ops.problem import Store
from runner.opspec.tensors import TensorSpec
from runner.standalone.calling import WrongResultType, kind_of


def checked(name: str, value: Any, spec: TensorSpec, like: Tensor, narrows: Mapping[str, str]) -> Tensor:
    if not isinstance(value, Tensor):
        raise WrongResultType(f"the kernel returned {kind_of(value)} for {name}, not a tensor")
    if torch._C._dispatch_keys(value).has(torch.DispatchKey.Python):
        why = "its __torch_dispatch__ can put work off until it is read"
        raise WrongResultType(f"{name} is a {type(value).__name__}, not a finished tensor: {why}")
    if value.layout != torch.strided or Tensor.is_neg(value):
        kind = "a negation that is not yet computed" if Tensor.is_neg(value) else f"of layout {value.layout}"
        raise WrongResultType(f"{name} is {kind}, not a finished dense tensor")
    if type(value) is not type(like):
        # Any other subclass could put off its work too, so only its memory counts.
        with torch._C.DisableTorchFunctionSubclass():
            value = Tensor.as_subclass(value, Tensor)
    value = Tensor.detach(value)  # a new object, which has none of the methods that the kernel may have set
    if str(value.dtype) == f"torch.{narrows.get(spec.dtype)}":
        value = value.to(torch_dtype(spec))
    for what, found, wanted in (
        ("shape", list(value.shape), list(spec.dims)),
        ("dtype", value.dtype, torch_dtype(spec)),
        ("device", value.device, like.device),
    ):
        if found != wanted:
            raise WrongResultType(f"{name} has {what} {found}, but must have {wanted}", aspect=what)
    return value


def with_zero_gradients(results: dict[str, Any], inputs: InputSet, device: str) -> dict[str, Any]:
    """Puts zeros for each gradient of None. That is right only where all of it is zero."""
    zeros = {}
    for source, name in inputs.problem.calling.gradients.items():
        if name in results and results[name] is None:
            if inputs.expected[name].value.any():
                advice = f"if it needs none, give {source} `grad: false` under inputs"
                raise WrongResultType(f"{name} is missing: the backward pass gives None for {source}; {advice}", name)
            spec = inputs.result_specs()[name]
            zeros[name] = torch.zeros(spec.dims, dtype=torch_dtype(spec), device=device)
    return results | zeros


def overwrote(name: str, upstream: Mapping[str, str]) -> str:
    if result := next((result for result, own in upstream.items() if own == name), None):
        return f"the backward pass overwrote the upstream gradient of {result}; if that is meant, give clobbers=[grad]"
    return f"the kernel overwrote its input {name}"


def store_fault(name: str, axes: tuple[str, ...], cache: Tensor, before: Tensor, store: Store) -> str | None:
    """Says how the cache differs from what it was `before`, with the new rows stored in it."""
    (slots, rows), found, wanted = store, bits(cache), bits(before)
    kept = wanted[slots]
    wanted[slots] = bits(rows.contiguous())
    differing = None if torch.equal(found, wanted) else (found != wanted)[..., None].flatten(len(slots)).any(-1)
    wanted[slots] = kept
    if differing is None:
        return None

    def place(index: list[int]) -> str:
        return f"{', '.join(map('{} {}'.format, axes, index))} of {name}" if axes else f"{name}{index}"

    faults = []
    if missed := differing[slots].nonzero()[:, 0].tolist():
        faults.append(f"new token {missed[0]} is not in {place([int(index[missed[0]]) for index in slots])}")
    differing[slots] = False
    if stray := differing.nonzero()[:1].tolist():
        faults.append(f"{place(stray[0])} was changed, though no token goes there")
    return ", and ".join(faults)
