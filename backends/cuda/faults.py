"""CUDA's errors, and which of them leave the context unusable."""

import re

from runner.core.backend import Fault

# After these, every later call in the process fails too.
STICKY = {
    214: "uncorrectable ECC error encountered",
    700: "an illegal memory access was encountered",
    702: "the launch timed out and was terminated",
    710: "device-side assert triggered",
    714: "hardware stack error",
    715: "an illegal instruction was encountered",
    716: "misaligned address",
    717: "operation not supported on global/shared address space",
    718: "invalid program counter",
    719: "unspecified launch failure",
    721: "tensor memory not completely freed",
}
SURVIVABLE = {
    1: "invalid argument",
    9: "invalid configuration argument",
    209: "no kernel image is available for execution on the device",
    218: "a PTX JIT compilation failed",
    222: "the provided PTX was compiled with an unsupported toolchain",
    701: "too many resources requested for launch",
    720: "too many blocks in cooperative launch",
}
CORE_DUMP_NAMES = {
    "LANE_ILLEGAL_ADDRESS": "a thread accessed an illegal address",
    "WARP_ILLEGAL_INSTRUCTION": "a warp ran an illegal instruction",
    "WARP_OUT_OF_RANGE_ADDRESS": "a warp accessed shared or local memory out of range",
    "WARP_MISALIGNED_ADDRESS": "a warp accessed a misaligned address",
    "WARP_INVALID_ADDRESS_SPACE": "a warp accessed the wrong address space",
    "WARP_INVALID_PC": "a warp jumped to an invalid address",
    "DEVICE_ILLEGAL_ADDRESS": "the device accessed an illegal address",
    "WARP_ASSERT": "a device-side assertion failed",
    "WARP_ILLEGAL_ADDRESS": "a warp accessed an illegal address",
}


def decode(text: str) -> Fault | None:
    if dump := re.search(r"CUDBG_EXCEPTION_(\w+)", text):
        return Fault("crash", f"CUDA fault {dump[0]}: {CORE_DUMP_NAMES.get(dump[1], 'the device faulted')}")
    # A kernel's own exception may use the same words, as in "invalid argument".
    if not re.search(r"CUDA|cudaError", text):
        return None
    for code, message in (STICKY | SURVIVABLE).items():
        if message in text:
            return Fault("crash" if code in STICKY else "error", f"CUDA error {code}: {message}")
    return Fault("oom", "The CUDA device ran out of memory") if "out of memory" in text else None
