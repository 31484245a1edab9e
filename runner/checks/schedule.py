"""The order of the judged calls that make up an accuracy job."""

import itertools
from collections import ChainMap
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from runner.checks.checker import Checker, StopChecking
from runner.checks.half_size import make_half_size_call
from runner.checks.random_calls import check_distribution
from runner.checks.refusals import is_fault
from runner.core.checks import BROADCAST, PADDINGS, TABLE, Situation
from runner.core.errors import ReferenceFault, RuleBroken
from runner.core.errors import describe as describe_error
from runner.diagnosis.findings import Finding
from runner.ops.draw import RANDOM
from runner.standalone.calling import WrongResultType
from runner.standalone.declining import DEVICE_ERROR


def run_checks(checker: Checker) -> None:
    try:
        _first_call(checker)
        if not checker.effort.is_brief:
            for stage in (
                _check_state,
                _check_variants,
                _check_broadcast,
                _check_configs,
                _check_values,
                check_distribution,
            ):
                stage(checker)
        elif not checker.effort.is_hurried:
            _probe_until_decided(checker)
            check_distribution(checker)
        _refute_constant(checker)
    except WrongResultType as error:
        checker.failing_call = checker.harness.last_call
        checker.report(Finding("result_type", str(error), result=error.result, aspect=error.aspect))
    except StopChecking:
        pass


def _first_call(checker: Checker) -> None:
    backend = checker.harness.backend
    checker.master.load(checker.plain)
    if checker.effort.explains_fully:  # the record's share of the budget, and the first guesses, need more than a bound
        checker.master.answer.settle()
    if not checker.effort.blended:
        checker.master.examine_reference()
    compiled_before = backend.compile_ms()
    checker.call()
    if compiled_before is not None:
        checker.compile_ms = (backend.compile_ms() or 0.0) - compiled_before


def _probe_until_decided(checker: Checker) -> None:
    """Goes on to the probes only if the first inputs could not tell a wrong kernel from a right one."""
    for probe in checker.probes(checker.effort.blended):
        if checker.weak.has_doubts and checker.load_probe(checker.new_inputs(probe)):
            checker.call()


def _refute_constant(checker: Checker) -> None:
    """Calls on a new plain draw. A probe's budget can be so wide that the result of the first draw passes there."""
    has_doubt = checker.weak.seems_constant and not checker.findings
    if has_doubt and checker.load_probe(checker.new_inputs(checker.plain.probe)):
        checker.call()


def _check_state(checker: Checker) -> None:
    """Calls with new values in the same buffers, with the same values twice, and after a call of half the size."""
    can_poison = not (checker.harness.backend.immutable or checker.problem.layout.windows)
    allocations = "allocations" if can_poison else None
    if not checker.effort.blended:
        checker.change_values()
        checker.call(reuse_output=True)
        checker.call()
        checker.call(poisoned_output=allocations)
        if checker.master.current is not checker.second:
            checker.master.load(checker.second)
            checker.call()
    blame = "resize" if make_half_size_call(checker) else None
    if not checker.effort.blended:
        checker.change_values()
        checker.call(reuse_output=True, blame=blame)
        return
    # It has no calls to spare for these conditions.
    guard = _guard(checker, "before")
    call = partial(checker.call, reuse_output=True, blame=blame, guard_pages=guard, poisoned_output=allocations)
    if checker.problem.inputs.negation:
        checker.change_values()
        call()
    else:
        _use_blend_as_second_draw(checker, call)


def _use_blend_as_second_draw(checker: Checker, call: Callable[[], bool]) -> None:
    """Saves one costly reference. If the reference can take no blend, the probes run one by one."""
    plain = checker.second
    if probes := checker.probes(blended=True):
        for blend in (probes[-1], *checker.problem.inputs.milder_blends):
            checker.second = plain.changed(probe=blend)
            if checker.load_probe(checker.second) and call():
                return
        checker.effort.blended = False
        checker.weak.left_out.clear()
    checker.second = plain
    checker.master.load(plain)
    call()


def _check_variants(checker: Checker) -> None:
    """Makes one call for each variant of each check in the table."""
    master, harness, upstream = checker.master, checker.harness, checker.problem.calling.upstream
    if "random" in checker.findings:
        return
    if upstream:
        master.draw(checker.second.changed(probe=RANDOM))
        harness.other_inputs = {name: tensor.clone() for name, tensor in master.tensors.items()}
        master.load(checker.plain)
    situation = Situation(
        is_strided=checker.problem.layout.is_strided,
        has_backward=bool(upstream),
        has_mutable_arrays=not harness.backend.immutable,
        may_clobber_inputs=bool(set(harness.kernel.convention.clobbers) - set(upstream.values())),
    )
    variants = [(check, [{check.name: setting} for setting in check.variants(situation)]) for check in TABLE]
    calls = [each for _, own in variants for each in own]
    if checker.effort.blended:  # different checks then share their calls
        shared = itertools.zip_longest(*(own for check, own in variants if check.shares_calls), fillvalue={})
        calls = [dict(ChainMap(*reversed(each))) for each in shared]
        calls += [each for check, own in variants if not check.shares_calls for each in own]
    for conditions in calls:
        if any(map(checker.wants, conditions)) and not checker.effort.is_out_of_time():
            checker.call(False, None, **conditions)


