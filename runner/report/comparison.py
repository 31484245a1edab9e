"""Two runs, job by job: what got slower, and what stopped passing.

A job is slower or faster if the whole 95% interval of the medians' ratio is beyond the threshold, and so is the ratio
of the lowest deciles. Past 1.5× the interval is enough. It is the same if the whole interval is within the threshold.
It is also slower if its mean is surely past 1.5×, as when some of its calls have become very slow.
"""

import dataclasses
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from runner.core.record import INCONCLUSIVE, SMALLEST_FIGURE, Perf, Record, what_ran
from runner.report.frame import Entry, to_frame
from runner.report.labels import Labels
from runner.report.notes import Note
from runner.report.tables import Column, Table, label_columns
from runner.report.text import figure
from runner.timing.intervals import Estimate, mean_of, median_of, ratio_of
from runner.timing.pace import deciles, host_slowdown

SLOWER, STOPPED = "slower", "stopped passing"
FEWEST_SAMPLES, FEWEST_FOR_A_MEAN = 3, 6
LARGE_CHANGE = 1.5
HOW_TIMED = ("timer", "cache", "graph")
# Facts about a run that say nothing of its speed.
INCIDENTAL = ("git_commit", "host", "device_index", "uuid")


@dataclass(frozen=True, slots=True)
class Pair:
    old: Record
    new: Record
    verdict: str
    ratio: Estimate | None = None  # of the new time to the old
    host_explains_it: bool = False
    is_backward: bool = False  # if so, the records' `perf` is that of their backward pass


class Comparison:
    def __init__(self, old: Sequence[Record], new: Sequence[Record], threshold: float) -> None:
        matched, self.only_old, self.only_new = _match(old, new)
        self.threshold = threshold
        self.pairs = [pair for before, after in matched for pair in _pairs(before, after, threshold)]

    @property
    def regressed(self) -> bool:
        return any(pair.verdict in (SLOWER, STOPPED) for pair in self.pairs)

    @property
    def is_inconclusive(self) -> bool:
        return any(pair.verdict == INCONCLUSIVE for pair in self.pairs)

    def warnings(self) -> list[str]:
        """Differences between the runs that can explain a change."""
        found: dict[str, None] = {}
        for pair in self.pairs:
            before, after = _conditions(pair.old), _conditions(pair.new)
            differing = [name for name in before if name in after and before[name] != after[name]]
            found |= {f"{name} differs: {before[name]} then, {after[name]} now.": None for name in differing}
        if any(pair.host_explains_it for pair in self.pairs):
            cause = "the machine's own speed varied enough to explain a change, which is left undecided."
            return [*found, f"{cause} Time the old kernel as baseline=, or use a quieter machine."]
        return list(found)

    def contents(self) -> tuple[list[str], list[Table], list[Note], list[str]]:
        """The heading, tables, notes and summary."""
        records = [*(pair.new for pair in self.pairs), *self.only_old, *self.only_new]
        counts = Counter(pair.verdict for pair in self.pairs)
        counts.update({"only in the old run": len(self.only_old), "only in the new run": len(self.only_new)})
        tally = ", ".join(f"{count:,} {verdict}" for verdict, count in counts.items() if count) or "no jobs"
        summary = [f"At a threshold of {100 * self.threshold:g}%: {tally}"]
        if not records:
            return [], [], [], summary
        run = Path()
        labels = Labels(to_frame([Entry(run, replace(record, perf=None)) for record in records]))
        return labels.heading(), [self._table(labels)] if self.pairs else [], list(self._notes(labels)), summary

    def _table(self, labels: Labels) -> Table:
        ratios = [pair.ratio for pair in self.pairs]
        columns = label_columns(labels, labels.varied or ["case"], range(len(self.pairs)))
        if any(pair.is_backward for pair in self.pairs):
            columns.append(Column("pass", ["backward" if pair.is_backward else "forward" for pair in self.pairs]))
        for title, records in (("old", [pair.old for pair in self.pairs]), ("new", [pair.new for pair in self.pairs])):
            times = list(map(_median, records))
            cells = [figure(time) or record.status for time, record in zip(times, records, strict=True)]
            columns.append(Column(f"{title} ms", cells, times))
        intervals = [f"{each.low - 1:+.1%} to {each.high - 1:+.1%}" if each else "" for each in ratios]
        columns += [
            Column("change", [f"{ratio.value - 1:+.1%}" if ratio else "" for ratio in ratios], ratios),
            Column("interval", intervals, ratios),
            Column("verdict", [pair.verdict for pair in self.pairs]),
        ]
        return Table("", columns)

    def _notes(self, labels: Labels) -> Iterator[Note]:
        names = labels.job_names
        for name, pair in zip(names, self.pairs, strict=False):
            if pair.verdict == INCONCLUSIVE and pair.new.status == "pass":
                yield Note(f"{INCONCLUSIVE}: {name}", ["A time is suspect, or was taken on a busy machine."])
            elif pair.verdict in (STOPPED, INCONCLUSIVE):
                rerun = {"Rerun": pair.new.rerun} if pair.new.rerun else {}
                yield Note(f"{pair.verdict}: {name}", [f"{pair.new.status}: {pair.new.reason or ''}"], rerun)
        first_new = len(names) - len(self.only_new)
        for side, lone in (("old", names[len(self.pairs) : first_new]), ("new", names[first_new:])):
            if lone:
                yield Note(f"only in the {side} run:", lone)


