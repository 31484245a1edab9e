"""What follows the tables: each job that did not simply pass, with its reason."""

import itertools
import re
import shlex
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from runner.core.checks import FAMILY_OF, TABLE, Calls
from runner.core.errors import counted
from runner.core.record import FAILED, INCONCLUSIVE, NOT_RUN, RED, Accuracy, Hunt, Record
from runner.report.frame import Entry, resources_of
from runner.report.text import byte_size, resources_text, runs_of, shape_text, value_text

MOST_NAMED = 3
MOST_PLANS = 4
TRIALS = {"passed": "passed", "failed": "failed", "declined": "declined", "skipped": "skipped as too big or slow"}
FALLBACK_BACKEND = "cpu"
BEYOND_A_HUNT = {check.name for check in TABLE if not check.is_in_hunts or check.calls is Calls.TIMED}
BEYOND_A_HUNT |= {"sanitizer", "adapted_copy"}
# Cut as text, because a stored command may not be one that a shell can split.
TIMING_KEY = r"(?:task|baseline|min_speedup|build|sanitize|perf\.\w+)="
NOT_FOR_A_HUNT = re.compile(rf" (?:{TIMING_KEY}\S*|'{TIMING_KEY}(?:[^']|'\"'\"')*')")


@dataclass
class Note:
    title: str
    lines: list[str] = field(default_factory=list)
    commands: dict[str, str] = field(default_factory=dict)  # each under what it is for
    job: int | None = None  # the row of the job whose failure it describes


def notes(jobs: Sequence[Entry], names: Sequence[str]) -> Iterator[Note]:
    groups: dict[tuple[str, str], list[int]] = {}
    for row, entry in enumerate(jobs):
        record = entry.record
        if record.hunt:
            yield from _hunt_notes(entry, record.hunt, row, names[row])
        elif record.status in RED:
            yield _failure(entry, row, names[row])
        elif record.status in NOT_RUN:
            groups.setdefault((record.status, record.reason or ""), []).append(row)
        elif record.status == "planned" and len(jobs) <= MOST_PLANS and not _is_in_the_table(record, len(jobs)):
            yield Note(f"planned: {names[row]}", _launch_lines(record) or _tensor_lines(record))
        for title, text in _remarks(record):
            groups.setdefault((title, text), []).append(row)

    nothing_ran = all(record.status in NOT_RUN for _, record in jobs)
    for (title, text), rows in groups.items():
        which = "; ".join(names[row] for row in rows[:MOST_NAMED])
        if len(rows) == len(jobs) > 1:
            which = f"all {len(rows)} jobs"
        elif len(rows) > MOST_NAMED:
            which += f" and {len(rows) - MOST_NAMED} more"
        note = Note(f"{title}: {which}", [text])
        if title == "unavailable" and nothing_ran:
            record = jobs[rows[0]][1]
            if len(rows) == 1:
                note.lines += ["The plan for this job:", *_tensor_lines(record)]
            note.commands = _command_that_works(record)
        yield note


def status_text(record: Record) -> str:
    return f"{record.status} (known)" if record.known else record.status


def summary(records: Sequence[Record]) -> str:
    counts = Counter(map(status_text, records))
    jobs = counted(len(records), "job")
    return ": ".join(filter(None, [jobs, ", ".join(f"{count:,} {status}" for status, count in counts.items())]))


def _failure(entry: Entry, row: int, label: str) -> Note:
    record = entry.record
    note = Note(f"{status_text(record)}: {label}", [record.reason or ""], job=row)
    accuracy = record.accuracy or Accuracy()
    if others := [check for check in accuracy.failed_checks if f"Failed {check}:" not in note.lines[0]]:
        findings = {finding.check: finding for finding in accuracy.failures}
        families = {FAMILY_OF.get(check) for check in accuracy.failed_checks if check not in others}
        # A check of another family is another fault, and gets its own line.
        for check in list(others):
            if check in findings and FAMILY_OF.get(check) not in families:
                families.add(FAMILY_OF.get(check))
                parts = [f"Failed {check}: {findings[check].what}", *findings[check].patterns]
                note.lines.append("; ".join(parts) + ".")
                others.remove(check)
        if others:
            note.lines.append(f"Also failed: {', '.join(others)}.")
    if record.known:
        note.lines.append(f"Known: {record.known_reason}")
    if record.log and record.status not in ("fail", INCONCLUSIVE):
        note.lines.append(f"Log: {entry.folder / record.log}")
    if record.rerun:
        note.commands = {"Rerun": record.rerun} | _command_that_shrinks(record, record.rerun)
    return note


