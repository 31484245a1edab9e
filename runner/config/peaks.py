"""Reads the peak rates of devices from files, and from the `peaks.` keys that override them."""

from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import Annotated, Any

from msgspec import Meta, Struct

from runner.core.errors import UsageError, blaming
from runner.reading.files import read_yaml
from runner.reading.library import Library
from runner.reading.structs import Positive, Texts, as_struct, meaning
from runner.reading.values import dtype_name, listed, one_of, some_of
from runner.timing.roofline import FASTER_FORMATS, Peaks

FIGURES = ("tflops", "gb_per_s")


class ChipKeys(Struct):
    tflops: Annotated[dict[str, Positive], Meta(min_length=1), meaning("For each dtype, the dense rate")]
    gb_per_s: Annotated[Positive, meaning("The bandwidth of its memory")]
    names: Annotated[Texts, meaning("Patterns for the device's name, if that is not the chip's")] = ""
    cache_mib: Annotated[float, Meta(ge=0, le=1e12), meaning("The size of its last cache")] = 0
    unconfirmed: Annotated[
        Texts | None, meaning("Those of `tflops` and `gb_per_s` that the vendor has not published")
    ] = None


@dataclass(frozen=True)
class PeakBook:
    chips: tuple[tuple[tuple[str, ...], Peaks], ...] = ()  # each with the patterns for its device's name
    chosen: Peaks | None = None
    tflops: float | None = None
    gb_per_s: float | None = None

    @classmethod
    def of(
        cls, library: Library, chip: str | None = None, tflops: float | None = None, gb_per_s: float | None = None
    ) -> "PeakBook":
        chips: dict[str, tuple[tuple[str, ...], Peaks]] = {}
        files = library.names("peaks").values()
        for path in sorted(files, key=lambda path: not library.folder_of(path)):
            content = read_yaml(path)
            if not isinstance(content, dict):
                raise UsageError(f"{path} must map each chip's name to its peaks.")
            for name, entry in content.items():
                with blaming(f"{path}, chip {name}"):
                    chips.setdefault(str(name), _chip(str(name), entry))
        chosen = None if chip is None else chips[one_of("chip", chip, tuple(chips))][1]
        return cls(tuple(chips.values()), chosen, tflops, gb_per_s)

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


def _chip(chip: str, content: Any) -> tuple[tuple[str, ...], Peaks]:
    keys = as_struct(ChipKeys, content)
    rates = {name if name in FASTER_FORMATS.values() else dtype_name(name): rate for name, rate in keys.tflops.items()}
    patterns = tuple(str(name).lower() for name in listed(keys.names or chip))
    return patterns, Peaks(chip, rates, keys.gb_per_s, keys.cache_mib, some_of("figure", keys.unconfirmed, FIGURES))
