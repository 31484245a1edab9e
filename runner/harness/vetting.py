"""Refuses inputs on which the reference itself cannot say what is right."""

import torch
from torch import Tensor

from runner.core.errors import ReferenceFault
from runner.harness.input_set import InputSet
from runner.numerics.answer import Answer, BorrowInputs
from runner.ops.draw import spec_of


class NothingToJudge(ReferenceFault):
    """On these inputs, any value would pass for one of the results."""


class Vetting:
    """For one job. What holds of the reference on plain inputs is not held against a probe."""

    def __init__(self) -> None:
        self.inexact: set[str] = set()  # results in which the reference fails its own budget on plain inputs
        self._usually_undefined: set[tuple[str, str]] = set()  # results that hold NaN or infinity there

    def vet(self, inputs: InputSet, answer: Answer, borrow: BorrowInputs) -> None:
        """Raises NothingToJudge. It also notes the true sizes of the results."""
        if inputs.problem.reference.has_work:
            _refuse_empty_check(inputs, answer)
        as_written = answer.take_results_as_written(borrow, checks_repeat=inputs.number == 0)
        inputs.observed_results = {name: spec_of(result) for name, result in as_written.items()}
        is_probe, note = inputs.probe.check != "random", inputs.probe.note

        undefined = {(name, kind) for name, result in as_written.items() if (kind := _non_finite(result))}
        if not is_probe:
            self._usually_undefined |= undefined
        if newly := sorted(undefined - self._usually_undefined):
            name, kind = newly[0]
            raise NothingToJudge(f"the reference itself gives {kind} for {name} {note}")

        if own := {name: result for name, result in as_written.items() if name not in self.inexact}:
            wrong = {name for name, share in answer.judge(own, borrow).shares.items() if share > 1}
            wrong |= set(answer.overall_faults({name: own[name] for name in own.keys() - wrong}, borrow))
            if wrong and is_probe:
                raise NothingToJudge(f"the reference itself is less exact than its budget {note}")
            self.inexact |= wrong


def _refuse_empty_check(inputs: InputSet, answer: Answer) -> None:
    for name, each in answer.expected.items():
        first = each.mapped(lambda tensor: tensor[(0,) * tensor.dim()]) if each.value.numel() else None
        if first and not first.informative() and not each.informative().any():  # one element mostly settles it
            raise NothingToJudge(f"the reference gives only NaN or undefined values for {name} {inputs.probe.note}")


def _non_finite(result: Tensor) -> str | None:
    if not result.is_floating_point() or not result.numel():
        return None
    ends = torch.stack((result if result.element_size() > 1 else result.float()).aminmax())
    return "NaN" if ends.isnan().any() else "infinity" if ends.isinf().any() else None
