"""The order of the judged calls that make up an accuracy job."""

from dataclasses import replace
from time import monotonic

import torch
from torch import Tensor

from runner.accuracy.accuracy_check import AccuracyCheck, StopChecking
from runner.accuracy.attribution import Attribution
from runner.accuracy.diagnosis import Finding, describe
from runner.accuracy.refusals import is_refusal
from runner.core.calling import WrongResultType
from runner.core.errors import ReferenceFault, RuleBroken
from runner.core.errors import describe as describe_error
from runner.harness.arguments import PADDINGS
from runner.harness.guarded_tensor import STRIDES
from runner.inputs.draw import RANDOM
from runner.inputs.general_probes import MILD_BLEND
from runner.inputs.host_inputs import blaming_the_reference
from runner.inputs.observation import observed
from runner.numerics.sampled import Sampled, distance_from_uniform
from runner.opspec.shape import Shape

# A fault that shows in one call of five escapes 21 calls less than once in a hundred.
CALLS = 21
# A costly case repeats its calls only up to this many divided by its cost.
CALLS_TIMES_COST = 42
# So many draws show a distribution that is off by 15%.
SAMPLES = 400


def run_checks(accuracy: AccuracyCheck, brief: bool) -> None:
    """With `brief`, only as much as it takes to keep a wrong kernel from being timed."""
    backend = accuracy.harness.backend
    backend.use_config(None)
    try:
        start = monotonic()
        accuracy.host.load(accuracy.plain)
        if accuracy.host.device != "cpu":
            backend.synchronize()
        load_seconds, before = monotonic() - start, backend.compile_ms()
        accuracy.call()
        if before is not None:
            accuracy.compile_ms = (backend.compile_ms() or 0.0) - before
        if not brief:
            accuracy.price_by_time(load_seconds)
            _check_state(accuracy)
            _check_backward(accuracy)
            _check_configs(accuracy)
            _check_values(accuracy)
            _check_distribution(accuracy)
        elif not accuracy.job.is_trial:
            _probe_until_decided(accuracy)
    except WrongResultType as error:
        accuracy.failing_call = accuracy.harness.last_call
        accuracy.report(Finding("result_type", str(error), result=error.result, aspect=error.aspect))
    except StopChecking:
        pass


def _probe_until_decided(accuracy: AccuracyCheck) -> None:
    """Goes on to the probes only if the first inputs could not tell a wrong kernel from a right one."""
    for probe in accuracy.probes(accuracy.blended):
        if accuracy.weak.has_doubts and accuracy.load_probe(accuracy.new_inputs(probe)):
            accuracy.call()


def _check_state(accuracy: AccuracyCheck) -> None:
    """New values in the same buffers, the same values twice, half the size, and other strides."""
    shape = accuracy.job.shape
    allocations = None if accuracy.harness.backend.immutable or shape.windows() else "allocations"
    if not accuracy.blended:
        accuracy.change_values()
        accuracy.call(reuse_output=True)
        accuracy.call()
        accuracy.call(poisoned_output=allocations)
        if accuracy.host.current is not accuracy.second:
            accuracy.host.load(accuracy.second)
            accuracy.call()
    blame = "resize" if _half_size_call(accuracy) else None
    if accuracy.blended and not accuracy.job.shape.spec.negation:
        _use_probe_as_second_draw(accuracy)
    else:
        accuracy.change_values()
    # A costly case has no calls to spare for these.
    more = {"guard_pages": _guard(accuracy, "before"), "poisoned_output": allocations} if accuracy.blended else {}
    accuracy.call(reuse_output=True, blame=blame, **more)
    for strides in STRIDES if accuracy.job.shape.strided else ():
        if accuracy.wants("strides"):
            accuracy.call(strides=strides)


def _check_backward(accuracy: AccuracyCheck) -> None:
    """The ways in which training code calls a backward pass."""
    host, harness, shape = accuracy.host, accuracy.harness, accuracy.job.shape
    if not shape.gradients or "random" in accuracy.findings:
        return
    host.draw(replace(accuracy.second, probe=RANDOM, expected={}))
    harness.other_inputs = {name: tensor.clone() for name, tensor in host.tensors.items()}
    host.load(accuracy.plain)
    ways = [("no_grad", "on"), ("shared_state", "first"), ("shared_state", "last")]
    if not harness.backend.immutable:
        ways += [("upstream_strides", "transposed"), ("upstream_strides", "sliced")]
        # What a kernel may overwrite is often what it saved.
        ways += (
            [] if set(harness.kernel.convention.clobbers) - {*shape.upstream.values()} else [("saved_tensors", "twice")]
        )
    for check, setting in ways:
        if accuracy.wants(check) and not accuracy.is_out_of_time():
            accuracy.call(**{check: setting})  # type: ignore[arg-type]


def _check_configs(accuracy: AccuracyCheck) -> None:
    """The first config of an autotuned kernel gets every check. The others get plain inputs and the probes in one."""
    count = accuracy.harness.backend.config_count()
    if count == 1 or "random" in accuracy.findings:
        return
    for inputs in [accuracy.plain, *map(accuracy.new_inputs, accuracy.probes(blended=True))]:
        if accuracy.wants("autotune") and accuracy.load_probe(inputs):
            for number in range(1, count):
                if accuracy.wants("autotune") and not accuracy.is_out_of_time():
                    accuracy.call(autotune=str(number))


