"""The seeded source of one set of inputs, and the probe that it is drawn for."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from runner.numerics.formats import Arithmetic
from runner.opspec.shape import Shape, TensorSpec

Tensors = dict[str, Tensor]
# A usual mistake, and the shape and inputs whose right results are what it gives. With no shape, those results.
Mistake = tuple[str, Shape | None, Tensors]
# The indices, along the leading axes, of the rows that an op stores into a cache, and those rows.
Store = tuple[tuple[Tensor, ...], Tensor]

INTEGERS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
POOL = 2**20
WIDEST_WINDOW = 2**16
# Probes count on noise being bounded, to stay inside a format's range.
NOISE_BOUND = 5.0

# All value probes in one draw, for cases too costly to draw many times.
BLEND = "blend"


def torch_dtype(spec: TensorSpec) -> torch.dtype:
    return getattr(torch, spec.dtype)


def bits(tensor: Tensor) -> Tensor:
    """The same memory as integers, which every operation takes and on which NaN equals itself."""
    return tensor.view(INTEGERS[tensor.element_size()])


@dataclass(frozen=True)
class Probe:
    check: str
    variant: int = 0
    note: str = ""  # completes "wrong ..."
    phases: int = 1  # how many draws share out the positions
    condition: tuple[str, str] | None = None  # a check that needs these values, and its setting


RANDOM = Probe("random", note="on standard-normal inputs")


class Draw:
    def __init__(
        self,
        probe: Probe,
        arithmetic: Arithmetic,
        seed: int,
        number: int,
        waived: frozenset[str] = frozenset(),
        limit: float = math.inf,
        device: str = "cpu",
    ) -> None:
        self.probe = probe
        self.arithmetic = arithmetic
        self.number = number  # of this draw within its job; the first is the one that is timed
        self.waived = waived
        self.limit = limit  # on the size of logits
        self.device = device
        # The CPU's, so that a seed gives the same values on every device. It keeps only 32 bits of its seed.
        self.generator = torch.Generator().manual_seed((seed * 1_000_003 + number * 7919) % (2**32 - 5))

    @property
    def varies_lengths(self) -> bool:
        return self.probe.check in ("lengths", BLEND) and "lengths" not in self.waived

    def randn(self, *dims: int) -> Tensor:
        noise = torch.randn(dims, generator=self.generator, dtype=torch.float32, device="cpu")
        return noise.clamp_(-NOISE_BOUND, NOISE_BOUND).to(self.device)

    def randint(self, low: int, high: int, *dims: int) -> Tensor:
        return torch.randint(low, high, dims, generator=self.generator, device="cpu").to(self.device)

    def randperm(self, count: int) -> Tensor:
        return torch.randperm(count, generator=self.generator, device="cpu").to(self.device)

    def powers_of_two(self, reach: int, *dims: int) -> Tensor:
        return 2.0 ** self.randint(-reach, reach + 1, *dims)

    def fill_normal(self, tensor: Tensor, change: Callable[[Tensor], Tensor] = lambda noise: noise) -> None:
        """Fill a contiguous tensor. A large one gets windows into a pool, at a tenth of the cost."""
        if tensor.numel() <= 2 * POOL:
            tensor.copy_(change(self.randn(*tensor.shape)))
            return
        # A window never spans two indices of the first axis, so that no two pages are alike.
        width = tensor.shape[-1] if tensor.dim() > 1 else math.gcd(len(tensor), WIDEST_WINDOW)
        for size in reversed(tensor.shape[1:-1]):
            if width * size > WIDEST_WINDOW:
                break
            width *= size
        rows = bits(tensor).view(-1, width)
        starts = max(POOL, 1 << (len(rows) - 1).bit_length())
        windows = bits(change(self.randn(starts + width)).to(tensor.dtype)).unfold(0, width, 1)
        # An odd stride visits each start once; one near the golden ratio keeps neighbours far apart.
        offsets = torch.arange(len(rows), device=tensor.device) * (int(starts * 0.618) | 1) % starts
        torch.index_select(windows, 0, offsets, out=rows)
