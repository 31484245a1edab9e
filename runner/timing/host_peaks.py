"""The peaks of the host's own cores, which no data sheet gives for a share of a machine."""

import contextlib
import dataclasses
import hashlib
import json
import math
import os
import time
import timeit
from collections.abc import Callable
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

from runner.core.host import cache_folder, core_count, last_level_cache_bytes, processor_name
from runner.timing.roofline import Peaks

SECONDS_FOR_EACH = 0.15
# A measurement that had less than this share of its cores is repeated after a while, and the best figures kept.
UNDISTURBED, SECONDS_BEFORE_REPEAT = 0.8, 60
SIDES = (128, 512, 1024, 2048, 4096)


def stored_host_peaks() -> Peaks | None:
    peaks, valid_until = _stored()
    return peaks if time.time() < valid_until else None


def _stored() -> tuple[Peaks | None, float]:
    try:
        content: dict[str, Any] = json.loads(_file().read_text())
        return Peaks(**content["peaks"]), float(content["valid_until"])
    except (OSError, ValueError, TypeError, KeyError):
        return None, 0


def measure_host_peaks() -> Peaks:
    """The best that torch reaches in a matrix product, and in reading more than the caches hold."""
    import torch  # in a worker

    earlier, threads = _stored()[0], torch.get_num_threads()
    start, used = time.monotonic(), time.process_time()
    tflops = {"float32": _product_rate("float32")}  # the one product that uses all threads on every processor
    is_disturbed = time.process_time() - used < UNDISTURBED * threads * (time.monotonic() - start)
    if is_disturbed:  # threads that wait for a busy core can be hundreds of times slower than one alone
        torch.set_num_threads(1)
        tflops["float32"] = max(tflops["float32"], _product_rate("float32"))
    tflops |= {dtype: _product_rate(dtype) for dtype in ("bfloat16", "float16")}
    torch.set_num_threads(threads)
    tflops = {dtype: max(rate, earlier.tflops.get(dtype, 0) if earlier else 0) for dtype, rate in tflops.items()}
    valid_until = time.time() + SECONDS_BEFORE_REPEAT if is_disturbed else math.inf
    cache = last_level_cache_bytes()
    rows = torch.ones(min(max(4 * cache, 2**27), 2**30) // 2**16, 2**14)
    reads: tuple[Callable[[], object], ...] = (rows.sum, partial(torch.mv, rows, rows[0]))
    gb_per_s = max(rows.nbytes / min(map(_fastest, reads)) / 1e9, earlier.gb_per_s if earlier else 0)
    peaks = Peaks(processor_name(), tflops, gb_per_s, cache / 2**20, measured=True)
    with contextlib.suppress(OSError):  # a read-only home
        _file().parent.mkdir(parents=True, exist_ok=True)
        _file().write_text(json.dumps({"peaks": dataclasses.asdict(peaks), "valid_until": valid_until}))
    return peaks


def _product_rate(dtype: str) -> float:
    import torch

    rates = []
    for side in SIDES:
        a = torch.ones(side, side, dtype=getattr(torch, dtype))
        seconds = _fastest(partial(torch.mm, a, a, out=torch.empty_like(a)))
        rates.append(2 * side**3 / seconds / 1e12)
        if seconds > SECONDS_FOR_EACH / 16:
            break
    return max(rates)


def _fastest(call: Callable[[], object]) -> float:
    first = timeit.timeit(call, number=1)
    return min(timeit.repeat(call, number=1, repeat=max(2, min(20, int(SECONDS_FOR_EACH / first)))))


def _file() -> Path:
    machine = [processor_name(), core_count(), os.environ.get("OMP_NUM_THREADS"), version("torch")]
    return cache_folder() / f"peaks-{hashlib.sha256(str(machine).encode()).hexdigest()[:12]}.json"
