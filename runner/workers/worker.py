"""A worker process: it answers requests until the parent stops it."""

import contextlib
import ctypes
import faulthandler
import importlib
import os
import resource
import signal
import sys
import time
import traceback
from multiprocessing.connection import Connection
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, NoReturn

import torch

from runner.core.backend import load_backend
from runner.core.crash_context import SIZE, CrashContext
from runner.core.errors import Unavailable, UsageError, describe
from runner.core.job import Job
from runner.core.openmp_waiting import WAITING
from runner.execution.executor import Executor
from runner.execution.sanitize import sanitize
from runner.harness.kernel_files import load_kernel, source_files
from runner.ops.build import import_builders
from runner.opspec.outline import outline_of
from runner.timing.host_peaks import measure_host_peaks
from runner.timing.roofline import Peaks
from runner.workers.build_folder import claim_build_folder
from runner.workers.leftovers import Leftovers, adopt_orphans
from runner.workers.load_log import LoadLog
from runner.workers.requests import Signature

PR_SET_PDEATHSIG = 1
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3
LIBC = ctypes.CDLL(None)


def preload() -> None:
    """Imports what a fresh worker would otherwise import for its first job."""
    import_builders()
    # Also so that no package of the caller's can take the place of the bundled backends'.
    sys.path.insert(0, str(Path(__file__).parents[2]))
    importlib.import_module("backends")
    del sys.path[0]


def work(line: Connection, context_descriptor: int, output: int, scratch: str) -> NoReturn:
    code, own_id = 1, os.getpid()
    try:
        _set_up_process()
        _keep_freed_memory()
        _copy_from_parent(*line.recv())
        crash_context = CrashContext(context_descriptor)
        faulthandler.enable(2, all_threads=False)
        crash_context.watch_faults()
        executor, leftovers = Executor(crash_context), Leftovers()
        os.lseek(context_descriptor, SIZE, os.SEEK_SET)  # the log of loads follows the crash context in its file
        load_log = LoadLog(context_descriptor, scratch)
        most_threads, is_first = torch.get_num_threads(), True
        while True:
            request, threads = line.recv()
            for standard in (1, 2):  # again, in case a kernel redirected them
                os.dup2(output, standard)
            if request.device is not None:
                os.environ[request.job.backend.visible_devices] = request.device
            if request.job.task == "plan":
                os.environ.update(request.job.backend.plan_environment)
            if is_first:  # all its requests are for the same files
                claim_build_folder(request.users_files)
                is_first = False
            if runtime := request.job.backend.runtime:
                with contextlib.suppress(Exception):  # opening the backend will say what is wrong
                    importlib.import_module(runtime)
            crash_context.clear()
            torch.set_num_threads(min(threads, most_threads))
            load_log.start_job()
            action = ACTIONS.get(request.action) or resolve_name(request.action)
            answer = action(executor, request.job, **request.details or {})
            if os.getpid() != own_id:  # a kernel forked, and its child came back
                break
            LIBC.fflush(None)
            load_log.end_job()
            # A hunt's trials are not timed, and loading their kernel again may take seconds.
            running = not request.job.is_trial and leftovers.are_running()
            leaked = request.gives_record and (
                leftovers.hold_memory() or leftovers.hold_files() or executor.is_tainted()
            )
            line.send((answer, running or leaked, executor.holds_device, executor.open_failed))
    except (EOFError, KeyboardInterrupt):
        code = 0
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(code)


def _inspect(executor: Executor, job: Job) -> Signature:
    if not job.shape.op.code.has_kernels_to_inspect:
        return Signature()
    try:
        return Signature(load_kernel(job, outline_of(job.shape)).option_names, files=source_files(job))
    except UsageError as error:
        return Signature(usage_error=str(error))
    except BaseException:
        return Signature()


def _count_devices(executor: Executor, job: Job) -> int | str:
    try:
        return load_backend(job.backend).device_count()
    except Unavailable:
        return 0
    except Exception as error:
        return describe(error)


def _check_health(executor: Executor, job: Job, after_seconds: float) -> str | None:
    time.sleep(after_seconds)
    try:
        backend = executor.open(job.backend)
        ones = torch.ones(64, 64, device=backend.device)
        product = ones @ ones
        backend.synchronize()
        return None if bool((product.cpu() == 64).all()) else "a small matrix product came out wrong"
    except Exception as error:
        return describe(error)


def _measure_peaks(executor: Executor, job: Job) -> Peaks:
    WAITING.spin()
    return measure_host_peaks()


ACTIONS: dict[str, Any] = {
    "run": Executor.run,
    "plan": lambda executor, job, others: [executor.run(each) for each in (job, *others)],
    "inspect": _inspect,
    "check": Executor.why_unavailable,
    "sanitize": lambda executor, job: sanitize(job),
    "run_function": Executor.run_function,
    "count_devices": _count_devices,
    "check_health": _check_health,
    "measure_peaks": _measure_peaks,
}


def _copy_from_parent(folder: str, environment: dict[str, str], search_path: list[str]) -> None:
    os.chdir(folder)
    for name in os.environ.keys() - environment.keys():
        del os.environ[name]
    os.environ.update(environment)
    sys.path[:] = search_path
    importlib.invalidate_caches()


def _set_up_process() -> None:
    os.setsid()
    signal.signal(signal.SIGINT, signal.default_int_handler)
    sys.dont_write_bytecode = True  # it is matched by size and second, so it can outlive a quick edit of a user's op
    adopt_orphans()
    # A core dump of a process that holds gigabytes would stall the run.
    resource.setrlimit(resource.RLIMIT_CORE, (0, resource.getrlimit(resource.RLIMIT_CORE)[1]))
    if sys.platform == "linux":
        LIBC.prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
        with contextlib.suppress(OSError):  # when memory runs out, this process should go first
            Path("/proc/self/oom_score_adj").write_text("1000")


def _keep_freed_memory() -> None:
    """Keeps it as device allocators do, or glibc makes the same temporaries cost page faults in some runs only."""
    if mallopt := getattr(LIBC, "mallopt", None):
        mallopt(M_MMAP_THRESHOLD, 2**25)
        mallopt(M_TRIM_THRESHOLD, 2**28)
