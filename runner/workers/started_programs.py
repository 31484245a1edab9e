"""Tells whether a program that a worker starts may read a kernel's sources. No event shows which files it opens."""

import os
import re
import resource
import sys
import sysconfig
from collections.abc import Sequence
from types import FrameType

from runner.harness.revision_modules import OURS

STANDARD_LIBRARY = sysconfig.get_path("stdlib") + "/"
# These modules only ask the system what it is, or compile what they have written from Python code that was loaded.
SELF_CONTAINED = re.compile(r"(platform|uuid|ctypes\.util|triton|torch\._inductor|jax|jaxlib)(\.|$)")
# These programs read no file of the user's.
QUERY = re.compile(r"date|echo|hostname|lscpu|nproc|sleep|true|uname|which|(nvidia|rocm|amd|npu)-smi")
BUILD_TOOL = re.compile(
    r"(.*-)?(cc|c\+\+|gcc|g\+\+|clang|clang\+\+|nvcc|hipcc|ccec|bisheng|icx|icpx|gfortran|rustc|cargo|cython"
    r"|make|gmake|cmake|ninja|meson|bazel|pip|setup\.py)(-[\d.]+)?"
)


def hides_sources(words: Sequence[str]) -> bool:
    """Call it as the program starts. Nearly any that the user's code starts may; of a library's, a build tool."""
    line = " ".join(words[2:] if list(words[1:2]) == ["-c"] and words[0].endswith("sh") else words)
    programs = [os.path.basename(command.split()[0]) for command in re.split(r"[;&|\n`(]", line) if command.strip()]
    if all(map(QUERY.fullmatch, programs)):
        return False
    frame: FrameType | None = sys._getframe(1)
    while frame and frame.f_globals.get("__package__") == __package__:
        frame = frame.f_back
    while frame:
        file = frame.f_code.co_filename
        if SELF_CONTAINED.match(str(frame.f_globals.get("__name__"))) or file.startswith(OURS):
            return False
        if "-packages/" in file:
            return any(BUILD_TOOL.fullmatch(os.path.basename(word)) for word in line.split())
        if not file.startswith((STANDARD_LIBRARY, "<frozen ")):
            return True
        frame = frame.f_back
    return True


class Children:
    """Notices a program that C code has started. Python has no event for it, but the system counts its time."""

    def __init__(self) -> None:
        self._explained = resource.getrusage(resource.RUSAGE_CHILDREN)
        self._is_waiting = False  # for a program that Python has announced
        self._found = False

    def on_event(self, is_start: bool) -> None:
        if is_start:
            self._found, self._is_waiting = self.any_ran_unannounced(), True
        else:
            self._note_end()

    def any_ran_unannounced(self) -> bool:
        self._note_end()
        return self._found or (not self._is_waiting and resource.getrusage(resource.RUSAGE_CHILDREN) != self._explained)

    def _note_end(self) -> None:
        if self._is_waiting:
            try:
                os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
            except ChildProcessError:  # no child is left
                self._explained, self._is_waiting = resource.getrusage(resource.RUSAGE_CHILDREN), False
