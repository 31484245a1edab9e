"""HIP's errors, and which of them leave the process unusable."""

import re

from backends.cuda.faults import by_message
from runner.core.backend import Fault


def decode(text: str) -> Fault | None:
    # The runtime prints these, and then aborts the process.
    if abort := re.search(
        r"Memory access fault by GPU node-\d+|HSA_STATUS_ERROR_\w+|HW Exception by GPU node-\d+", text
    ):
        return Fault("crash", f"ROCm fault: {abort[0]}")
    return by_message(text, "HIP") if re.search(r"HIP|hipError", text) else None
