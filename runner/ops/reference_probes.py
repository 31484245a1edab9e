"""All probes for a plain reference: one draw for each in a small case, and shared draws in a large one."""

from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager
from functools import cached_property

from runner.numerics.blockwise.cut import Cut
from runner.numerics.derived import Recorded
from runner.numerics.formats import Arithmetic
from runner.ops.draw import OTHER_RANDOM, Probe
from runner.ops.edge_probes import EdgeProbes
from runner.ops.general_probes import Probed, general_probes
from runner.ops.step_probes import MOST_ELEMENTS_TO_STEER, step_probes

# Without floats to vary, so many further plain draws take the place of the probes.
PLAIN_DRAWS = 3


class ReferenceProbes:
    def __init__(
        self,
        reference: Recorded,
        plain: Callable[[], Probed],
        cut: Cut | None,
        weights: Collection[str],
        special: Sequence[Probe],
        step: Callable[[str], AbstractContextManager[None]],
    ) -> None:
        """`plain` makes a plain draw, and `step` wraps each run of the reference's code."""
        self._reference, self._plain, self._cut, self._special, self._step = reference, plain, cut, special, step
        self._weights = weights

    def __call__(self, arithmetic: Arithmetic, blended: bool) -> list[Probe]:
        if blended:
            edges = self._edges
            return [*self._special, *([*edges.each_alone(), edges.blend()] if edges.bounds else [OTHER_RANDOM])]
        general, own = self._single
        if own is None:
            own = self._edges.each_alone(only_of_steps=True)
        return [*self._special, *(general or [OTHER_RANDOM] * PLAIN_DRAWS), *own]

    @cached_property
    def _single(self) -> tuple[list[Probe], list[Probe] | None]:
        """Gives the general probes, and those of the reference's steps if it is small enough to steer as a whole."""
        plain = self._plain()
        general, is_small = general_probes(plain.bounds), plain.elements <= MOST_ELEMENTS_TO_STEER and not self._cut
        with self._step("while running the reference"):
            return general, [] if not general else step_probes(self._reference, plain) if is_small else None

    @cached_property
    def _edges(self) -> EdgeProbes:
        plain = self._plain()
        with self._step("while running the reference"):
            return EdgeProbes(self._reference, plain, self._cut, self._weights)
