"""Lays the flat table out for reading: what all rows share goes into a heading."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from runner.report.text import byte_size, figure, value_text

SIDE_BY_SIDE = ("kernel", "backend", "dtype")
WIDEST_SIDE_BY_SIDE = 100  # characters, of the columns of figures
MEASURED: dict[str, tuple[str, Callable[[Any], str]]] = {
    "rel_err": ("rel_err", lambda value: f"{value:.1e}"),
    "budget_share": ("budget", lambda value: f"{value:.0%}" if value < 10 else f"{figure(value)}×"),
    "median_ms": ("ms", figure),
    "tflops": ("TFLOP/s", figure),
    "gb_per_s": ("GB/s", figure),
    "compile_ms": ("compile ms", figure),
    "tried": ("shapes tried", lambda value: f"{value:,}"),
    "speedup": ("speed-up", lambda value: f"{value:.2f}×"),
}
PLANNED: dict[str, tuple[str, Callable[[Any], str]]] = {
    "memory_bytes": ("memory", byte_size),
    "flops": ("GFLOP", lambda value: figure(value / 1e9)),
    "bytes": ("traffic", byte_size),
}


@dataclass(frozen=True)
class Table:
    title: str
    cells: pd.DataFrame  # all text
    labels: int  # how many columns, from the left, are words rather than figures


class Layout:
    def __init__(self, frame: pd.DataFrame) -> None:
        self.frame = frame
        declared = [name for name in frame.columns if name.startswith(("shape.", "options."))]
        names = ["case", "op", *declared, "dtype", "backend", "kernel", "task", "seed", "precision"]
        names += ["skip_checks", "run"]
        # Compared in full, since long lists are shown cut short.
        self._exact = frame[names].map(lambda value: "" if value in (None, []) else str(value))
        self._text = frame[names].map(lambda value: "" if value == [] else value_text(value))
        self.shared = [name for name in names if self._exact[name].nunique() == 1]
        varied = [name for name in names if name not in self.shared and name != "op"]
        self.labels = [name for name in varied if self._tells_rows_apart(name, varied)]

    def _tells_rows_apart(self, name: str, varied: list[str]) -> bool:
        """A case's name stands for its shape, unless the shape was swept."""
        if name.startswith("shape."):
            return bool(self._exact.groupby("case")[name].nunique().max() > 1)
        if name == "run":
            return bool(self._exact[[other for other in varied if other != "run"] or ["case"]].duplicated().any())
        return name != "skip_checks" or self._exact[name][self._exact[name] != ""].nunique() > 1

    def heading(self) -> list[str]:
        first = self._text.iloc[0]
        unremarkable = {"task": "all", "seed": "0", "run": first["run"], "shape.layout": "HND"}
        shown = [name for name in self.shared if first[name] not in ("", unremarkable.get(name))]
        fields = [name for name in shown if name.startswith("shape.") and first[name] != "false"]
        what = [f"{name}={first[name]}" for name in shown if not name.startswith("shape.") and name != "skip_checks"]
        devices = self.frame[["backend", "device"]].dropna().drop_duplicates().itertuples(index=False)
        baselines = ", ".join(self.frame["baseline"].dropna().unique())
        lines = [
            " ".join(what),
            " ".join(f"{_title(name)}={first[name]}" for name in fields),
            "; ".join(f"{backend}: {device}" for backend, device in devices),
            f"speed-up over {baselines}" if baselines else "",
        ]
        return [line for line in lines if line]

    @cached_property
    def job_names(self) -> list[str]:
        """What sets each job apart from the others."""
        return self._names(self.labels or ["case"])

    def _names(self, columns: list[str]) -> list[str]:
        prefixes = ["" if name in ("case", *SIDE_BY_SIDE) else f"{_title(name)}=" for name in columns]
        return [
            " ".join(prefix + value for prefix, value in zip(prefixes, values, strict=True) if value)
            for values in self._text[columns].itertuples(index=False)
        ]

    def _width(self, columns: list[str]) -> int:
        return sum(max(len(name), 8) + 4 for name in set(self._names(columns)))

    def jobs(self) -> Table:
        cells = self._text[self.labels].set_axis([_title(name) for name in self.labels], axis=1)
        cells.insert(len(self.labels), "status", self._statuses(), allow_duplicates=True)
        measured = self.frame[list(MEASURED)].notna().any(axis=None)
        planned = (self.frame["status"] == "planned").any() or (
            not measured and (self.frame["status"] == "unavailable").all()
        )
        for name, (title, show) in (MEASURED | (PLANNED if planned else {})).items():
            if self.frame[name].notna().any():
                column = ["" if value is None else show(value) for value in self.frame[name]]
                cells.insert(len(cells.columns), title, column, allow_duplicates=True)
        return Table("", cells, len(self.labels) + 1)

    def side_by_side(self) -> Table | None:
        """Kernels, backends and dtypes as columns, where the same shape ran with several."""
        options = [name for name in self.labels if name.startswith("options.")]
        rows = [name for name in self.labels if name not in (*SIDE_BY_SIDE, *options)]
        metric = next((name for name in ("median_ms", "rel_err") if self.frame[name].notna().any()), None)
        swept = [name for name in SIDE_BY_SIDE if name in self.labels and self._varies(name, rows)]
        # A kernel that differs only because each backend has its own default is no axis of its own.
        if "kernel" in swept and not self._varies("kernel", [*rows, "backend"]):
            swept.remove("kernel")
        while len(swept + options) > 1 and swept and self._width(swept + options) > WIDEST_SIDE_BY_SIDE:
            rows += options or [swept.pop()]
            options = []
        if not swept or not metric:
            return None
        title, show = MEASURED[metric]
        passed = (self.frame["status"] == "pass") & self.frame[metric].notna()
        long = pd.DataFrame(
            {
                "row": self._exact.groupby(rows, sort=False).ngroup() if rows else 0,
                "column": self._names(swept + options),
                "cell": [
                    show(value) if ok else status
                    for value, ok, status in zip(self.frame[metric], passed, self._statuses(), strict=True)
                ],
            }
        )
        wide = long.drop_duplicates(["row", "column"], keep="last").pivot(index="row", columns="column", values="cell")
        wide = wide[long["column"].unique()].fillna("")
        labels = self._text[rows][~long["row"].duplicated()].set_axis([_title(name) for name in rows], axis=1)
        cells = pd.concat([labels.reset_index(drop=True), wide.reset_index(drop=True)], axis=1)
        return Table(f"{'Median ms' if title == 'ms' else title} by {' and '.join(swept)}", cells, len(rows))

    def _varies(self, name: str, within: list[str]) -> bool:
        return bool(self._exact.groupby(within)[name].nunique().max() > 1) if within else True

    def _statuses(self) -> list[str]:
        columns = self.frame[["status", "known", "skip_checks"]].itertuples(index=False)
        return [
            f"{status} (known)" if known else f"pass ({len(waived)} waived)" if waived and status == "pass" else status
            for status, known, waived in columns
        ]


def _title(name: str) -> str:
    return name.partition(".")[2] or name
