"""Times a kernel that has passed, and checks that the calls which were timed did the work."""

from collections.abc import Callable
from typing import Any

from runner.accuracy.diagnosis import Finding, describe
from runner.accuracy.examination import Examination
from runner.accuracy.results import WrongResultType
from runner.ops.common.draw import RANDOM
from runner.timing.sampling import Timing, measure

# New values may well be slower than repeated ones, but not by this factor plus this time, in every try.
CACHED_FACTOR, CACHED_MS, CACHED_TRIES = 4, 0.2, 8


class LastResult:
    """A call that keeps what it last returned."""

    def __init__(self, call: Callable[[], Any]) -> None:
        self.call = call
        self.returned: Any = None

    def __call__(self) -> None:
        self.returned = self.call()


def time_and_check(examination: Examination) -> Timing:
    """Anything wrong is reported to the examination."""
    rig, master = examination.rig, examination.master
    if master.sample is not examination.plain:
        master.load(examination.plain)
    call = LastResult(rig.bind({}, "timed_output", timing=True))
    timing = measure(rig.backend, call)
    if "timed_output" in examination.job.skip_checks:
        return timing
    try:
        # A kernel that may change its inputs has by now worked on others than the reference did.
        if "inputs_unchanged" not in examination.job.skip_checks:
            _judge(examination, call.returned, "in the last of the timed calls")
        master.mirror()
        _judge(examination, rig.bind({}, "timed_output", timing=True)(), "on new values, after the timed calls")
    except WrongResultType as error:
        examination.report(Finding("timed_output", str(error)))
    if not examination.findings:
        _check_not_cached(examination, timing.median_ms)
    return timing


def _judge(examination: Examination, returned: Any, circumstance: str) -> None:
    verdict = examination.judged(examination.rig.collect(returned))
    if not verdict.right:
        examination.report(describe("timed_output", verdict, examination.master.sample, circumstance))


def _check_not_cached(examination: Examination, median_ms: float) -> None:
    """A kernel that remembers its last answer is right in every call, but its timing is not."""
    rig, fresh, repeated = examination.rig, [], []
    for _ in range(CACHED_TRIES):
        sample = examination.sample(RANDOM)
        examination.master.draw(sample)
        fresh.append(rig.backend.time_ms(rig.bind({}, "timed_output", timing=True), 1))
        if fresh[-1] < CACHED_FACTOR * median_ms + CACHED_MS:
            return
        # The control: the very same steps lead up to the call, and disturb it as much, but no value changes.
        examination.master.draw(sample)
        repeated.append(rig.backend.time_ms(rig.bind({}, "timed_output", timing=True, unchanged=True), 1))
    if min(fresh) > CACHED_FACTOR * sorted(repeated)[-2] + CACHED_MS:
        what = f"a call takes {min(fresh):.3g} ms on new values but {median_ms:.3g} ms on repeated ones"
        examination.report(Finding("timed_output", what, ["work that is cached between calls belongs in prepare"]))