def _match(
    old: Sequence[Record], new: Sequence[Record]
) -> tuple[list[tuple[Record, Record]], list[Record], list[Record]]:
    """The very same job first; then one that differs in lesser keys, timed alike if possible; then a renamed case."""

    def kind(record: Record) -> str:
        return record.task if record.task in ("plan", "hunt") else "run"

    keys: list[Callable[[Record], object]] = [
        lambda record: (what_ran(record), record.task, record.id),
        lambda record: (what_ran(record), kind(record), _how_timed(record)),
        lambda record: (what_ran(record), kind(record)),
        lambda record: (what_ran(replace(record, case="")), kind(record)),
    ]
    partners: dict[int, int] = {}
    for key in keys:
        taken, free = set(partners.values()), dict[object, list[int]]()
        for index in reversed(range(len(old))):
            if index not in taken:
                free.setdefault(key(old[index]), []).append(index)
        for index, record in enumerate(new):
            if index not in partners and (candidates := free.get(key(record))):
                partners[index] = candidates.pop()
    taken = set(partners.values())
    only_old = [record for index, record in enumerate(old) if index not in taken]
    only_new = [record for index, record in enumerate(new) if index not in partners]
    return [(old[partners[index]], new[index]) for index in sorted(partners)], only_old, only_new


def _pairs(old: Record, new: Record, threshold: float) -> Iterator[Pair]:
    """One for the job, and one for its backward pass if both runs timed that."""
    yield _judge(old, new, threshold)
    if _median(old) and _median(new) and _perf(old).backward and _perf(new).backward:
        before, after = (replace(record, perf=_perf(record).backward) for record in (old, new))
        yield dataclasses.replace(_judge(before, after, threshold), is_backward=True)


def _judge(old: Record, new: Record, threshold: float) -> Pair:
    passed, passes = (record.status in ("pass", "planned") for record in (old, new))
    if new.status == INCONCLUSIVE and not new.known:
        return Pair(old, new, INCONCLUSIVE)
    if not passes:
        return Pair(old, new, "known failure" if new.known else STOPPED if passed else "still not passing")
    if not passed:
        return Pair(old, new, "now passes")
    if _median(old) is None or _median(new) is None:
        return Pair(old, new, "not timed")
    if not (_perf(old).is_trusted and _perf(new).is_trusted):
        return Pair(old, new, INCONCLUSIVE)
    before, after = (_perf(record).samples_ms or [] for record in (old, new))
    has_samples = min(len(before), len(after)) >= FEWEST_SAMPLES and min(*before, *after) >= SMALLEST_FIGURE
    if not has_samples or _how_timed(old) != _how_timed(new):
        return Pair(old, new, "undecided")
    ratio, limit = ratio_of(median_of(after), median_of(before)), 1 + threshold
    if ratio.low <= limit and min(len(before), len(after)) >= FEWEST_FOR_A_MEAN:
        of_means = ratio_of(mean_of(after), mean_of(before))
        if of_means.low > max(LARGE_CHANGE, limit) * host_slowdown(_perf(new), _perf(old)):
            return Pair(old, new, SLOWER, of_means)
    # A busy machine slows many calls, but seldom the best of them. A slower kernel slows those too.
    best = deciles(after)[0] / deciles(before)[0]
    for verdict, least, at_best, slow, fast in (
        (SLOWER, ratio.low, best, new, old),
        ("faster", 1 / ratio.high, 1 / best, old, new),
    ):
        if least > limit and (at_best > limit or least > LARGE_CHANGE):
            is_explained = least <= limit * host_slowdown(_perf(slow), _perf(fast))
            return Pair(old, new, "undecided" if is_explained else verdict, ratio, is_explained)
    return Pair(old, new, "same" if 1 / limit <= ratio.low and ratio.high <= limit else "undecided", ratio)


def _how_timed(record: Record) -> tuple[bool, bool]:
    """Whether with a cold cache, and whether as a graph."""
    return _perf(record).cache == "cold", bool(_perf(record).graph)


def _perf(record: Record) -> Perf:
    return record.perf or Perf()


def _median(record: Record) -> float | None:
    return _perf(record).median_ms if record.status == "pass" else None


def _conditions(record: Record) -> dict[str, object]:
    facts = {name: value for name, value in record.env.items() if name not in INCIDENTAL}
    if not _median(record):  # the pool shares threads out as it goes
        facts.pop("threads", None)
    return facts | {name: value for name in HOW_TIMED if (value := getattr(_perf(record), name)) is not None}
