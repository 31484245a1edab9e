"""Whether a job left something in its worker that could disturb the next one."""

import ctypes
import gc
import os
import resource
import sys
import threading

import psutil

from runner.core.host import free_host_memory, unfiled_memory

LEAKED_BYTES, LEAKED_SHARE_OF_FILES = 2**29, 0.25
PR_SET_CHILD_SUBREAPER = 36


def adopt_orphans() -> None:
    """A descendant that detaches itself becomes this process's child, and so can still be found."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1)


class Leftovers:
    def __init__(self) -> None:
        self._process = psutil.Process()
        self._threads = threading.active_count()
        self._usual_memory: int | None = None  # after the first job, which loads the libraries

    def are_running(self) -> bool:
        """Threads, or processes: the worker adopts those that detach themselves."""
        try:
            os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        except (ChildProcessError, AttributeError):
            return threading.active_count() > self._threads
        return True

    def hold_files(self) -> bool:
        limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        return limit > 0 and self._process.num_fds() > LEAKED_SHARE_OF_FILES * limit

    def hold_memory(self) -> bool:
        if self._holds_too_much():
            gc.collect()
            return self._holds_too_much()
        return False

    def _holds_too_much(self) -> bool:
        own = unfiled_memory() or self._process.memory_info().rss
        self._usual_memory = min(own, self._usual_memory or own)
        return own > self._usual_memory + LEAKED_BYTES or (own > LEAKED_BYTES and own > free_host_memory() / 8)
