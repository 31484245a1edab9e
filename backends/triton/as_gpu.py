"""Has code that was written for a GPU find one: its tensors say that they are on it, and torch.cuda describes it.

Only users' and libraries' code gets these answers. torch, Triton and this project still see the host.
"""

import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from inspect import getfile
from pathlib import Path
from types import FrameType, ModuleType, SimpleNamespace
from typing import Any

import torch
from torch._library.custom_ops import OPDEFS
from torch.utils.weak import WeakIdKeyDictionary

from runner.core.chip import Chip
from runner.standalone.placement import Placement, cuda_autocast_allowed

GPU = torch.device("cuda", 0)
# Kernels seldom act on these, so one figure stands for every chip.
MEMORY_BYTES, CACHE_BYTES, REGISTERS, THREADS_IN_PROCESSOR = 80 * 2**30, 40 * 2**20, 65536, 2048
RESERVED_SHARED_BYTES, STATIC_SHARED_BYTES = 1024, 48 * 1024
TENSOR_ANSWERS = {"is_cuda": True, "is_cpu": False, "is_meta": False, "device": GPU}
_SEEING_THE_HOST = tuple(
    f"{folder}/" for folder in (Path(torch.__file__).parent, Path(__file__).parents[1], Path(getfile(Chip)).parents[1])
)


def warp_size(chip: Chip) -> int:
    return 64 if chip.arch.startswith("gfx9") else 32


def capability(chip: Chip) -> tuple[int, int]:
    if chip.limits.compiler == "hip":
        return int(chip.arch[3:-2]), int(chip.arch[-2])
    return divmod(int(chip.arch[2:]), 10) if chip.limits.compiler == "cuda" else (8, 0)


def answer_queries(chip: Chip) -> None:
    """It lasts for the process, as libraries ask while they are imported."""
    is_amd, (major, minor), shared = chip.limits.compiler == "hip", capability(chip), chip.limits.shared_bytes
    name = (
        f"{'AMD Instinct' if is_amd else 'NVIDIA' if chip.limits.compiler == 'cuda' else 'Ascend'} {chip.name.upper()}"
    )
    properties = SimpleNamespace(
        name=name,
        major=major,
        minor=minor,
        gcnArchName=chip.arch if is_amd else name,
        multi_processor_count=chip.processors,
        total_memory=MEMORY_BYTES,
        L2_cache_size=CACHE_BYTES,
        warp_size=warp_size(chip),
        regs_per_multiprocessor=REGISTERS,
        max_threads_per_multi_processor=THREADS_IN_PROCESSOR,
        max_threads_per_block=chip.limits.threads,
        shared_memory_per_block=shared if is_amd else STATIC_SHARED_BYTES,
        shared_memory_per_block_optin=shared,
        shared_memory_per_multiprocessor=shared if is_amd else shared + RESERVED_SHARED_BYTES,
        is_integrated=0,
    )
    stream = Stream()
    results: dict[str, Any] = {
        **dict.fromkeys(("is_available", "is_initialized"), True),
        **dict.fromkeys(("current_device", "current_device_index", "memory_allocated", "memory_reserved"), 0),
        **dict.fromkeys(("max_memory_allocated", "max_memory_reserved"), 0),
        **dict.fromkeys(("init", "set_device", "set_device_index", "set_stream", "synchronize", "empty_cache")),
        **dict.fromkeys(("reset_peak_memory_stats",)),
        **dict.fromkeys(("current_stream", "default_stream"), stream),
        **dict.fromkeys(("device", "device_of", "device_index", "stream"), nullcontext()),
        **dict.fromkeys(("mem_get_info", "get_memory_info"), (MEMORY_BYTES, MEMORY_BYTES)),
        "device_count": 1,
        "current_accelerator": torch.device("cuda"),
        "is_current_stream_capturing": False,
        "is_bf16_supported": major >= 8,
        "get_device_name": name,
        "get_device_capability": (major, minor),
        "get_device_properties": properties,
    }
    answers: dict[str, Any] = {query: _always(result) for query, result in results.items()}
    answers |= {"Stream": Stream, "Event": Event, "default_generators": (PhiloxGenerator(),)}
    versions = {"cuda": None if is_amd else "13.0", "hip": "7.0.0" if is_amd else None}
    nvtx = dict.fromkeys(("range_push", "range_pop", "mark"), _always(None)) | {"range": _always(nullcontext())}
    for module, own in ((torch.cuda, answers), (torch.version, versions), (torch.cuda.nvtx, nvtx)):
        module.__class__ = _answering(module, own)
    if accelerator := getattr(torch, "accelerator", None):  # from torch 2.6
        accelerator.__class__ = _answering(accelerator, answers)
    # Libraries take this shortcut to the current stream from Inductor's generated code.
    vars(torch._C)["_cuda_getCurrentRawStream"] = _always(stream.cuda_stream)


