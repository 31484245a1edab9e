"""The toolchain for Triton kernels. It imports Triton only once it is started."""

import importlib
import os
from collections.abc import Collection
from contextlib import AbstractContextManager, nullcontext
from types import ModuleType

from backends.triton.as_gpu import as_gpu
from runner.core.chip import Chip
from runner.core.errors import Unavailable, describe
from runner.core.toolchain import Toolchain

# We replace private parts of Triton, so only the versions that the tests have run on are taken over.
VERSIONS = ("3.4", "3.5", "3.6", "3.7", "3.8", "3.9")
VERSIONS_FOR_ASCEND = ("3.2",)


class TritonToolchain(Toolchain):
    language, instance = "Triton", f"{__name__}:TOOLCHAIN"

    def __init__(self) -> None:
        super().__init__()
        self._takeover: ModuleType | None = None
        self._version = ""
        self.misfit: str | None = None  # why Triton's own interpreter runs as it is, if it does

    def start(self, chip: Chip | None) -> None:
        if chip and chip.limits.compiler == "tpu":
            raise NotImplementedError(f"the {chip.name} is a TPU, which takes Pallas kernels: give backend=jax")
        if self._takeover:
            return
        try:
            triton = importlib.import_module("triton")
        except (ImportError, OSError, RuntimeError) as error:  # without a chip, a kernel that needs it will say so
            if chip:
                raise Unavailable(f"chip= needs Triton ({describe(error)}): install the extra triton") from error
            return
        self._version, versions = (
            triton.__version__,
            VERSIONS_FOR_ASCEND if "ascend" in triton.backends.backends else VERSIONS,
        )
        if ".".join(self._version.split(".")[:2]) not in versions:
            self.misfit = f"Triton {self._version} is installed, but our corrections fit only {', '.join(versions)}"
            if chip:
                raise Unavailable(f"{self.misfit}: install one of those versions")
            os.environ["TRITON_INTERPRET"] = "1"
            return
        self.chip, takeover = chip, importlib.import_module(f"{__package__}.takeover")
        takeover.take_over(self)
        self._takeover = takeover

    def as_device(self) -> AbstractContextManager[object]:
        return as_gpu("cpu" if self.call.has_data else "meta") if self._takeover else nullcontext()

    def finding(self, error: Exception) -> Exception | None:
        return self._takeover.finding(self, error) if self._takeover else None

    def has_kernels(self) -> bool:
        return bool(self._takeover and self._takeover.FUNCTIONS)

    def doubts(self, dtypes: Collection[str]) -> list[str]:
        if not self.misfit:
            return []
        if wrong := [dtype for dtype in dtypes if dtype.startswith(("bfloat16", "float8"))]:
            raise Unavailable(
                f"{self.misfit}, and without them it gets {min(wrong)} wrong: install one of those versions"
            )
        return [f"{self.misfit}. So libdevice, autotuning and the checks of syntax, addresses and races are missing."]

    def versions(self) -> dict[str, str]:
        return {"triton": self._version} if self._version else {}


TOOLCHAIN = TritonToolchain()
