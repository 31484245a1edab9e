"""The answer of a reference that draws random numbers: the ordinary one, for the draws that explain the kernel's."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property

import torch

from runner.numerics.answer import Answer, BorrowInputs, DistributionTest, Share, Tensors
from runner.numerics.blockwise.derived_answers import DerivedAnswers
from runner.numerics.budget import Direction, Expected
from runner.numerics.derived import Recorded
from runner.numerics.derived.as_written import run_as_written
from runner.numerics.derived_answer import DerivedAnswer
from runner.numerics.formats import Arithmetic
from runner.numerics.judge import OverallFault, Verdict
from runner.numerics.random.distribution import Distribution, Features
from runner.numerics.random.drawing import Drawing
from runner.numerics.random.explaining import Experiment, Explainer, Feature, feature_of, find_explainer, unexplained

# Other draws may make a result this many times as large, and so overflow it.
HEADROOM = 8
NO_SUCH_DRAW = "no random draw gives that value"
OTHER_DRAWS = "the expected value is for the forward pass's own draws"


@dataclass
class _Method:
    """What the experiment on a problem's first inputs has shown."""

    explainer: tuple[type[Explainer], list[str]] | None  # with the results that it reads
    varying: list[str]  # the results that depend on the draws
    of_others: Recorded  # the reference without those


@dataclass
class RandomAnswers(DerivedAnswers):
    method: _Method | None = field(default=None, init=False)

    def __call__(self, tensors: Tensors, arithmetic: Arithmetic, device: str) -> Answer:
        return RandomAnswer(self, tensors, arithmetic)


