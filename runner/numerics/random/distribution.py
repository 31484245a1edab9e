"""Tests whether a kernel's calls and the reference's could have come from one distribution.

Each call of the kernel is paired with one of the reference. If both have one distribution, the difference of any
statistic is as likely to have either sign. By Hoeffding's inequality, the sum of the differences then exceeds t times
the root of their squares with a chance of at most 2 exp(-t² / 2), whatever that distribution is.
"""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from runner.numerics.random.explaining import CLOSE_ULPS, Feature
from runner.standalone.tensor_trees import Tensors

# The chance that any test on one set of inputs fails a right kernel. A job tests at most two sets.
FALSE_ALARM = 1e-6
# A job makes the more calls, the fewer elements each has.
WANTED_ELEMENTS, FEWEST_CALLS, MOST_CALLS = 2**13, 128, 768
# Of a larger result, the start and the end of each axis are tested. Rows stay long enough to hold several tiles.
MOST_ELEMENTS, MOST_COLUMNS = 2**15, 2**13
# Kernels make a probability of 8 random bits, so it may be off by a little more than 1/256.
PROBABILITY_SLACK = 0.005
# A correlation that a probability which is that far off could explain.
CORRELATION_SLACK = 0.05
# Products on tensor cores may round to TF32.
SMALLEST_ROUNDOFF = 2.0**-11
TAIL = 16

Features = dict[str, Feature]


class _Test(NamedTuple):
    differences: Tensor  # for each pair of calls, or each two pairs, one or more statistics
    slack: Tensor | float  # of the mean of each
    words: Callable[[int], str]  # for the statistic that fails

    def failing(self, false_alarm: float) -> int | None:
        differences = self.differences.double().reshape(len(self.differences), -1)
        excess = differences.sum(0).abs() - len(differences) * self.slack
        deviations = (excess / differences.square().sum(0).sqrt()).nan_to_num_(0, 0, 0)
        limit = math.sqrt(2 * math.log(2 * max(1, len(deviations)) / false_alarm))
        return int((deviations > limit).nonzero()[0]) if (deviations > limit).any() else None


