"""CUDA's errors, and which of them leave the context unusable."""

import re

import yaml

from runner.core.backend import Fault
from runner.core.host import BUNDLED

CODES = yaml.safe_load((BUNDLED / "fault_codes.yaml").read_bytes())["cuda"]
RUNTIME_SAYS = r"(?:CUDA|HIP)[\w ]{0,20}[Ee]rror|\[(?:CUDA|HIP)\]|(?:cuda|hip)Error|failed with error"


def decode(text: str) -> Fault | None:
    if dump := re.search(r"CUDBG_EXCEPTION_(\w+)", text):
        return Fault("crash", f"CUDA fault {dump[0]}: {CODES['core_dump_names'].get(dump[1], 'the device faulted')}")
    if lack := next((meaning for words, meaning in CODES["unavailable"].items() if words in text), None):
        return Fault("unavailable", lack)
    # A kernel's own exception may use the same words, as in "invalid argument".
    return by_message(text, "CUDA") if re.search(r"CUDA|cudaError|CUBLAS_|CUDNN_|failed with error", text) else None


def by_message(text: str, runtime: str) -> Fault | None:
    """HIP has CUDA's codes and messages."""
    names = {name.replace("_", "").lower() for name in re.findall(r"(?:(?:cuda|hip)Error|CUDA_ERROR_)(\w+)", text)}
    for code, message in CODES["sticky"].items():
        if message in text or CODES["sticky_names"].get(code, "").lower() in names:
            return Fault("crash", f"{runtime} error {code}: {message}")
    for code, message in CODES["survivable"].items():
        if re.search(f"(?:{RUNTIME_SAYS}).{{0,80}}{message}", text):  # a compiler has such words too
            return Fault("error", f"{runtime} error {code}: {message}")
    if "CUDNN_STATUS_EXECUTION_FAILED" in text:
        return Fault("crash", "CUDNN_STATUS_EXECUTION_FAILED: cuDNN failed, often after an earlier kernel's fault")
    if blas := re.search(r"(?:CU|HIP)BLAS_STATUS_(ALLOC_FAILED|EXECUTION_FAILED)", text):
        if blas[1] == "EXECUTION_FAILED":
            return Fault("crash", f"{blas[0]}: a matrix product failed, often after an earlier kernel's fault")
        return Fault("oom", f"{blas[0]}: the {runtime} device ran out of memory")
    return Fault("oom", f"The {runtime} device ran out of memory") if "out of memory" in text else None
