"""Plans a kernel's on-chip buffers with Huawei's compiler, from the packages triton-ascend and ascendnpu-ir.

Without CANN the compiler stops just before it generates code, so there is no binary, and its exit status is always 1.
"""

import importlib.util
import json
import re
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from backends.triton.driver import backend_for
from backends.triton.patching import around

BUFFERS = {"ub": "the unified buffer", "cbuf": "L1", "ca": "L0A", "cb": "L0B", "cc": "L0C"}
FLAGS = ("--enable-hfusion-compile=true", "--enable-hivm-compile=true", "--enable-triton-kernel-compile=true")
# The compiler's flags for the options of a launch.
OPTION_FLAGS = {
    "multibuffer": "--enable-auto-multi-buffer",
    "enable_auto_bind_sub_block": "--enable-auto-bind-sub-block",
    "limit_auto_multi_buffer_only_for_local_buffer": "--limit-auto-multi-buffer-only-for-local-buffer",
    "limit_auto_multi_buffer_of_local_buffer": "--limit-auto-multi-buffer-of-local-buffer",
    "set_workspace_multibuffer": "--set-workspace-multibuffer",
    "tile_mix_vector_loop": "--tile-mix-vector-loop",
    "tile_mix_cube_loop": "--tile-mix-cube-loop",
}
PLANNED = "External hivmc run fails"


@dataclass
class BufferPlan:
    ttir: str = ""
    ub_bytes: int | None = None
    overflow: tuple[str, int, int] | None = None  # the buffer, and the bytes that it needs and has
    error: str | None = None


class _Planned(BaseException):
    """Ends Triton's pipeline, which would take any other exception for a failure."""


def find_compiler() -> str | None:
    """Gives the one from the package, or else CANN's."""
    package = importlib.util.find_spec("ascendnpuir")
    folder = str(Path(package.origin).with_name("bin")) if package and package.origin else None
    return shutil.which("bishengir-compile", path=folder)


def plan_buffers(compile_kernel: Callable[[], object], target: Any) -> BufferPlan:
    """It changes Triton for good, and so is for a build's own process."""
    plan = BufferPlan()

    @around(backend_for(target).compiler, "add_stages")
    def add_stages(old: Any, backend: Any, stages: dict[str, Any], options: Any) -> None:
        old(backend, stages, options)
        to_linalg = stages["ttadapter"]

        def last_stage(module: Any, metadata: dict[str, Any]) -> None:
            plan.ttir = str(module)
            _run_compiler(to_linalg(module, metadata), target.arch, metadata, plan)
            raise _Planned

        stages["ttadapter"] = last_stage

    try:
        compile_kernel()
    except _Planned:
        pass
    except Exception as error:
        if type(error).__name__ != "MLIRCompilationError":
            raise
        plan.error = _first_error(str(error))
    return plan


def _run_compiler(linalg: str, arch: str, options: dict[str, Any], plan: BufferPlan) -> None:
    flags = [f"{flag}={options[name]}" for name, flag in OPTION_FLAGS.items() if options.get(name) is not None]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernel.mlir").write_text(re.sub(r', mix_mode\s*=\s*"[^"]*"', "", linalg))
        command = [str(find_compiler()), "kernel.mlir", f"--target={arch}", *FLAGS, *flags, "--enable-memory-display"]
        done = subprocess.run([*command, "-o", "kernel"], cwd=folder, capture_output=True, text=True)
        buffers = [
            each
            for file in Path(folder).glob("memory_info_*.json")
            for record in json.loads(file.read_text())["Record"]
            for each in record["memory_info_array"]
            if "address_space<ub>" in each["buffer"]
        ]
    said = done.stdout + done.stderr
    # It tries again with fewer optimisations after an overflow, so only its last word counts.
    overflows = re.findall(r"(\w+) overflow, requires (\d+) bits while (\d+) bits available", said)
    if not done.returncode or PLANNED in said:
        plan.ub_bytes = max((max(each["offset"], default=0) + each["extent"] // 8 for each in buffers), default=0)
    elif overflows:
        name, needed, room = overflows[-1]
        plan.overflow = BUFFERS.get(name, name), int(needed) // 8, int(room) // 8
        plan.ub_bytes = plan.overflow[1] if name == "ub" else None
    else:
        plan.error = _first_error(said)


def _first_error(said: str) -> str:
    found = re.search(r"(?:error:|LLVM ERROR:|\[ERROR\]) +(.+)", said)
    return (found[1] if found else " ".join(said.split()) or "the compiler crashes")[:300]
