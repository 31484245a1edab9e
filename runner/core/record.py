"""A record: what became of one job. docs/records.md describes the main fields.

Most fields have a default, because a script that filters a run may have dropped them.
"""

import math
import sys
from typing import Annotated, Any, ClassVar, TypeVar

import msgspec
from msgspec import Meta, Struct, field

from runner.core.job import Job

SCHEMA = 1

FAILED = ("fail", "crash", "timeout", "oom", "error")
NOT_RUN = ("unsupported", "unavailable")
INCONCLUSIVE = "inconclusive"  # nothing failed, but the job did not show what was asked
RED = (*FAILED, INCONCLUSIVE)  # these fail a run or a test, unless they are known

Count = Annotated[int, Meta(ge=0)]
Calls = Annotated[int, Meta(ge=0, le=2**63 - 1)]
# These limits keep products and ratios of figures finite.
SMALLEST_FIGURE, LARGEST_FIGURE = 1e-60, 1e120
Figure = Annotated[float, Meta(ge=0, le=LARGEST_FIGURE)]
Peak = Annotated[float, Meta(ge=SMALLEST_FIGURE, le=LARGEST_FIGURE)]
Error = Annotated[float, Meta(ge=0, le=sys.float_info.max)]


class Part(Struct, kw_only=True, gc=False):
    """A record, or a part of one."""

    optional: ClassVar[tuple[str, ...]] = ()  # fields that are left out of the stored form while they are None


class Failure(Part):
    check: str
    what: str
    patterns: list[str] = []
    where: dict[str, Count] | None = None
    expected: float | None = None
    actual: float | None = None
    budget_share: Error | None = None
    allowed_gain: Error | None = None
    result: str | None = None  # the name of the result that is wrong
    severity: str = "ordinary"
    aspect: str | None = None  # for result_type: shape, dtype or device

    optional = ("aspect",)


class Output(Part):
    rel_err: Error | None = None
    budget_share: Error | None = None
    unjudged_share: Error | None = None


class Accuracy(Part):
    rel_err: Error | None = None
    max_abs_err: Error | None = None
    rel_l1: Error | None = None
    cosine: Annotated[float, Meta(ge=-2, le=2)] | None = None  # rounding can take it a little past 1
    budget_share: Error | None = None
    variation: Error | None = None  # between two calls on the same values, as a share of the budget
    calls: Count | None = None
    slowest_call_s: Figure | None = None
    blended: bool | None = None  # whether the probes shared one input
    half_size_call: str | None = None  # made, declined or not made
    poisons: list[str] | None = None  # the kinds of poison and guard that the calls have met
    failed_checks: list[str] = []
    failures: list[Failure] = []
    precision_hint: list[str] | None = None
    outputs: dict[str, Output] = {}
    weak: list[str] = []  # sentences on what the checks could not see
    severity: str | None = None
    tolerated: list[str] | None = None  # the checks that failed only at the edge, under tolerate=edge

    optional = ("tolerated", "calls", "slowest_call_s", "blended", "half_size_call", "poisons", "precision_hint")


class Perf(Part):
    median_ms: Figure | None = None
    interval_ms: tuple[Figure, Figure] | None = None
    noisy: bool | None = None
    busy: bool | None = None  # whether its threads waited for cores so much that the time is not the kernel's
    samples_ms: list[Figure] | None = None
    calls_per_sample: Count | None = None
    tflops: Figure | None = None
    gb_per_s: Figure | None = None
    timer: str | None = None
    cache: str | None = None
    pace: dict[str, tuple[Figure, Figure, Figure]] | None = None  # deciles of the kernel's and the host's times
    first_call_ms: Figure | None = None
    peak_memory_bytes: Count | Figure | None = None  # of one call, beyond its arguments
    graph: bool | None = None
    compile_ms: Figure | None = None
    speedup: Figure | None = None
    speedup_interval: tuple[Figure, Figure] | None = None
    baseline_ms: Figure | None = None
    gate: str | None = None  # with min_speedup: met, missed or undecided
    intensity: Figure | None = None
    bound: str | None = None
    bound_share: Figure | None = None  # the floor over the median
    suspect: bool | None = None  # whether it beats the device's peaks
    host_us: Figure | None = None  # that the host needs to launch one call
    launch_bound: bool | None = None
    clock_mhz: tuple[Figure, Figure, Figure] | None = None  # the least, the median and the most
    throttled: bool | None = None
    kernels_ms: dict[str, Figure] | None = None  # from the profiler
    graph_calls: Count | None = None
    backward_ms: Figure | None = None
    backward: "Perf | None" = None  # all figures of the backward pass alone

    optional = (
        *("compile_ms", "speedup", "speedup_interval", "baseline_ms", "backward_ms", "backward"),
        *("host_us", "launch_bound", "clock_mhz", "throttled", "kernels_ms", "graph_calls", "gate", "busy"),
    )

    @property
    def is_trusted(self) -> bool:
        """Whether a conclusion may rest on this time."""
        return not (self.suspect or self.busy)

    def __post_init__(self) -> None:
        for name in ("median_ms", "backward_ms", "baseline_ms", "speedup", "tflops", "intensity"):
            if 0 < (getattr(self, name) or 0) < SMALLEST_FIGURE:
                raise ValueError(f"`{name}` is too small to be a measurement")


