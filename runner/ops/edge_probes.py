"""Probes for a large case. Each changes only a few rows at both ends, where a tail or a first tile goes wrong."""

import itertools
from collections.abc import Collection
from dataclasses import replace
from functools import partial

import torch

from runner.numerics.bits import bits
from runner.numerics.blockwise.cut import MOST_TRIES, Cut, ways_to_slice
from runner.numerics.derived import Recorded
from runner.numerics.derived.as_written import run_as_written
from runner.ops.draw import Draw, Probe, Tensors
from runner.ops.general_probes import FULL_BLEND, Probed, general_probes, probed, zero_edges
from runner.ops.step_probes import MOST_ELEMENTS_TO_STEER, step_probes, zeroable

# A probe gets so many rows at each end. If rows are short it gets more, and if they are very long, one.
BAND_ROWS, FEWEST_ELEMENTS = 4, 256
# The checks whose probes show the most faults that a plain draw hides. A job with few calls has time only for these.
FIRST_CHECKS = ("small_values", "zero_channel", "peaked", "large_values", "masked_keys", "logit_shift")
# Other inputs get zeros in a blend only up to this size, as finding out whether they may takes a copy.
MOST_ELEMENTS_TO_ZERO = 2**24


class EdgeProbes:
    def __init__(self, reference: Recorded, plain: Probed, cut: Cut | None, weights: Collection[str]) -> None:
        """It tries each probe on some rows of the plain draw, and keeps none of them."""
        self.bounds, self._reference = plain.bounds, reference
        self._cut, self._takes_any_rows = cut, True
        if not cut or not cut.inputs & plain.bounds.keys():
            self._cut = self._any_slice(plain, weights)
        elif not self._results_on(self._rows(plain, 0).tensors):
            self._takes_any_rows = False
        rows, self._of_steps, self._zeroed = self._rows(plain, 0), list[Probe](), list[str]()
        if rows.bounds and rows.elements <= MOST_ELEMENTS_TO_STEER:
            self._of_steps = step_probes(reference, rows)
            others = probed(rows.tensors, {name: plain.bounds[name] for name in plain.bounds.keys() - rows.bounds})
            self._zeroed = zeroable(reference, others) if others.elements <= MOST_ELEMENTS_TO_ZERO else []
        self._probes = _by_urgency([*self._of_steps, *general_probes(rows.bounds)])

    def each_alone(self, only_of_steps: bool = False) -> list[Probe]:
        """The most urgent comes last, as the blend has it in its outermost rows."""
        probes = self._of_steps if only_of_steps else [*self._probes[1:], *self._probes[:1]]
        where = ", in the first and the last rows" if self._cut else ""
        return [
            replace(each, note=each.note + where, apply=partial(self._alone, each), is_optional=True, is_at_edges=True)
            for each in probes
        ]

    def blend(self) -> Probe:
        """Gives every probe its own rows near each end. The rows in between take turns among the general ones."""
        return replace(FULL_BLEND, apply=self._blend)

    def _alone(self, probe: Probe, inputs: Probed, draw: Draw) -> None:
        self._put(self._changed(probe, inputs, 0, draw), inputs, 0)

    def _blend(self, inputs: Probed, draw: Draw) -> None:
        room = self._cut.size(inputs.tensors) // (2 * self._band(inputs)) if self._cut else 0
        # At least half of the rows are left to the blend of the general probes.
        probes = [each for each in self._probes if each.check not in draw.waived][: room // 2]
        bands = [self._changed(probe, inputs, place, draw) for place, probe in enumerate(probes)]
        are_usable = self._are_finite(bands) if bands else True
        FULL_BLEND.apply(inputs, draw)
        for place, band in enumerate(bands):
            if are_usable or self._are_finite([band]):
                self._put(band, inputs, place)
        if "zero_channel" not in draw.waived:
            zero_edges(self._zeroed, inputs)

    def _changed(self, probe: Probe, inputs: Probed, place: int, draw: Draw) -> Probed:
        """It has a draw of its own, so that whatever is drawn after it stays as in the plain draw."""
        rows = self._rows(inputs, place)
        probe.apply(rows, Draw(probe, draw.arithmetic, 0, place, draw.waived, draw.limit, draw.device))
        return rows

    def _band(self, inputs: Probed) -> int:
        assert self._cut is not None
        size = self._cut.size(inputs.tensors)
        width = max(inputs.tensors[name].numel() for name in self._cut.inputs) // size
        rows = min(max(BAND_ROWS, FEWEST_ELEMENTS // width), MOST_ELEMENTS_TO_STEER // (4 * width), size // 2)
        # A reference that has been cut into blocks may need whole tiles of rows.
        return max(1, rows) if self._takes_any_rows else self._cut.rows

    def _indices(self, inputs: Probed, place: int) -> torch.Tensor:
        """Gives the band that is so many bands in from the start, and the one as far from the end."""
        assert self._cut is not None
        band, size = self._band(inputs), self._cut.size(inputs.tensors)
        front = torch.arange(place * band, (place + 1) * band, device=inputs.tensors[min(self._cut.inputs)].device)
        return torch.cat([front, (size - 1 - front).flip(0)])

    def _rows(self, inputs: Probed, place: int) -> Probed:
        """Copies a band. Where no slice of the inputs is a case of its own, the whole inputs stand for it."""
        if not (cut := self._cut):
            return inputs
        indices = self._indices(inputs, place)
        copies = {name: inputs.tensors[name].index_select(cut.axis, indices) for name in cut.inputs}
        return Probed(inputs.tensors | copies, {name: own for name, own in inputs.bounds.items() if name in cut.inputs})

    def _put(self, rows: Probed, inputs: Probed, place: int) -> None:
        for name in rows.bounds if self._cut else ():
            assert self._cut is not None
            bits(inputs.tensors[name]).index_copy_(
                self._cut.axis, self._indices(inputs, place), bits(rows.tensors[name])
            )

    def _any_slice(self, plain: Probed, weights: Collection[str]) -> Cut | None:
        """Rows need not be independent for this. It is enough that the reference takes fewer of them."""
        for cut in itertools.islice(ways_to_slice(plain.tensors, plain.bounds, weights), MOST_TRIES):
            self._cut = cut
            if cut.inputs & plain.bounds.keys() and self._results_on(self._rows(plain, 0).tensors):
                return cut
        return None

    def _are_finite(self, bands: list[Probed]) -> bool:
        assert self._cut is not None
        joined = {name: torch.cat([band.tensors[name] for band in bands], self._cut.axis) for name in self._cut.inputs}
        results = self._results_on(bands[0].tensors | joined)
        return bool(results) and not any(
            (each.double().isnan() | each.double().isposinf()).any() for each in results.values()
        )

    def _results_on(self, tensors: Tensors) -> Tensors:
        try:
            return run_as_written(self._reference.call, tensors)
        except Exception:  # it may insist on its sizes, or on the range of its values
            return {}


def _by_urgency(probes: list[Probe]) -> list[Probe]:
    """Takes the first probe of each check, then the second of each, and so on."""

    def urgency(numbered: tuple[int, Probe]) -> tuple[int, int]:
        number, probe = numbered
        rank = sum(earlier.check == probe.check for earlier in probes[:number])
        return (rank, FIRST_CHECKS.index(probe.check)) if probe.check in FIRST_CHECKS else (rank + 1, len(FIRST_CHECKS))

    return [probe for _, probe in sorted(enumerate(probes), key=urgency)]
