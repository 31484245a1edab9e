"""Inputs that decide whether a changed kernel is wrong. They share no code and no pattern with the runner's probes."""

import torch

ULPS = 4


def _free(shape, generator):
    def uniform(*dims):
        return torch.rand(dims, generator=generator, dtype=torch.float64)

    draw, kind = uniform(*shape) * 2 - 1, int(uniform() * 5)
    values = [
        draw,
        draw.sign() * -torch.log1p(-draw.abs()),  # Laplace
        torch.tan(draw * 1.55),  # Cauchy, cut off at 48
        draw * (uniform(*shape) < 0.2),
        draw + 3 * (2 * uniform() - 1),
    ][kind]
    return values * (10 ** (6 * uniform() - 4) if uniform() < 0.6 else 1)


def _bounded(shape, low, high, generator):
    share = torch.rand(shape, generator=generator, dtype=torch.float64) ** (4 ** torch.randn((), generator=generator))
    if low is not None and high is not None:
        return low + (high - low) * share
    size = share * 10 ** (8 * torch.rand((), generator=generator) - 7)
    return low + size if low is not None else high - size


def pool(plain, bounds, count):
    """Yields the plain inputs with other values for those that have `bounds`."""
    generator = torch.Generator().manual_seed(1)
    for _ in range(count):
        tensors = dict(plain)
        for name, (low, high) in bounds.items():
            shape = plain[name].shape
            is_free = low is None and high is None
            values = _free(shape, generator) if is_free else _bounded(shape, low, high, generator)
            tensors[name] = values.to(plain[name].dtype)
        yield tensors


def is_off(found, wanted, dtype):
    """An ulp is that of the element, or of its row's RMS if that is larger, since a sum may cancel to nothing."""
    if found.shape != wanted.shape:
        return True
    if not dtype.is_floating_point or dtype.itemsize == 1:
        return bool((found.double() != wanted.double()).any())
    known = wanted.isfinite() & (wanted.abs() < torch.finfo(dtype).max)
    size = wanted.where(known, 0).abs()
    size = size.maximum(size.square().mean(-1, keepdim=True).sqrt()) if size.dim() else size
    ulp = 2 ** size.clamp(min=torch.finfo(dtype).tiny).log2().floor() * torch.finfo(dtype).eps
    return bool((known & ~((found - wanted).abs() <= ULPS * ulp)).any())
