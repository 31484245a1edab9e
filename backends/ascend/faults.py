"""CANN's error codes in words."""

import re

import yaml

from runner.core.backend import Fault
from runner.core.host import BUNDLED

CODES = yaml.safe_load((BUNDLED / "fault_codes.yaml").read_bytes())["ascend"]


def decode(text: str) -> Fault | None:
    """Decodes a fault, and adds the vendor's own line on the cause where there is one."""
    fault, cause = _by_code(text), re.search(r"\bE[A-Z0-9]\d{4}: ?.{1,300}", text)
    return Fault(fault.status, f"{fault.meaning} ({cause[0].strip()})") if fault and cause else fault


def _by_code(text: str) -> Fault | None:
    codes = [int(code) for code in re.findall(r"(?:error code(?: is|:)?|runtime result =) ?(\d{6})\b", text)]
    for code in codes:
        if code in CODES["sticky"] or code // 1000 == 507:
            return Fault("crash", f"Ascend error {code}: {CODES['sticky'].get(code, 'a fault of the runtime')}")
    for code in codes:
        if code in CODES["out_of_memory"]:
            return Fault("oom", f"Ascend error {code}: {CODES['out_of_memory'][code]}")
    if "NPU out of memory" in text or "EL0004" in text:
        return Fault("oom", "The NPU ran out of memory")
    if codes:
        return Fault("error", f"Ascend error {codes[0]}: {CODES['survivable'].get(codes[0], 'see the log')}")
    return None
