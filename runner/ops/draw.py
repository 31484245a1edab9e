"""The seeded source of one set of inputs, and the probe that it is drawn for."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from runner.numerics.bits import bits
from runner.numerics.formats import Arithmetic
from runner.opspec.tensors import Specs, TensorSpec

Tensors = dict[str, Tensor]

POOL = 2**20
WIDEST_WINDOW = 2**16
# Probes count on noise being bounded, to stay inside a format's range.
NOISE_BOUND = 5.0
# All value probes in one draw, for cases too costly to draw many times.
BLEND = "blend"
# These primes keep the seeds of a job's draws apart from each other, and from those of the next job's.
JOB_STRIDE, DRAW_STRIDE, SEED_MODULUS = 1_000_003, 7919, 2**32 - 5


def torch_dtype(spec: TensorSpec) -> torch.dtype:
    return getattr(torch, spec.dtype)


def spec_of(tensor: Tensor) -> TensorSpec:
    return TensorSpec(tuple(tensor.shape), str(tensor.dtype).removeprefix("torch."))


def empty_tensors(specs: Specs, device: str = "cpu") -> Tensors:
    return {name: torch.empty(spec.dims, dtype=torch_dtype(spec), device=device) for name, spec in specs.items()}


def _change_nothing(*_: object) -> None:
    pass


@dataclass(frozen=True)
class Probe:
    """Input values that show one kind of fault."""

    check: str
    note: str = ""  # completes "wrong ..."
    # Turns a plain draw into these values. It takes what the op's own `fill` gives it.
    apply: Callable[..., object] = field(default=_change_nothing, repr=False, compare=False)
    variant: int = 0  # tells the probes of one check apart
    phases: int = 1  # how many draws share out the positions
    condition: tuple[str, str] | None = None  # a check that needs these values, and its setting
    varies: str = "values"  # what it makes large, for a diagnosis
    is_optional: bool = False  # whether it is left out without a word where the reference cannot take it
    is_at_edges: bool = False  # whether it changes only the first and the last rows of the job's first draw
    argument: str | None = None  # that a kernel must name to be given these values

    def key(self) -> list[Any]:
        """Gives plain data by which the probe can be found again."""
        return [self.check, self.note, self.variant, self.phases]


RANDOM = Probe("random", "on standard-normal inputs")
OTHER_RANDOM = Probe("random", "on random inputs")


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
        redraw: int = 0,
    ) -> None:
        self.probe = probe
        self.arithmetic = arithmetic
        self.number = number  # of this draw within its job; the first is the one that is timed
        self.redraw = redraw  # gives other values, and leaves the same what the op varies between draws
        self.waived = waived
        self.limit = limit  # on the size of logits
        self.device = device
        seed += DRAW_STRIDE * redraw
        # The CPU's, so that a seed gives the same values on every device. It keeps only 32 bits of its seed.
        self.generator = torch.Generator().manual_seed((seed * JOB_STRIDE + number * DRAW_STRIDE) % SEED_MODULUS)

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
        """Fills a contiguous tensor. A large one gets windows into a pool, at a tenth of the cost."""
        if tensor.is_meta:
            return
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
