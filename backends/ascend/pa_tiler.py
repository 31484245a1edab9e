"""Asks the user's copy of pa_tiling.py for a launch plan, and works out what that launch really needs."""

import inspect
import runpy
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import torch
from torch import Tensor

from runner.core.errors import Unavailable

WORKSPACES = ("s", "p", "o_tmp", "go", "o_core_tmp", "l", "k16", "v16")  # in the order of the arguments
KEY_WORD, SPLITS_WORD = 16, 24
DISPATCHED_KEYS = (0, 1, 16, 17)  # float16 and bfloat16, without and with split KV
# Not imported, so that no bytecode is written to the user's folder or read from it.
_names_in = cache(runpy.run_path)


@dataclass(frozen=True)
class Launch:
    tiling: Tensor
    block_dim: int
    splits: int
    given: dict[str, int]  # the library's own sizes
    needed: dict[str, int]

    def shortfalls(self) -> list[str]:
        return [
            f"{name} is given {self.given[name]:,} bytes but needs {needed:,}"
            for name, needed in self.needed.items()
            if needed > self.given[name]
        ]


def library_file(folder: str | None, name: str) -> Path:
    if folder is None:
        remedy = "set options.dir= to the folder with pa_tiling.py and pa_lib.so"
        raise Unavailable(f"pa_highperf needs your own build: {remedy}")
    path = Path(str(folder), name).absolute()
    if not path.is_file():
        raise Unavailable(f"{path} does not exist: options.dir= must hold pa_tiling.py, and pa_lib.so from compile.sh")
    return path


def plan_launch(
    folder: str | None,
    lengths: list[int],
    heads: int,
    cache_dims: tuple[int, ...],
    table_width: int,
    scale: float,
    dtype: torch.dtype,
    cores: int,
) -> Launch:
    tiler = _names_in(str(library_file(folder, "pa_tiling.py")))
    batch, (pages, block_size, kv_heads, head_dim) = len(lengths), cache_dims
    # The later revision returns the number of splits as well, and sizes the workspaces by it.
    tiling, block_dim, *_ = tiler["make_pa_nd_decode_tiling"](
        batch, lengths, heads, kv_heads, head_dim, head_dim, pages, block_size, table_width, scale, cores,
        device="cpu", dtype=dtype,
    )  # fmt: skip
    key, splits = int(tiling[KEY_WORD]), int(tiling[SPLITS_WORD])
    if key not in DISPATCHED_KEYS:
        raise NotImplementedError(f"the tiler chose key {key} for this shape, which the library would not launch")
    by_splits = {"kv_cn": splits} if "kv_cn" in inspect.signature(tiler["workspace_sizes"]).parameters else {}
    given = tiler["workspace_sizes"](batch, heads, head_dim, head_dim, cores, **by_splits)
    # Each split of each head leaves a float32 partial result and its LSE.
    partials = batch * splits * heads if splits > 1 else 0
    return Launch(tiling, int(block_dim), splits, given, {"o_core_tmp": 4 * partials * head_dim, "l": 4 * partials})
