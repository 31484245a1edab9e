"""Tells whether a program that a worker starts may read a kernel's sources. No event shows which files it opens."""

import os
import re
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