class RandomAnswer(Answer):
    can_be_scripted, is_random = False, True

    def __init__(self, source: RandomAnswers, tensors: Tensors, arithmetic: Arithmetic) -> None:
        assert isinstance(source.forward, Drawing)
        self._source, self._arithmetic, self._masks = source, arithmetic, source.masks_for(tensors)
        self._inputs: BorrowInputs = lambda: nullcontext(tensors)
        self._usual = self._run({})
        self._experiment = Experiment(source.forward, self._run, source.forward.sites, list(source.gradients.values()))
        self._method = source.method = source.method or self._find_method()
        self._current = self._answer_for({}, {})

    def connect(self, inputs: BorrowInputs, share: Share | None, progress: Callable[[str], None]) -> None:
        self._inputs = inputs

    def widen_to(self, rtol_for: Callable[[str], float]) -> None:
        """Its budgets are derived, or admit any value."""

    @property
    def expected(self) -> dict[str, Expected]:  # type: ignore[override]
        return self._current.expected

    def judge(self, results: Tensors) -> Verdict:
        if self._explainer:
            explanation = self._explainer.explain(results)
            self._current = self._answer_for(explanation.draws, unexplained(self._explainer, explanation))
        verdict = self._current.judge(results)
        if self._explainer and verdict.name in self._method.varying:
            is_gradient = verdict.name in self._experiment.gradients
            self.expected[verdict.name].remark = OTHER_DRAWS if is_gradient else NO_SUCH_DRAW
        return replace(verdict, expected=self.expected[verdict.name])

    def overall_faults(self, results: Tensors) -> dict[str, OverallFault]:
        return self._current.overall_faults(results)

    def result_shapes(self) -> dict[str, torch.Size]:
        return {name: result.shape for name, result in self._usual.items()}

    def values_near(self, results: Tensors) -> Tensors:
        self.judge(results)
        return super().values_near(results)

    def own_faults(self, checks_repeat: bool) -> dict[str, str]:
        return self._current.own_faults(checks_repeat)

    def directions(self, results: Tensors) -> list[Direction]:
        return self._current.directions(results)

    def cause(self, name: str, results: Tensors) -> str | None:
        return self._current.cause(name, results)

    def ignores(self, precision: str, known: tuple[str, ...]) -> str | None:
        return self._current.ignores(precision, known)

    def distribution_test(self) -> DistributionTest | None:
        if not self._method.varying:
            return None
        remark = f"The draws cannot be read from {self._method.varying[0]}, so it is judged by its distribution alone."
        return Distribution(self._features, self._experiment.sample, self._work, None if self._explainer else remark)

    def _run(self, draws: Tensors) -> Tensors:
        with self._inputs() as tensors:
            return run_as_written(self._source.recorded().call, tensors | draws)

    def _find_method(self) -> _Method:
        trials, call = list(self._experiment.trials()), self._source.recorded().call
        varying = [
            name
            for name, usual in self._usual.items()
            if not all(torch.equal(each[name].double().nan_to_num(), usual.double().nan_to_num()) for each in trials)
        ]
        found = find_explainer(self._experiment) if varying else None
        others = Recorded(lambda tensors: {name: each for name, each in call(tensors).items() if name not in varying})
        return _Method((type(found), found.shown) if found else None, varying, others)

    @cached_property
    def _explainer(self) -> Explainer | None:
        kind, shown = self._method.explainer or (None, [])
        return kind(self._experiment, shown) if kind and self._experiment.sites else None

    def _answer_for(self, draws: Tensors, open_elements: Tensors) -> Answer:
        any_finite = {} if self._method.explainer else {name: self._any_finite(name) for name in self._method.varying}
        if any_finite.keys() == self._usual.keys():
            return Answer(any_finite)

        @contextmanager
        def inputs() -> Iterator[Tensors]:
            with self._inputs() as tensors:
                yield tensors | draws

        masks = self._masks | {name: mask | self._undefined(name) for name, mask in open_elements.items()}
        reference = self._method.of_others if any_finite else self._source.recorded()
        answer = DerivedAnswer(reference, {}, self._arithmetic, self._source.gradients, masks, any_finite)
        answer.connect(inputs, None, lambda words: None)
        return answer

    def _undefined(self, name: str) -> torch.Tensor:
        mask, result = self._masks.get(name, torch.tensor(False)), self._usual[name]
        return mask.reshape([*mask.shape, *[1] * (result.dim() - mask.dim())]).expand(result.shape)

    def _any_finite(self, name: str) -> Expected:
        usual = self._usual[name]
        largest = torch.finfo(usual.dtype).max if usual.is_floating_point() else math.inf
        is_safe = usual.double().abs().nan_to_num(0, 0).max() * HEADROOM < largest
        judged = usual.double().isfinite() & is_safe & ~self._undefined(name)
        return Expected(usual.double(), torch.full(usual.shape, math.inf), judged=judged)

    def _features(self, results: Tensors) -> Features:
        results = {
            name: each.where(~self._undefined(name), self._usual[name]) if name in self._masks else each
            for name, each in results.items()
        }
        varying = self._method.varying
        found = self._explainer.features(results) if self._explainer else {n: feature_of(results[n]) for n in varying}
        with self._inputs() as tensors:
            for name in [name for name, feature in found.items() if feature.is_label]:
                found = _inputs_at(name, results[name], tensors) | found
        return found

    def _work(self, results: Tensors) -> Tensors:
        if self._explainer or not self._source.gradients:
            return {}

        def product(result: str, tensor: torch.Tensor) -> torch.Tensor:
            return (results[result].double() * tensor.double()).nan_to_num_(0, 0, 0).sum()

        with self._inputs() as tensors:
            forward = torch.stack([product(name, tensors[own]) for name, own in self._source.upstream.items()]).sum()
            return {"": forward} | {own: product(own, tensors[name]) for name, own in self._source.gradients.items()}


def _inputs_at(name: str, tokens: torch.Tensor, tensors: Tensors) -> Features:
    """Gives each input's value at the tokens, if it has a row for each. Unlike a token, that says how likely it was."""
    found: Features = {}
    for own, tensor in tensors.items():
        rows = tensor.shape[:-1].numel()
        if tensor.is_floating_point() and tensor.dim() and tokens.shape[: tensor.dim() - 1] == tensor.shape[:-1]:
            indices = tokens.long().reshape(rows, -1).clamp(0, tensor.shape[-1] - 1)
            values = tensor.float().reshape(rows, -1).gather(1, indices).view(tokens.shape)
            found |= {f"the value of {own} at {name}": Feature(values)} if tensor.dim() > 1 or tokens.dim() == 0 else {}
    return found
