"""Runs a chip's whole compiler. Each build has a process of its own, as it may crash or take without end."""

import functools
import multiprocessing
import os
import pickle
import re
import resource
import signal
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from multiprocessing.connection import wait
from pathlib import Path
from typing import IO, Any

import triton
from triton.compiler.errors import CompilationError

from backends.triton import ascend
from runner.core.errors import describe

# Of processor time, for one config. Some take most of a minute for AMD's chips, only to be refused.
DEADLINE_SECONDS = 120
# Bound now, as the toolchain then puts its own function in this one's place.
_compile = triton.compiler.compile


@dataclass
class Build:
    metadata: dict[str, Any] = field(default_factory=dict)
    ttir: str = ""
    shared_bytes: int | None = None
    registers: int | None = None
    spill_bytes: int | None = None
    overflow: tuple[str, int, int] | None = None  # a buffer that the compiler could not fit: its name, need and room
    error: str | None = None  # of a stage after the front end
    is_assemblers_error: bool = False
    is_front_ends_error: bool = False
    is_late: bool = False


def build_all(requests: Sequence[tuple[Any, Any, dict[str, Any]]]) -> list[Build]:
    """Compiles each request, which has a kernel's source, the target and the options."""
    _hash_triton()
    builds, waiting = [Build()] * len(requests), list(enumerate(requests))
    running: dict[Any, tuple[int, Any, IO[bytes], IO[bytes]]] = {}
    while waiting or running:
        while waiting and len(running) < len(os.sched_getaffinity(0)):
            number, request = waiting.pop(0)
            request[0].hash()  # so that this process learns the globals that the kernel uses
            result: IO[bytes] = tempfile.TemporaryFile()  # noqa: SIM115
            log: IO[bytes] = tempfile.TemporaryFile()  # noqa: SIM115
            process = multiprocessing.get_context("fork").Process(target=_build, args=(*request, result, log))
            process.start()
            running[process.sentinel] = number, process, result, log
        for sentinel in wait(list(running)):
            number, process, result, log = running.pop(sentinel)
            process.join()
            with result, log:
                builds[number] = _outcome(process.exitcode, result, log)
    return builds


@functools.cache
def _hash_triton() -> None:
    """Triton's cache is keyed by a hash of its own library, which would take each build half a second."""
    (getattr(triton.runtime.cache, "triton_key", None) or triton.compiler.compiler.triton_key)()


def _outcome(exit_code: int, result: IO[bytes], log: IO[bytes]) -> Build:
    if exit_code == -signal.SIGXCPU:
        return Build(is_late=True)
    result.seek(0)
    log.seek(0)
    build = Build(error="the compiler crashes") if exit_code else pickle.load(result)
    said = re.search(r"(?:error: |LLVM ERROR: |Assertion )(.+)", log.read().decode(errors="replace"))
    if build.error and said and not build.is_assemblers_error:
        build.error += f" ({said[1][:200]})"
    return build


def _build(source: Any, target: Any, options: dict[str, Any], result: IO[bytes], log: IO[bytes]) -> None:
    resource.setrlimit(resource.RLIMIT_CPU, (DEADLINE_SECONDS, resource.getrlimit(resource.RLIMIT_CPU)[1]))
    for standard in (1, 2):
        os.dup2(log.fileno(), standard)
    try:
        build = _BUILDERS[target.backend](source, target, options)
    except CompilationError:
        build = Build(is_front_ends_error=True)
    except Exception as error:
        is_assemblers = type(error).__name__ == "PTXASError"
        said = re.search(r"(?:error|fatal) +: (.+)", str(error)) if is_assemblers else None
        build = Build(error=f"ptxas: {said[1]}" if said else describe(error), is_assemblers_error=is_assemblers)
        build.is_late = os.times().children_user + os.times().children_system >= DEADLINE_SECONDS - 1
    pickle.dump(build, result)
    result.flush()


def _compiled(source: Any, target: Any, options: dict[str, Any]) -> tuple[Any, Build]:
    kernel = _compile(source, target=target, options=options)
    return kernel, Build(kernel.metadata._asdict(), kernel.asm.get("ttir", ""), kernel.metadata.shared)


def _for_nvidia(source: Any, target: Any, options: dict[str, Any]) -> Build:
    kernel, build = _compiled(source, target, options)
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        Path(file.name).write_bytes(kernel.asm["cubin"])
        usage = subprocess.run(
            [triton.knobs.nvidia.cuobjdump.path, "-res-usage", file.name], capture_output=True, text=True
        )
    build.registers, build.spill_bytes = _figure(r"REG:(\d+)", usage.stdout), _figure(r"STACK:(\d+)", usage.stdout)
    return build


def _for_amd(source: Any, target: Any, options: dict[str, Any]) -> Build:
    kernel, build = _compiled(source, target, options)
    build.registers = _figure(r"\.vgpr_count:\s+(\d+)", kernel.asm["amdgcn"])
    build.spill_bytes = _figure(r"\.private_segment_fixed_size:\s+(\d+)", kernel.asm["amdgcn"])
    return build


def _for_ascend(source: Any, target: Any, options: dict[str, Any]) -> Build:
    plan = ascend.plan_buffers(functools.partial(_compile, source, target=target, options=options), target)
    return Build(
        options | {"shared": plan.ub_bytes}, plan.ttir, plan.ub_bytes, overflow=plan.overflow, error=plan.error
    )


def _figure(pattern: str, text: str) -> int | None:
    found = re.search(pattern, text)
    return int(found[1]) if found else None


_BUILDERS: dict[str, Callable[..., Build]] = {"cuda": _for_nvidia, "hip": _for_amd, "npu": _for_ascend}
