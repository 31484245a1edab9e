"""assert_matches: a kernel against its reference, from sample arguments."""

import inspect
import pickle
import tempfile
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import cloudpickle
import torch
from torch.utils import _pytree as pytree

from runner.api.calls import as_value_error, assert_passes
from runner.api.functions import reference_to
from runner.api.same_call import Placeholder
from runner.config.kernels import Catalogue
from runner.core.errors import UsageError, describe, unknown
from runner.core.job import KernelRef
from runner.numerics.formats import CASE_FORMATS
from runner.ops.draw import spec_of
from runner.ops.files.kinds import Samples
from runner.ops.files.op_description import described_op
from runner.opspec.outline import UPSTREAM
from runner.reading.library import Library
from runner.standalone.signatures import parameters

WRAPPER = "from runner.api.same_call import SameCall\n\nfunction = SameCall({target!r}, {arguments!r}, {is_kernel})\n"


def assert_matches(
    kernel: Callable[..., Any],
    reference: Callable[..., Any],
    args: Sequence[Any],
    kwargs: Mapping[str, Any] | None = None,
    **keys: Any,
) -> None:
    """Raise AssertionError, with the diagnosis, unless kernel(*args, **kwargs) matches the reference.

    The given values are judged first, and then other values of the float tensors, except those that `fixed` names or
    numbers. `updates` names the arguments that are results; by default, those that the reference changes. The other
    keys are those of the command line. Your tensors are not changed.

    With `grad=True` it also judges gradients: of the tensors that require one, or if none does, of all float tensors.
    """
    __tracebackhide__ = True  # pytest then points at the caller
    with tempfile.TemporaryDirectory() as scratch, as_value_error():
        if not callable(kernel) or not callable(reference):
            raise UsageError("assert_matches takes the kernel and then the reference, both as functions.")
        if key := next(iter(keys.keys() & {"case", "suite", "dtype", "model", "fit"}), None):
            raise UsageError(f"assert_matches takes its shapes and dtypes from the arguments, so it has no {key}.")
        folder, args = Path(scratch), (args,) if isinstance(args, torch.Tensor) else tuple(args)
        names = _names(reference, len(args))
        arguments, samples, tracked = _split(dict(zip(names, args, strict=True)) | dict(kwargs or {}))
        owners = {
            key: {leaf.name for leaf in pytree.tree_leaves(value) if isinstance(leaf, Placeholder)}
            for key, value in arguments.items()
        }

        def tensors_of(key: str) -> list[str]:
            return [
                name
                for each in _listed(keys.pop(key, ()))
                for name in sorted(owners[_argument(key, each, names, owners)])
            ]

        owners.setdefault(UPSTREAM, {UPSTREAM})
        call = [arguments.pop(name) for name in names], arguments
        kernel_ref, reference_ref = _wrapped(kernel, call, folder, True), _wrapped(reference, call, folder, False)
        specs = {name: spec_of(sample) for name, sample in samples.items()}
        description = {
            "reference": reference_ref.target,
            "inputs": {
                name: {"shape": list(spec.dims), "dtype": spec.dtype, "grad": name in (tracked or specs)}
                for name, spec in specs.items()
            },
            "fixed_dtype": next(
                (each for each in CASE_FORMATS if each in {spec.dtype for spec in specs.values()}), "float32"
            ),
        }
        finds_updates, file = "updates" not in keys, str(folder / "samples.pt")
        op = described_op(reference_ref.name.rpartition(":")[2], description | {"updates": tensors_of("updates")})
        fixed = tuple(tensors_of("fixed"))
        op = replace(
            op, code=Samples(reference=str(reference_ref.target), file=file, fixed=fixed, finds_updates=finds_updates)
        )
        torch.save({name: sample.cpu().clone() for name, sample in samples.items()}, file)
        usual = {"backend": _backend_of(next(iter(samples.values())).device.type), "clobbers": tensors_of("clobbers")}
        assert_passes([], usual | keys | {"kernel": kernel_ref, "case": {"op": op}})


def _names(reference: Callable[..., Any], count: int) -> list[str]:
    """Of the positional arguments, for messages and for `fixed`."""
    own = [each.name for each in parameters(reference) if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
    is_open = any(each.kind == inspect.Parameter.VAR_POSITIONAL for each in parameters(reference))
    if count > len(own) and not is_open:
        raise UsageError(f"the reference takes {len(own)} arguments, but args has {count}.")
    return [own[place] if place < len(own) and not is_open else f"arg{place}" for place in range(count)]


def _split(arguments: dict[str, Any]) -> tuple[dict[str, Any], dict[str, torch.Tensor], set[str]]:
    """The arguments with a placeholder for each tensor, the tensors' memory by name, and those that require grad."""
    tracked: set[str] = set()
    samples: dict[str, torch.Tensor] = {}
    seen: dict[int, Placeholder] = {}

    def placeholder(key: str, tensor: torch.Tensor) -> Placeholder:
        if id(tensor) not in seen:
            name = key if arguments[key] is tensor else f"{key}_{sum(each.startswith(f'{key}_') for each in samples)}"
            seen[id(tensor)], samples[name] = Placeholder.of(name, tensor.detach())
            tracked.update([name] if tensor.requires_grad else [])
        return seen[id(tensor)]

    replaced = {
        key: pytree.tree_map_only(torch.Tensor, partial(placeholder, key), each) for key, each in arguments.items()
    }
    if not samples:
        raise UsageError("args holds no tensor.")
    return replaced, samples, tracked


def _listed(given: Any) -> Collection[Any]:
    return [given] if isinstance(given, str | int) else given


def _argument(key: str, given: str | int, positional: list[str], valid: Collection[str]) -> str:
    name = positional[given] if isinstance(given, int) and -len(positional) <= given < len(positional) else str(given)
    if name not in valid:
        raise unknown("argument", given, valid, f" in {key}")
    return name


def _wrapped(function: Callable[..., Any], call: Any, folder: Path, is_kernel: bool) -> KernelRef:
    """A file from which a worker gets the function, as one that takes the tensors by name."""
    own = reference_to(function, folder, by_name=False)
    try:
        arguments = cloudpickle.dumps(call)
    except (pickle.PicklingError, TypeError) as error:
        raise UsageError(f"cannot send the arguments to a worker ({describe(error)}).") from error
    file = folder / f"call_{len(list(folder.iterdir()))}.py"
    file.write_text(WRAPPER.format(target=own.target, arguments=arguments, is_kernel=is_kernel))
    return KernelRef(own.name, f"{file}:function")


def _backend_of(device: str) -> str:
    if device == "cuda" and torch.version.hip:
        return "rocm"
    backends = Catalogue(Library()).backends
    return next((name for name, config in backends.items() if config.torch_device == device), device)