class Distribution:
    def __init__(
        self,
        features: Callable[[Tensors], Features],
        sample: Callable[[], Tensors],
        work: Callable[[Tensors], Tensors],
        remark: str | None = None,
    ) -> None:
        """`sample` runs the reference.

        If the draws are unknown, `work` gives the product of the results with their upstream gradients under "", and
        that of each gradient with its input under the gradient's name.
        """
        self._features, self._sample, self._work, self.remark = features, sample, work, remark
        self._pairs: list[tuple[Features, Features]] = []
        self._works: list[tuple[Tensors, Tensors]] = []
        self._wanted = FEWEST_CALLS

    def wants_more(self) -> bool:
        return len(self._pairs) < self._wanted

    def add(self, results: Tensors) -> None:
        reference = self._sample()
        self._pairs.append((self._cropped(results), self._cropped(reference)))
        self._works.append((self._work(results), self._work(reference)))
        fewest = min(feature.values.numel() for feature in self._pairs[0][0].values())
        self._wanted = min(MOST_CALLS, max(FEWEST_CALLS, WANTED_ELEMENTS // max(1, fewest)))

    def are_alike(self, one: Tensors, other: Tensors) -> bool:
        """Tells whether two results come from the same draws."""
        for first, second in zip(self._features(one).values(), self._features(other).values(), strict=True):
            if ((first.values - second.values).abs() > 2 * _rounding(first, first.values[None])).any():
                return False
        return True

    def fault(self) -> str | None:
        pairs = self._pairs[: len(self._pairs) // 4 * 4]
        if not pairs:
            return None
        columns = {name: _Column(name, [(own[name], theirs[name]) for own, theirs in pairs]) for name in pairs[0][0]}
        kinds = (_Column.mean, _Column.between_calls, _Column.between_elements, _Column.by_place)
        tests = [test for kind in kinds for column in columns.values() for test in kind(column)]
        tests += _between_passes(self._works[: len(pairs)], columns)
        for test in tests:
            if (index := test.failing(FALSE_ALARM / len(tests))) is not None:
                return test.words(index)
        return None

    def _cropped(self, results: Tensors) -> Features:
        return {name: each._replace(values=_ends_of(each.values)) for name, each in self._features(results).items()}


class _Column:
    """One feature over all calls. Its first axis has the kernel and the reference, and its second the calls."""

    def __init__(self, name: str, pairs: list[tuple[Feature, Feature]]) -> None:
        self.name, self._feature = name, pairs[0][0]
        self._values = torch.stack([torch.stack([pair[side].values for pair in pairs]) for side in (0, 1)])
        pooled = self._values.nan_to_num_(0, 0, 0).flatten(0, 1)
        span, rounding = pooled.amax(0) - pooled.amin(0), _rounding(self._feature, pooled)
        # In units of its span, a feature with two values is a probability.
        scale = torch.where(span > 2 * rounding, 1 / span, 0).nan_to_num_(0, 0, 0)
        self.scores = (self._values - pooled.mean(0)) * scale
        # Only a mask is made of a few bits. A sampler's rare tokens are held to their own chances.
        slack = (2 * CORRELATION_SLACK * self.scores.square().mean((0, 1))).clamp(max=PROBABILITY_SLACK)
        self._slack = (slack.fill_(PROBABILITY_SLACK) if self._feature.event else slack) + rounding / 2 * scale
        self.variance = float(self.scores.square().mean()) or 1.0

    def mean(self) -> Iterator[_Test]:
        own, theirs = (float(side.mean()) for side in self._values)
        words = f"{self.name} is {own:.4g} on average, where the reference has {theirs:.4g}"
        if event := self._feature.event:
            words = f"{self.name} {event} {own:.1%} of the elements, where the reference's {event} {theirs:.1%}"
        yield _Test((self.scores[0] - self.scores[1]).flatten(1).mean(1), float(self._slack.mean()), lambda _: words)

    def between_calls(self) -> Iterator[_Test]:
        first, second = self.scores.flatten(2).unflatten(1, (-1, 2)).unbind(2)
        distances = (first - second).square().mean(2) / self.variance
        how = "less" if distances[0].mean() < distances[1].mean() else "more"
        words = f"{self.name} changes {how} from call to call than the reference's does"
        yield _Test(distances[0] - distances[1], 4 * CORRELATION_SLACK, lambda _: words)
        size = 2 * first.shape[2]
        shifted = torch.fft.irfft(torch.fft.rfft(first, size).conj() * torch.fft.rfft(second, size))
        largest = shifted.abs().amax(2) / (first.shape[2] * self.variance)
        moved = f"{self.name} follows that of the call before, at the same or at other places"
        yield _Test(largest[0] - largest[1], 2 * CORRELATION_SLACK, lambda _: moved)

    def between_elements(self) -> Iterator[_Test]:
        scores = self.scores.flatten(2) / math.sqrt(self.variance)
        # The product of two calls also shows correlations whose sign changes from element to element.
        for each in (scores, scores[:, ::2] * scores[:, 1::2]):
            correlations = _autocorrelation(each)
            yield _Test(correlations[0] - correlations[1], CORRELATION_SLACK, self._dependence)
        if self._feature.is_label and scores.shape[2] > 1:
            alike = (self._values.flatten(2).diff(dim=2) == 0).float().mean(2)
            own, theirs = alike.mean(1).tolist()
            words = f"{self.name} is the same as its neighbour in {own:.0%} of draws, and in the reference {theirs:.0%}"
            yield _Test(alike[0] - alike[1], PROBABILITY_SLACK, lambda _: words)

    def by_place(self) -> Iterator[_Test]:
        errors = self.scores[0] - self.scores[1]
        first, second = errors.chunk(2)
        statistics = [
            (errors, self._slack, "another mean"),
            # This shows means that are off in different directions.
            (first * second, self._slack.square(), "other means, element by element,"),
            (self.scores[0].square() - self.scores[1].square(), self._slack, "another spread"),
        ]
        for differences, slack, what in statistics:
            for mean_over, where in _groups(slack.shape):

                def words(index: int, what: str = what, where: Callable[[int], str] = where) -> str:
                    return f"{self.name} has {what} than the reference's{where(index)}"

                yield _Test(mean_over(differences), mean_over(slack[None])[0], words)

    def _dependence(self, index: int) -> str:
        lag, shape = index + 1, self.scores.shape[2:]
        is_by_rows = len(shape) > 1 and not lag % shape[-1]
        things, lag = ("rows", lag // shape[-1]) if is_by_rows else ("elements", lag)
        apart = f"neighbouring {things}" if lag == 1 else f"{things} that are {lag:,} apart"
        return f"{self.name} is not as independent as the reference's, between {apart}"


def _between_passes(works: list[tuple[Tensors, Tensors]], columns: dict[str, _Column]) -> Iterator[_Test]:
    """Where the draws cannot be read from a result, a gradient must at least move with it as the reference's does."""
    gradients = [name for name in works[0][0] if name in columns]
    for name in gradients:

        def words(_: int, name: str = name) -> str:
            return f"{name} does not go with the forward pass's results: the backward pass must use the same draws"

        # If the op is linear in an input, both passes give the same product, whatever was drawn.
        products = torch.tensor([[[float(side[key]) for key in ("", name)] for side in pair] for pair in works])
        deviation, gaps = products[:, :, 0].std(), products[:, :, 0] - products[:, :, 1]
        gaps = ((gaps - gaps.mean()).abs() / deviation).clamp(max=1)
        yield _Test(gaps[:, 0] - gaps[:, 1], 2 * CORRELATION_SLACK, words)
        gradient = columns[name]
        for result in (each for each in columns.values() if each.name not in gradients):
            if result.scores.shape == gradient.scores.shape:
                joint = (result.scores * gradient.scores).flatten(2) / math.sqrt(result.variance * gradient.variance)
                squares = (joint[:, ::2] * joint[:, 1::2]).mean(2)
                yield _Test(squares[0] - squares[1], CORRELATION_SLACK, words)


def _groups(shape: torch.Size) -> Iterator[tuple[Callable[[Tensor], Tensor], Callable[[int], str]]]:
    """Yields ways to average each call's values over parts of it, each with the words for a part."""
    yield (lambda values: values.flatten(1).mean(1, keepdim=True)), lambda index: ""
    for axis, size in enumerate(shape, 1):

        def by_index(values: Tensor, axis: int = axis) -> Tensor:
            return values.movedim(axis, 1).reshape(len(values), values.shape[axis], -1).mean(2).flip(1)

        def place(index: int, axis: int = axis, size: int = size) -> str:
            """The middle of a long axis has been left out, so its second half is counted from the end."""
            return f", at index {-1 - index if index < size / 2 else size - 1 - index} of axis {axis - 1}"

        if size > 1:
            yield by_index, place
        if size > TAIL:
            yield (
                lambda values, by_index=by_index: by_index(values)[:, :TAIL].mean(1, keepdim=True),  # type: ignore[misc]
                lambda index, axis=axis: f", at the end of axis {axis - 1}",  # type: ignore[misc]
            )


def _autocorrelation(values: Tensor) -> Tensor:
    """Gives the mean product of the elements that are 1, 2 and more apart along the last axis."""
    size = values.shape[-1]
    sums = torch.fft.irfft(torch.fft.rfft(values, 2 * size).abs().square_())[..., 1:size]
    return sums / torch.arange(size - 1, 0, -1)


def _rounding(feature: Feature, calls: Tensor) -> Tensor:
    """Bounds how far rounding moves each element, by its own size and that of its row."""
    sizes = calls.nan_to_num(0, 0, 0).square().mean(0)
    unit = max(feature.unit_roundoff, SMALLEST_ROUNDOFF) if feature.unit_roundoff else 0.0
    return CLOSE_ULPS * 2 * unit * sizes.maximum(sizes.mean(-1, keepdim=True)).sqrt()


def _ends_of(values: Tensor) -> Tensor:
    values = torch.atleast_1d(values.squeeze())
    sizes = [*values.shape[:-1], min(values.shape[-1], MOST_COLUMNS if values.dim() > 1 else MOST_ELEMENTS)]
    while math.prod(sizes) > MOST_ELEMENTS:
        sizes[max(range(len(sizes) - 1), key=sizes.__getitem__)] //= 2
    for axis, size in enumerate(sizes):
        if size < (whole := values.shape[axis]):
            ends = values.narrow(axis, 0, size // 2), values.narrow(axis, whole - (size - size // 2), size - size // 2)
            values = torch.cat(ends, axis)
    return values.clone()
