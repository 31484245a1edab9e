"""Notices where the checks of a case could not tell a wrong kernel from a right one."""

from dataclasses import dataclass

import torch
from torch import Tensor

from runner.core.errors import ReferenceFault
from runner.harness.master_inputs import MasterInputs
from runner.numerics.answer import Part
from runner.numerics.budget import Expected
from runner.numerics.derived.wide_tensor import is_continuous
from runner.numerics.judge import judge, overall_fault, shares
from runner.ops.draw import Tensors, torch_dtype

# Above the first share of a result there is a warning. If no input ever judged the second, the job is inconclusive.
MOST_UNJUDGED, MOST_NEVER_JUDGED = 0.05, 0.5
FIRST_ELEMENTS = 4096
# A guess within this share of the budget differs from the true result by no more than float64's own rounding.
EXACT_SHARE = 1e-4
OTHER_INPUTS = "give inputs that show one, with low, high or make"


@dataclass
class _Guess:
    """What a kernel that does no work might give as one result."""

    result: str
    source: str | None  # an input, or None for zeros
    is_exact: bool = True  # whether it has always been the true result, and not merely within the budget

    def value(self, tensors: Tensors, like: Tensor) -> Tensor:
        return tensors[self.source] if self.source else like.new_zeros(()).expand(like.shape)

    def __str__(self) -> str:
        return f"{f'The input {self.source}' if self.source else 'Zeros'} would pass as {self.result}"


