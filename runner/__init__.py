"""A declarative shape-matrix runner for accelerator kernels.

The Python interface is `assert_matches`, `check`, `run` and `load`, with the modules `extend` and `conformance`.
The rest is internal.
"""

import importlib
from typing import TYPE_CHECKING, Any

from runner.core.version import __version__ as __version__

if TYPE_CHECKING:
    from runner.api.calls import check, load, run
    from runner.api.matches import assert_matches

__all__ = ["assert_matches", "check", "load", "run"]


def __getattr__(name: str) -> Any:
    """On demand, as the command line and the workers have no use for them."""
    if name not in __all__:
        raise AttributeError(f"module 'runner' has no attribute '{name}'")
    return getattr(
        importlib.import_module("runner.api.matches" if name == "assert_matches" else "runner.api.calls"), name
    )