def _command_that_shrinks(record: Record, rerun: str) -> dict[str, str]:
    """A hunt starts at the declared case, and so shrinks its failure first."""
    is_wrong = record.status == "fail" and set(record.failed_checks) - BEYOND_A_HUNT
    broke = record.status in FAILED and ", in the kernel, " in (record.reason or "")
    if record.known or not (is_wrong or broke) or " backend=" not in rerun:
        return {}
    return {"Shrink": f"{NOT_FOR_A_HUNT.sub('', rerun)} task=hunt hunt.failures=1"}


def _hunt_notes(entry: Entry, hunt: Hunt, row: int, label: str) -> Iterator[Note]:
    folder, record = entry.folder, entry.record
    counts = [f"{count:,} {words}" for kind, words in TRIALS.items() if (count := getattr(hunt, kind)) is not None]
    tried = f"Tried {hunt.tried or 0:,} shapes"
    note = Note(f"hunt: {label}", [f"{tried}: {', '.join(counts)}." if counts else f"{tried}."])
    if hunt.compiled:
        note.lines.append(
            f"Of those that passed, {hunt.compiled:,} were only compiled for the {record.chip}, and not run."
        )
    if hunt.waived:
        note.lines.append(f"Left out once they had failed at the declared case: {', '.join(hunt.waived)}.")
    if record.status in NOT_RUN:
        note.lines.append(record.reason or "")
    elif record.status == INCONCLUSIVE:
        note.title, note.job = f"{status_text(record)}: {label}", row
        note.lines.append(record.reason or "")
    elif not hunt.failures:
        note.lines.append("Nothing broke. It passed at:")
        note.lines += [f"{name}: {runs_of(values)}" for name, values in hunt.covered.items()]
        note.lines += [f"Not reached, for lack of time or memory: {'; '.join(hunt.untried)}."] if hunt.untried else []
    note.lines += [f"Refused {refusal}." for refusal in hunt.refusals]
    if record.known:
        note.lines.append(f"Known: {record.known_reason}")
    yield note
    for failure in hunt.failures:
        boundary = f"The kernel {failure.boundary.removeprefix('the kernel ')}."
        lines = [boundary, f"Smallest: {shape_text(failure.smallest or {})}", failure.reason or record.reason or ""]
        if failure.case_file:
            lines.append(f"Case file: {folder / failure.case_file}")
        rerun = failure.rerun or record.rerun
        commands = {"Rerun": rerun} if rerun else {}
        if failure.repro:
            commands = {"Repro": shlex.join(["python", str(folder / failure.repro)])}
        yield Note(f"{failure.status or record.status}: {label}", lines, commands, row)


def _remarks(record: Record) -> Iterator[tuple[str, str]]:
    if record.kernel_precision:
        yield "lower precision", f"The kernel declares {', '.join(record.kernel_precision)}."
    if record.known_but_passed:
        yield "known failure now passes", f"Take it off the list: {record.known_but_passed}"
    for warning in record.warnings:
        yield "note", warning
    if record.skip_checks and record.status not in NOT_RUN:
        yield "checks waived", ", ".join(record.skip_checks)
    if rtol := [f"{key}={value_text(share)}" for key, share in record.settings.items() if key.startswith("rtol")]:
        yield "budget widened", " ".join(rtol)
    if record.status == "pass" and record.accuracy and record.accuracy.variation:
        yield "not bitwise repeatable", "Results differ from call to call, within the budget."


def _is_in_the_table(record: Record, jobs: int) -> bool:
    """Among several jobs, one with a single launch has no more to say than its row does."""
    return jobs > 1 and record.plan is not None and len(record.plan.launches or ()) == 1


def _launch_lines(record: Record) -> list[str]:
    launches = record.plan.launches or [] if record.plan else []
    lines = []
    for name, group in itertools.groupby(launches, lambda launch: launch.name):
        own = list(group)
        fitting = [launch for launch in own if launch.fits]
        grids = " or ".join(dict.fromkeys(value_text(launch.grid) for launch in fitting[:MOST_NAMED]))
        configs = f"{len(fitting)} of {len(own)} configs fit, with up to " if len(own) > 1 else ""
        lines.append(f"{name}, grid {grids}: {configs}{resources_text(*resources_of(fitting)) or 'no figures'}")
    return lines


def _tensor_lines(record: Record) -> list[str]:
    tensors = record.plan.tensors if record.plan else {}
    return [f"{name} {tensor.shape} {tensor.dtype}, {byte_size(tensor.bytes)}" for name, tensor in tensors.items()]


def _command_that_works(record: Record) -> dict[str, str]:
    """The same case, with the built-in kernel of the backend that every machine has."""
    case, found, _ = (record.rerun or "").partition(f" backend={record.backend} ")
    return {"This works here": f"{case} backend={FALLBACK_BACKEND}"} if found else {}
