"""XLA's status codes, Mosaic's refusals, and on a GPU the errors of CUDA."""

import re

from backends.cuda.faults import decode as decode_cuda
from runner.core.backend import Fault

# After these the TPU's runtime may be unusable.
FATAL = ("DATA_LOSS", "Core halted", "HALTED", "TPU initialization failed")


def decode(text: str) -> Fault | None:
    if found := re.search(r"RESOURCE_EXHAUSTED: (.{0,200}\b[vs]mem\b.{0,200})", text, re.IGNORECASE):
        return Fault("fail", f"the kernel does not fit the TPU's fast memory ({found[1].strip()})", "resources")
    if found := re.search(r"(?:Mosaic failed to compile|The Pallas TPU lowering currently).{0,300}", text):
        return Fault("fail", found[0].strip(". "), "compile")
    if found := re.search(r"RESOURCE_EXHAUSTED: (.{0,200})", text):
        return Fault("oom", f"XLA ran out of memory ({found[1].strip()})")
    if found := re.search(r"Out-of-bounds (?:read|write|block index|swap|masked swap).{0,200}", text):
        return Fault("crash", f"The Pallas interpreter stopped the kernel ({found[0].strip()})")
    fatal = next((line for line in text.splitlines() if any(words in line for words in FATAL)), None)
    return Fault("crash", f"The device faulted ({fatal.strip()[:200]})") if fatal else decode_cuda(text)
