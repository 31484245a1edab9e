"""Device time from JAX's profiler."""

import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from backends.common.spans import covered


def trace(call: Callable[[], object], calls: int) -> list[Any]:
    """The planes of a profile of that many calls."""
    import jax

    with tempfile.TemporaryDirectory() as folder:
        with jax.profiler.trace(folder):
            for _ in range(calls):
                call()
        files = Path(folder).rglob("*.xplane.pb")
        return [plane for file in files for plane in jax.profiler.ProfileData.from_file(str(file)).planes]


def device_times_ms(planes: Iterable[Any], count: int) -> list[float]:
    """How long the first TPU was busy in each of `count` equal groups of events. Empty if they do not divide."""
    lines = [line for plane in planes if plane.name == "/device:TPU:0" for line in plane.lines]
    events = [event for line in lines if line.name == "XLA Modules" for event in line.events]
    spans = sorted((event.start_ns, event.start_ns + event.duration_ns) for event in events)
    size, left_over = divmod(len(spans), count)
    if not size or left_over:
        return []
    return [covered(spans[start : start + size]) / 1e6 for start in range(0, len(spans), size)]
