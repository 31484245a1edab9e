"""Gives a plain reference's answer for each set of inputs: in blocks where that can be done, and else whole."""

import contextlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from runner.numerics.answer import Answer, Rows, Tensors
from runner.numerics.blockwise.blocked_answer import BlockedAnswer, Judged
from runner.numerics.blockwise.cut import Cut, holds
from runner.numerics.derived import Recorded
from runner.numerics.derived.as_written import run_as_written
from runner.numerics.derived_answer import DerivedAnswer
from runner.numerics.formats import Arithmetic
from runner.standalone.tensor_trees import Call

# Before a kernel fails, the blocks are held against a run of the whole, if the inputs have at most so many elements.
MOST_TRIED_WHOLE = 2**27


@dataclass
class DerivedAnswers:
    forward: Call
    cut: Cut | None
    undefined: Callable[[Tensors], Tensors]  # gives masks of the inputs and the results, for slots that hold nothing
    # For a backward pass: what makes both passes of the forward one, each input's gradient and each result's.
    with_backward: Callable[[Call], Call] = lambda call: call
    gradients: Mapping[str, str] = field(default_factory=dict)
    upstream: Mapping[str, str] = field(default_factory=dict)
    judged: dict[object, Judged] = field(default_factory=dict, init=False)
    _recorded: dict[float, Recorded] = field(default_factory=dict, init=False)

    def __call__(self, tensors: Tensors, arithmetic: Arithmetic, device: str) -> Answer:
        masks = self.masks_for(tensors)
        blocks = self.cut.blocks(tensors) if self.cut and not masks else []
        if len(blocks) < 2:
            return DerivedAnswer(self.recorded(), tensors, arithmetic, self.gradients, masks)
        followers = {own for name, own in self.gradients.items() if name in blocks[0].names}
        followers |= {own for name, own in self.upstream.items() if name in blocks[0].names}
        return BlockedAnswer(
            self, [replace(each, names=each.names | followers) for each in blocks], tensors, arithmetic
        )

    def masks_for(self, tensors: Tensors) -> Tensors:
        masks = self.undefined(self._forward_inputs(tensors))
        return masks | {own: masks[name] for name, own in self.gradients.items() if name in masks}

    def recorded(self, share: float = 1.0) -> Recorded:
        """`share` is a block's share of the rows. It makes a mean one term of a sum, with the right gradients."""
        averaged = self.cut.averaged if self.cut and share != 1 else frozenset()

        def weighted(tensors: Tensors) -> Tensors:
            return {name: each * share if name in averaged else each for name, each in self.forward(tensors).items()}

        if (key := share if averaged else 1.0) not in self._recorded:
            self._recorded[key] = Recorded(self.with_backward(weighted if averaged else self.forward))
        return self._recorded[key]

    def answer_of(self, block: Rows, tensors: Tensors, arithmetic: Arithmetic) -> DerivedAnswer:
        share = block.count / self.cut.size(tensors) if self.cut and block.names else 1.0
        return DerivedAnswer(self.recorded(share), block.of_all(tensors), arithmetic, self.gradients, seed=block.start)

    def is_cut_wrong(self, tensors: Tensors) -> bool:
        inputs = self._forward_inputs(tensors)
        if self.cut and sum(tensor.numel() for tensor in inputs.values()) <= MOST_TRIED_WHOLE:
            with contextlib.suppress(MemoryError, RuntimeError):  # the whole may not fit
                whole = run_as_written(self.forward, inputs)
                if not holds(self.forward, inputs, whole, self.cut, self.cut.blocks(inputs)):
                    self.cut = None
        return self.cut is None

    def _forward_inputs(self, tensors: Tensors) -> Tensors:
        return {name: tensor for name, tensor in tensors.items() if name not in self.upstream.values()}