class WeakChecks:
    def __init__(self, master: MasterInputs) -> None:
        self._master = master
        self.unjudged: dict[str, float] = {}  # for each result, the least share of any plain draw
        self._never_judged: Tensors = {}  # for each result, where every input set has left a defined value open
        self._guesses: list[_Guess] = []  # those that have always passed
        self.is_cut_short = False  # if so, later inputs might have refuted them
        self._first: Part | None = None  # of the first inputs' answer
        self._constant: list[str] | None = None  # results for which those of the first inputs have always passed
        self.left_out: list[str] = []  # a sentence for each probe
        self.remarks: list[str] = []  # whole sentences

    @property
    def has_doubts(self) -> bool:
        return bool(self._guesses or self._never_judged)

    @property
    def seems_constant(self) -> bool:
        return bool(self._constant)

    def observe(self) -> None:
        """Call it once for each input set. A guess is dropped at the first one that it fails on."""
        inputs, tensors, part = self._master.current, self._master.tensors, self._master.answer.first_part
        if is_first := self._first is None:
            self._first = part
            self._guesses = [_Guess(name, source) for name in part.expected for source in (None, *tensors)]
            self._never_judged = dict.fromkeys(part.expected, torch.tensor(True))
        self._guesses = [guess for guess in self._guesses if self._still_passes(guess, tensors)]
        if inputs.problem.reference.must_depend_on_inputs and not is_first:
            first = self._first.expected
            names = part.expected if self._constant is None else self._constant
            self._constant = [name for name in names if self._passes(name, first[name].value, part.expected[name])]
        for name, each in part.expected.items():
            self._note_unjudged(name, each, is_plain=inputs.probe.check == "random")

    def conclude(self) -> str | None:
        """Says, after the last check, why a pass would show nothing, and what would change that."""
        if self._first is None:
            return None
        if hidden := next((guess for guess in self._guesses if not guess.is_exact), None):
            return f"{hidden}, as rounding hid the difference on every input: {OTHER_INPUTS}, or use a wider dtype."
        if refuted := self._refuted_by_any_values():
            refuted.is_exact = False
            return f"{refuted}, as no input that was tried made a difference: {OTHER_INPUTS}."
        if self._constant and len(self._constant) == len(self._first.expected):
            return f"{self._constant[0]} does not depend on the inputs, so a constant would pass: mend the problem."
        if self._never_judged:
            name, never = next(iter(self._never_judged.items()))
            share, remedy = float(never.float().mean()), "give inputs without ties or overflow, with low, high or make"
            return f"{share:.0%} of {name} was not judged on any input: {remedy}."
        return None

    def sentences(self) -> list[str]:
        found = [f"{guess}: the reference gives just that." for guess in self._guesses if guess.is_exact]
        found += [f"{name} does not depend on the inputs: a constant would pass." for name in self._constant or []]
        found += [f"{guess}: this check is weak." for guess in self._guesses if not guess.is_exact]
        found = [] if self.is_cut_short else found
        found += [
            f"{share:.0%} of {name} is NaN or is not judged."
            for name, share in self.unjudged.items()
            if share > MOST_UNJUDGED
        ]
        if names := ", ".join(sorted(self._master.vetting.inexact)):
            found.append(f"The reference, run as it is written, is less exact than a right kernel must be, in {names}.")
        return found + self.remarks + [f"A probe was left out: {why}." for why in self.left_out]

    def _note_unjudged(self, name: str, expected: Expected, is_plain: bool) -> None:
        never, count = self._never_judged.pop(name, None), expected.value.numel()
        has_share = is_plain and self.unjudged.get(name, 1.0)
        if not count or not (has_share or never is not None):
            return
        informative = expected.informative()
        share = 1 - int(informative.count_nonzero()) / count
        if has_share:
            self.unjudged[name] = min(share, self.unjudged.get(name, 1.0))
        # What the reference makes NaN or leaves unwritten, and what a hand-derived budget leaves open, is undefined.
        if never is not None and share > MOST_NEVER_JUDGED and expected.rms and never.shape in ((), informative.shape):
            never = never & ~informative & ~expected.value.isnan()
            if never.count_nonzero() > MOST_NEVER_JUDGED * count:
                self._never_judged[name] = never

    def _refuted_by_any_values(self) -> _Guess | None:
        """Finds a guess that was exact only for want of other inputs. A copy or a fill is exact on any inputs."""
        if not self._guesses:
            return None
        tensors = {name: _of_all_sizes(tensor) for name, tensor in self._master.tensors.items()}
        try:
            (answer := self._master.answer_of(self._master.current.problem.reference.answer, tensors)).settle()
            part = answer.first_part
        except ReferenceFault:  # it asserts the range of its inputs, and has been tried within that
            return None
        for guess in (guess for guess in self._guesses if guess.result in part.expected):
            expected = part.expected[guess.result]
            value = guess.value(part.rows.of_all(tensors), expected.value).to(self._dtype(guess.result))
            if value.shape != expected.value.shape or (shares(value, expected) > 1)[expected.value.isfinite()].any():
                return guess
        return None

    def _still_passes(self, guess: _Guess, tensors: Tensors) -> bool:
        name, is_exact = guess.result, guess.is_exact
        for part in self._master.answer.parts():
            expected = part.expected[name]
            value = guess.value(part.rows.of_all(tensors), expected.value)
            if not self._passes(name, value, expected):
                return False
            # A cast to integers or to 8 bits is part of the true result. One to a wider float is only its rounding.
            value = value if is_continuous(self._dtype(name)) else value.to(self._dtype(name))
            is_exact &= judge({name: value}, {name: expected}).share <= EXACT_SHARE
        guess.is_exact = is_exact
        return True

    def _passes(self, name: str, guess: Tensor, expected: Expected) -> bool:
        dtype = self._dtype(name)
        if guess.shape != expected.value.shape or not guess.numel():
            return False
        front = (slice(max(1, FIRST_ELEMENTS * len(guess) // guess.numel())),) if guess.dim() else ()
        # The first rows nearly always settle it, and cost little.
        parts = ((guess[front].to(dtype), expected[front]), (guess, expected))
        right = all(judge({name: part.to(dtype)}, {name: wanted}).right for part, wanted in parts)
        return right and not overall_fault(guess.to(dtype), expected)

    def _dtype(self, name: str) -> torch.dtype:
        return torch_dtype(self._master.current.result_specs()[name])


def _of_all_sizes(tensor: Tensor) -> Tensor:
    """Draws floats of both signs, whose exponents cover their format's range. Integers stay as they are."""
    if not tensor.is_floating_point():
        return tensor
    generator, limits = torch.Generator().manual_seed(0), torch.finfo(tensor.dtype)
    uniform = torch.rand(tensor.shape, generator=generator, dtype=torch.float64, device="cpu") * 2 - 1
    sizes = limits.tiny ** (1 - uniform.abs()) * limits.max ** uniform.abs()
    return (sizes * uniform.sign()).to(tensor.device, tensor.dtype)
