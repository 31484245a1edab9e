"""Tables as columns of text, and the one that has a row for each job."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any

import pandas as pd

from runner.core.errors import counted
from runner.report.frame import RESOURCES
from runner.report.labels import Labels, title_of
from runner.report.text import METRICS, percent, times

MEASURED = (
    *("rel_err", "budget_share", "median_ms", "first_call_ms", "compile_ms", "tflops", "gb_per_s", "intensity"),
    *("bound_share", "peak_memory_bytes", "tried", "speedup"),
    *("backward_ms", "backward_tflops", "backward_gb_per_s", "backward_speedup"),
    *RESOURCES,
)
DRIFT, MOST_SHAPE_COLUMNS = 0.2, 6
PLANNED = ("memory_bytes", "flops", "bytes", "floor_ms")
# Columns that are dropped, in this order, when a table is too wide for a terminal.
DROPPED_FIRST = ("FLOP/B", "peak memory", "first ms", "backward GB/s", "budget", "backward TFLOP/s", "of bound")


@dataclass(frozen=True)
class Column:
    title: str
    cells: Sequence[str]
    values: Sequence[Any] | None = None  # for a column of figures, what lies behind each cell
    jobs: Sequence[int | None] | None = None  # for one whose cells show how jobs ended, the row of each in the frame
    data: Sequence[Any] | None = None  # the cells in full, for CSV and JSON


@dataclass(frozen=True)
class Table:
    title: str
    columns: Sequence[Column]

    def within(self, width: int) -> "Table":
        """Drops the optional columns that would make the table wider."""
        columns = list(self.columns)
        for title in DROPPED_FIRST:
            if sum(max(len(each.title), *map(len, each.cells)) + 2 for each in columns) > width + 2:
                columns = [each for each in columns if each.title != title or each.values is None]
        return replace(self, columns=columns)


def label_columns(labels: Labels, fields: Sequence[str], jobs: Sequence[int] | None = None) -> list[Column]:
    def chosen(values: list[Any]) -> list[Any]:
        return values if jobs is None else [values[job] for job in jobs]

    return [Column(labels.title(name), chosen(labels.text(name)), data=chosen(labels.values(name))) for name in fields]


def shapes_table(frame: pd.DataFrame, labels: Labels) -> Table | None:
    """The fields that neither the heading nor the rows show, as each case's name stands for them."""
    if not labels.implied or _implied_are_columns(frame, labels):
        return None
    fields: list[str] = [name for name in ("model", "tp", "ep", "case") if name in labels.varied]
    firsts = list(labels.groups(fields).drop_duplicates().index)
    names = [name for name in labels.fields if name.startswith("shape.") and name in (*labels.implied, *labels.varied)]
    shapes = _shape_cells(labels, names, swept=False)
    fields += [] if frame["case"].equals(frame["op"]) else ["op"]
    return Table("Shapes", [*label_columns(labels, fields, firsts), Column("shape", [shapes[job] for job in firsts])])


def _shape_cells(labels: Labels, names: Sequence[str], swept: bool) -> list[str]:
    """Shows, for each job, either those of these fields that differ among the jobs of its case, or the others."""
    cases, texts = labels.groups(["model", "tp", "ep", "case"]), []
    for name in names:
        values = pd.Series(labels.text(name))
        is_shown = ((values.groupby(cases).transform("nunique") > 1) == swept) & ~values.isin(["", "false"])
        texts.append((f"{title_of(name)}=" + values).where(is_shown, ""))
    return [" ".join(filter(None, row)) for row in zip(*texts, strict=True)] or [""] * len(cases)


def _implied_are_columns(frame: pd.DataFrame, labels: Labels) -> bool:
    return frame["op"].nunique() == 1 and len(labels.implied) <= MOST_SHAPE_COLUMNS


def _naming_columns(frame: pd.DataFrame, labels: Labels) -> list[Column]:
    shown = {*labels.varied, *(labels.implied if _implied_are_columns(frame, labels) else ())}
    fields = [name for name in labels.fields if name in shown]
    shape = [name for name in fields if name.startswith("shape.")]
    if len(shape) <= MOST_SHAPE_COLUMNS or frame["op"].nunique() == 1:
        return label_columns(labels, fields)
    # Each op has fields of its own, so most cells would be empty. The table of shapes has those that a case fixes.
    cells = _shape_cells(labels, shape, swept=True)
    before, after = fields[: fields.index(shape[0])], fields[fields.index(shape[-1]) + 1 :]
    return [*label_columns(labels, before), Column("shape", cells), *label_columns(labels, after)]


