"""out = logsumexp(logits) − logits[target], and 0 where the target is ignored."""

import torch
from torch import Tensor


def reference(
    logits: Tensor, target: Tensor, ignore_index: int, label_smoothing: float, softcap: float | None
) -> Tensor:
    wide = softcap * (logits.float() / softcap).tanh() if softcap else logits.float()
    ignored = target == ignore_index
    wanted = wide.gather(1, target.masked_fill(ignored, 0)[:, None])[:, 0]
    if label_smoothing:
        wanted = (1 - label_smoothing) * wanted + label_smoothing * wide.mean(-1)
    return (wide.logsumexp(-1) - wanted).masked_fill(ignored, 0)


def make(rows: int, vocab: int, ignore_index: int, probe: str | None) -> dict[str, Tensor]:
    target = torch.randint(vocab, (rows,))
    if probe == "ends":
        target = (torch.arange(rows) % 2 == 0) * (vocab - 1)
    elif probe:
        target[:: 2 if probe == "some_ignored" else 1] = ignore_index
    return {"target": target}
