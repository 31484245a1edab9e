"""What tells a report's jobs apart, and what they all share."""

import sys
from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from typing import Any
from zlib import crc32

import pandas as pd

from runner.report.frame import DECLARED
from runner.report.text import value_text

BEFORE_DECLARED = ("model", "tp", "ep", "case", "op")
AFTER_DECLARED = ("dtype", "backend", "device", "kernel", "task", "seed", "precision")
SHOWN_WITHOUT_NAME = ("model", "case", "kernel", "backend", "dtype", "device", "run", "settings.chip")
# Shown only if the jobs could not be told apart otherwise.
TIE_BREAKERS = ("run", "baseline", "skip_checks", "id")
DEFAULTS = {"task": "all", "seed": "0", "shape.layout": "HND"}


class Labels:
    def __init__(self, frame: pd.DataFrame) -> None:
        self._frame = frame
        declared = [name for name in frame.columns if name.startswith(DECLARED)]
        usual = [*BEFORE_DECLARED, *declared, *AFTER_DECLARED]
        self.fields = [*usual, *TIE_BREAKERS, "host"]
        # Compared in full, since long lists are shown cut short.
        self._exact = frame[self.fields].map(
            lambda value: "" if value is None or value == [] else sys.intern(str(value))
        )
        self._texts: dict[str, list[str]] = {}
        self._shared = [name for name in usual if self._exact[name].nunique() == 1]
        self.varied = [name for name in usual if name not in self._shared and self._is_label(name)]
        for name in TIE_BREAKERS:
            if self.varies(name, self.varied):
                self.varied.append(name)
        self.implied = [name for name in declared if name not in (*self._shared, *self.varied)]
        self._titles = Counter(map(title_of, self.fields))

    def _is_label(self, name: str) -> bool:
        """A case and a model stand for a shape, unless that was swept. So does a backend for its device."""
        if name.startswith("shape.") or name == "op":
            return self.varies(name, ["case", "model", "tp", "ep"])
        if name == "device":
            return bool(self._exact[self._exact[name] != ""].groupby("backend")[name].nunique().max() > 1)
        return True

    def varies(self, name: str, within: Sequence[str]) -> bool:
        """Among jobs that agree in the fields `within`."""
        return bool(self.groups([*within, name]).max() > self.groups(within).max())

    def groups(self, fields: Sequence[str]) -> "pd.Series[int]":
        """Numbers each job's combination of these fields, in order of appearance."""
        if not fields:
            return pd.Series(0, index=self._exact.index)
        return self._exact.groupby(list(fields), sort=False).ngroup()

    def text(self, name: str) -> list[str]:
        if name not in self._texts:
            texts, exact = ["" if value == [] else value_text(value) for value in self._frame[name]], self._exact[name]
            if len(set(texts)) < exact.nunique():  # lists that begin alike
                marks = [f"#{crc32(full.encode()):08x}" for full in exact]
                texts = [text + mark if "..." in text else text for text, mark in zip(texts, marks, strict=True)]
            self._texts[name] = texts
        return self._texts[name]

    def values(self, name: str) -> list[Any]:
        return list(self._frame[name])

    def title(self, name: str) -> str:
        """An option may have the name of a field."""
        return name if self._titles[title_of(name)] > 1 and name.startswith("options.") else title_of(name)

    def names(self, fields: Sequence[str]) -> list[str]:
        prefixes = ["" if name in SHOWN_WITHOUT_NAME else f"{self.title(name)}=" for name in fields]
        rows = zip(*map(self.text, fields), strict=True) if fields else [()] * len(self._frame)
        return [" ".join(prefix + value for prefix, value in zip(prefixes, row, strict=True) if value) for row in rows]

    @cached_property
    def job_names(self) -> list[str]:
        return self.names(self.varied or ["case"])

    def heading(self) -> list[str]:
        quiet = ("device", "settings.hunt", "settings.perf.seconds")
        first = {name: self.text(name)[0] for name in self._shared if not name.startswith(quiet)}
        shown = {name: text for name, text in first.items() if text not in ("", DEFAULTS.get(name))}
        devices = self._frame[["backend", "device"]].dropna().drop_duplicates().itertuples(index=False)
        baselines = ", ".join(self._frame["baseline"][self._frame["speedup"].notna()].unique())
        shape = {name: text for name, text in shown.items() if name.startswith("shape.")}
        lines = [
            " ".join(f"{name.removeprefix('settings.')}={text}" for name, text in shown.items() if name not in shape),
            " ".join(f"{title_of(name)}={text}" for name, text in shape.items() if text != "false"),
            "; ".join(f"{backend}: {device}" for backend, device in devices),
            f"speed-up over {baselines}" if baselines else "",
        ]
        return [line for line in lines if line]


def title_of(name: str) -> str:
    return name.partition(".")[2] or name
