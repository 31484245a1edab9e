"""An answer whose budgets come from noisy runs of a reference. It draws more of those before it fails a kernel."""

from collections.abc import Callable, Mapping
from contextlib import nullcontext
from functools import cached_property

import torch

from runner.numerics.answer import Answer, BorrowInputs, Share, Tensors
from runner.numerics.bits import bits
from runner.numerics.budget import Direction, Expected
from runner.numerics.derived import Derived, RandomReference, Recorded
from runner.numerics.derived.as_written import run_as_written
from runner.numerics.derived.derivation import SETTLED_RUNS
from runner.numerics.derived.directions import tested_directions
from runner.numerics.derived.wide_tensor import is_continuous
from runner.numerics.derived.wrong_knob import wrong_knob
from runner.numerics.formats import Arithmetic
from runner.numerics.judge import LARGE_ERROR, OverallFault, Verdict, non_finite, relative_error

# The replays behind a budget that one job leaves for others. With them, most right kernels need no further look.
SHARED_RUNS = 2


class DerivedAnswer(Answer):
    """It runs nothing until it is asked."""

    def __init__(
        self,
        reference: Recorded,
        tensors: Tensors,
        arithmetic: Arithmetic,
        gradients: Mapping[str, str] = {},
        undefined: Mapping[str, torch.Tensor] = {},
        fixed: Mapping[str, Expected] = {},
        seed: int = 0,
    ) -> None:
        """`fixed` has further results, whose budgets stay as they are."""
        self._reference, self._fixed, self._terms = reference, dict(fixed), (arithmetic, seed, gradients, undefined)
        self._inputs: BorrowInputs = lambda: nullcontext(tensors)
        self._share: Share | None = None
        self._derived: Derived | None = None
        self._refined_for: Tensors | None = None

    def connect(self, inputs: BorrowInputs, share: Share | None, progress: Callable[[str], None]) -> None:
        self._inputs, self._share = inputs, share

    def widen_to(self, rtol_for: Callable[[str], float]) -> None:
        self._fixed = {name: each.widened(rtol_for(name)) for name, each in self._fixed.items()}

    @cached_property
    def expected(self) -> dict[str, Expected]:  # type: ignore[override]
        def for_others() -> dict[str, Expected]:
            with self._inputs() as tensors:
                self.derived.settle(tensors, SHARED_RUNS)
            return self.derived.expected

        return (self._share(None, for_others) if self._share else self.derived.expected) | self._fixed

    @property
    def derived(self) -> Derived:
        if not self._derived:
            with self._inputs() as tensors:
                self._derived = Derived(self._reference, tensors, *self._terms)
        return self._derived

    def judge(self, results: Tensors) -> Verdict:
        verdict = super().judge(results)
        is_open = not verdict.right or self._has_large_error(self._own(results))
        return super().judge(results) if is_open and self._refine(results) else verdict

    def overall_faults(self, results: Tensors) -> dict[str, OverallFault]:
        faults = super().overall_faults(results)
        return super().overall_faults(results) if faults and self._refine(results) else faults

    def result_shapes(self) -> dict[str, torch.Size]:
        return {name: each.value.shape for name, each in self.expected.items()}

    def values_near(self, results: Tensors) -> Tensors:
        has_indices = any(each.dtype in (torch.int32, torch.int64) for each in results.values())
        if has_indices and self.result_shapes() == {name: each.shape for name, each in results.items()}:
            self._refine(results)
        return super().values_near(results)

    def widen_for_any_kernel(self) -> bool:
        with self._inputs() as tensors:
            self.expected.update(self.derived.for_any_kernel(tensors))
        return True

    def own_faults(self, checks_repeat: bool) -> dict[str, str]:
        with self._inputs() as tensors:
            results = run_as_written(self._reference.call, tensors)
            if checks_repeat:
                self._check_repeatable(results, run_as_written(self._reference.call, tensors))
        # What the kernel has failed must still be there for its diagnosis.
        kept, refined_for = dict(self.expected), self._refined_for
        wrong = {name for name, share in self.judge(results).shares.items() if share > 1}
        wrong |= set(self.overall_faults({name: results[name] for name in results.keys() - wrong}))
        if refined_for is not None:
            self.expected.update(kept)
            self._refined_for = refined_for
        return {name: non_finite(results[name], self.expected[name]) or "inexact" for name in wrong}

    def settle(self, runs: int = SETTLED_RUNS) -> None:
        if self._derived and self._derived.runs < runs:  # a kernel may have passed after fewer
            self._refined_for = None
        if self._refined_for is None and (self._derived or not self._share):
            with self._inputs() as tensors:
                self.derived.settle(tensors, runs)
            self.expected.update(self.derived.expected)

    def directions(self, results: Tensors) -> list[Direction]:
        """A result that is as near as its own rounding lets it be needs none."""
        own = self._own(results)
        if not self._derived and all(_is_one_rounding_off(own[name], self.expected[name]) for name in own):
            return []
        if not (names := self.derived.beyond_one_rounding(own)):
            return []
        with self._inputs() as tensors:
            self.derived.settle(tensors)
            return tested_directions(
                self.derived.spread(tensors), self.derived.expected, {name: own[name] for name in names}
            )

    def cause(self, name: str, results: Tensors) -> str | None:
        if name in self._fixed or not is_continuous(results[name].dtype):
            return None
        with self._inputs() as tensors:
            return wrong_knob(self.derived.spread(tensors), name, results[name], self.expected[name])

    def ignores(self, precision: str, known: tuple[str, ...]) -> str | None:
        return self.derived.ignores(precision)

    def _own(self, results: Tensors) -> Tensors:
        return {name: each for name, each in results.items() if name not in self._fixed}

    def _has_large_error(self, results: Tensors) -> bool:
        if self._derived and not self._share:
            return bool(self._derived.large_errors(results))
        return any(relative_error(results[name], self.expected[name]) > LARGE_ERROR for name in results)

    def _refine(self, results: Tensors) -> bool:
        """Refines the budgets for these results. False if the last refinement was for the very same."""
        own = self._own(results)
        if self._refined_for is not None and _are_identical(own, self._refined_for):
            return False
        with self._inputs() as tensors:
            if self._share:
                self.derived.settle(tensors, SHARED_RUNS)
            self.expected.update(self.derived.reconsider(own, tensors))
        self._refined_for = own
        return True

    def _check_repeatable(self, first: Tensors, second: Tensors) -> None:
        """A reference that keeps state between calls has no one right result."""
        for name, again in second.items():
            if again.shape != first[name].shape or not torch.equal(again, first[name]):
                informative = self.expected[name].informative()
                close = again.shape == first[name].shape and torch.isclose(again.float(), first[name].float(), 1e-2, 0)
                if close is False or (informative & ~close).sum() > informative.sum() / 2:
                    raise RandomReference(f"a second call on the same inputs gives another {name}")


def _is_one_rounding_off(actual: torch.Tensor, expected: Expected) -> bool:
    return not is_continuous(actual.dtype) or relative_error(actual, expected) <= torch.finfo(actual.dtype).eps / 4


def _are_identical(one: Tensors, other: Tensors) -> bool:
    return one.keys() == other.keys() and all(torch.equal(bits(one[name]), bits(other[name])) for name in one)
