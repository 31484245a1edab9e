"""Value probes for softmax attention. Each is a gain and an offset on standard-normal Q, K and V."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import torch
from torch import Tensor

from runner.numerics.formats import Arithmetic
from runner.ops.draw import BLEND, Draw, Probe
from runner.ops.patterns import (
    NEEDLES_PER_SUM,
    WINNING_LEAD,
    absorbed_tail,
    balanced_needles,
    edge_positions,
    needle_phases,
)
from runner.opspec.shape import Shape

# Past exp's range in float16 and float32, and past the finite stand-ins for -inf (-1e4, -5e4, -65504).
SHIFTS = ((200.0, 20.0), (-200.0, -20.0), (2.0**17, 2e4), (-(2.0**17), -2e4))
LOUD_LOGIT = 2.0**17
MOST_LOUD_CHANNELS = 8
# The leads of a winner and of a runner-up. The modest ones lie below the growth at which a lazy kernel rescales, which
# is 8 powers of two, so weights that it has scaled up for FP8 then saturate.
LEADS = ((WINNING_LEAD, 0.0), (5.0, 3.5))
NEEDLE = 128.0  # keeps one key's share of a long average above the subnormals of float16 and FP8


@dataclass
class Pattern:
    """noise × gain + offset. Both broadcast to [rows, D] for Q, and to [positions, D] for K and V."""

    gain: Tensor = field(default_factory=lambda: torch.ones(1, 1))
    offset: Tensor = field(default_factory=lambda: torch.zeros(1, 1))

    def widen(self, rows: int, channels: int) -> None:
        """Make room for values that differ by row and channel."""
        self.gain = self.gain.expand(-1, channels).clone()
        self.offset = self.offset.expand(max(len(self.offset), rows), channels).clone()

    def steps(self, dtype: torch.dtype) -> Iterator[tuple[Tensor, Callable[[Tensor, Tensor], Tensor]]]:
        """Gives each table that changes anything, and the in-place operation that applies it."""
        for table, neutral, update in ((self.gain, 1, Tensor.mul_), (self.offset, 0, Tensor.add_)):
            if bool((table != neutral).any()):
                yield table.to(dtype), update

    def apply(self, tensor: Tensor, *leading: int) -> None:
        """Apply to a tensor that ends in the axes `leading`, which together count the rows, and D."""
        if tensor.numel():
            for table, update in self.steps(tensor.dtype):
                update(tensor, table if len(table) == 1 else table.view(*leading, -1))


def _value_dim(shape: Shape) -> int:
    return shape.values.get("head_dim_v") or shape.key_dim


def softmax_probes(shape: Shape, keys: int, arithmetic: Arithmetic, blended: bool) -> list[Probe]:
    note = "on sparse ±1 values, which show a dropped, repeated or extra key"
    phases = needle_phases(keys, _value_dim(shape), arithmetic, blended)
    needles = [Probe("needles", note, Recipe.needles, phase, phases) for phase in range(phases)]
    if blended:
        return [Probe(BLEND, apply=Recipe.blend), *(needles if keys > _value_dim(shape) // 2 * NEEDLES_PER_SUM else [])]
    shifts = [
        Probe(
            "logit_shift",
            f"when all logits of a row are shifted far {'up' if shift > 0 else 'down'}",
            Recipe.logit_shift,
            variant,
            varies="logits",
        )
        for variant, (shift, _) in enumerate(SHIFTS)
    ]
    return [
        *needles,
        *shifts,
        Probe("peaked", "when a few keys take all the weight", Recipe.peaked),
        Probe("peaked", "when the winning key is first, last or at the edge of a tile", Recipe.winners, 0),
        Probe("peaked", "when two keys at the ends or at the edges of tiles lead the others", Recipe.winners, 1),
        Probe("biased_keys", "when the keys share a large bias", Recipe.biased_keys),
        Probe("large_values", "when V is large and of one sign", Recipe.large_values),
        Probe("small_values", "when the inputs are small", Recipe.small_values),
        Probe("mixed_scales", "when channels and keys differ widely in scale", Recipe.mixed_scales),
        *(
            []
            if arithmetic.sums.unit_roundoff
            else [Probe("long_sum", "when many small terms follow a large one", Recipe.long_sum)]
        ),
        Probe("zeros", "when the inputs are all zero", Recipe.zeros),
        Probe("zero_channel", "when a channel, a key or a query is all zero", Recipe.zero_channel),
    ]


class Recipe:
    """The patterns of one draw. Query rows are counted through sequences, heads and positions."""

    def __init__(self, shape: Shape, rows: int, keys: int, draw: Draw) -> None:
        self.rows, self.keys, self.channels = rows, max(keys, 1), shape.key_dim
        self.v_channels = _value_dim(shape)
        self.scale = shape.softmax_scale or 1.0
        self.draw, self.arithmetic = draw, draw.arithmetic
        self.q, self.k, self.v = Pattern(), Pattern(), Pattern()
        self.bias_gain = 1.0
        self.shifts = torch.zeros(1, 1)  # of each row's logits
        # The gain on Q that gives the logits a deviation of one, where a large scale would give more.
        self.calm = min(1.0, 1 / (abs(self.scale) * math.sqrt(self.channels)))
        draw.probe.apply(self)

    def needles(self) -> None:
        self._flatten()
        self.v = Pattern(torch.zeros(1, 1), self._needles(self.v_channels, self.draw.probe.variant))

    def logit_shift(self) -> None:
        self.q.gain = self.q.gain * self.calm
        self._shift(self._by_row(SHIFTS[self.draw.probe.variant]))
        # Channels of one sign show lost weight; those without show misplaced weight.
        self.v.offset = (torch.arange(self.v_channels) % 2 == 0)[None] * 8.0

    def peaked(self) -> None:
        self.q.gain = self._by_row((8.0, 32.0, 4.0, 64.0)) * self.calm

    def winners(self) -> None:
        """Has each of a few channels mark one key, and the rows take turns at those channels."""
        self._flatten()
        places = edge_positions(self.keys)[: self.channels // 2]
        key_part, leads = self._factors(torch.tensor(LEADS[self.draw.probe.variant]))
        for pattern, rows in ((self.k, self.keys), (self.q, self.rows)):
            pattern.widen(rows, self.channels)
            pattern.gain[:, : len(places)] = 0
        self.k.offset[places, range(len(places))] = key_part
        for rank, lead in reversed(list(enumerate(leads)) if places else []):
            self.q.offset[range(self.rows), (torch.arange(self.rows) + rank) % len(places)] = lead

    def biased_keys(self) -> None:
        self.q.gain = self.q.gain * self.calm
        self.k.offset = 8 * self.draw.randn(1, self.channels)

    def large_values(self) -> None:
        self._flatten()
        self.v = Pattern(torch.full((1, 1), self._large() / 8), torch.full((1, 1), self._large()))

    def small_values(self) -> None:
        self.q.gain = self.k.gain = torch.full((1, 1), max(self.arithmetic.small, 2.0**-7))
        self.v.gain = torch.full((1, 1), self.arithmetic.small)

    def mixed_scales(self) -> None:
        outliers = self.draw.powers_of_two(2, 1, self.channels)
        self.q.gain, self.k.gain = outliers * self.calm, 1 / outliers
        reach = 12 if self.arithmetic.has_float32_range else 3
        self.v.gain = self.draw.powers_of_two(reach, 1, self.v_channels) * self.draw.powers_of_two(2, self.keys, 1)

    def long_sum(self) -> None:
        self.q.gain, self.bias_gain = torch.zeros(1, 1), 0.0
        self.v = Pattern(torch.zeros(1, 1), self._absorbed_tail(self.v_channels))

    def zeros(self) -> None:
        self.q.gain = self.k.gain = self.v.gain = torch.zeros(1, 1)
        self.bias_gain = 0.0

    def zero_channel(self) -> None:
        self.q.gain = self._by_row((1.0, 1.0, 0.0))
        for turn, (pattern, count) in enumerate([(self.k, self.channels), (self.v, self.v_channels)]):
            pattern.gain = torch.ones(self.keys, count)
            pattern.gain[edge_positions(self.keys)[: self.keys // 4]] = pattern.gain[1:2] = 0
            pattern.gain[:, [count // 2, *edge_positions(count)[turn : count // 4 : 2]]] = 0

    def masked_keys(self) -> None:
        """The op, which knows its mask, goes on to call `make_masked_keys_loud`."""
        self.q.gain = self.q.gain * self.calm

    def make_masked_keys_loud(self, positions: Tensor, causal: bool, window: int | None) -> None:
        """Has a few channels cut the keys in two, each loud on one side for the rows that see only the other."""
        keys = torch.arange(self.keys)
        edges = [edge for edge, is_set in (("causal", causal), ("window", window)) if is_set]
        if not edges or "masked_keys" in self.draw.waived:
            return
        count = min(MOST_LOUD_CHANNELS, self.channels // 2)
        key_part, query_part = self._factors(torch.tensor(min(LOUD_LOGIT, self.draw.limit / max(1, count))))
        for channel in range(count):
            # The first cuts give every row a loud key; the others lie at the edge of some row's mask.
            position = int(positions[self.draw.randint(0, len(positions), 1)])
            if edges[channel % len(edges)] == "causal":
                last_seen = self.keys - 2 if channel < 2 else position
                loud, rows = keys > last_seen, positions <= last_seen
            else:
                first_seen = 1 if channel < 2 else position - (window or 0) + 1
                loud, rows = keys < first_seen, positions - (window or 0) + 1 >= first_seen
            for pattern, chosen, value in ((self.k, loud, key_part), (self.q, rows, query_part)):
                pattern.widen(len(chosen), self.channels)
                pattern.gain[:, channel] = 0
                pattern.offset[:, channel] = chosen * value

    def tie_values_to_keys(self) -> Pattern:
        """The pattern for rows that are both. Q shrinks where V's pattern is large, to keep its logits."""
        sizes = (self.v.gain.abs() + self.v.offset.abs()).amax(0, keepdim=True)
        self.q.gain = self.q.gain / sizes.clamp(min=1)
        return Pattern(self.k.gain * self.v.gain, self.k.offset + self.v.offset * (self.k.gain != 0))

    def blend(self) -> None:
        """Rows take turns at the probes of the scores, and channels at those of the values."""
        self.bias_gain = 0.1
        kinds = [
            ("needles", 0.1, 0.0),
            ("logit_shift", 0.1, -200.0),
            ("logit_shift", 1.0, 200.0),
            ("long_sum", 0.0, 0.0),
            ("logit_shift", 1.0, -(2.0**17)),
            ("peaked", 16.0, 0.0),
            ("logit_shift", 1.0, 2.0**17),
        ]
        kept = [kind[1:] for kind in kinds if kind[0] not in self.draw.waived] or [(1.0, 0.0)]
        gains, shifts = zip(*kept, strict=True)
        self.q.gain = self._by_row(gains) * self.calm
        if "logit_shift" not in self.draw.waived:
            self._shift(self._by_row(shifts))
        if "biased_keys" not in self.draw.waived:
            self.k.offset = self.k.offset + 2 * self.draw.randn(1, self.channels) * self.k.gain

        self.v.widen(self.keys, self.v_channels)
        tail = self._absorbed_tail(len(range(5, self.v_channels, 16)))
        for check, channels, gain, offset in (
            ("needles", slice(0, None, 2), 0.0, self._needles((self.v_channels + 1) // 2, 0)),
            ("large_values", slice(1, None, 16), self._large() / 8, self._large()),
            ("small_values", slice(3, None, 16), self.arithmetic.small, 0.0),
            ("long_sum", slice(5, None, 16), 0.0, 0.0 if self.arithmetic.sums.unit_roundoff else tail),
            ("zero_channel", slice(7, None, 64), 0.0, 0.0),
        ):
            if check not in self.draw.waived:
                self.v.gain[:, channels], self.v.offset[:, channels] = gain, offset

    def _flatten(self) -> None:
        self.q.gain, self.bias_gain = torch.full((1, 1), 0.1 * self.calm), 0.1

    def _by_row(self, values: tuple[float, ...]) -> Tensor:
        return torch.tensor(values)[torch.arange(self.rows) % len(values), None]

    def _needles(self, channels: int, phase: int) -> Tensor:
        return NEEDLE * balanced_needles(self.draw, self.keys, channels, phase)

    def _absorbed_tail(self, channels: int) -> Tensor:
        return min(self.arithmetic.large, 1024.0) * absorbed_tail(self.keys, channels, self.arithmetic)

    def _large(self) -> float:
        # A running sum that is declared half must hold the whole of a row.
        return min(self.arithmetic.large, self.arithmetic.sums.largest / (4 * self.keys))

    def _shift(self, logits: Tensor) -> None:
        """Add to each row's logits, through a channel in which all keys are equal."""
        key_part, query_part = self._factors(logits)
        self.shifts = query_part * key_part * self.scale
        for pattern, rows, value in ((self.k, 1, key_part), (self.q, self.rows, query_part[:, 0])):
            pattern.widen(rows, self.channels)
            pattern.gain[:, -1] = 0
            pattern.offset[:, -1] = value

    def _factors(self, logits: Tensor) -> tuple[float, Tensor]:
        """A key's and a query's entry whose scaled product is `logits`, or as near as the formats allow."""
        room = self.arithmetic.largest / 4
        most = min(self.draw.limit, self.arithmetic.scores.largest / 4 * min(1.0, abs(self.scale)))
        products = logits.double().clamp(-most, most) / self.scale
        key_part = 2.0 ** round(math.log2(min(room / 2, max(1.0, float(products.abs().max()) ** 0.5))))
        query_room = room / max(1.0, abs(self.scale))
        return key_part, (products / key_part).clamp(-query_room, query_room).float()


MASKED_KEYS = Probe("masked_keys", "when masked keys have overwhelming logits", Recipe.masked_keys, varies="logits")
