"""How fast the host itself was while a kernel was timed on it.

A shared machine's speed can change by half from one second to the next. No interval from one run shows that, so small
fixed pieces of work are timed between the kernel's turns.
"""

import math
from collections.abc import Mapping, Sequence

from runner.core.record import Perf

# A kernel whose times vary this little in two runs together, and by less than this share of what the host's do, is
# not bound by the host's speed, as when it waits.
STEADY, SHARE_OF_HOST = 0.08, 0.25
WAITING_FACTOR = 20


def deciles(times: Sequence[float]) -> list[float]:
    """The first, the fifth and the ninth."""
    ordered = sorted(times)
    return [float(f"{ordered[len(ordered) * tenth // 10]:.6g}") for tenth in (1, 5, 9)]


def lacked_cores(calibration_ms: Mapping[str, Sequence[float]]) -> bool:
    """The pieces are of about one size. Threads that wait for a core that another process has take far longer."""
    medians = [deciles(times)[1] for times in calibration_ms.values()]
    return bool(medians) and max(medians) > WAITING_FACTOR * min(medians)


def host_slowdown(perf: Perf, other: Perf) -> float:
    """The factor by which the host may have slowed one timing, beside the other."""
    own, others = perf.pace or {}, other.pace or {}
    shared = (own.keys() & others.keys()) - {"kernel"}
    pieces = [(own[name], others[name]) for name in shared if min(*own[name], *others[name]) > 0]
    if not pieces or not all(min(each.get("kernel", [0]), default=0) > 0 for each in (own, others)):
        return 1.0
    if _spread(own["kernel"], others["kernel"]) < min(STEADY, SHARE_OF_HOST * min(_spread(*piece) for piece in pieces)):
        return 1.0
    return max(ours[1] / min(ours[0], theirs[0]) for ours, theirs in pieces)


def _spread(*timings: Sequence[float]) -> float:
    return sum(math.log(high / low) for low, _, high in timings)
