"""One sentence for each gate: whether its min_speedup= was met."""

from collections import Counter
from collections.abc import Sequence

from runner.core.errors import counted
from runner.core.record import FAILED, INCONCLUSIVE, Record
from runner.report.text import times, value_text

# The first of these that any job has is the verdict on the whole gate.
OUTCOMES = {
    "missed": "is missed",
    "wrong": "is not met, as the kernel fails",
    "undecided": "is undecided",
    "untested": "was not tested",
    "met": "is met",
}


def gate_verdicts(records: Sequence[Record]) -> list[str]:
    gates: dict[str, list[Record]] = {}
    for record in records:
        if "min_speedup" in record.settings and record.baseline not in (None, record.kernel):
            gates.setdefault(value_text(record.settings["min_speedup"]), []).append(record)
    return [_verdict(limit, own) for limit, own in gates.items()]


def _verdict(limit: str, records: list[Record]) -> str:
    counts = Counter(map(_outcome, records))
    # A sweep may lack some backends or shapes, and still meet its gate.
    outcome = next(name for name in OUTCOMES if counts[name] and not (name == "untested" and counts["met"]))
    sentence = f"The gate min_speedup={limit} {OUTCOMES[outcome]}"
    if len(records) > 1:
        sentence += f" in {counts[outcome]:,} of {counted(len(records), 'job')}"
    speedups = [each for record in records if _outcome(record) == outcome for each in _speedups(record)]
    if not speedups or outcome == "untested":
        return f"{sentence}."
    speedup, baseline = min(speedups)
    return f"{sentence}: the {'lowest ' * (len(speedups) > 1)}speed-up over {baseline} is {times(speedup)}."


def _outcome(record: Record) -> str:
    gates = {perf.gate for perf in (record.perf, record.perf.backward) if perf} if record.perf else set()
    if "speed" in record.failed_checks:
        return "missed"
    if record.status in FAILED:
        return "wrong"
    if record.status == "pass" and gates == {"met"}:
        return "met"
    return "undecided" if gates or record.status == INCONCLUSIVE else "untested"


def _speedups(record: Record) -> list[tuple[float, str]]:
    passes = (record.perf, record.perf.backward) if record.perf else ()
    return [(perf.speedup, str(record.baseline)) for perf in passes if perf and perf.speedup and perf.is_trusted]
