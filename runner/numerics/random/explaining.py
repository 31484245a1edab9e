"""Finds the draws with which a reference would give a kernel's results.

There are three ways, and each is used only if it explains the reference's own results in an experiment.
"""

import itertools
import math
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import Tensor

from runner.numerics.derived.wide_tensor import is_continuous
from runner.numerics.random.drawing import EXTREME, PICK, Drawing, Picking, Site, draws_for
from runner.standalone.tensor_trees import Tensors

# Each further site doubles the outcomes that an element can have.
MOST_SITES = 3
# An experiment draws so many elements in all, in at least two runs.
TRIED_ELEMENTS, MOST_TRIALS = 512, 24
# A gradient decides only between outcomes that the forward pass cannot tell apart.
FORWARD_WEIGHT = 16.0
# Two values that are fewer ulps apart than this could each be the other, rounded.
CLOSE_ULPS = 4
# Each halves an interval of latent values, down to what float32 resolves near zero.
BISECTIONS = 48


@dataclass
class Experiment:
    """A reference on one set of inputs."""

    drawing: Drawing
    run: Callable[[Tensors], Tensors]  # from draws to all results, as the reference is written
    sites: list[Site]
    gradients: Collection[str]
    generator: torch.Generator = field(default_factory=lambda: torch.Generator().manual_seed(0))

    def latents(self) -> list[Tensor]:
        return [torch.randn(site.shape, generator=self.generator) for site in self.sites]

    def on(self, latents: list[Tensor]) -> Tensors:
        return self.run(draws_for(self.sites, latents))

    def sample(self) -> Tensors:
        return self.on(self.latents())

    def trials(self) -> Iterator[Tensors]:
        """Yields results of usual draws, and of extreme ones, which bring out what is rare."""
        fewest = min(site.shape.numel() for site in self.sites)
        for _ in range(min(MOST_TRIALS, max(1, TRIED_ELEMENTS // max(1, fewest)))):
            yield self.sample()
            yield self.on([latent.sign() * EXTREME for latent in self.latents()])


class Explanation(NamedTuple):
    draws: Tensors
    latents: Sequence[Tensor] = ()
    open: Sequence[Tensor] = ()  # for each site, where the results do not tell which draw it was


class Feature(NamedTuple):
    """What a test of the distribution looks at in one call."""

    values: Tensor
    unit_roundoff: float = 0.0  # by which a right kernel's may differ from the reference's
    is_label: bool = False  # whether only equality means something, as between tokens
    event: str = ""  # if its values are 0 and 1, what a 1 means, as a verb


class Explainer:
    def __init__(self, experiment: Experiment, shown: list[str]) -> None:
        """`shown` are the results from which the draws are read."""
        self.experiment, self.shown = experiment, shown

    def explain(self, results: Tensors) -> Explanation:
        raise NotImplementedError

    def features(self, results: Tensors) -> dict[str, Feature]:
        return {name: feature_of(results[name]) for name in self.shown}


def feature_of(result: Tensor) -> Feature:
    unit = torch.finfo(result.dtype).eps / 2 if is_continuous(result.dtype) else 0.0
    return Feature(result.float(), unit, result.dtype in (torch.int32, torch.int64))


class TwoOutcomes(Explainer):
    """Each draw has two outcomes, and shows in the elements at its own place: dropout, or stochastic rounding."""

    def __init__(self, experiment: Experiment, shown: list[str] | None = None) -> None:
        self._count = len(experiment.sites)
        ends = itertools.product((torch.tensor(-EXTREME), torch.tensor(EXTREME)), repeat=self._count)
        corners = [experiment.on(list(each)) for each in ends]
        self._outcomes = {name: torch.stack([each[name].double() for each in corners]) for name in corners[0]}
        self._ulps = {name: 2 * feature_of(result).unit_roundoff for name, result in corners[0].items()}
        super().__init__(experiment, self._always_an_outcome(experiment) if shown is None else shown)
        self._outcomes = {name: self._outcomes[name] for name in self.shown}
        highest = {name: each[-1] for name, each in self._outcomes.items()}
        self._are_close = self._choose(highest)[1] if self.shown else []

    def explain(self, results: Tensors) -> Explanation:
        choices, are_open = self._choose(results)
        latents = [choice * (2 * EXTREME) - EXTREME for choice in choices]
        return Explanation(draws_for(self.experiment.sites, latents), latents, are_open)

    def features(self, results: Tensors) -> dict[str, Feature]:
        found, name = {}, self.shown[0]
        lowest, highest = (self._outcomes[name][end].nan_to_num(0, 0, 0).abs().sum() for end in (0, -1))
        for number, (choice, is_close) in enumerate(zip(self._choose(results)[0], self._are_close, strict=True)):
            # Where the outcomes are mostly that close, the op is itself a rounding, and they are exact.
            is_rounding = is_close.float().mean() > 0.9
            share = (choice if highest < lowest else ~choice) & (~is_close | is_rounding)
            what, event = ("rounding", "goes down for") if is_rounding else ("mask", "drops")
            which = f"{what} {number + 1}" if self._count > 1 else f"the {what}"
            found[f"{which} of {name}"] = Feature(share.float(), event=event)
        return found

    def _always_an_outcome(self, experiment: Experiment) -> list[str]:
        names = [name for name, each in self._outcomes.items() if not _are_equal(each, each[0]).all()]
        for results in experiment.trials():
            names = [name for name in names if _are_equal(self._outcomes[name], results[name].double()).any(0).all()]
        return names if set(names) - set(experiment.gradients) else []

    def _choose(self, results: Tensors) -> tuple[list[Tensor], list[Tensor]]:
        """Gives, for each site in turn, whether its high draw explains the results better, and whether that is open."""
        costs, margins = {}, {}
        for name in (name for name in self.shown if name in results):
            outcomes, found = self._outcomes[name], results[name].double()
            weight = 1.0 if name in self.experiment.gradients else FORWARD_WEIGHT
            size = outcomes.abs().nan_to_num_(0, 0).amax(0) + found.abs().nan_to_num_(0, 0)
            distance = ((outcomes - found).abs_() / size).nan_to_num_(1, 1).masked_fill_(_are_equal(outcomes, found), 0)
            costs[name], margins[name] = weight * distance, weight * CLOSE_ULPS * self._ulps[name] / 2
        choices, are_open = [], []
        for site in self.experiment.sites:
            halves = {name: cost.unflatten(0, (2, -1)) for name, cost in costs.items()}
            own = [name for name, cost in costs.items() if _lies_over(site, cost.shape[1:])]
            gains = [halves[name][0].amin(0) - halves[name][1].amin(0) for name in own]
            choices.append(sum((_summed_to(site, gain) for gain in gains), torch.zeros(site.shape)) > 0)
            told = (
                _summed_to(site, (gain.abs() > margins[name]).float()) for name, gain in zip(own, gains, strict=True)
            )
            are_open.append(sum(told, torch.zeros(site.shape)) == 0)
            for name, (low, high) in halves.items():
                chosen = _spread_over(choices[-1], low.shape[1:]) if name in own else high < low
                costs[name] = torch.where(chosen, high, low)
        return choices, are_open


class Monotone(Explainer):
    """Each element of one result rises or falls with its own draw, as with added noise or an inverse CDF."""

    def explain(self, results: Tensors) -> Explanation:
        [name], [site] = self.shown, self.experiment.sites
        found = results[name].double().reshape(site.shape)

        def error_at(latent: Tensor) -> Tensor:
            return self.experiment.on([latent])[name].double().reshape(site.shape) - found

        low, high = (torch.full(site.shape, end, dtype=torch.float64) for end in (-EXTREME, EXTREME))
        slope = (error_at(high) - error_at(low)).sign()
        best, least = torch.zeros_like(low), torch.full_like(low, math.inf)
        for _ in range(BISECTIONS):
            error = error_at(middle := (low + high) / 2)
            best, least = middle.where(error.abs() < least, best), least.fmin(error.abs())
            low, high = middle.where(error * slope < 0, low), high.where(error * slope < 0, middle)
            if not (least * slope).any():
                break
        return Explanation(draws_for([site], [best]), [best], [slope == 0])


class Picks(Explainer):
    """Each element of one result is the place that wins along a site's last axis, as a sampler's token is."""

    def explain(self, results: Tensors) -> Explanation:
        counts = [site.shape[:-1].numel() for site in self.experiment.sites]
        picks = results[self.shown[0]].long().flatten().split(counts)
        return Explanation({PICK.format(number): each for number, each in enumerate(picks)})


def find_explainer(experiment: Experiment) -> Explainer | None:
    for explainer in _candidates(experiment):
        if explainer.shown and all(_explains(explainer, results) for results in _results_to_try(explainer)):
            return explainer
    return None


def unexplained(explainer: Explainer, explanation: Explanation, runs: int = 4) -> Tensors:
    """Masks the elements of the other results that depend on draws which no result shows."""
    experiment, masks = explainer.experiment, dict[str, Tensor]()
    if not any(is_open.any() for is_open in explanation.open):
        return masks
    first = experiment.run(explanation.draws)
    for _ in range(runs if first.keys() - set(explainer.shown) else 0):
        parts = zip(experiment.latents(), explanation.open, explanation.latents, strict=True)
        latents = [torch.where(is_open, other.sign() * EXTREME, known) for other, is_open, known in parts]
        flipped = [torch.where(is_open, -each, each) for each, is_open in zip(latents, explanation.open, strict=True)]
        for results in map(experiment.on, (latents, flipped)):
            for name in results.keys() - set(explainer.shown):
                masks[name] = ~_are_equal(results[name].double(), first[name].double()) | masks.get(name, False)
    return {name: mask for name, mask in masks.items() if mask.any()}


def _candidates(experiment: Experiment) -> Iterator[Explainer]:
    sites, results = experiment.sites, experiment.sample()
    forward = {name: result for name, result in results.items() if name not in experiment.gradients}
    rows = sum(site.shape[:-1].numel() for site in sites)
    for name in (name for name, each in forward.items() if feature_of(each).is_label and each.numel() == rows):
        for picking in (
            itertools.product((-EXTREME, EXTREME), (False, True)) if all(site.shape for site in sites) else ()
        ):
            experiment.drawing.picking = Picking(*picking)
            yield Picks(experiment, [name])
    if len(sites) <= MOST_SITES:
        yield TwoOutcomes(experiment)
    for name in (name for name, each in forward.items() if len(sites) == 1 and each.numel() == sites[0].shape.numel()):
        yield Monotone(experiment, [name])


def _results_to_try(explainer: Explainer) -> Iterator[Tensors]:
    """Extreme draws would make a sampler's tokens tie."""
    experiment = explainer.experiment
    return (experiment.sample() for _ in range(MOST_TRIALS // 4)) if type(explainer) is Picks else experiment.trials()


def _explains(explainer: Explainer, results: Tensors) -> bool:
    """Most of each result must come out again. The rest must be known to be open."""
    explanation = explainer.explain(results)
    again, masks = explainer.experiment.run(explanation.draws), unexplained(explainer, explanation)
    for name, result in results.items():
        found, wanted = again[name].double(), result.double()
        margin = CLOSE_ULPS * 2 * feature_of(result).unit_roundoff * (type(explainer) is Monotone)
        is_same = _are_equal(found, wanted) | ((found - wanted).abs() <= margin * wanted.abs().nan_to_num(0, 0).max())
        if not (is_same | masks.get(name, False)).all():
            return False
    return True


def _are_equal(one: Tensor, other: Tensor) -> Tensor:
    return (one == other) | (one.isnan() & other.isnan())


def _lies_over(site: Site, shape: torch.Size) -> bool:
    """Tells whether the site has one draw for each element of this shape, or one that is broadcast to it."""
    pairs = zip(reversed(site.shape), reversed(shape), strict=False)
    is_broadcast = len(site.shape) <= len(shape) and all(own in (1, size) for own, size in pairs)
    return is_broadcast or site.shape.numel() == shape.numel()


def _summed_to(site: Site, values: Tensor) -> Tensor:
    return values.reshape(site.shape) if values.numel() == site.shape.numel() else values.sum_to_size(site.shape)


def _spread_over(values: Tensor, shape: torch.Size) -> Tensor:
    return values.reshape(shape) if values.numel() == shape.numel() else values.expand(shape)
