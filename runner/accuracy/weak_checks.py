"""Notices where the checks of a case could not tell a wrong kernel from a right one."""

from torch import Tensor

from runner.inputs.draw import Tensors, torch_dtype
from runner.inputs.host_inputs import HostInputs, InputSet
from runner.numerics.judge import judge, overall_fault
from runner.numerics.sampled import Sampled

MOST_UNJUDGED = 0.05
FIRST_ELEMENTS = 4096


class WeakChecks:
    def __init__(self, host: HostInputs) -> None:
        self._host = host
        self.unjudged: dict[str, float] = {}  # for each result, the least share of any plain draw
        self._suspects: list[tuple[str, str | None]] | None = None  # a result, and an input or None for zeros
        self.is_cut_short = False  # if so, later inputs might have cleared the suspects
        self._first: InputSet | None = None
        self._constant: list[str] | None = None  # results for which those of the first inputs have always passed
        self.left_out: list[str] = []  # a sentence for each probe

    def observe(self) -> None:
        """Call it once for each input set. A suspect is cleared by the first one that it fails on."""
        inputs, tensors = self._host.current, self._host.tensors
        if self._suspects is None:
            self._suspects = [(name, source) for name in inputs.expected for source in (None, *tensors)]
        self._suspects = [each for each in self._suspects if self._would_pass(*each, tensors)]
        self._first = self._first or inputs
        if inputs.shape.spec.problem and inputs.shape == self._first.shape and inputs is not self._first:
            names = inputs.expected if self._constant is None else self._constant
            is_drawn = isinstance(inputs.expected, Sampled)
            self._constant = [
                name for name in names if not is_drawn and self._passes(name, self._first.expected[name].value)
            ]
        for name, each in inputs.expected.items():
            if inputs.probe.check == "random" and each.value.numel() and self.unjudged.get(name, 1.0):
                share = 1 - int(each.informative().count_nonzero()) / each.value.numel()
                self.unjudged[name] = min(share, self.unjudged.get(name, 1.0))

    def sentences(self) -> list[str]:
        found = [
            f"{f'The input {source}' if source else 'Zeros'} would pass as {name}: this check is weak."
            for name, source in self._suspects or []
        ]
        found += [f"{name} does not depend on the inputs: a constant would pass." for name in self._constant or []]
        found = [] if self.is_cut_short else found
        found += [
            f"{share:.0%} of {name} is NaN or is not judged."
            for name, share in self.unjudged.items()
            if share > MOST_UNJUDGED
        ]
        if names := ", ".join(sorted(self._host.inexact)):
            found.append(f"The reference, run as it is written, is less exact than a right kernel must be, in {names}.")
        return found + [f"A probe was left out: {why}." for why in self.left_out]

    def _would_pass(self, name: str, source: str | None, tensors: Tensors) -> bool:
        value = self._host.current.expected[name].value
        return self._passes(name, tensors[source] if source else value.new_zeros(()).expand(value.shape))

    def _passes(self, name: str, guess: Tensor) -> bool:
        expected, dtype = self._host.current.expected[name], torch_dtype(self._host.current.result_specs()[name])
        if guess.shape != expected.value.shape or not guess.numel():
            return False
        front = (slice(max(1, FIRST_ELEMENTS * len(guess) // guess.numel())),) if guess.dim() else ()
        # The first rows nearly always settle it, and cost little.
        parts = ((guess[front].to(dtype), expected[front]), (guess, expected))
        right = all(judge({name: part.to(dtype)}, {name: wanted}).right for part, wanted in parts)
        return right and not overall_fault(guess.to(dtype), expected)
