"""CANN's error codes in words."""

import re

import yaml

from runner.core.backend import Fault
from runner.core.host import BUNDLED

CODES = yaml.safe_load((BUNDLED / "fault_codes.yaml").read_bytes())["ascend"]


def decode(text: str) -> Fault | None:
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
