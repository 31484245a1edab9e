"""A worker's life: answer requests, each with its output in its own log."""

import contextlib
import ctypes
import faulthandler
import os
import resource
import signal
import sys
import traceback
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NoReturn

import torch

from runner.accuracy.black_box import BlackBox
from runner.errors import UsageError
from runner.job import Job
from runner.kernel_files import load_kernel
from runner.repro.script import write_repro
from runner.sweep.requests import Request, Signature
from runner.tasks.execute import Executor
from runner.tasks.sanitize import sanitize

PR_SET_PDEATHSIG = 1
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3


def work(line: Connection, black_box_descriptor: int) -> NoReturn:
    code, own_id = 1, os.getpid()
    try:
        _become_expendable()
        _keep_freed_memory()
        black_box = BlackBox(black_box_descriptor)
        faulthandler.enable(2, all_threads=False)
        black_box.watch_faults()
        executor = Executor(black_box)
        most_threads = torch.get_num_threads()
        while True:
            request, threads = line.recv()
            _log_to(request.log)
            torch.set_num_threads(min(threads, most_threads))
            answer = _answer(request, executor)
            if os.getpid() != own_id:  # a kernel forked, and its child came back
                break
            ctypes.CDLL(None).fflush(None)
            line.send(answer)
    except EOFError:
        code = 0
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(code)


def _answer(request: Request, executor: Executor) -> Any:
    if request.action == "run":
        return executor.run(request.job)
    if request.action == "write_repro":
        return write_repro(executor, request.job, **request.details or {})
    if request.action == "sanitize":
        return sanitize(request.job)
    return _inspect(request.job) if request.action == "inspect" else executor.why_unavailable(request.job)


def _inspect(job: Job) -> Signature:
    try:
        return Signature(load_kernel(job).option_names)
    except UsageError as error:
        return Signature(usage_error=str(error))
    except BaseException:
        return Signature()


def _become_expendable() -> None:
    os.setsid()
    # A core dump of a process that holds gigabytes would stall the run.
    resource.setrlimit(resource.RLIMIT_CORE, (0, resource.getrlimit(resource.RLIMIT_CORE)[1]))
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
        with contextlib.suppress(OSError):  # when memory runs out, this process should go first
            Path("/proc/self/oom_score_adj").write_text("1000")


def _keep_freed_memory() -> None:
    """As device allocators do. Left alone, glibc makes the same temporaries cost page faults in some runs only."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(M_MMAP_THRESHOLD, 2**25)
        mallopt(M_TRIM_THRESHOLD, 2**28)


def _log_to(path: Path | None) -> None:
    descriptor = os.open(path or os.devnull, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)
    for standard in (1, 2):
        os.dup2(descriptor, standard)
    os.close(descriptor)