class PlannedTensor(Part):
    shape: list[Count]
    dtype: str
    bytes: Count | Figure


class PeaksUsed(Part):
    chip: str
    tflops: Peak
    gb_per_s: Peak
    unconfirmed: list[str] = []
    measured: bool = False


class Launch(Part):
    """One launch, as it was compiled for a chip. A figure is None where the compiler does not say."""

    name: str
    config: dict[str, Any] = {}
    grid: list[Count | None] = []
    shared_bytes: Count | None = None
    registers: Count | None = None
    spill_bytes: Count | None = None
    fits: bool = True


class Plan(Part):
    flops: Count | Figure | None = None
    bytes: Count | Figure | None = None
    memory_bytes: Count | Figure | None = None
    floor_ms: Figure | None = None
    tensors: dict[str, PlannedTensor] = {}
    peaks: PeaksUsed | None = None
    backward_flops: Count | Figure | None = None
    backward_bytes: Count | Figure | None = None
    launches: list[Launch] | None = None

    optional = ("peaks", "backward_flops", "backward_bytes", "launches")


class HuntFailure(Part):
    status: str | None = None
    reason: str | None = None
    failed_checks: list[str] = []
    boundary: str = "the kernel fails"
    smallest: dict[str, Any] | None = None
    fully_shrunk: bool | None = None
    flaky: bool | None = None
    case_file: str | None = None
    repro: str | None = None
    rerun: str | None = None


class Hunt(Part):
    tried: Count | None = None
    passed: Count | None = None
    failed: Count | None = None
    declined: Count | None = None
    skipped: Count | None = None
    compiled: Count | None = None  # with chip=, those of the passed shapes that were too large to interpret
    covered: dict[str, list[Any]] = {}  # the values at which each field passed
    waived: list[str] = []
    untried: list[str] = []
    refusals: list[str] = []
    failures: list[HuntFailure] = []
    smallest: dict[str, Any] | None = None
    repro: str | None = None

    optional = ("compiled",)


class Sweep(Part):
    id: str | None = None
    jobs: Count = 0


class SanitizerReport(Part):
    tool: str
    findings: list[str] = []


class Benchmark(Part):
    """For a problem of a public benchmark."""

    format: str
    solution: str | None = None
    workload: dict[str, Any] | None = None  # as FlashInfer Trace has it
    time: str | None = None
    upstream_passed: bool | None = None  # by the benchmark's own rule; None if that was not run
    upstream_speedup: Figure | None = None
    max_abs_err: Error | None = None  # on the benchmark's own inputs
    max_rel_err: Error | None = None


class Unstored(Part):
    """What a record carries in memory only, mostly from a worker to the parent."""

    call: dict[str, Any] | None = None  # in a hunt, the call that failed
    loading: bool = False  # whether the job ended before its kernel had loaded
    too_big: bool = False
    no_backward: bool = False
    is_refusal: bool = False  # whether its error is a library's check of the shape
    raised: str = ""  # its error's words, by which a repro tells it from a decline
    build_seconds: float = 0.0  # how much longer the first call took than the second
    beside_baseline: bool = False  # whether it failed while its baseline was loaded too
    configs: list[str] = []  # the names of a workload's configs
    line: str | None = None  # the line that the record was read from

    @classmethod
    def from_note(cls, note: dict[str, Any]) -> "Unstored":
        """Reads the last note of the worker's crash context."""
        return cls(note.get("call"), note.get("loading", False), beside_baseline=note.get("beside_baseline", False))


