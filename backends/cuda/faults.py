"""CUDA's errors, and which of them leave the context unusable."""

import re

import yaml

from runner.core.backend import Fault
from runner.core.host import BUNDLED

CODES = yaml.safe_load((BUNDLED / "fault_codes.yaml").read_bytes())["cuda"]


def decode(text: str) -> Fault | None:
    if dump := re.search(r"CUDBG_EXCEPTION_(\w+)", text):
        return Fault("crash", f"CUDA fault {dump[0]}: {CODES['core_dump_names'].get(dump[1], 'the device faulted')}")
    # A kernel's own exception may use the same words, as in "invalid argument".
    if not re.search(r"CUDA|cudaError", text):
        return None
    for code, message in (CODES["sticky"] | CODES["survivable"]).items():
        if message in text:
            return Fault("crash" if code in CODES["sticky"] else "error", f"CUDA error {code}: {message}")
    return Fault("oom", "The CUDA device ran out of memory") if "out of memory" in text else None
