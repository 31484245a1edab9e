"""The inputs of a failing call, and what it should have given."""

from typing import Any

import torch

from runner.core.checks import PADDINGS
from runner.diagnosis.systematic import directions, systematic_fault
from runner.harness.guarded_tensor import poison_elements
from runner.harness.input_set import InputSet
from runner.harness.kernel_harness import KernelHarness
from runner.harness.master_inputs import MasterInputs
from runner.numerics.budget import Direction
from runner.numerics.judge import judge, overall_fault
from runner.ops.draw import RANDOM
from runner.standalone.allocations import POISON

FIRST_INPUTS = {"probe": RANDOM.key(), "number": 0, "negated": False, "broadcast": []}


def call_data(
    master: MasterInputs, recipe: dict[str, Any], conditions: dict[str, Any], harness: KernelHarness | None
) -> dict[str, Any]:
    problem, arithmetic = master.problem, master.terms.arithmetic
    probe = problem.find_probe(recipe["probe"], arithmetic)
    master.load(
        InputSet(problem, probe, recipe["number"], arithmetic, recipe["negated"], broadcast=tuple(recipe["broadcast"]))
    )
    _settle_budget(master, harness)
    master.pad(next((check for check in PADDINGS if check in conditions), None))
    expected = {
        name: {"value": each.value, "budget": each.budget, "judged": each.judged}
        for name, each in master.current.expected.items()
    }
    for name, (slots, rows) in master.stores().items():
        expected[name] = {"value": master.tensors[name].index_put(slots, rows), "budget": torch.zeros(())}
    inputs = {name: master.for_kernel(name).clone() for name in master.tensors}
    if "poisoned_output" in conditions:
        for name, unread in master.unread().items():
            poison_elements(inputs[name], unread, POISON)
    return {"inputs": inputs, "expected": expected}


def _settle_budget(master: MasterInputs, harness: KernelHarness | None) -> None:
    """A script cannot refine a budget, so it gets one that holds for every right kernel, with ties left open.

    If that would hide the fault, it gets the budget that this kernel failed, with the ties as this kernel chose them.
    """
    answer = master.current.answer
    assert answer is not None
    if answer.widen_for_any_kernel() and harness:
        expected = answer.expected
        results = harness.call({}, "random", rules=False).results
        if judge(results, expected).right and not any(overall_fault(results[name], expected[name]) for name in results):
            master.load(master.current.changed())
            master.judge(results)
            master.answer.overall_faults(results)


def failed_directions(master: MasterInputs, harness: KernelHarness) -> list[Direction]:
    results = harness.call({}, "random", rules=False).results
    if not systematic_fault(master, results):
        return []
    rows = master.answer.first_part.rows
    return [
        each._replace(values=rows.among_zeros(each.result, each.values, results[each.result].shape))
        for each in directions(master, results, is_thorough=True)
    ]