def statuses(frame: pd.DataFrame) -> list[str]:
    def text(
        status: str, known: bool, waived: list[str], severity: str | None, untried: list[str] | None, *rtol: object
    ) -> str:
        remarks = ["known"] if known else []
        remarks += ["edge tolerated" if status == "pass" else "edge"] if severity == "edge" else []
        if status == "pass":
            remarks += [f"{len(waived)} waived"] if waived else []
            remarks += [f"{counted(len(untried), 'kind')} of shape not reached"] if untried else []
            remarks += ["rtol"] if any(rtol) else []
        return f"{status} ({', '.join(remarks)})" if remarks else status

    rtol = [name for name in frame.columns if name.startswith("settings.rtol")]
    return [text(*row) for row in frame[["status", "known", "skip_checks", "severity", "untried", *rtol]].to_numpy()]


def jobs_table(frame: pd.DataFrame, labels: Labels) -> Table:
    columns = _naming_columns(frame, labels)
    if frame["calls"].notna().any():
        columns.append(Column("calls", [f"{each:,}" if each else "" for each in frame["calls"]], list(frame["calls"])))
    columns.append(Column("status", statuses(frame), jobs=range(len(frame))))
    planned = (frame["status"] == "planned").any() or (frame["status"] == "unavailable").all()
    for name in MEASURED + PLANNED if planned else MEASURED:
        if name == "speedup" and _baseline_has_drifted(frame, labels):
            columns += _figure_columns(frame, "baseline_ms")
        if frame[name].notna().any():
            columns += _figure_columns(frame, name)
    return Table("", columns)


def _baseline_has_drifted(frame: pd.DataFrame, labels: Labels) -> bool:
    """Whether a speed-up would seem to contradict the baseline's own row, which was timed at another moment."""
    groups = labels.groups([name for name in labels.varied if name != "kernel" and not name.startswith("options.")])
    rows = list(zip(groups, frame[["kernel", "baseline", "median_ms", "baseline_ms"]].to_numpy(), strict=True))
    own = {group: ms for group, (kernel, baseline, ms, _) in rows if kernel == baseline and ms}
    return any(abs(beside / own[group] - 1) > DRIFT for group, (*_, beside) in rows if beside and group in own)


def _figure_columns(frame: pd.DataFrame, name: str) -> list[Column]:
    def rows(*names: str) -> Any:
        return frame[[name, *names]].itertuples(index=False)

    title, show, _ = METRICS[name]
    if name == "bound_share":
        cells = ["" if share is None else f"{percent(share)} {bound}" for share, bound in rows("bound")]
    elif name == "speedup":
        cells = [
            "" if value is None else times(value) + (f" ±{_half_width(_spread(value, low, high))}" if low else "")
            for value, low, high in rows("speedup_low", "speedup_high")
        ]
    else:
        cells = ["" if value is None else show(value) for value in frame[name]]
    columns = [Column(title, cells, list(frame[name]))]
    if name == "median_ms" and frame["low_ms"].notna().any():
        spreads = [_spread(*row) if all(row) else None for row in rows("low_ms", "high_ms")]
        cells = [
            "" if spread is None else f"{doubt} {_half_width(spread)}".strip()
            for spread, doubt in zip(spreads, doubts(frame), strict=True)
        ]
        columns.append(Column("±", cells, spreads))
    return columns


def doubts(frame: pd.DataFrame) -> list[str]:
    """A word for each timing that may be wrong."""
    names = ["suspect", "busy", "launch_bound", "throttled", "noisy"]
    rows = zip(*(frame[name] for name in names), strict=True)
    return [next(compress(names, row), "").replace("_", "-") for row in rows]


def _half_width(spread: float) -> str:
    return percent(spread) if spread < 1 else ">99%"


def _spread(value: float, low: float, high: float) -> float:
    return (high - low) / 2 / value
