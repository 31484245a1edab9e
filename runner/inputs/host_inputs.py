"""The host's host_inputs copy of the inputs, and the result that they should give."""

import math
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

from runner.core.crash_context import CrashContext
from runner.core.job import Job
from runner.harness.buffers import HostBuffer
from runner.harness.guarded_tensor import torch_dtype
from runner.inputs.draw import Draw, Probe, bits, load_op
from runner.inputs.reference_cache import shared
from runner.numerics.budget import Expected
from runner.numerics.formats import Arithmetic
from runner.numerics.judge import judge
from runner.opspec.shape import Shape

# In a packed cache, the byte that makes a bfloat16 zero, NaN or 1e18.
PACKED_PADDING = {None: 0x00, "nan_padding": 0xFF, "huge_padding": 0x5D}


@dataclass(eq=False)
class InputSet:
    """One seeded set of inputs. Its reference is kept, so that it is cheap to draw again."""

    shape: Shape
    probe: Probe
    number: int
    arithmetic: Arithmetic
    expected: dict[str, Expected] = field(default_factory=dict)
    mirrored: bool = False

    def front(self, shape: Shape) -> "InputSet":
        """The first sequences or rows, with their part of the reference."""
        rows = shape.outputs()["out"].dims[0]
        expected = {name: replace(whole[:rows], gain=None) for name, whole in self.expected.items()}
        return replace(self, shape=shape, expected=expected)


class HostInputs:
    """Holds one sample at a time. The kernel never sees these tensors."""

    def __init__(
        self, job: Job, reference_device: str, crash_context: CrashContext, references: Path | None = None
    ) -> None:
        """`references` is a folder that it shares with other jobs of this shape and seed."""
        self._references = references
        self.job, self.reference_device, self.crash_context = job, reference_device, crash_context
        self.inputs, self._reference = load_op(type(job.shape))
        self._memory = {name: HostBuffer(spec.nbytes, False) for name, spec in job.shape.inputs().items()}
        self._views: dict[Shape, dict[str, Tensor]] = {}
        self.version = 0  # changes whenever the values do

    def draw(self, sample: InputSet) -> None:
        self.crash_context.note(doing="while drawing the inputs", check=None)
        self.view_as(sample)
        draw = Draw(sample.probe, sample.arithmetic, self.job.seed, sample.number, frozenset(self.job.skip_checks))
        self.inputs.fill(sample.shape, self.tensors, draw)
        masks = self.inputs.padding(sample.shape, self.tensors)
        self._padding = {name: mask.nonzero(as_tuple=True) for name, mask in masks.items() if mask.any()}
        self.pad(None)
        if sample.mirrored:
            self._negate_inputs()

    def load(self, sample: InputSet) -> None:
        """Draw the sample, and make sure that it has its reference."""
        self.draw(sample)
        if not sample.expected:
            self.crash_context.note(doing="while computing the float64 reference")
            compute = partial(self._reference, sample.shape, self.tensors, sample.arithmetic, self.reference_device)
            found = shared(self._references, (sample, self.job.seed, self.job.skip_checks), compute)
            sample.expected = {name: each.unless_nan() for name, each in found.items()}

    def view_as(self, sample: InputSet) -> None:
        """Take the front of each tensor, as it is, for that of the sample."""
        self.sample, self.version = sample, self.version + 1
        if sample.shape not in self._views:
            self._views[sample.shape] = self._front_views(sample.shape)
        self.tensors = self._views[sample.shape]

    def mirror(self) -> None:
        self.version += 1
        self.sample.mirrored = not self.sample.mirrored
        self._negate_inputs()
        self.sample.expected["out"].value.neg_()

    def presented(self, name: str) -> Tensor:
        """The tensor's live part as the kernel sees it."""
        shift = self.sample.shape.index_shifts().get(name)
        return self.tensors[name] + shift if shift else self.tensors[name]

    def mistake_behind(self, results: dict[str, Tensor]) -> str | None:
        """The usual misreading of the op that these results would be right for."""
        for mistake, shape, tensors in self.inputs.mistakes(self.sample.shape, self.tensors):
            if judge(results, self._reference(shape, tensors, self.sample.arithmetic, self.reference_device)).right:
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

    def _negate_inputs(self) -> None:
        packed = self.inputs.sign_bits(self.sample.shape)
        for name in self.inputs.mirrored:
            words = bits(self.tensors[name])
            words.bitwise_xor_(bits(packed[name]) if name in packed else torch.iinfo(words.dtype).min)

    def _front_views(self, shape: Shape) -> dict[str, Tensor]:
        views = {}
        for name, spec in shape.inputs().items():
            buffer = self._memory[name]
            views[name] = buffer.raw[buffer.start :].view(torch_dtype(spec))[: spec.numel].view(spec.dims)
        return views
