"""Keeps the process-wide settings that a user's code changes away from our reference and from later jobs."""

import os
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import partial
from typing import Any

import torch

Setting = tuple[Callable[[], Any], Callable[[Any], object]]  # how to read it, and how to set it
# For each of these, torch._C has _get_NAME and _set_NAME.
TORCH_FLAGS = """float32_matmul_precision cudnn_allow_tf32 cudnn_enabled cudnn_benchmark mkldnn_enabled
    cublas_allow_fp16_reduced_precision_reduction cublas_allow_bf16_reduced_precision_reduction
    cublas_allow_fp16_accumulation math_sdp_allow_fp16_bf16_reduction"""
PRECISIONS = [
    ("generic", "all"),
    *((backend, op) for backend in ("cuda", "mkldnn") for op in ("all", "matmul", "conv")),
]


def _default_device() -> object:
    return getattr(getattr(torch._GLOBAL_DEVICE_CONTEXT, "device_context", None), "device", None)


def _set_environment(variables: dict[Any, Any]) -> None:
    wanted = {os.fsdecode(name): os.fsdecode(value) for name, value in variables.items()}
    for name in os.environ.keys() - wanted.keys():
        del os.environ[name]
    os.environ.update(wanted)


def _set_filters(filters: list[Any]) -> None:
    warnings.resetwarnings()
    warnings.filters[:] = filters  # type: ignore[index]


def _spread(function: Callable[..., object]) -> Callable[[Any], object]:
    return lambda value: function(*value) if isinstance(value, tuple) else function(value)


def _settings() -> Iterator[Setting]:
    """Lists the settings in the order in which they are set: a narrower one after the one that would overwrite it."""
    inner: Any = torch._C
    yield os.getcwd, os.chdir
    yield lambda: dict(vars(os.environ)["_data"]), _set_environment  # a hundred times quicker than dict(os.environ)
    yield lambda: list(warnings.filters), _set_filters
    if hasattr(os, "sched_getaffinity"):
        yield partial(os.sched_getaffinity, 0), partial(os.sched_setaffinity, 0)
    yield lambda: sys.float_info.min / 2 == 0, torch.set_flush_denormal
    yield torch.get_default_dtype, torch.set_default_dtype
    yield _default_device, torch.set_default_device
    yield torch.is_grad_enabled, torch.set_grad_enabled
    yield torch.get_num_threads, torch.set_num_threads
    yield torch.is_anomaly_enabled, torch.set_anomaly_enabled
    yield (
        lambda: (inner._get_deterministic_algorithms(), inner._get_deterministic_algorithms_warn_only()),
        lambda both: inner._set_deterministic_algorithms(both[0], warn_only=both[1]),
    )
    if hasattr(torch, "get_autocast_dtype"):
        for device in ("cpu", "cuda", "privateuseone"):
            yield partial(torch.is_autocast_enabled, device), partial(torch.set_autocast_enabled, device)
            yield partial(torch.get_autocast_dtype, device), partial(torch.set_autocast_dtype, device)
    for name in (name for name in TORCH_FLAGS.split() if hasattr(inner, f"_get_{name}")):
        yield getattr(inner, f"_get_{name}"), _spread(getattr(inner, f"_set_{name}"))
    for name in ("flash", "mem_efficient", "math", "cudnn"):
        yield getattr(inner, f"_get_{name}_sdp_enabled"), getattr(inner, f"_set_sdp_use_{name}")
    if hasattr(inner, "_get_fp32_precision_getter"):
        for key in PRECISIONS:
            yield partial(inner._get_fp32_precision_getter, *key), partial(inner._set_fp32_precision_setter, *key)


SETTINGS = list(_settings())
ENVIRONMENT = 1  # its place among them
UNKNOWN = object()


def _read() -> list[Any]:
    values = []
    for read, _ in SETTINGS:
        try:
            values.append(read())
        except (RuntimeError, OSError):  # torch refuses to tell a flag once its old and its new interface disagree
            values.append(UNKNOWN)
    return values


def _write(values: dict[int, Any]) -> None:
    for place, value in sorted(values.items()):
        if value is not UNKNOWN and _read_one(place) != value:
            SETTINGS[place][1](value)


def _read_one(place: int) -> object:
    with suppress(RuntimeError, OSError):
        return SETTINGS[place][0]()
    return UNKNOWN


class UserState:
    """Inside `with`, the settings are as the user's code last left them. Outside, they are ours."""

    def __init__(
        self, start: "UserState | None" = None, around: Callable[[], AbstractContextManager[None]] = nullcontext
    ) -> None:
        self._around = around
        self._changed: dict[int, Any] = dict(start._changed) if start else {}
        # Variables are kept one by one, as we set some of our own later. None stands for one that was deleted.
        self._variables: dict[Any, Any] = dict(start._variables) if start else {}
        self._is_active = False

    @contextmanager
    def active(self) -> Iterator[None]:
        if self._is_active:
            yield
            return
        ours, self._is_active = _read(), True
        try:
            variables = {name: each for name, each in (ours[ENVIRONMENT] | self._variables).items() if each is not None}
            _write(self._changed | ({ENVIRONMENT: variables} if self._variables else {}))
            with self._around():
                yield
        finally:
            theirs, self._is_active = _read(), False
            self._changed, self._variables = {}, {}
            if theirs != ours:
                self._changed = {place: value for place, value in enumerate(theirs) if value != ours[place]}
                before, after = ours[ENVIRONMENT], self._changed.pop(ENVIRONMENT, ours[ENVIRONMENT])
                self._variables = {
                    name: after.get(name) for name in before | after if before.get(name) != after.get(name)
                }
                _write(dict(enumerate(ours)))


# What importing users' files has changed. A file is imported only once, so each job's kernel starts from this.
AT_IMPORT = UserState()
