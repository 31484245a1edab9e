"""The answer of an op that draws one index for each row."""

import math

import torch
from torch import Tensor

from runner.numerics.answer import Answer, DistributionTest, Tensors
from runner.numerics.budget import Expected
from runner.numerics.judge import Verdict

# So many draws show a distribution that is off by 15%, at this rate of false alarms.
SAMPLES, FALSE_ALARM = 400, 1e-7


class SampledAnswer(Answer):
    can_be_scripted = False

    def __init__(self, name: str, chances: Tensor, allowed: Tensor, dtype: torch.dtype) -> None:
        self._name, self._chances, self._allowed = name, chances, allowed
        self._likeliest = chances.argmax(1).to(dtype)
        super().__init__({name: Expected(self._likeliest, torch.zeros(len(chances)))})

    def judge(self, results: Tensors) -> Verdict:
        """Expects the kernel's own index, wherever the reference could have drawn it."""
        indices = results[self._name]
        inside = indices.long().clamp(0, self._allowed.shape[1] - 1)
        is_valid = (inside == indices) & self._allowed.gather(1, inside[:, None])[:, 0]
        self.expected[self._name].value = indices.where(is_valid, self._likeliest)
        return super().judge(results)

    def result_shapes(self) -> dict[str, torch.Size]:
        return {self._name: self._likeliest.shape}

    def distribution_test(self) -> DistributionTest:
        return _KolmogorovSmirnov(self._name, self._chances)


class _KolmogorovSmirnov:
    """Ranks each draw by the chance of a likelier one. For a right kernel the ranks are uniform in [0, 1]."""

    def __init__(self, name: str, chances: Tensor) -> None:
        self._name, self._chances = name, chances
        self._generator = torch.Generator().manual_seed(0)
        self._ranks = torch.empty(0, dtype=torch.float64)

    def wants_more(self) -> bool:
        return len(self._ranks) < SAMPLES

    def add(self, results: Tensors) -> None:
        own = self._chances.gather(1, results[self._name].long()[:, None])
        above, level = (self._chances.where(mask, 0).sum(1) for mask in (self._chances > own, self._chances == own))
        ranks = above + level * torch.rand(len(own), generator=self._generator, dtype=torch.float64)
        self._ranks = torch.cat([self._ranks, ranks])

    def fault(self) -> tuple[str, str] | None:
        if not (count := len(self._ranks)):
            return None
        distance = float((self._ranks.sort().values - (torch.arange(count) + 0.5) / count).abs().max() + 0.5 / count)
        allowed = math.sqrt(math.log(2 / FALSE_ALARM) / (2 * count))
        if distance <= allowed:
            return None
        what = f"{self._name} does not follow the reference's probabilities"
        return what, f"{distance:.0%} of the draws are off; chance explains {allowed:.0%}"
