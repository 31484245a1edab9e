"""Refuses inputs on which the reference itself cannot say what is right."""

import math
from dataclasses import replace

import torch

from runner.core.errors import ReferenceFault
from runner.harness.input_set import InputSet
from runner.numerics.answer import Answer
from runner.numerics.budget import Expected
from runner.ops.draw import torch_dtype


class NothingToJudge(ReferenceFault):
    """On these inputs, any value would pass for one of the results."""


class Vetting:
    """For one job. What holds of the reference on plain inputs is not held against a probe."""

    def __init__(self) -> None:
        self.inexact: set[str] = set()  # results in which the reference fails its own budget on plain inputs
        self.unexamined_plain: InputSet | None = None  # the first inputs, until the reference has run as it is written
        self._usually_undefined: set[tuple[str, str]] = set()  # results that hold NaN or infinity there

    def vet(self, inputs: InputSet, answer: Answer) -> None:
        """Raises NothingToJudge. It also notes the true sizes of the results."""
        declared, expected = inputs.problem.layout.results, answer.first_part.expected
        if inputs.problem.reference.has_work:
            _refuse_empty_check(inputs, answer)
        if inputs.number == 0 and inputs.probe.check == "random" and not (inputs.redraw or inputs.broadcast):
            self.unexamined_plain = inputs
        sizes = {name: tuple(shape) for name, shape in answer.result_shapes().items()}
        if changed := sizes.keys() - declared.keys():
            raise ReferenceFault(f"it returns {min(changed)} only on some inputs")
        inputs.observed_results = {name: replace(declared[name], dims=dims) for name, dims in sizes.items()}

        derived = {name: each for name, each in expected.items() if each.rms}
        kinds = {name: _non_finite(each, torch_dtype(declared[name])) for name, each in derived.items()}
        undefined = {(name, kind) for name, kind in kinds.items() if kind}
        if inputs.probe.check == "random":
            self._usually_undefined |= undefined
        if newly := sorted(undefined - self._usually_undefined):
            name, kind = newly[0]
            raise NothingToJudge(f"the reference itself gives {kind} for {name} {inputs.probe.note}")

    def note_faults(self, inputs: InputSet, faults: dict[str, str]) -> None:
        """Takes the faults of the reference as it is written. Raises NothingToJudge if only a probe brings them out."""
        new, note = {name: kind for name, kind in faults.items() if name not in self.inexact}, inputs.probe.note
        if new and inputs.probe.check != "random":
            name, kind = min(new.items())
            what = "is less exact than its budget" if kind == "inexact" else f"gives {kind} for {name}"
            raise NothingToJudge(f"the reference itself {what} {note}")
        self.inexact |= new.keys()
        inputs.is_examined = True
        if inputs is self.unexamined_plain:
            self.unexamined_plain = None


def _refuse_empty_check(inputs: InputSet, answer: Answer) -> None:
    for name, each in answer.first_part.expected.items():
        first = each.mapped(lambda tensor: tensor[(0,) * tensor.dim()]) if each.value.numel() else None
        if not first or first.informative():  # one element mostly settles it
            continue
        if not any(part.expected[name].informative().any() for part in answer.parts()):
            raise NothingToJudge(f"the reference gives only NaN or undefined values for {name} {inputs.probe.note}")


def _non_finite(expected: Expected, dtype: torch.dtype) -> str | None:
    if not dtype.is_floating_point or not expected.value.numel():
        return None
    low, high = torch.stack(expected.value.aminmax()).tolist()
    return "NaN" if math.isnan(high) else "infinity" if max(-low, high) > torch.finfo(dtype).max else None
