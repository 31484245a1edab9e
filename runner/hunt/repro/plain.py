"""The script for a fault that needs no guard and no poison: the inputs, the call and the comparison."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import keystr, tree_flatten_with_path

from runner.core.record import Record
from runner.harness.kernel_harness import KernelHarness
from runner.hunt.repro.call_data import failed_directions
from runner.numerics.budget import Expected
from runner.numerics.judge import overall_fault
from runner.standalone.elementwise import budget_shares, gain_and_rms, overall_sums, projection


@dataclass
class Comparison:
    """With no limit, each element is held to its budget."""

    result: str
    tensors: dict[str, Tensor]  # `expected`, which is NaN where any value is right, `budget`, and perhaps `direction`
    path: str | None = None  # to the result within what the kernel returns, if it is returned
    direction: str = ""  # in words
    most_along: float | None = None  # of the error, in multiples of the direction
    most_rms: float | None = None  # in budgets


def raises_plainly(harness: KernelHarness, record: Record) -> bool:
    try:
        harness.call({}, "random", rules=False)
    except Exception as error:
        return type(error).__name__ == record.error_type or record.unstored.raised in str(error)
    return False


def plain_comparison(harness: KernelHarness, record: Record) -> Comparison | None:
    """Finds a comparison that the kernel fails on the current inputs, when it is called in the plainest way."""
    returned, results = _spied_call(harness)
    expected, found = harness.master.current.expected, None
    failed = [each.result for each in record.accuracy.failures] if record.accuracy else []
    for name in (name for name in results if name in expected and name in failed):
        found = found or _by_element(name, results[name].cpu(), expected[name].mapped(Tensor.cpu))
        found = found or _overall(name, results[name].cpu(), expected[name].mapped(Tensor.cpu), harness)
    if found:
        tensors = {name: each.tensor for name, each in harness.arguments.tensors.items()}
        result = harness.kernel.named_results(returned, tensors).get(found.result)
        found.path = next((keystr(path) for path, leaf in tree_flatten_with_path(returned)[0] if leaf is result), None)
    return found


def _spied_call(harness: KernelHarness) -> tuple[Any, dict[str, Tensor]]:
    """Gives what the kernel's own function returns, and the results by name."""
    main, returned = harness.kernel.main, []
    function = main.function

    def spy(**arguments: Any) -> Any:
        returned.append(function(**arguments))
        return returned[-1]

    main.function = spy
    try:
        results = harness.call({}, "random", rules=False).results
    finally:
        main.function = function
    return returned[0], results


def _stored(result: Tensor, expected: Expected) -> dict[str, Tensor]:
    value, budget = expected.value.double(), expected.budget.double().expand(expected.value.shape)
    is_open = torch.zeros_like(value, dtype=torch.bool) if expected.judged is None else ~expected.judged
    if result.is_floating_point():  # rounding may take these to infinity
        is_open = is_open | (
            value.isfinite() & budget.isfinite() & (value.abs() + budget > torch.finfo(result.dtype).max)
        )
    return {"expected": value.masked_fill(is_open, torch.nan), "budget": budget.float().contiguous()}


def _by_element(name: str, result: Tensor, expected: Expected) -> Comparison | None:
    stored = _stored(result, expected)
    is_wrong = budget_shares(result, stored["expected"], stored["budget"], ~stored["expected"].isnan()) > 1
    return Comparison(name, stored) if is_wrong.any() else None


def _overall(name: str, result: Tensor, expected: Expected, harness: KernelHarness) -> Comparison | None:
    parts = result, expected.value, expected.budget, expected.judged
    for each in (each for each in failed_directions(harness.master, harness) if each.result == name):
        amount, chance = projection(result, each.values.cpu(), *parts[1:])
        if abs(amount) > (most := each.allowed + (0 if each.includes_chance else chance)):
            tensors = _stored(result, expected) | {"direction": each.values.cpu().double().contiguous()}
            return Comparison(name, tensors, direction=each.kind, most_along=most)
    if not (fault := overall_fault(result, expected)):
        return None
    if fault.kind == "rms":
        return Comparison(name, _stored(result, expected), most_rms=fault.allowed / 6)  # a budget is six deviations
    chance = gain_and_rms(overall_sums(*parts), by_rows=expected.rms is None)[1]
    return Comparison(name, _stored(result, expected), direction="gain", most_along=(expected.gain or 0) + chance)
