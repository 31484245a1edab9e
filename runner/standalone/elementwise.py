"""The rules for one element and for a whole result. Repro scripts use it too."""

import torch


def budget_shares(
    actual: torch.Tensor, value: torch.Tensor, budget: torch.Tensor, judged: torch.Tensor | None = None
) -> torch.Tensor:
    """Divides each element's error by its budget. Above 1 is wrong. NaN and infinity must match by position."""
    found = actual.view(torch.uint8) if actual.dtype == torch.bool else actual
    if value.is_floating_point():
        found = found if found.element_size() > 1 and found.is_floating_point() else found.double()
        share = (found - value).abs_().div_(budget)
    else:  # float64 cannot tell all int64 values apart
        share = (found.long() - value.long()).double().abs_().div_(budget)
    if share.numel() and not share.max().item() < torch.inf:
        equal = (share.isnan() & (found.double() == value.double())) | (found.isnan() & value.isnan())
        if actual.is_floating_point():
            too_large = budget.isfinite() & (value.abs() + budget > torch.finfo(actual.dtype).max)
            equal |= too_large & (found == value * torch.inf)
        share = share.nan_to_num_(torch.inf, torch.inf).masked_fill_(equal, 0)
    return share if judged is None else share.masked_fill_(~judged, 0)


def overall_sums(
    actual: torch.Tensor, value: torch.Tensor, budget: torch.Tensor, judged: torch.Tensor | None = None
) -> torch.Tensor:
    """What `gain_and_rms` needs. The sums of several blocks of whole rows may be added."""
    # In units of the budget, float32 has room for any result but a float64 one.
    dtype = torch.float64 if actual.element_size() == 8 else torch.float32
    signal = (value.to(dtype) / budget).nan_to_num_(0, 0, 0)
    if judged is not None:
        signal *= judged
    rows = signal.abs().sum(-1).double().square().sum()
    counted = signal.sign().abs_()  # zeros and exact copies would dilute the mean
    error = (actual.double() - value).to(dtype).div_(budget).nan_to_num_(0, 0, 0).clamp_(-1e15, 1e15).mul_(counted)
    signal, error = signal.flatten(), error.flatten()
    sums = signal @ error, signal @ signal, rows, error @ error, counted.sum()
    return torch.stack([each.double() for each in sums])


def gain_and_rms(sums: torch.Tensor, by_rows: bool) -> tuple[float, float, float]:
    """The factor by which the whole result is off, how far from 1 chance could put it, and the RMS error.

    With `by_rows`, the elements of a row may all err the same way. The RMS is in deviations, six to a budget.
    """
    along, strength, rows, squares, count = sums.tolist()
    rms = 6 * (squares / count) ** 0.5 if count else 0.0
    if not strength:
        return 1.0, 0.0, rms
    return 1 + along / strength, (rows if by_rows else strength) ** 0.5 / strength, rms


def projection(
    actual: torch.Tensor,
    direction: torch.Tensor,
    value: torch.Tensor,
    budget: torch.Tensor,
    judged: torch.Tensor | None = None,
) -> tuple[float, float]:
    """How many times `direction` the error holds, and how far from 0 chance could put that.

    With 16 rows or more, chance is measured by how much the rows disagree. With fewer, it is what the budget allows.
    """
    along = (direction / budget).nan_to_num_(0, 0, 0).double() * (1 if judged is None else judged)
    error = ((actual.double() - value) / budget).nan_to_num_(0, 0, 0)
    products, strengths = (along * error).sum(-1).flatten(), along.square().sum(-1).flatten()
    if not (strength := strengths.sum().item()):
        return 0.0, torch.inf
    amount, chance = products.sum().item() / strength, along.abs().sum(-1).norm().item() / strength
    if strength**2 >= 15.9 * strengths.square().sum():
        chance = min(chance, 8 * (products - amount * strengths).norm().item() / strength)
    return amount, chance
