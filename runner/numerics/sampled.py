"""The expected result of an op that draws one index for each row."""

import math

import torch
from torch import Tensor

from runner.numerics.budget import Expected

FALSE_ALARM = 1e-7


class Sampled(dict[str, Expected]):
    def __init__(self, name: str, chances: Tensor, allowed: Tensor, dtype: torch.dtype) -> None:
        self.name, self._chances, self._allowed = name, chances, allowed
        self._likeliest = chances.argmax(1).to(dtype)
        self._generator = torch.Generator().manual_seed(0)
        super().__init__({name: Expected(self._likeliest, torch.zeros(len(chances)))})

    def follow(self, indices: Tensor) -> None:
        """Expect the kernel's own index, wherever the reference could have drawn it."""
        inside = indices.long().clamp(0, self._allowed.shape[1] - 1)
        is_valid = (inside == indices) & self._allowed.gather(1, inside[:, None])[:, 0]
        self[self.name].value = indices.where(is_valid, self._likeliest)

    def ranks(self, indices: Tensor) -> Tensor:
        """The chance of drawing a likelier index than each of these. For a right kernel it is uniform in [0, 1]."""
        own = self._chances.gather(1, indices.long()[:, None])
        above, level = (self._chances.where(mask, 0).sum(1) for mask in (self._chances > own, self._chances == own))
        return above + level * torch.rand(len(indices), generator=self._generator, dtype=torch.float64)


def distance_from_uniform(ranks: Tensor) -> tuple[float, float]:
    """The Kolmogorov-Smirnov statistic, and the most that chance explains."""
    count = len(ranks)
    distance = (ranks.sort().values - (torch.arange(count) + 0.5) / count).abs().max() + 0.5 / count
    return float(distance), math.sqrt(math.log(2 / FALSE_ALARM) / (2 * count))
