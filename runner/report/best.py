"""For each shape, the fastest kernel and options among those that were right."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from statistics import geometric_mean, median
from typing import Any

from runner.core.errors import counted
from runner.core.job import REVISION
from runner.core.record import FAILED, Perf, Record
from runner.report.tables import Column, Table
from runner.report.text import figure, percent, shape_text, value_text

# Two jobs are timed at different moments, so a gap this small means nothing even where their intervals are tight.
NEAR = 0.02


@dataclass
class Choice:
    """One kernel with one set of options, at one shape. It may have run with several seeds, or in several runs."""

    record: Record
    timings: list[Perf] = field(default_factory=list)
    was_wrong: bool = False
    was_busy: bool = False  # whether a time was left out, as it was taken on a busy machine

    @property
    def name(self) -> str:
        options = [f"{name}={value_text(value)}" for name, value in sorted(self.record.options.items())]
        return " ".join([self.record.kernel, *options, *(f"precision={each}" for each in self.record.precision)])

    @property
    def ms(self) -> float:
        return median(map(_total_ms, self.timings))

    def ties_with(self, fastest: "Choice") -> bool:
        low = min(_total_ms(each, 0) for each in self.timings)
        return self.ms <= fastest.ms * (1 + NEAR) or low <= max(_total_ms(each, 1) for each in fastest.timings)

    def data(self) -> dict[str, Any]:
        record = self.record
        found = {"kernel": record.kernel, "options": record.options}
        found |= {"precision": record.precision} if record.precision else {}
        return found | {"median_ms": median(each.median_ms or 0 for each in self.timings)}


@dataclass
class Ranking:
    record: Record  # any of this shape's
    choices: dict[str, Choice] = field(default_factory=dict)

    @property
    def place(self) -> str:
        record = self.record
        return " ".join([record.op, record.dtype, record.backend, *(["grad=true"] if record.grad else [])])

    def right(self) -> dict[str, Choice]:
        """The fastest first."""
        timed = {key: each for key, each in self.choices.items() if each.timings and not each.was_wrong}
        return dict(sorted(timed.items(), key=lambda item: item[1].ms))


class Best:
    def __init__(self, records: Sequence[Record]) -> None:
        rankings: dict[str, Ranking] = {}
        devices = {record.backend: record.env["device"] for record in records if record.env.get("device")}
        for record in (each for each in records if each.task != "plan" and not each.kernel.startswith(REVISION)):
            # Times on another device, or with another kind of cache, cannot be ranked with these.
            device = record.env.get("device") or devices.get(record.backend)
            how = [record.settings.get(f"perf.{name}") for name in ("cache", "graph", "timer")]
            shape = _key(record.op, record.shape, record.dtype, record.backend, device, record.grad, how)
            choices = rankings.setdefault(shape, Ranking(record)).choices
            choice = choices.setdefault(_key(record.kernel, record.options, record.precision), Choice(record))
            choice.was_wrong |= record.status in FAILED and not record.is_right
            if record.is_right and record.perf and record.perf.median_ms:
                passes = [record.perf, record.perf.backward or record.perf]
                choice.was_busy |= any(each.busy for each in passes)
                if all(each.is_trusted for each in passes):
                    choice.timings.append(record.perf)
        self._ranked = [(each, each.right()) for each in rankings.values()]

    def data(self) -> Iterator[dict[str, Any]]:
        for ranking, right in (each for each in self._ranked if each[1]):
            record, (fastest, *others) = ranking.record, right.values()
            where: dict[str, Any] = {
                "op": record.op,
                "shape": record.shape,
                "dtype": record.dtype,
                "backend": record.backend,
            }
            where |= {"device": fastest.record.env.get("device"), "grad": record.grad}
            yield where | fastest.data() | {"ties": [each.data() for each in others if each.ties_with(fastest)]}

    def table(self) -> Table:
        rows, places = [], {ranking.place for ranking, _ in self._ranked}
        for ranking, right in self._ranked:
            choices, shape = list(right.values()), shape_text(ranking.record.shape)
            ties = [each.name for each in choices if each.ties_with(choices[0])]
            behind = next((each for each in choices if each.name not in ties), None)
            rows.append(
                (
                    f"{ranking.place} {shape}" if len(places) > 1 else shape,
                    f"a tie: {', '.join(ties)}" if ties[1:] else ties[0] if ties else "none was right and timed",
                    figure(choices[0].ms) if choices else "",
                    f"{behind.name}, +{percent(behind.ms / choices[0].ms - 1)}" if behind else "",
                )
            )
        titles = ("shape", "best", "ms", "next")
        columns = [Column(title, [row[place] for row in rows]) for place, title in enumerate(titles)]
        return Table("Best for each shape", columns)

    def left_out(self) -> list[str]:
        """Says which choices could not be ranked, though one of them may be the fastest."""
        choices = (choice for ranking, _ in self._ranked for choice in ranking.choices.values())
        busy = Counter(each.name for each in choices if each.was_busy and not each.timings and not each.was_wrong)
        return [
            f"Left out, as it was timed on a busy machine: {name}, at {counted(count, 'shape')}."
            for name, count in busy.items()
        ]

    def single_choices(self) -> Iterator[str]:
        """Says, for each op, dtype and backend, what it costs to use one choice at every shape."""
        groups: dict[str, list[dict[str, Choice]]] = {}
        for ranking, right in (each for each in self._ranked if each[1]):
            groups.setdefault(ranking.place, []).append(right)
        for place, shapes in groups.items():
            losses = {
                key: [right[key].ms / next(iter(right.values())).ms for right in shapes]
                for key in shapes[0]
                if all(key in right for right in shapes)
            }
            if not losses:
                yield f"{place}: no single choice was right and timed at all {counted(len(shapes), 'shape')}."
                continue
            key = min(losses, key=lambda key: geometric_mean(losses[key]))
            mean, worst = (f"{each - 1:.1%}" for each in (geometric_mean(losses[key]), max(losses[key])))
            yield (
                f"{place}: the best single choice is {shapes[0][key].name}. Over {counted(len(shapes), 'shape')} it "
                f"would lose {mean} (geometric mean), and {worst} at worst."
            )


def _key(*parts: object) -> str:
    return json.dumps(parts, sort_keys=True)


def _total_ms(perf: Perf, end: int | None = None) -> float:
    """Adds the times of both passes. `end` chooses an end of the interval."""
    own = perf.interval_ms[end] if end is not None and perf.interval_ms else perf.median_ms or 0.0
    return own + (_total_ms(perf.backward, end) if perf.backward else 0.0)
