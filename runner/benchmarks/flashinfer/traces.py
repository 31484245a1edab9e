"""Records as the traces of FlashInfer-Bench, one for each line."""

import logging
from collections.abc import Sequence
from typing import Any

from runner.core.errors import counted
from runner.core.record import FAILED, Accuracy, Benchmark, Perf, Record
from runner.store.results import to_json

_log = logging.getLogger(__name__)


def traces(records: Sequence[Record]) -> str:
    ran = [
        (record, record.benchmark)
        for record in records
        if record.benchmark and record.benchmark.workload and record.status in ("pass", *FAILED)
        if not (record.hunt or record.blame)
    ]
    if left_out := len(records) - len(ran):
        _log.warning(f"{counted(left_out, 'job')} left out: a trace is for a kernel's verdict on a definition.")
    return "".join(to_json(_trace(*each)) + "\n" for each in ran)


def _trace(record: Record, benchmark: Benchmark) -> dict[str, Any]:
    status, accuracy, perf = _status(record), record.accuracy or Accuracy(), record.perf or Perf()
    perf = Perf() if perf.busy else perf
    is_untimed = status == "PASSED" and not perf.median_ms
    evaluation: dict[str, Any] = {
        "status": status,
        "environment": {
            "hardware": record.env.get("device") or record.backend,
            "libs": {
                name: str(record.env[name])
                for name in ("torch", "triton", "cuda", "shape_matrix")
                if record.env.get(name)
            },
        },
        "timestamp": benchmark.time or "unknown",
        "log": " ".join(filter(None, [record.reason, "Not timed." if is_untimed else None, *record.warnings])),
    }
    if status in ("PASSED", "INCORRECT_NUMERICAL"):
        absolute = accuracy.max_abs_err if benchmark.max_abs_err is None else benchmark.max_abs_err
        errors = {"max_relative_error": benchmark.max_rel_err, "max_absolute_error": absolute}
        evaluation["correctness"] = {name: "NaN" if value is None else value for name, value in errors.items()}
    if status == "PASSED":
        figures = {
            "latency_ms": perf.median_ms,
            "reference_latency_ms": perf.baseline_ms,
            "speedup_factor": perf.speedup,
        }
        evaluation["performance"] = {name: value or 0.0 for name, value in figures.items()}
    solution = benchmark.solution or record.kernel
    return {"definition": record.op, "workload": benchmark.workload, "solution": solution, "evaluation": evaluation}


def _status(record: Record) -> str:
    if record.status == "fail":
        failures = record.accuracy.failures if record.accuracy else []
        forms = [each.aspect for each in failures if each.check == "result_type"]
        return "INCORRECT_NUMERICAL" if not forms else "INCORRECT_DTYPE" if "dtype" in forms else "INCORRECT_SHAPE"
    if record.status == "error" and record.error_type in ("SyntaxError", "IndentationError", "CompilationError"):
        return "COMPILE_ERROR"
    return {"pass": "PASSED", "timeout": "TIMEOUT"}.get(record.status, "RUNTIME_ERROR")
