"""What a kernel gave back: its form, and whether it updated its cache as it should."""

from typing import Any

import torch
from torch import Tensor

from runner.harness.guarded_tensor import torch_dtype
from runner.inputs.draw import bits
from runner.inputs.host_inputs import HostInputs
from runner.opspec.shape import Shape, TensorSpec


class WrongResultType(Exception):
    pass


def host_results(returned: Any, shape: Shape, arguments: dict[str, Tensor], fills_out: bool) -> dict[str, Tensor]:
    """A copy of each result on the host, and last the updated cache, which a kernel may return or update in place."""
    specs = shape.outputs()
    values = list(returned) if isinstance(returned, tuple | list) else [returned]
    if shape.updates:
        values += [arguments[shape.updates]] * (len(values) == len(specs))
        specs[shape.updates] = shape.presented()[shape.updates]
    if len(values) != len(specs) and not (fills_out and len(specs) == 1):
        raise WrongResultType(f"the kernel must return ({', '.join(specs)}), not {_kind(returned)}")
    if fills_out or ("out" in arguments and values[0] is None):
        values = [arguments["out"], *values[1 : len(specs)]]
    like = next(iter(arguments.values()))
    results = {}
    for (name, spec), value in zip(specs.items(), values, strict=True):
        tensor = _checked(name, value, spec, like).detach()
        # The cache is judged at once, and may be large.
        results[name] = (
            tensor[shape.idle_rows().get(name, 0) :].cpu()
            if name == shape.updates
            else torch.empty(spec.dims, dtype=tensor.dtype).copy_(tensor)
        )
    return results


def update_fault(cache: Tensor, host_inputs: HostInputs) -> str | None:
    """How the cache differs from the host_inputs's with the new tokens stored in it."""
    shape = host_inputs.sample.shape
    assert shape.updates and host_inputs.inputs.update
    slots, rows = host_inputs.inputs.update(shape, host_inputs.tensors)
    found, wanted = bits(cache), bits(host_inputs.tensors[shape.updates])
    before = wanted[slots]
    wanted[slots] = bits(rows.contiguous())
    differing = None if torch.equal(found, wanted) else (found != wanted).flatten(2).any(2)
    wanted[slots] = before
    if differing is None:
        return None
    faults = []
    if missed := differing[slots].nonzero()[:, 0].tolist():
        page, slot = (int(index[missed[0]]) for index in slots)
        faults.append(f"new token {missed[0]} is not in page {page}, slot {slot} of {shape.updates}")
    differing[slots] = False
    if stray := differing.nonzero()[:1].tolist():
        faults.append(
            f"page {stray[0][0]}, slot {stray[0][1]} of {shape.updates} was changed, though no token goes there"
        )
    return ", and ".join(faults)


def _checked(name: str, value: Any, spec: TensorSpec, like: Tensor) -> Tensor:
    if not isinstance(value, Tensor):
        raise WrongResultType(f"the kernel returned {_kind(value)} for {name}, not a tensor")
    if type(value) is not type(like):
        # A subclass could put off its work until it is read, so only its memory counts.
        value = Tensor.as_subclass(value, Tensor)
    for what, found, wanted in (
        ("shape", list(value.shape), list(spec.dims)),
        ("dtype", value.dtype, torch_dtype(spec)),
        ("device", value.device, like.device),
    ):
        if found != wanted:
            raise WrongResultType(f"{name} has {what} {found}, but must have {wanted}")
    return value


def _kind(value: Any) -> str:
    length = f" of {len(value)}" if isinstance(value, tuple | list) else ""
    return "None" if value is None else f"a {type(value).__name__}{length}"
