"""CANN's error codes in words."""

import re

from runner.core.backend import Fault

# After these the device may be unusable. CANN publishes no such list, so doubtful codes are included.
STICKY = {
    507000: "internal error of the runtime",
    507010: "the device's heartbeat was lost",
    507011: "model execution failed",
    507013: "DMA error",
    507014: "AI Core timeout",
    507015: "AI Core exception, such as an out-of-range address",
    507016: "AI Core trap",
    507017: "AI CPU timeout",
    507018: "AI CPU exception",
    507033: "device setup failed",
    507034: "vector core timeout",
    507035: "vector core exception",
    507036: "vector core trap",
    507046: "stream synchronisation timed out",
    507053: "device memory fault",
    507054: "multi-bit HBM ECC error",
    507055: "suspected device memory fault",
    507056: "link error",
    507057: "suspected remote error, which a local overrun can also cause",
    507899: "internal error of the driver, usually caused by an earlier fault",
}
OUT_OF_MEMORY = {207001: "out of memory", 207018: "the device is out of memory"}
SURVIVABLE = {
    107000: "invalid parameter",
    107001: "invalid device id",
    107002: "no context",
    161001: "an operator argument is null",
    161002: "an operator argument is invalid",
    207000: "unsupported feature",
    207004: "no device",
}


def decode(text: str) -> Fault | None:
    codes = [int(code) for code in re.findall(r"(?:error code(?: is|:)?|runtime result =) ?(\d{6})\b", text)]
    for code in codes:
        if code in STICKY or code // 1000 == 507:
            return Fault("crash", f"Ascend error {code}: {STICKY.get(code, 'a fault of the runtime')}")
    for code in codes:
        if code in OUT_OF_MEMORY:
            return Fault("oom", f"Ascend error {code}: {OUT_OF_MEMORY[code]}")
    if "NPU out of memory" in text or "EL0004" in text:
        return Fault("oom", "The NPU ran out of memory")
    if codes:
        return Fault("error", f"Ascend error {codes[0]}: {SURVIVABLE.get(codes[0], 'see the log')}")
    return None
