"""Reads the peak rates and limits of chips from files, and the `peaks.` keys that override the rates."""

from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import cache
from typing import Annotated

from msgspec import Meta, Struct

from runner.core.chip import Chip, Limits
from runner.core.errors import UsageError, blaming
from runner.reading.files import read_yaml
from runner.reading.library import Library
from runner.reading.structs import Positive, Texts, as_struct, meaning
from runner.reading.values import dtype_name, listed, one_of, some_of
from runner.timing.roofline import RATE_NAMES, Peaks

FIGURES = ("tflops", "gb_per_s")


class ChipKeys(Struct):
    tflops: Annotated[dict[str, Positive], Meta(min_length=1), meaning("For each dtype, the dense rate")]
    gb_per_s: Annotated[Positive, meaning("The bandwidth of its memory")]
    names: Annotated[Texts, meaning("Patterns for the device's name, if that is not the chip's")] = ""
    cache_mib: Annotated[float, Meta(ge=0, le=1e12), meaning("The size of its last cache")] = 0
    unconfirmed: Annotated[
        Texts | None, meaning("Those of `tflops` and `gb_per_s` that the vendor has not published")
    ] = None
    arch: Annotated[str | None, meaning("For `chip=`, its compiler's name for it, such as `sm90` or `gfx942`")] = None
    processors: Annotated[int, Meta(ge=1), meaning("For `chip=`, its SMs, compute units or AI cores")] = 1
    limits: Annotated[Limits | None, meaning("For `chip=`, [what a launch may ask](chips.md#the-chips)")] = None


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
        chips = {name: _peaks(name, *each) for name, each in _read(library).items()}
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


@cache
def chip_named(library: Library, name: str) -> Chip:
    chips = _read(library)
    name = one_of("chip", name, tuple(chips))
    keys, origin = chips[name]
    if not (keys.arch and keys.limits):
        raise UsageError(f"{origin}: to compile for it, give its arch and limits, as conf/peaks does.")
    return Chip(name, keys.arch, keys.processors, keys.limits)


def _read(library: Library) -> dict[str, tuple[ChipKeys, str]]:
    """Gives each chip with where it stands. A user's own comes before a bundled one of its name."""
    chips: dict[str, tuple[ChipKeys, str]] = {}
    for path in sorted(library.names("peaks").values(), key=lambda path: not library.folder_of(path)):
        content = read_yaml(path)
        if not isinstance(content, dict):
            raise UsageError(f"{path} must map each chip's name to its peaks.")
        for name, entry in content.items():
            with blaming(origin := f"{path}, chip {name}"):
                chips.setdefault(str(name), (as_struct(ChipKeys, entry), origin))
    return chips


def _peaks(chip: str, keys: ChipKeys, origin: str) -> tuple[tuple[str, ...], Peaks]:
    with blaming(origin):
        rates = {name if name in RATE_NAMES else dtype_name(name): rate for name, rate in keys.tflops.items()}
        unconfirmed = some_of("figure", keys.unconfirmed, FIGURES)
    patterns = tuple(str(name).lower() for name in listed(keys.names or chip))
    return patterns, Peaks(chip, rates, keys.gb_per_s, keys.cache_mib, unconfirmed)
