"""Counts each operator of a trace once, however they nest, and makes a case of each distinct one."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from runner.core.errors import UsageError, blaming
from runner.core.job import Occurrence
from runner.importers.traces.events import events_in
from runner.importers.traces.operator_call import DTYPES, OperatorCall
from runner.importers.traces.operators import WITHOUT_KERNEL, case_of, readers
from runner.importers.traces.server_operators import server_operators
from runner.reading.case_spec import CaseSpec, Layer

ARGUMENTS = ("Input Dims", "Input type", "Input Strides", "Concrete Inputs")
OPERATORS, LAUNCHES = ("cpu_op", "operator"), ("cuda_runtime", "cuda_driver", "runtime")
ON_DEVICE = ("kernel", "gpu_memcpy", "gpu_memset")
MOST_CALLS, MOST_LEFT_OUT = 200_000, 5  # distinct ones
LEAST_SHOWN = 0.0005  # a smaller share would be printed as 0.0%
HOW_TO_RECORD = "Record one with torch.profiler.profile(record_shapes=True), and save it with export_chrome_trace."
WHAT_IS_READ = (
    "In JSON, +suite= takes such a trace, +model= a model's config, and +case= a definition of FlashInfer Trace or "
    "SOL-ExecBench. A list of cases is YAML, CSV or Excel."
)
WITHOUT_OPERATOR = "no operator"  # the label of a kernel that none has launched


class Span(NamedTuple):
    start: float
    length: float
    name: str
    arguments: str | None = None  # as JSON, for an operator that may become a case
    device_time: float | None = None  # for a launch, which is named for its kernel


@dataclass
class _Open:
    """An operator whose end the walk has not reached."""

    span: Span
    case: str | None  # its fields as JSON, if it becomes a case
    label: str  # under which its time is listed otherwise
    time: float  # which no operator inside it has claimed


class _Trace:
    def __init__(self, path: Path) -> None:
        self.threads: dict[object, list[Span]] = defaultdict(list)
        self.dtypes: Counter[str] = Counter()
        self.has_shapes = False
        self._texts: dict[str, str] = {}  # so that equal ones share their memory
        self._starts: dict[object, tuple[object, float]] = {}
        kernels = []
        for event in events_in(path):
            try:
                kind, args = str(event.get("cat")).lower(), event.get("args") or {}
                if kind in ON_DEVICE:
                    kernels.append((args.get("correlation"), self._shared(event["name"]), float(event["dur"])))
                elif kind in LAUNCHES:
                    self._starts[args.get("correlation")] = self._thread(event), float(event["ts"])
                elif kind in OPERATORS:
                    self._add_operator(event, args)
            except (AttributeError, LookupError, TypeError, ValueError) as error:
                raise UsageError(f"this event is not as torch.profiler writes them: {str(event)[:200]}") from error
        self.is_on_device = bool(kernels)
        for correlation, name, time in kernels:
            thread, start = self._starts.get(correlation, (None, 0.0))
            self.threads[thread].append(Span(start, 0.0, name, device_time=time))

    def _thread(self, event: dict[str, Any]) -> str:
        return self._shared(f"{event.get('pid')} {event.get('tid')}")

    def _shared(self, text: object) -> str:
        return self._texts.setdefault(str(text), str(text))

    def _add_operator(self, event: dict[str, Any], args: dict[str, Any]) -> None:
        name, arguments = self._shared(event["name"]), None
        self.has_shapes = self.has_shapes or bool(args.get(ARGUMENTS[0]))
        if name in readers() and args.get(ARGUMENTS[0]):
            dims, *others = (args.get(key) or [] for key in ARGUMENTS)
            # A tool that has rewritten the trace may have stored the sizes as text.
            sizes = json.loads(re.sub(r'"(\d+)"', r"\1", json.dumps(dims, default=float)))
            arguments = self._shared(json.dumps([sizes, *others], default=float))
            self.dtypes[args[ARGUMENTS[1]][0]] += 1
            if len(self._texts) > MOST_CALLS:
                raise UsageError(f"it has more than {MOST_CALLS:,} distinct calls: record fewer steps.")
        self.threads[self._thread(event)].append(Span(float(event["ts"]), float(event["dur"]), name, arguments))


def read_trace(path: Path) -> list[CaseSpec]:
    with blaming(path):
        trace = _Trace(path)
        if not any(span.device_time is None for spans in trace.threads.values() for span in spans):
            raise UsageError(f"it is no trace of torch's operators. {WHAT_IS_READ} {HOW_TO_RECORD}")
        if not trace.has_shapes:
            raise UsageError(f"the trace has no shapes. {HOW_TO_RECORD}")
        calls: Counter[str] = Counter()
        covered: defaultdict[str, float] = defaultdict(float)
        left_out: defaultdict[str, float] = defaultdict(float)
        lacks: dict[str, str] = {}
        for each in _operators(trace):
            if each.case:
                if (entry := server_operators().get(each.span.name)) and entry.lacks:
                    lacks[each.span.name] = entry.lacks
                calls[each.case] += 1
                covered[each.case] += each.time
            else:
                left_out["" if each.span.name in WITHOUT_KERNEL and not trace.is_on_device else each.label] += max(
                    0.0, each.time
                )
        coverage = _coverage(path, trace, sum(covered.values()), left_out)
        coverage += "".join(f" For {name}, a trace lacks {what}." for name, what in lacks.items())
        if not calls:
            raise UsageError(f"no op covers any of its operators. {coverage}")
    cases, numbers = [], Counter[str]()
    for case in sorted(calls, key=lambda case: -covered[case]):
        fields = json.loads(case)
        numbers[fields["op"]] += 1
        name, occurrence = (
            f"{fields['op']}_{numbers[fields['op']]}",
            Occurrence(calls[case] * fields.pop("calls", 1), (), coverage),
        )
        cases.append(CaseSpec(name, (Layer(fields, f"{path}, {name}"),), occurrence=occurrence))
    return cases


def _operators(trace: _Trace) -> Iterator[_Open]:
    """Gives each operator with its own time. One that becomes a case also has the time of all inside it."""
    usual = next((DTYPES[name] for name, _ in trace.dtypes.most_common() if name in DTYPES), "float32")
    cases: dict[tuple[str, str | None], str | None] = {}

    def case(span: Span) -> str | None:
        if (key := (span.name, span.arguments)) not in cases:
            fields = span.arguments and case_of(span.name, OperatorCall(usual, *json.loads(span.arguments)))
            cases[key] = json.dumps(fields) if fields else None
        return cases[key]

    for spans in trace.threads.values():
        around: list[_Open] = []
        for span in sorted(spans, key=lambda span: (span.start, -span.length)):
            # By its middle, as rounding may take its ends a little outside.
            while around and span.start + span.length / 2 >= around[-1].span.start + around[-1].span.length:
                yield around.pop()
            outer = around[-1] if around else None
            if span.device_time is not None:
                if outer:
                    outer.time += span.device_time
                else:
                    yield _Open(span, None, WITHOUT_OPERATOR, span.device_time)
            elif outer and outer.case and not _is_other_work(span.name, outer.span.name):
                if span.name == outer.span.name and span.arguments:  # autocast calls it again, in the true dtypes
                    outer.case = case(span) or outer.case
            else:
                time = 0.0 if trace.is_on_device else span.length
                if outer:
                    outer.time -= time
                is_part = outer and outer.label.startswith("aten::")
                around.append(_Open(span, case(span), outer.label if outer and is_part else span.name, time))
        yield from around


def _is_other_work(inner: str, outer: str) -> bool:
    """Tells whether an engine's operator holds another op's, as its attention may hold the write to the cache."""
    known = server_operators()
    return inner in known and outer in known and known[inner].op != known[outer].op


def _coverage(path: Path, trace: _Trace, covered: float, left_out: dict[str, float]) -> str:
    views, replayed = left_out.pop("", 0.0), left_out.pop(WITHOUT_OPERATOR, 0.0)
    total = covered + sum(left_out.values()) or 1.0
    largest = sorted(filter(left_out.get, left_out), key=lambda name: -left_out[name])[:MOST_LEFT_OUT]
    listing = ", ".join(f"{name[:60]} {left_out[name] / total:.1%}" for name in largest)
    what = "operators' device time" if trace.is_on_device else "operator time"
    text = f"The cases cover {covered / total:.1%} of the {what} in {path.name}"
    text += f", or {covered / (total + views):.1%} with views and allocations, which run no kernel." if views else "."
    text += f" The largest operators left out: {listing}." if listing else ""
    if replayed / (replayed + total) > LEAST_SHOWN:
        text += (
            f" But {replayed / (replayed + total):.1%} of the device's time is in kernels that no operator launched, "
            "as when a CUDA graph is replayed. They have no shapes: record with vLLM's --enforce-eager, or SGLang's "
            "--disable-cuda-graph."
        )
    return text
