"""Pickles what cloudpickle alone cannot: Triton kernels, custom operators, cached functions and a device's tensors."""

import contextlib
import functools
import importlib
import io
import linecache
import marshal
import os
import sys
from collections.abc import Callable
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle

from runner.harness.kernel_files import is_users
from runner.standalone.importing import import_source

JIT_OPTIONS = ("do_not_specialize", "do_not_specialize_on_alignment", "debug", "noinline")
# Later versions write other bytes for the same code as its reference counts change, and a job's id hashes the bytes.
MARSHAL_VERSION = 2


def pickled(value: Any, home: ModuleType | None = None, home_file: str | None = None) -> bytes:
    """What `home` defines goes by value, with its current globals. `home_file` registers its operators."""
    with contextlib.ExitStack() as stack, io.BytesIO() as file:
        if home and is_users(home) and home.__name__ not in cloudpickle.list_registry_pickle_by_value():
            cloudpickle.register_pickle_by_value(home)
            stack.callback(cloudpickle.unregister_pickle_by_value, home)
        _Pickler(file, home_file).dump(value)
        return file.getvalue()


class _Pickler(cloudpickle.CloudPickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO, home_file: str | None) -> None:
        super().__init__(file)
        self._home_file, self._has_sent_operators = home_file, False

    def reducer_override(self, value: Any) -> Any:
        # cloudpickle drops the name of a function's file, which tracebacks, diagnoses and Triton all need.
        if isinstance(value, CodeType):
            return marshal.loads, (marshal.dumps(value, MARSHAL_VERSION),)
        kind = f"{type(value).__module__.partition('.')[0]}.{type(value).__name__}"
        if kind == "torch._Ops":
            return _operators, (self._home_file, sorted(value.loaded_libraries), self._scripts_operators())
        if kind in ("torch.OpOverload", "torch.OpOverloadPacket"):
            return functools.reduce, (getattr, str(value).split("."), sys.modules["torch"].ops)
        if kind in BY_DEFINITION and (by_name := _by_name(value, BY_DEFINITION[kind][0](value))):
            return by_name
        if kind in BY_DEFINITION:
            return BY_DEFINITION[kind][1](value)
        # A worker sees only its own device, which is then the first.
        if kind == "torch.device" and value.index:
            return type(value), (value.type, 0)
        if kind == "torch.TypedStorage" and value._untyped_storage.device.index:
            return _stored_on, (value.cpu(), value._untyped_storage.device.type)
        return super().reducer_override(value)

    def _scripts_operators(self) -> list[Any]:
        """Lists the custom operators that no import would register."""
        definitions = getattr(sys.modules.get("torch._library.custom_ops"), "OPDEFS", {})
        is_first, self._has_sent_operators = not self._has_sent_operators, True
        return [each for each in definitions.values() if each._init_fn.__module__ == "__main__" and is_first]


def _by_name(value: Any, function: FunctionType) -> Any:
    """A worker imports it, if it stands at the top level of a module that is not sent by value."""
    module = sys.modules.get(function.__module__)
    if module is None or module.__name__ in ("__main__", *cloudpickle.list_registry_pickle_by_value()):
        return None
    return (getattr, (module, function.__name__)) if getattr(module, function.__name__, None) is value else None


def _innermost(kernel: Any) -> FunctionType:
    return kernel if isinstance(kernel, FunctionType) else _innermost(kernel.fn)


def _reduce_jit(kernel: Any) -> Any:
    """Triton reads a kernel's source, which a notebook has only in memory."""
    file, given = kernel.fn.__code__.co_filename, getattr(kernel, "kwargs", None) or vars(kernel)
    lines = [] if os.path.isfile(file) else linecache.getlines(file)
    decorator = "constexpr_function" if type(kernel).__name__ == "ConstexprFunction" else "jit"
    return _jitted, (kernel.fn, lines, decorator, {name: given[name] for name in JIT_OPTIONS if given.get(name)})


def _jitted(function: FunctionType, lines: list[str], decorator: str, options: dict[str, Any]) -> Any:
    if lines:
        file = function.__code__.co_filename
        linecache.cache[file] = sum(map(len, lines)), None, lines, file
    return getattr(importlib.import_module("triton"), decorator)(function, **options)


def _reduce_autotuner(tuner: Any) -> Any:
    pruning = {"perf_model": tuner.perf_model, "top_k": tuner.configs_top_k}
    options = {"configs": tuner.configs, "key": tuner.keys}
    options |= {"prune_configs_by": pruning | {"early_config_prune": tuner.early_config_prune}}
    options |= {name: getattr(tuner, name) or None for name in ("reset_to_zero", "restore_value")}
    options |= {hook: getattr(tuner, hook) for hook in ("pre_hook", "post_hook") if vars(tuner)[f"user_defined_{hook}"]}
    return _decorated, ("autotune", options, tuner.fn)


def _decorated(decorator: str, options: dict[str, Any], kernel: Any) -> Any:
    return getattr(importlib.import_module("triton"), decorator)(**options)(kernel)


def _reduce_operator(operator: Any) -> Any:
    """Its functions may call the operator itself, so they follow as its state."""
    functions = operator._init_fn, operator._abstract_fn, operator._backward_fn, operator._setup_context_fn
    return _new_operator, (operator._qualname, operator._schema), functions, None, None, _register


def _new_operator(name: str, schema: str) -> Any:
    definition = importlib.import_module("torch._library.custom_ops").CustomOpDef
    return definition(*name.split("::"), schema, lambda: None)


def _register(operator: Any, functions: tuple[Any, ...]) -> None:
    operator._init_fn, fake, backward, setup_context = functions
    operator.register_kernel(None)(operator._init_fn)
    if fake:
        operator.register_fake(fake)
    if backward:
        operator.register_autograd(backward, setup_context=setup_context)


def _cached(function: FunctionType, options: dict[str, Any]) -> Any:
    return functools.lru_cache(**options)(function)


def _operators(home: str | None, libraries: list[str], registered: list[Any]) -> Any:
    """Runs the code that registers the custom operators, so that they exist in the worker too."""
    ops = importlib.import_module("torch").ops
    for library in libraries:
        ops.load_library(library)
    if home:
        import_source(home)
    vars(ops).setdefault("_kept_alive", []).extend(registered)
    return ops


def _stored_on(storage: Any, device_type: str) -> Any:
    return storage.to(device=importlib.import_module("torch").device(device_type))


# For each kind of decorated function: the plain function inside, and how to reduce it to its definition.
BY_DEFINITION: dict[str, tuple[Callable[[Any], Any], Callable[[Any], Any]]] = {
    "triton.JITFunction": (_innermost, _reduce_jit),
    "triton.InterpretedFunction": (_innermost, _reduce_jit),
    "triton.ConstexprFunction": (_innermost, _reduce_jit),
    "triton.Autotuner": (_innermost, _reduce_autotuner),
    "triton.Heuristics": (_innermost, lambda own: (_decorated, ("heuristics", {"values": own.values}, own.fn))),
    "torch.CustomOpDef": (lambda operator: operator._init_fn, _reduce_operator),
    "functools._lru_cache_wrapper": (
        lambda cached: cached.__wrapped__,
        lambda cached: (_cached, (cached.__wrapped__, cached.cache_parameters())),
    ),
}
