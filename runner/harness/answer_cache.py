"""Answers that the jobs of one shape and seed leave for each other, as each kernel has a process of its own."""

import contextlib
import hashlib
import pickle
import shutil
from collections.abc import Callable
from pathlib import Path
from time import monotonic

import torch
from filelock import FileLock

from runner.numerics.budget import Expected

# What writing and reading one back costs. A reference that is quicker to compute is not stored.
STORING_SECONDS, STORING_BYTES_PER_SECOND = 0.003, 1e9


def shared(folder: Path, key: object, compute: Callable[[], dict[str, Expected]]) -> dict[str, Expected]:
    """Reads or computes expected results. `key` must show all that the inputs and the budgets depend on."""
    path = folder / hashlib.sha256(repr(key).encode()).hexdigest()[:24]
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):  # a job waits for a reference that another one is computing
            stack.enter_context(FileLock(path.with_suffix(".lock")))
        with contextlib.suppress(OSError, RuntimeError, pickle.UnpicklingError):
            if path.exists():
                return {name: Expected(**parts) for name, parts in torch.load(path, weights_only=True).items()}
        start = monotonic()
        expected = compute()
        nbytes = sum(each.value.nbytes + each.budget.nbytes for each in expected.values())
        if monotonic() - start > STORING_SECONDS + nbytes / STORING_BYTES_PER_SECOND:
            _store(path, expected, nbytes)
        return expected


def _store(path: Path, expected: dict[str, Expected], nbytes: int) -> None:
    with contextlib.suppress(OSError, RuntimeError):
        if shutil.disk_usage(path.parent).free > 4 * nbytes + 2**28:
            partial = path.with_suffix(".part")
            torch.save({name: vars(each) for name, each in expected.items()}, partial)
            partial.replace(path)
