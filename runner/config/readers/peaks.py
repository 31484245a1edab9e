"""Reads the peak rates of devices from files, and from the `peaks.` keys that override them."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import Any

from runner.config.readers.files import read_yaml
from runner.config.readers.library import Library
from runner.config.readers.values import dtype_name, number, one_of, positive, some_of
from runner.core.errors import UsageError, blaming, unknown
from runner.timing.roofline import FASTER_FORMATS, Peaks

KEYS = ("names", "tflops", "gb_per_s", "cache_mib", "unconfirmed")
FIGURES = ("tflops", "gb_per_s")


@dataclass(frozen=True)
class PeakBook:
    chips: tuple[tuple[tuple[str, ...], Peaks], ...] = ()  # each with the patterns for its device's name
    chosen: Peaks | None = None
    tflops: float | None = None
    gb_per_s: float | None = None

    @classmethod
    def of(cls, library: Library, keys: Mapping[str, Any]) -> "PeakBook":
        chips: dict[str, tuple[tuple[str, ...], Peaks]] = {}
        files = library.names("peaks").values()
        for path in sorted(files, key=lambda path: not library.folder_of(path)):
            content = read_yaml(path)
            if not isinstance(content, dict):
                raise UsageError(f"{path} must map each chip's name to its peaks.")
            for chip, entry in content.items():
                with blaming(f"{path}, chip {chip}"):
                    chips.setdefault(str(chip), _chip(str(chip), entry))
        chosen = None if keys["chip"] is None else chips[one_of("chip", keys["chip"], tuple(chips))][1]
        given = {name: positive(f"peaks.{name}", keys[name]) for name in FIGURES if keys[name] is not None}
        return cls(tuple(chips.values()), chosen, **given)

    def find(self, device: str | None, measured: Peaks | None) -> Peaks | None:
        """Uses `measured` if no file lists the device."""
        name = "" if " MIG " in (device or "") else (device or "").lower()  # a slice has not the card's peaks
        listed = (peaks for patterns, peaks in self.chips if name and any(fnmatchcase(name, p) for p in patterns))
        peaks = self.chosen or next(listed, measured)
        if self.tflops and self.gb_per_s:
            return Peaks("the peaks given", {"float32": self.tflops}, self.gb_per_s, peaks.cache_mib if peaks else 0)
        if peaks and self.tflops:
            return replace(peaks, tflops={"float32": self.tflops}, unconfirmed=_without("tflops", peaks))
        if peaks and self.gb_per_s:
            return replace(peaks, gb_per_s=self.gb_per_s, unconfirmed=_without("gb_per_s", peaks))
        return peaks


def _without(figure: str, peaks: Peaks) -> tuple[str, ...]:
    return tuple(name for name in peaks.unconfirmed if name != figure)


def _chip(chip: str, entry: Any) -> tuple[tuple[str, ...], Peaks]:
    if not isinstance(entry, dict) or not isinstance(entry.get("tflops"), dict) or not entry["tflops"]:
        raise UsageError("it needs tflops, as in {bfloat16: 312}, and gb_per_s.")
    for key in entry:
        if key not in KEYS:
            raise unknown("key", key, KEYS)
    rates = {
        name if name in FASTER_FORMATS.values() else dtype_name(name): positive(f"tflops.{name}", rate)
        for name, rate in entry["tflops"].items()
    }
    names = entry.get("names", chip)
    patterns = tuple(str(name).lower() for name in (names if isinstance(names, list) else [names]))
    gb_per_s, cache_mib = positive("gb_per_s", entry.get("gb_per_s")), number("cache_mib", entry.get("cache_mib", 0))
    return patterns, Peaks(chip, rates, gb_per_s, cache_mib, some_of("figure", entry.get("unconfirmed"), FIGURES))
