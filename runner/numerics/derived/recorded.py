"""A reference with its tapes. It is recorded anew only for inputs on which it would take other steps."""

import contextlib
from collections.abc import Callable

import torch

from runner.numerics.derived.dataflow import find_roles
from runner.numerics.derived.decisions import Decisions, Push
from runner.numerics.derived.recording import record
from runner.numerics.derived.replay import Replay
from runner.numerics.derived.tape import Tape
from runner.standalone.tensor_trees import Call, Tensors, device_of

# Far above float64's own rounding, and far below float32's. The second also moves a zero.
NUDGE, SMALLEST_NUDGE = 2.0**-46, 1e-100


class Recorded:
    def __init__(self, call: Call) -> None:
        """`call` runs the reference on the tensors that it is given, and returns every result by name."""
        self.call = call
        self._tapes: dict[object, Tape] = {}  # the latest for each layout of the inputs

    def __call__(self, tensors: Tensors) -> Tensors:
        return self.call(tensors)

    def exact(self, tensors: Tensors, decisions: Callable[[], Decisions]) -> tuple[Tape, Tensors, Decisions]:
        """Gives the tape for these inputs, their float64 results, and how each decision went."""
        key = _layout_of(tensors)
        if tape := self._tapes.pop(key, None):
            # Whatever a replay raises, the reference's own code may do better, or say it in its own words.
            with contextlib.suppress(Exception), torch.no_grad():
                results = Replay(made := decisions(), checks_answers=True).run(tape, tensors)
                self._tapes[key] = tape
                return tape, results, made
        tape, results = record(self.call, tensors, Replay(made := decisions()))
        find_roles(tape)
        if device_of(tensors).type != "cpu":  # the caller's modes, which have not seen the recording, do see a replay
            results = Replay(made := decisions()).run(tape, tensors)
        if tape.can_be_reused:
            self._tapes[key] = tape
        return tape, results, made

    def tape_for(self, tensors: Tensors) -> Tape:
        tape = self._tapes.get(_layout_of(tensors))
        return tape if tape and not tape.depends_on_values else self.exact(tensors, Decisions)[0]

    def decided_by(
        self, decisions: Decisions | Push, tape: Tape, tensors: Tensors, nudge: int | None = None
    ) -> Tensors:
        """Gives the float64 results if decisions go another way. Python's own branches may then go another way too."""
        replay = Replay(decisions) if nudge is None else _Nudged(decisions, nudge)
        if not tape.depends_on_values:
            return replay.run(tape, tensors)
        return {name: each.to(device_of(tensors)) for name, each in record(self.call, tensors, replay)[1].items()}

    def forget(self) -> None:
        self._tapes.clear()


class _Nudged(Replay):
    """Moves each float input by a few ulps of float64. The numbers 2n and 2n + 1 move it opposite ways."""

    def __init__(self, decisions: Decisions | Push, number: int) -> None:
        super().__init__(decisions)
        self._generator, self._sign = torch.Generator().manual_seed(number // 2), (-1) ** number

    def input(self, tensor: torch.Tensor) -> torch.Tensor:
        values = super().input(tensor)
        if values.dtype != torch.float64:
            return values
        steps = torch.randn(values.shape, generator=self._generator, device="cpu").to(values.device) * self._sign
        return values.add_((values.abs().nan_to_num_(0, 0) * NUDGE + SMALLEST_NUDGE) * (steps + steps.sign()))


def _layout_of(tensors: Tensors) -> object:
    return tuple((name, each.shape, each.stride(), each.dtype, each.device) for name, each in tensors.items())
