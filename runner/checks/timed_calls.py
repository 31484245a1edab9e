"""The check `timed_output`: whether the calls that were timed did the work."""

from functools import partial
from statistics import median
from time import monotonic
from typing import Any, NamedTuple

from torch import Tensor

from runner.checks.checker import Checker
from runner.diagnosis.findings import Finding, describe
from runner.harness.guarded_tensor import fill_bytes
from runner.harness.input_set import InputSet
from runner.harness.kernel_harness import KernelHarness
from runner.harness.timed_call import TimedBackward, TimedCall
from runner.ops.draw import RANDOM
from runner.standalone.calling import WrongResultType


class _Slower(NamedTuple):
    """A kernel remembers its answer if so many calls on new values are all this much slower than repeated ones."""

    tries: int
    factor: float
    slack_ms: float


# The second holds where the tries of the first would take longer than this.
CACHED, CACHED_IF_COSTLY, CACHED_SECONDS = _Slower(20, 1.5, 0.01), _Slower(8, 4.0, 0.2), 3.0
# How many calls on the old values go before one on new values.
IN_A_ROW = (2, 5)


def check_timed_forward(checker: Checker, timed: TimedCall, median_ms: float, is_graph: bool) -> None:
    harness, waived = checker.harness, checker.master.terms.waived
    if "timed_output" in waived:
        return
    try:
        # A kernel that may change its inputs has by now worked on others than the reference did.
        if "inputs_unchanged" not in waived:
            if is_graph:
                _poison_results(harness, timed.returned)
                timed.restore()
                timed()
            _judge(checker, timed.returned, "in a replay of its graph" if is_graph else "in the last timed call")
        checker.change_values()
        call = harness.bind()
        # A graph holds on to what `prepare` made of the old values.
        if is_graph and not harness.kernel.prepare:
            _judge(checker, timed.call(), "in a replay of its graph on new values")
        else:
            _judge(checker, harness.run(call), "on new values, after the timed calls")
    except WrongResultType as error:
        checker.report(Finding("timed_output", str(error)))
    if not (checker.findings or is_graph):
        _check_not_cached(checker, median_ms)
    if harness.conduct and not (checker.findings or is_graph or harness.backend.immutable or harness.kernel.prepare):
        _check_in_a_row(checker)


def check_timed_backward(checker: Checker, timed: TimedBackward) -> None:
    harness, waived = checker.harness, checker.master.terms.waived
    if "timed_output" in waived:
        return
    if "inputs_unchanged" not in waived:
        _judge(checker, timed.returned, "in the last timed backward pass")
    checker.change_values()
    backward = harness.run(harness.bind_backward())
    _judge(checker, harness.run(backward), "on new values, after the timed backward passes")


def _poison_results(harness: KernelHarness, returned: Any) -> None:
    """Poisons them before a replay. Work that the capture missed would leave the captured call's right result."""
    inputs = {harness.arguments.live(name).untyped_storage().data_ptr() for name in harness.master.tensors}
    for result in harness.results_of(returned).values():
        if isinstance(result, Tensor) and result.untyped_storage().data_ptr() not in inputs:
            fill_bytes(result.detach(), harness.arguments.poison)


def _judge(checker: Checker, returned: Any, circumstance: str) -> None:
    try:
        verdict = checker.judged(checker.harness.collect(returned))
    except WrongResultType as error:
        checker.report(Finding("timed_output", str(error)))
        return
    if not verdict.right:
        checker.report(describe("timed_output", verdict, checker.master.current, circumstance))


def _check_in_a_row(checker: Checker) -> None:
    """Calls as closely as the timer does, as a solution may skip its work only then."""
    master, harness, draws = checker.master, checker.harness, []
    for inputs in (checker.plain, checker.second):
        master.load(inputs)
        call = harness.bind()
        draws.append({name: harness.arguments.live(name).clone() for name in master.tensors})

    def in_a_row(count: int) -> Any:
        for values in [draws[0]] * count + [draws[1]]:
            for name, tensor in values.items():
                harness.arguments.live(name).copy_(tensor)
            returned = call()
        return returned

    for count in IN_A_ROW:
        _judge(checker, harness.run(partial(in_a_row, count)), "on new values, in the last of several calls in a row")


def _check_not_cached(checker: Checker, median_ms: float) -> None:
    """Times calls on new values. A kernel that remembers its last answer is right in each, but its timing is not."""
    harness, fresh, repeated, start = checker.harness, list[float](), list[float](), monotonic()

    def one_ms(inputs: InputSet, unchanged: bool) -> float:
        checker.master.draw(inputs)
        return harness.run(partial(harness.backend.time_ms, harness.bind(unchanged), 1))

    while True:
        # With the tables and the sizes of the timed calls, as a library may plan or compile for each.
        inputs = InputSet(checker.problem, RANDOM, 0, checker.arithmetic, redraw=1 + len(fresh))
        fresh.append(one_ms(inputs, unchanged=False))
        is_costly = (monotonic() - start) / len(fresh) * CACHED.tries > CACHED_SECONDS
        tries, factor, slack_ms = CACHED_IF_COSTLY if is_costly else CACHED
        if fresh[-1] < factor * median_ms + slack_ms:
            return
        # The control: the very same steps lead up to the call, and disturb it as much, but no value changes.
        repeated.append(one_ms(inputs, unchanged=True))
        if len(fresh) > 2 and min(fresh) < factor * median(repeated) + slack_ms:
            return
        if len(fresh) >= tries:
            what = f"a call takes {min(fresh):.3g} ms on new values but {median_ms:.3g} ms on repeated ones"
            checker.report(Finding("timed_output", what, ["work that is cached between calls belongs in prepare"]))
            return
