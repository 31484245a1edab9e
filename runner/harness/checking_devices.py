"""Where the work of checking a kernel is done."""

from dataclasses import dataclass


@dataclass(frozen=True)
class CheckingDevices:
    reference: str = "cpu"  # computes the tiles of a reference
    inputs: str = "cpu"  # draws the inputs, keeps the expected results, and judges
    copy: str | None = None  # keeps a second copy of inputs that are on the host, so that each goes up only once
    spare_bytes: int = 0  # of the device's memory, for tiles


ON_HOST = CheckingDevices()
