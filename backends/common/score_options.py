"""Softcap, ALiBi, sinks and FP8 keys and values, for the attention kernels in plain torch."""

from dataclasses import dataclass

import torch
from torch import Tensor

from backends.common.torch_mqa import widen_e4m3


@dataclass(frozen=True)
class ScoreOptions:
    softcap: float | None = None
    slopes: Tensor | None = None
    sinks: Tensor | None = None
    k_scale: Tensor | None = None
    v_scale: Tensor | None = None

    def __bool__(self) -> bool:
        return any(each is not None for each in vars(self).values())

    def widened(self, k: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
        if self.k_scale is None or self.v_scale is None:
            return k.float(), v.float()
        return widen_e4m3(k.view(torch.int8)) * self.k_scale, widen_e4m3(v.view(torch.int8)) * self.v_scale

    def applied(self, scores: Tensor, behind: Tensor) -> Tensor:
        """To scores [..., H, R, n], where each key lies so far `behind` its query."""
        scores = self.softcap * (scores / self.softcap).tanh() if self.softcap else scores
        return scores if self.slopes is None else scores - self.slopes[:, None, None] * behind.abs()

    def with_sinks(self, out: Tensor, lse: Tensor) -> tuple[Tensor, Tensor]:
        """Adds the sinks to a result [..., H, R, D] that had none."""
        if self.sinks is None:
            return out, lse
        total = lse.logaddexp(self.sinks[:, None])
        return out * torch.nn.functional.logsigmoid(lse - self.sinks[:, None]).exp()[..., None], total