@contextmanager
def as_gpu(device: str = "cpu") -> Iterator[None]:
    """All tensors that are made inside are in truth on `device`."""
    before, torch.__class__ = torch.__class__, _TORCH
    try:
        with cuda_autocast_allowed(), _AsGpu(torch.device(device)):
            yield
    finally:
        torch.__class__ = before


def _always(result: Any) -> Callable[..., Any]:
    return lambda *args, **kwargs: result


class Event:
    """All work has ended when its call returns."""

    __init__ = record = wait = synchronize = _always(None)
    query, elapsed_time = _always(True), _always(1.0)


class Stream:
    cuda_stream, device, device_index = 0, GPU, 0
    __init__ = __enter__ = __exit__ = wait_event = wait_stream = synchronize = _always(None)
    query, record_event = _always(True), _always(Event())


class Generator(torch.Generator):
    def __new__(cls, device: object = None) -> "Generator":
        return super().__new__(cls)


class PhiloxGenerator(torch.Generator):
    """A GPU's default generator. Triton kernels read its seed and its offset, and move the offset on."""

    _seed = _offset = 0

    def initial_seed(self) -> int:
        if self._seed != (seed := torch.initial_seed() % 2**63):
            self._seed, self._offset = seed, 0
        return seed

    def get_offset(self) -> int:
        self.initial_seed()
        return self._offset

    def set_offset(self, offset: int) -> "PhiloxGenerator":
        self._offset = offset
        return self

    def get_state(self) -> torch.Tensor:
        return torch.tensor([self.initial_seed(), self.get_offset()]).view(torch.uint8)

    def set_state(self, state: torch.Tensor) -> "PhiloxGenerator":
        return self.set_offset(int(state.view(torch.int64)[1]))


def _is_foreign(frame: FrameType) -> bool:
    return not frame.f_code.co_filename.startswith(_SEEING_THE_HOST)


def _answering(module: ModuleType, answers: Mapping[str, Any]) -> type[ModuleType]:
    """Makes a class for the module. Its own members stay as they are, so that a solution's patches still show."""

    def member(name: str) -> property:
        return property(
            lambda module: answers[name] if _is_foreign(sys._getframe(1)) else vars(module)[name],
            lambda module, value: vars(module).update({name: value}),
        )

    return type("module", (ModuleType,), {name: member(name) for name in answers if name in vars(module)})


def _uncompiled(function: Any = None, **_: Any) -> Any:
    """torch.compile would build for a device that is not there, and hide the launches."""
    return _uncompiled if function is None else function


_TORCH = _answering(torch, {"compile": _uncompiled, "Generator": Generator, "set_default_device": _always(None)})
_OPERATORS = (torch._ops.OpOverload, torch._ops.OpOverloadPacket)
_BACKWARD_PASSES = (torch.autograd.grad, torch.autograd.backward)


class _AsGpu(Placement):
    def __init__(self, device: torch.device) -> None:
        super().__init__(device, WeakIdKeyDictionary())
        self._on_host = WeakIdKeyDictionary()  # the tensors that were moved there in so many words

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        if name == "__get__":
            asked = getattr(func.__self__, "__name__", "")
            is_answered = asked in TENSOR_ANSWERS and _is_foreign(sys._getframe(1)) and args[0] not in self._on_host
            return TENSOR_ANSWERS[asked] if is_answered else func(*args)
        if name in ("get_device", "record_stream"):
            return 0 if name == "get_device" else None
        if func in _BACKWARD_PASSES or (isinstance(func, _OPERATORS) and not str(func).startswith("aten.")):
            return self._call_back(func, types, args, kwargs)
        kwargs.pop("pin_memory", None)
        result = args[0] if name == "pin_memory" else super().__torch_function__(func, types, args, kwargs)
        if name == "cpu" and _is_foreign(sys._getframe(1)):
            self._on_host[result := result.clone()] = None
        elif name in ("cuda", "to") and result is args[0] and result in self._on_host:
            return result.clone()
        return result

    def _call_back(self, func: Any, types: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """These run a user's code again, which torch would do outside this mode."""
        definition = OPDEFS.get("::".join(str(func).split(".")[:2]))
        if definition and definition._backend_fns.keys() == {"cuda"}:
            definition.register_kernel("cpu")(definition._init_fn)
        if not hasattr(torch.overrides, "redispatch_function"):
            return func(*args, **kwargs)
        with self:
            return torch.overrides.redispatch_function(func, types, args, kwargs)
