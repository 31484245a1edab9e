"""The host's own copy of the inputs, and the results that they should give."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from runner.core.crash_context import CrashContext
from runner.core.errors import ReferenceFault, describe, is_out_of_memory
from runner.core.job import Job
from runner.inputs.definition import definition_of
from runner.inputs.draw import Draw, Probe, Tensors, bits, torch_dtype
from runner.inputs.host_memory import host_tensor
from runner.inputs.reference_cache import shared
from runner.numerics.budget import Expected
from runner.numerics.formats import Arithmetic
from runner.numerics.judge import Verdict, judge
from runner.opspec.shape import Shape, TensorSpec

# In a packed cache, the byte that makes a bfloat16 zero, NaN or 1e18.
PACKED_PADDING = {None: 0x00, "nan_padding": 0xFF, "huge_padding": 0x5D}


class NothingToJudge(ReferenceFault):
    """On these inputs, any value would pass for one of the results."""


@dataclass(eq=False)
class InputSet:
    """One seeded set of inputs. Its expected results are kept, so that it is cheap to load again."""

    shape: Shape
    probe: Probe
    number: int
    arithmetic: Arithmetic
    negated: bool = False
    expected: dict[str, Expected] = field(default_factory=dict, repr=False)
    gain_is_checked: bool = field(default=False, repr=False)

    def recipe(self) -> dict[str, Any]:
        """Plain data from which the same values can be drawn again."""
        return {"probe": vars(self.probe), "number": self.number, "negated": self.negated}

    def result_specs(self) -> dict[str, TensorSpec]:
        return self.shape.outputs() | self.shape.updated()

    def front(self, shape: Shape) -> "InputSet":
        """The first sequences or rows, with their part of the expected results."""
        specs = shape.outputs() | shape.updated()
        expected = {name: whole[: specs[name].dims[0]] for name, whole in self.expected.items()}
        return replace(self, shape=shape, expected=expected)


class HostInputs:
    """Holds one input set at a time. The kernel never sees these tensors."""

    def __init__(self, job: Job, reference_device: str, context: CrashContext, references: Path | None = None) -> None:
        """`references` is a folder that it shares with other jobs of this shape and seed."""
        self.job, self.reference_device, self.context, self._references = job, reference_device, context, references
        with self._blaming_the_reference("while loading the reference"):
            self.definition = definition_of(job.shape.spec)
        self._memory = {name: host_tensor(spec.nbytes) for name, spec in job.shape.inputs().items()}
        self._views: dict[Shape, Tensors] = {}
        self.version = 0  # changes whenever the values do

    def draw(self, inputs: InputSet) -> None:
        self.view_as(inputs)
        draw = Draw(inputs.probe, inputs.arithmetic, self.job.seed, inputs.number, frozenset(self.job.skip_checks))
        with self._blaming_the_reference("while drawing the inputs"):
            self.definition.fill(inputs.shape, self.tensors, draw)
            masks = self.definition.padding(inputs.shape, self.tensors)
        self._padding = {name: mask.nonzero(as_tuple=True) for name, mask in masks.items() if mask.any()}
        self.pad(None)
        if inputs.negated:
            self._negate_tensors()

    def load(self, inputs: InputSet) -> None:
        """Draw the inputs, and make sure that they have their expected results."""
        self.draw(inputs)
        if not inputs.expected:
            compute = partial(self._expected, inputs.shape, self.tensors)
            expected = shared(self._references, (inputs, self.job.seed, self.job.skip_checks), compute)
            self._refuse_empty_check(expected)
            inputs.expected = expected

    def view_as(self, inputs: InputSet) -> None:
        """Take the front of each tensor, as it is, for that of the input set."""
        self.current, self.version = inputs, self.version + 1
        if inputs.shape not in self._views:
            self._views[inputs.shape] = {
                name: self._memory[name].view(torch_dtype(spec))[: spec.numel].view(spec.dims)
                for name, spec in inputs.shape.inputs().items()
            }
        self.tensors = self._views[inputs.shape]

    def negate(self) -> None:
        """Only for an op that declares a negation."""
        negation = self.current.shape.spec.negation
        assert negation is not None
        self.version += 1
        self.current.negated = not self.current.negated
        self._negate_tensors()
        for name, expected in self.current.expected.items():
            if negation.signs[name] < 0:
                expected.value.neg_()

    def judge(self, results: Tensors) -> Verdict:
        return judge(results, self.current.expected)

    def presented(self, name: str) -> Tensor:
        """The tensor's live part as the kernel sees it."""
        shift = self.current.shape.index_shifts().get(name)
        return self.tensors[name] + shift if shift else self.tensors[name]

    def mistake_behind(self, results: Tensors) -> str | None:
        """The usual misreading of the op that these results would be right for."""
        for mistake, shape, tensors in self.definition.mistakes(self.current.shape, self.tensors):
            if judge(results, self._expected(shape, tensors)).right:
                return mistake
        return None

    @property
    def padded(self) -> bool:
        return bool(self._padding)

    def pad(self, check: str | None) -> None:
        """Put what the check calls for, or else zeros, in the slots that hold nothing."""
        for name, slots in self._padding.items():
            tensor = self.tensors[name]
            if tensor.dtype == torch.uint8:
                tensor[slots] = PACKED_PADDING[check]
                continue
            # Small enough that its product with any query is finite in float32.
            huge = min(torch.finfo(tensor.dtype).max, 1e18)
            value = {None: 0.0, "nan_padding": math.nan, "huge_padding": huge}[check]
            bits(tensor)[slots] = bits(torch.tensor([value]).to(tensor.dtype))

    def _expected(self, shape: Shape, tensors: Tensors) -> dict[str, Expected]:
        with self._blaming_the_reference("while computing the reference"):
            return self.definition.expected(shape, tensors, self.current.arithmetic, self.reference_device)

    def _refuse_empty_check(self, expected: dict[str, Expected]) -> None:
        shape = self.current.shape
        if shape.spec.hunt.empty and not shape.flops():  # the op has nothing to do at this shape
            return
        for name, each in expected.items():
            first = each.mapped(lambda tensor: tensor[(0,) * tensor.dim()]) if each.value.numel() else None
            if first and not first.informative() and not each.informative().any():  # one element mostly settles it
                raise NothingToJudge(
                    f"the reference gives only NaN or undefined values for {name} {self.current.probe.note}"
                )

    @contextmanager
    def _blaming_the_reference(self, doing: str) -> Iterator[None]:
        self.context.note(doing=doing, check=None, in_reference=True)
        try:
            yield
        except Exception as error:
            if isinstance(error, ReferenceFault) or is_out_of_memory(error):
                raise
            raise ReferenceFault(f"its code raised {describe(error)}, {doing}") from error
        finally:
            self.context.note(in_reference=False)

    def _negate_tensors(self) -> None:
        shape = self.current.shape
        assert shape.spec.negation is not None
        packed = self.definition.sign_bits(shape)
        for name in self.tensors.keys() & shape.spec.negation.inputs:
            words = bits(self.tensors[name])
            words.bitwise_xor_(bits(packed[name]) if name in packed else torch.iinfo(words.dtype).min)
