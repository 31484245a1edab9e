"""Whether a job left something in its worker that could spoil the next one."""

import gc
import os
import threading

import psutil

from runner.host import free_host_memory

LEAKED_BYTES = 2**29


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

    def hold_memory(self) -> bool:
        if self._holds_too_much():
            gc.collect()
            return self._holds_too_much()
        return False

    def _holds_too_much(self) -> bool:
        memory = self._process.memory_info()
        own = memory.rss - getattr(memory, "shared", 0)
        self._usual_memory = min(own, self._usual_memory or own)
        return own > self._usual_memory + LEAKED_BYTES or (own > LEAKED_BYTES and own > free_host_memory() / 8)
