"""The rule for one element. Repro scripts include this file, so it imports only torch."""

import torch


def budget_shares(
    actual: torch.Tensor, value: torch.Tensor, budget: torch.Tensor, judged: torch.Tensor | None = None
) -> torch.Tensor:
    """Each element's error divided by its budget. Above 1 is wrong. NaN and infinity must match by position."""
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