def _check_broadcast(checker: Checker) -> None:
    """Calls with stride 0 along the first axis of each input that the kernel only reads."""
    master, convention, before = checker.master, checker.harness.kernel.convention, checker.master.current
    if not checker.problem.layout.is_strided or not checker.wants("strides") or "random" in checker.findings:
        return
    master.load(checker.plain)
    names = tuple(name for name in master.can_be_broadcast() if name not in convention.updates + convention.clobbers)
    inputs = checker.plain.changed(broadcast=names, probe=replace(checker.plain.probe, is_optional=True))
    if names and not checker.harness.backend.immutable and checker.load_probe(inputs):
        inputs.is_checked_overall = True  # its rows do not err independently
        checker.call(strides=BROADCAST)
    master.load(before)


def _check_configs(checker: Checker) -> None:
    """Gives an autotuned kernel's other configs plain inputs and a blend. Only its first gets every check."""
    count = checker.harness.toolchain.job.config_count
    if count == 1 or "random" in checker.findings:
        return
    blends = [probe for probe in checker.probes(blended=True) if not probe.is_at_edges]
    for inputs in [checker.plain, *map(checker.new_inputs, blends)]:
        if checker.wants("autotune") and checker.load_probe(inputs):
            for number in range(1, count):
                if checker.wants("autotune") and not checker.effort.is_out_of_time():
                    checker.call(autotune=str(number))


def _check_values(checker: Checker) -> None:
    """Calls on each probe, then repeats, and at the end places the guard pages, as an overrun kills the process."""
    effort = checker.effort
    probes, last = [each for each in checker.probes(effort.blended) if each not in checker.tried], checker.second
    calls, sides = effort.calls if checker.wants("repeat") else 0, ["after"] if effort.blended else ["after", "before"]
    if last.probe in checker.problem.inputs.milder_blends:
        probes = [probe for probe in probes if probe.is_at_edges]
    elif effort.blended and last.probe in probes:
        probes.remove(last.probe)
    elif effort.blended and probes:  # to save a call, the last probe is also the one that is repeated
        last = last.changed(probe=probes.pop())
    # With no repeats to come, the call beside the guard page can try a probe too.
    has_final = probes and last is checker.second and effort.blended and checker.tally.calls + len(probes) >= calls
    final = probes.pop() if has_final and not checker.problem.reference.has_fixed_budgets else None
    for probe in probes:
        is_worth_it = checker.weak.has_doubts or not effort.is_out_of_time()
        if is_worth_it and checker.load_probe(checker.new_inputs(probe)):
            _call_on_probe(checker)

    if final and not effort.is_out_of_time() and checker.load_probe(checker.new_inputs(final)):
        _call_on_probe(checker, guard_pages=_guard(checker, "after"))
        return
    has_repeats = checker.tally.calls + len(sides) < calls
    if has_repeats or last is not checker.second or checker.master.current is not checker.plain:
        checker.master.load(last)
    while checker.tally.calls + len(sides) < calls and not effort.is_out_of_time():
        checker.call(reuse_output=checker.tally.calls % 2 == 0)
        checker.change_values()
    for side in sides:
        checker.call(guard_pages=_guard(checker, side))


def _call_on_probe(checker: Checker, **conditions: str | None) -> None:
    """A kernel may insist on tensors without padding, if the op's plain inputs have none. It must do so loudly."""
    is_newly_padded = checker.master.padded and not checker.paddings_tried
    try:
        checker.call(False, None, **conditions)
    except Exception as error:
        is_ours = isinstance(error, StopChecking | WrongResultType | ReferenceFault | RuleBroken)
        if not is_newly_padded or is_ours or is_fault(error, checker.harness) or DEVICE_ERROR.search(str(error)):
            raise
        checker.weak.left_out.append(f"the kernel raises {describe_error(error)} {checker.master.current.probe.note}")
        return
    # Calls take turns among the paddings, and these inputs may be the only ones that have any.
    for check in PADDINGS if is_newly_padded else ():
        if checker.wants(check) and check not in checker.paddings_tried:
            checker.call()


def _guard(checker: Checker, side: str) -> str | None:
    """Gives the side for a guard page. None is needed once the bands have shown an overrun."""
    return side if checker.harness.backend.shares_host_memory and "guard_bands" not in checker.findings else None
