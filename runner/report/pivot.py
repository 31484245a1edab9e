"""One figure, with jobs set side by side. A cell is always one job: nothing is averaged."""

import logging
from collections.abc import Sequence

import pandas as pd

from runner.report.frame import RESOURCES
from runner.report.labels import Labels
from runner.report.tables import Column, Table, doubts, label_columns, statuses
from runner.report.text import METRICS, resources_text

_log = logging.getLogger(__name__)

SIDE_BY_SIDE = (
    "kernel",
    "backend",
    "settings.chip",
    "device",
    "run",
    "dtype",
    "settings.perf.cache",
    "settings.perf.graph",
    "settings.perf.timer",
)
ALL_RESOURCES = "Shared memory, registers and spills"
WIDEST = 100  # characters, of the columns of figures


def usual_pivot(frame: pd.DataFrame, labels: Labels) -> Table | None:
    """Where the same shape ran with several kernels, backends, devices or dtypes."""
    columns = _usual_columns(labels, [])
    if not columns or not (metric := _usual_metric(frame)):
        return None
    rows = _rest(labels, [], columns)
    # When each case has kernels of its own, the table would be nearly empty.
    if rows and len(set(labels.names(rows))) * len(set(labels.names(columns))) > 8 * len(frame):
        return None
    return _pivot(frame, labels, rows, columns, ALL_RESOURCES if metric == "shared_bytes" else metric)


def asked_pivot(
    frame: pd.DataFrame, labels: Labels, rows: Sequence[str], columns: Sequence[str], metric: str | None
) -> Table:
    columns = columns or _usual_columns(labels, rows)
    rest = _rest(labels, rows, columns)
    if rows and rest:
        added = ", ".join(map(labels.title, rest))
        _log.warning(f"the rows also have {added}, or jobs would share a cell. --where picks one.")
    return _pivot(frame, labels, [*rows, *rest], columns, metric or _usual_metric(frame) or "status")


def _usual_metric(frame: pd.DataFrame) -> str | None:
    return next((name for name in ("median_ms", "shared_bytes", "rel_err") if frame[name].notna().any()), None)


def _usual_columns(labels: Labels, rows: Sequence[str]) -> list[str]:
    free = [name for name in labels.varied if name not in rows]
    options = [name for name in free if name.startswith("options.")]
    shape = [*rows, *(name for name in free if name not in (*SIDE_BY_SIDE, *options))]
    swept = [name for name in SIDE_BY_SIDE if name in free and labels.varies(name, shape)]
    # A kernel that differs only because each backend has its own default is no axis of its own.
    if "kernel" in swept and not labels.varies("kernel", [*shape, "backend"]):
        swept.remove("kernel")
    options = [name for name in options if labels.varies(name, shape)]

    def width() -> int:
        return sum(max(len(name), 8) + 4 for name in set(labels.names(swept + options)))

    # Options that only some kernels take would leave holes in the rows.
    are_shared = all(all(labels.text(name)) for name in options)
    while len(swept + options) > 1 and swept and width() > WIDEST * (1 if are_shared else 2):
        swept, options = (swept, []) if options else (swept[:-1], [])
    return swept + options if swept else []


def _rest(labels: Labels, rows: Sequence[str], columns: Sequence[str]) -> list[str]:
    """The further labels that it takes to give each job its own cell. Unasked, the shape's are all shown."""
    rest: list[str] = []
    for name in (name for name in labels.varied if name not in (*rows, *columns)):
        of_shape = not rows and (name == "case" or name.startswith("shape."))
        if of_shape or labels.varies(name, [*rows, *rest, *columns]):
            rest.append(name)
    return rest


def _pivot(frame: pd.DataFrame, labels: Labels, rows: Sequence[str], columns: Sequence[str], metric: str) -> Table:
    row_of, column_of = labels.groups(rows), labels.groups(columns)
    firsts = list(row_of.drop_duplicates().index)
    grid: list[list[int | None]] = [[None] * len(firsts) for _ in range(column_of.max() + 1)]
    for job, (row, column) in enumerate(zip(row_of, column_of, strict=True)):
        grid[column][row] = job
    values, cells = _cells(frame, metric)
    exported = [
        cell if value is None else f"{cell.split()[0]} {value}" if cell.startswith(("suspect", "busy")) else value
        for value, cell in zip(values, cells, strict=True)
    ]
    title, _, caption = METRICS.get(metric, ("status", str, "Status" if metric == "status" else metric))
    names = labels.names(columns)
    heads = list(column_of.drop_duplicates().index)
    # The columns of one kernel stay together.
    levels = [labels.groups([name]) for name in columns]
    ordered = sorted(zip(heads, grid, strict=True), key=lambda column: [level[column[0]] for level in levels])
    figures = [
        Column(
            names[first] or title,
            ["" if job is None else cells[job] for job in jobs],
            [None if job is None else values[job] for job in jobs],
            jobs,
            [None if job is None else exported[job] for job in jobs],
        )
        for first, jobs in ordered
    ]
    caption = caption or title
    if columns:
        caption += " by " + " and ".join(map(labels.title, columns))
    return Table(caption, [*label_columns(labels, rows, firsts), *figures])


def _cells(frame: pd.DataFrame, metric: str) -> tuple[list[object], list[str]]:
    """A job that did not pass shows its status, never a number."""
    words = statuses(frame)
    if metric == ALL_RESOURCES:
        texts = [resources_text(*row) for row in frame[list(RESOURCES)].to_numpy()]
        is_good = frame["status"].isin(["pass", "planned"])
        cells = [
            text if ok and text else ": ".join(filter(None, [word, text]))
            for word, text, ok in zip(words, texts, is_good, strict=True)
        ]
        return [None] * len(words), cells
    if metric not in METRICS:
        return [None] * len(words), words
    good = frame["status"].isin(["pass", "planned"])
    values = [value if ok else None for value, ok in zip(frame[metric], good, strict=True)]
    is_timing = metric in ("median_ms", "tflops", "gb_per_s", "bound_share", "speedup")
    marks = doubts(frame) if is_timing else [""] * len(values)
    return values, [
        word if value is None else f"{mark} {METRICS[metric].show(value)}".strip()
        for value, word, mark in zip(values, words, marks, strict=True)
    ]
