"""What a kernel for a GPU says on the CPU."""

from runner.core.backend import Fault


def decode(text: str) -> Fault | None:
    if "0 active drivers" in text:
        return Fault("error", "Triton found no GPU (on the CPU, add interpret=true)")
    return None
