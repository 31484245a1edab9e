"""assert_matches: a kernel against its reference, from sample arguments."""

import inspect
import pickle
import tempfile
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch.utils import _pytree as pytree

from runner.api.calls import as_value_error, assert_passes
from runner.api.functions import reference_to
from runner.api.pickling import pickled
from runner.api.same_call import MaskCall, Placeholder, SameCall
from runner.config.kernels import Catalogue
from runner.core.errors import UsageError, describe, unknown
from runner.core.job import KernelRef
from runner.numerics.formats import CASE_FORMATS
from runner.ops.draw import spec_of
from runner.ops.files.kinds import Samples
from runner.ops.files.op_description import described_op
from runner.opspec.outline import UPSTREAM
from runner.reading.library import Library
from runner.standalone.calling import kind_of
from runner.standalone.module_class import is_module_class
from runner.standalone.signatures import Callee, parameters
from runner.standalone.weights import module_of, weights_of

WRAPPER = "from runner.api.same_call import {kind}\n\nfunction = {kind}(*{arguments!r})\n"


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

    A module's parameters and buffers are inputs too. `random` is True for an op that draws random numbers, or names
    its seed. `undefined` is a function that masks the unused slots of arguments and results.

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
        random, seed_field = _seeded(keys.pop("random", False), names, arguments)
        owners = {key: _tensor_names(value, samples) for key, value in arguments.items()}
        owners = {name: [name] for name in (UPSTREAM, *_weight_names(reference))} | owners

        def tensors_of(key: str) -> list[str]:
            return [name for each in _listed(keys.pop(key, ())) for name in owners[_argument(key, each, names, owners)]]

        device, specs = _device_of(samples), {name: spec_of(sample) for name, sample in samples.items()}
        dtype = next((each for each in CASE_FORMATS if each in {spec.dtype for spec in specs.values()}), "float32")
        undefined = _masking(keys.pop("undefined", None), arguments, folder)
        call = [arguments.pop(name) for name in names], arguments
        kernel_ref = _wrapped(SameCall, kernel, call, folder, True, dtype, device.type)
        reference_ref = _wrapped(SameCall, reference, call, folder, False, dtype, device.type)
        finds_updates, file = "updates" not in keys, str(folder / "samples.pt")
        description = {
            "reference": reference_ref.target,
            "fields": seed_field,
            "inputs": {
                name: {"shape": list(spec.dims), "dtype": spec.dtype, "grad": name in (tracked or specs)}
                for name, spec in specs.items()
            },
            "fixed_dtype": dtype,
            "updates": [name for name in tensors_of("updates") if name in specs],
        }
        code = Samples(
            reference=str(reference_ref.target),
            random=random,
            file=file,
            fixed=tuple(tensors_of("fixed")),
            finds_updates=finds_updates,
            undefined=undefined,
        )
        op = replace(described_op(reference_ref.name.rpartition(":")[2], description), code=code)
        torch.save({name: sample.cpu().clone() for name, sample in samples.items()}, file)
        usual: dict[str, Any] = {"backend": _backend_of(device.type), "clobbers": tensors_of("clobbers")}
        usual |= {"devices": [device.index]} if device.index else {}
        case = {"op": op, "name": kernel_ref.name.rpartition(":")[2]}
        assert_passes([], usual | keys | {"kernel": kernel_ref, "case": case})


def _seeded(random: Any, positional: list[str], arguments: dict[str, Any]) -> tuple[bool | str, dict[str, Any]]:
    """Gives True, False or the seed's name. A seed that is a number becomes a field, and gets a placeholder."""
    if isinstance(random, bool):
        return random, {}
    name = random if isinstance(random, str) else _argument("random", random, positional, arguments)
    if isinstance(given := arguments.get(name, 0), Placeholder):
        return given.name, {}
    if type(given) is not int:
        raise UsageError(f"random names {name}, which is {kind_of(given)}, not a seed: give random=True.")
    if name in arguments:
        arguments[name] = Placeholder(name)
    return name, {name: {"type": "int", "default": given}}


def _tensor_names(argument: Any, samples: Collection[str]) -> list[str]:
    names = {leaf.name for leaf in pytree.tree_leaves(argument) if isinstance(leaf, Placeholder)}
    return sorted(names.intersection(samples))


def _weight_names(function: Callable[..., Any]) -> list[str]:
    return list(weights_of(module)) if (module := module_of(function, {})) is not None else []


def _device_of(samples: Mapping[str, torch.Tensor]) -> torch.device:
    if len(devices := {sample.device for sample in samples.values() if not sample.is_cpu}) > 1:
        raise UsageError(f"the tensors are on {' and '.join(sorted(map(str, devices)))}, but a job has one device.")
    return next(iter(devices), torch.device("cpu"))


def _masking(undefined: Any, arguments: dict[str, Any], folder: Path) -> str | None:
    if undefined is None:
        return None
    if not callable(undefined):
        raise UsageError(f"undefined must be a function that returns a dict of masks, not {kind_of(undefined)}.")
    if lacking := [name for name in Callee(undefined).required if name not in arguments]:
        raise unknown("argument", lacking[0], arguments, " of undefined")
    return _wrapped(MaskCall, undefined, arguments, folder).target


def _names(reference: Callable[..., Any], count: int) -> list[str]:
    """Names the positional arguments, for messages and for `fixed`."""
    found = parameters(reference)[is_module_class(reference) :]  # a class's `forward` has `self` first
    own = [each.name for each in found if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
    is_open = any(each.kind == inspect.Parameter.VAR_POSITIONAL for each in found)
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


def _wrapped(kind: type, function: Callable[..., Any], call: Any, folder: Path, *more: object) -> KernelRef:
    """A file from which a worker gets the function, as one that takes the tensors by name."""
    own = reference_to(function, folder, by_name=False)
    try:
        arguments = pickled(call)
    except (pickle.PicklingError, TypeError) as error:
        raise UsageError(f"cannot send the arguments to a worker ({describe(error)}).") from error
    file = folder / f"call_{len(list(folder.iterdir()))}.py"
    file.write_text(WRAPPER.format(kind=kind.__name__, arguments=(own.target, arguments, *more)))
    return KernelRef(own.name, f"{file}:function")


def _backend_of(device: str) -> str:
    if device == "cuda" and torch.version.hip:
        return "rocm"
    backends = Catalogue(Library()).backends
    return next((name for name, config in backends.items() if config.torch_device == device), device)