class Record(Part, kw_only=True):
    schema: int = SCHEMA
    id: str | None = None
    position: Count | None = None  # in its sweep
    source: str | None = None  # a digest of the kernel's files
    loaded: str | None = None  # the name of the list of what the job loaded
    case: str
    model: str | None = None
    tp: Count | None = None
    ep: Count | None = None
    calls: Calls | None = None
    steps: dict[str, Calls] | None = None  # for a model, its calls in each step; `calls` is that of the first
    coverage: str | None = None  # a sentence on what the suite leaves out
    op: str
    dtype: str
    backend: str
    kernel: str
    task: str
    seed: int | None = None
    grad: bool = False
    chip: str | None = None
    shape: dict[str, Any] = {}
    options: dict[str, Any] = {}
    precision: list[str] = []
    skip_checks: list[str] = []
    baseline: str | None = None
    settings: dict[str, Any] = {}
    status: str
    reason: str | None = None
    seconds: Figure | None = None  # the job's own wall time
    error_type: str | None = None  # the name of the exception's class
    blame: str | None = None  # "reference" if the case's reference is at fault, not the kernel
    known: bool = False
    known_reason: str | None = None
    known_but_passed: str | None = None  # the reason of an entry that can be taken off the list
    warnings: list[str] = []
    accuracy: Accuracy | None = None
    perf: Perf | None = None
    plan: Plan | None = None
    hunt: Hunt | None = None
    log: str | None = None
    env: dict[str, Any] = {}
    kernel_precision: list[str] | None = None  # what a built-in kernel declares
    sanitizer: SanitizerReport | None = None
    benchmark: Benchmark | None = None
    rerun: str | None = None
    batch: str | None = None  # on a cluster
    sweep: Sweep | None = None  # by which a report tells that it is incomplete
    unstored: Unstored = field(default_factory=Unstored)

    optional = (
        *("error_type", "blame", "known_reason", "known_but_passed", "kernel_precision", "sanitizer", "batch"),
        *("ep", "calls", "steps", "coverage", "benchmark", "seconds"),
    )

    @property
    def failed_checks(self) -> list[str]:
        return self.accuracy.failed_checks if self.accuracy else []

    @property
    def is_right(self) -> bool:
        """It may still be too slow."""
        return self.status == "pass" or (self.status == "fail" and self.failed_checks == ["speed"])


_PLAIN = frozenset({str, int, bool, type(None)})
AnyPart = TypeVar("AnyPart", bound=Part)


def typed(kind: type[AnyPart], fields: dict[str, Any]) -> AnyPart:
    """A checked part from its fields. A key that the class lacks is dropped."""
    return msgspec.convert(to_plain(fields), kind)


def to_plain(value: Any) -> Any:
    """Converts a value to what strict JSON can hold. A figure that is not finite becomes None."""
    if isinstance(value, Part):
        fields = msgspec.structs.asdict(value)
        fields.pop("unstored", None)
        for name in value.optional:
            if fields[name] is None:
                del fields[name]
        value = fields
    if isinstance(value, dict):
        return {key: item if type(item) in _PLAIN else to_plain(item) for key, item in value.items()}
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    if isinstance(value, list | tuple):
        return [item if type(item) in _PLAIN else to_plain(item) for item in value]
    return value


def make_record(job: Job, status: str, reason: str | None = None, **parts: Any) -> Record:
    return Record(
        id=job.id,
        position=job.position,
        source=job.source,
        case=job.case.name,
        model=job.case.model,
        tp=job.case.tp,
        ep=job.case.ep,
        calls=job.case.occurrence.calls,
        steps=dict(job.case.occurrence.steps) if job.case.model and job.case.occurrence.calls else None,
        coverage=job.case.occurrence.coverage,
        op=job.case.shape.op.name,
        dtype=job.case.shape.dtype,
        backend=job.backend.name,
        kernel=job.kernel.name,
        task=job.task,
        seed=job.seed,
        grad=job.grad,
        chip=job.chip.name if job.chip else None,
        shape=job.case.shape.fields(),
        options=job.options,
        precision=list(job.precision),
        skip_checks=list(job.skip_checks),
        baseline=job.baseline,
        settings=job.settings,
        status=status,
        reason=reason,
        **job.shape.op.code.record_parts(job.shape, job.kernel.solution),
        **parts,
    )


def fail(record: Record, check: str, what: str) -> None:
    """Add a failed check that has no wrong values to show. An earlier failure keeps its status and reason."""
    record.accuracy = record.accuracy or Accuracy()
    record.accuracy.failed_checks.append(check)
    record.accuracy.failures.append(Failure(check, what))
    record.accuracy.severity = "ordinary"
    if record.status not in FAILED:
        record.status, record.reason, record.perf = "fail", f"Failed {check}: {what}.", None


def leave_inconclusive(record: Record, reason: str) -> None:
    """Takes back a pass. `reason` says what was not shown, and what would decide it."""
    if record.status == "pass":
        record.status, record.reason = INCONCLUSIVE, reason


def what_ran(record: Record) -> str:
    """Equal for the records of one job, from any run."""
    names = [record.case, record.op, record.dtype, record.backend, record.kernel, record.seed or 0, record.precision]
    return repr([names, sorted(record.shape.items()), sorted(record.options.items())])