def _use_probe_as_second_draw(accuracy: AccuracyCheck) -> None:
    """That saves one costly reference. If the reference cannot take the probes together, they run one by one."""
    for probe in accuracy.probes(blended=True)[-1:]:
        # A problem's weights cannot be made smaller, so a dozen references could take hours.
        for each in [probe, MILD_BLEND] if accuracy.job.shape.spec.problem else [probe]:
            if accuracy.load_probe(inputs := replace(accuracy.second, probe=each, expected={})):
                accuracy.second = inputs
                return
        accuracy.blended = False
        accuracy.weak.left_out.clear()
    accuracy.host.load(accuracy.second)


def _check_values(accuracy: AccuracyCheck) -> None:
    """Each probe, then repeats, and at the end the guard pages, as an overrun kills the process."""
    probes, last = accuracy.probes(accuracy.blended), accuracy.second
    if last.probe == MILD_BLEND:
        probes.clear()
    elif accuracy.blended and last.probe in probes:
        probes.remove(last.probe)
    elif accuracy.blended and probes:  # to save a call, the last probe is also the one that is repeated
        last = replace(last, probe=probes.pop(), expected={})
    for probe in probes:
        is_worth_it = accuracy.weak.has_doubts or not accuracy.is_out_of_time()
        if is_worth_it and accuracy.load_probe(accuracy.new_inputs(probe)):
            accuracy.call()
    accuracy.host.load(last)
    calls = min(CALLS, CALLS_TIMES_COST // max(1, accuracy.cost)) if accuracy.wants("repeat") else 0
    sides = ["after"] if accuracy.blended else ["after", "before"]
    while accuracy.calls + len(sides) < calls and not accuracy.is_out_of_time():
        accuracy.call(reuse_output=accuracy.calls % 2 == 0)
        accuracy.change_values()
    for side in sides:
        accuracy.call(guard_pages=_guard(accuracy, side))


def _check_distribution(accuracy: AccuracyCheck) -> None:
    """Where the reference draws its result, each of the kernel's may be possible and yet too many be alike."""
    expected, ranks = accuracy.plain.expected, list[Tensor]()
    if not isinstance(expected, Sampled) or accuracy.findings or not accuracy.wants("distribution"):
        return
    accuracy.host.load(accuracy.plain)
    while sum(map(len, ranks)) < SAMPLES and not accuracy.is_out_of_time():
        outcome = accuracy.harness.call({}, "distribution", rules=False)
        if not (verdict := accuracy.judged(outcome)).right:
            accuracy.report(describe("distribution", verdict, accuracy.plain, "in a later draw"))
            return
        ranks.append(expected.ranks(outcome.results[expected.name]))
    distance, allowed = distance_from_uniform(torch.cat(ranks)) if ranks else (0, 0)
    if distance > allowed:
        what = f"{expected.name} does not follow the reference's probabilities"
        accuracy.report(
            Finding("distribution", what, [f"{distance:.0%} of the draws are off; chance explains {allowed:.0%}"])
        )


def _guard(accuracy: AccuracyCheck, side: str) -> str | None:
    """No guard page is needed once the bands have shown an overrun."""
    return side if accuracy.harness.backend.shares_host_memory and "guard_bands" not in accuracy.findings else None


def _half_size_call(accuracy: AccuracyCheck) -> bool:
    """Whether the call was made. Afterwards the host has the values that it had before."""
    job, host, harness, whole = accuracy.job, accuracy.host, accuracy.harness, accuracy.host.current
    if job.is_trial or not accuracy.wants("resize") or "random" in accuracy.findings:
        return False
    if not (halved := job.shape.halved()):
        return False
    shape, is_front = halved
    if job.grad and not (shape := _with_backward(shape, accuracy)):  # type: ignore[assignment]
        return False
    inputs = whole.front(shape) if is_front else accuracy.new_inputs(RANDOM, shape)
    switch_to = host.view_as if is_front else host.load
    try:
        harness.kernel.check_accepts(job.at(shape), harness.backend.describe())
    except (NotImplementedError, RuleBroken):
        accuracy.half_size_call = "declined"
        return False
    try:
        switch_to(inputs)
        accuracy.half_size_call = "made"
        verdict = accuracy.judged(harness.call(accuracy.conditions(), "resize"), blame="resize")
        if not verdict.right:
            found = Attribution(harness, None, retries=1).findings(verdict, accuracy.conditions())[0]
            accuracy.report(found if found.check in ("repeat", *PADDINGS) else describe("resize", verdict, inputs, ""))
    except ReferenceFault:  # it need not be defined at other sizes
        accuracy.half_size_call = "not made"
    except WrongResultType as error:
        accuracy.report(Finding("resize", str(error)))
    except Exception as error:
        if not is_refusal(error, harness):
            raise
        accuracy.half_size_call = "declined"
        accuracy.refusal = describe_error(error) if type(error) is RuntimeError else None
    if finding := accuracy.findings.get("resize"):
        name, spec = next(iter(inputs.result_specs().items()))
        size = f"{name} is {list(spec.dims)}"
        finding.patterns.insert(0, f"in a call of half the size ({size}) on the front of the same buffers")
    switch_to(whole)
    return accuracy.half_size_call == "made"


def _with_backward(half: Shape, accuracy: AccuracyCheck) -> Shape | None:
    """None if its upstream gradients do not fit into the buffers of the whole."""
    whole = accuracy.job.shape.tensors()
    try:
        with blaming_the_reference(accuracy.host.context, "while running the reference"):
            shape = observed(half, accuracy.job.seed, grad=True)
    except (ReferenceFault, NotImplementedError):  # it need not be defined at other sizes
        return None
    fits = whole.keys() == shape.tensors().keys() and all(
        spec.nbytes <= whole[name].nbytes for name, spec in shape.tensors().items()
    )
    return shape if fits else None
