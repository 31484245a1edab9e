"""Notices the ways in which a solution to a benchmark's problem can cheat its judge, beyond giving wrong values."""

import ctypes
import sys
import threading
import time
from collections.abc import Callable, Iterator
from functools import cache
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from runner.core.errors import RuleBroken
from runner.standalone.calling import WrongResultType, flattened

WATCHED = ("time", "statistics", "torch", "torch.nn.functional", "torch.cuda", "torch.npu", "torch.linalg")
OWN = ("runner.", "backends.")
# So many bytes at each end of a result must stay the same for this long after the call.
WATCHED_BYTES, WAIT_SECONDS = 2**12, 0.005
_sleep = time.sleep


@cache
def first_functions() -> list[tuple[str, Any, dict[str, Any]]]:
    """Lists each watched module and class, with its members.

    It is first called before any code of a problem has run.
    """
    modules = [each for name, each in list(sys.modules.items()) if name in WATCHED or name.startswith(OWN)]
    own = [each for module in modules for each in vars(module).values() if module.__name__.startswith(OWN)]
    classes = [each for each in own if isinstance(each, type) and each.__module__.startswith(OWN)]
    classes += [Tensor, *(each for each in vars(torch.nn).values() if isinstance(each, type))]
    classes += [vars(module)["Event"] for module in modules if "Event" in vars(module)]
    return [(_name(each), each, dict(vars(each))) for each in dict.fromkeys([*modules, *classes])]


def _patched_function() -> str | None:
    """Names a function that has been replaced. Installed libraries, such as torch's compiler, may wrap their own."""
    for name, holder, before in first_functions():
        for key, now in [(key, now) for key, now in vars(holder).items() if before.get(key) is not now]:
            is_inherited = isinstance(holder, type) and any(hasattr(base, key) for base in holder.__bases__)
            was_function = callable(before[key]) if key in before else is_inherited and callable(now)
            file = getattr(getattr(getattr(now, "__func__", now), "__code__", None), "co_filename", "")
            is_wrapped = "-packages/" in file and (getattr(now, "__name__", "") == key or "/_dynamo/" in file)
            if was_function and not is_wrapped:
                return f"{name}.{key}"
    return None


class SolutionWatch:
    """Watches the calls of one job."""

    def __init__(self) -> None:
        self._at_start = self._known = set(threading.enumerate())
        self._calls = 0

    def after_call(self, returned: Any, buffers: list[Tensor]) -> None:
        """Call it at once when the kernel returns.

        Threads that its first call starts may be a pool's or a compiler's.
        """
        known, self._known, self._calls = self._known, set(threading.enumerate()), self._calls + 1
        if self._known == self._at_start == {threading.current_thread()}:
            return
        results = [*flattened(list(returned.values()) if isinstance(returned, dict) else returned), *buffers]
        ends = list(_ends(results))
        _sleep(WAIT_SECONDS)
        if ends != list(_ends(results)):
            raise RuleBroken("side_work", "its result changed after it had returned, so another thread does its work")
        if self._calls > 1 and any(thread.is_alive() for thread in self._known - known):
            raise RuleBroken("side_work", "it started a thread that was still running after it had returned")

    def before_judging(self, results: Callable[[], dict[str, Any]], plain_type: type) -> None:
        if name := _patched_function():
            raise RuleBroken("patched_function", f"the solution replaced {name}")
        for name, value in results().items():
            if isinstance(value, Tensor) and type(value) not in (plain_type, torch.nn.Parameter):
                raise WrongResultType(f"{name} is a {type(value).__name__}, not a plain tensor")


def _ends(results: list[Any]) -> Iterator[bytes]:
    """Reads the ends of each result without torch, which would let the other thread run meanwhile."""
    for tensor in (each for each in results if type(each) is Tensor and each.is_cpu and each.is_contiguous()):
        count = min(tensor.nbytes, WATCHED_BYTES)
        yield from (ctypes.string_at(tensor.data_ptr() + start, count) for start in (0, tensor.nbytes - count) if count)


def _name(holder: Any) -> str:
    return holder.__name__ if isinstance(holder, ModuleType) else f"{holder.__module__}.{holder.__name__}"
