"""Facts about this machine."""

import os
import platform
import subprocess
from functools import cache
from pathlib import Path
from typing import Any

import psutil

from runner.core.version import __version__

_PACKAGE = Path(__file__).resolve().parents[1]
# A wheel carries conf/ inside the package; a checkout has it alongside.
BUNDLED = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"
USUAL_CACHE_BYTES = 2**25
# For each version of cgroups: the file with the limit, the file with the usage, and the usage's name in it.
CGROUP_FILES = (
    ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory.stat", "anon"),
    ("/sys/fs/cgroup/memory/memory.limit_in_bytes", "/sys/fs/cgroup/memory/memory.stat", "total_rss"),
)


def free_host_memory() -> int:
    free = psutil.virtual_memory().available
    for limit_file, usage_file, name in CGROUP_FILES:
        limit, used = _read(limit_file).strip(), _counter(usage_file, name)
        if limit.isdigit():
            free = min(free, int(limit) - used)
    return free


def unfiled_memory() -> int:
    """Bytes that this process uses, without mapped files. 0 if the system does not report it."""
    return 1024 * sum(_counter("/proc/self/status", name) for name in ("RssAnon:", "RssShmem:"))


def library_bytes() -> int:
    """Reads the size of this process's shared libraries, which is far quicker than reading their names."""
    return 1024 * _counter("/proc/self/status", "VmLib:")


def mapped_libraries() -> set[str]:
    lines = (line.split(maxsplit=5) for line in _read("/proc/self/maps").splitlines())
    return {words[5] for words in lines if "x" in words[1] and words[-1].startswith("/")}


def out_of_memory_kills() -> int:
    """How many processes Linux has killed because memory ran out."""
    return _counter("/proc/vmstat", "oom_kill")


def core_count() -> int:
    """The number of cores that this process may use, within a container's quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quota, _, period = _read("/sys/fs/cgroup/cpu.max").partition(" ")
    return min(cores, max(1, int(quota) // int(period))) if quota.isdigit() else cores


@cache
def processor_name() -> str:
    names = (line.partition(":")[2] for line in _read("/proc/cpuinfo").splitlines() if line.startswith("model name"))
    return next(names, platform.processor() or platform.machine()).strip()


def last_level_cache_bytes() -> int:
    sizes = (_read(str(path)).strip() for path in Path("/sys/devices/system/cpu/cpu0/cache").glob("index*/size"))
    return max((int(size[:-1]) * 1024 for size in sizes if size.endswith("K")), default=USUAL_CACHE_BYTES)


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "shape-matrix")


def describe_host() -> dict[str, Any]:
    try:
        commit = subprocess.run(["git", "rev-parse", "HEAD"], capture_output=True, text=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError):
        commit = ""
    return {
        "shape_matrix": __version__,
        "host": platform.node(),
        "python": platform.python_version(),
        "git_commit": commit.strip() or None,
    }


def _read(path: str) -> str:
    try:
        return Path(path).read_text(errors="surrogateescape")
    except OSError:
        return ""


def _counter(path: str, name: str) -> int:
    lines = (line.split() for line in _read(path).splitlines())
    return next((int(words[1]) for words in lines if words[:1] == [name]), 0)
