"""The page's charts: time against each swept axis, speed-ups, and rooflines."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

from matplotlib.axes import Axes

from runner.report.contents import Report
from runner.report.html.drawing import COLOURS, FAINT, INK, MARKERS, Chart, drawing, log_ticks, short
from runner.report.text import figure, percent, times

SERIES = ("kernel", "backend", "device", "run", "dtype")
MOST_LINES, MOST_BARS, MOST_DOTS, MOST_TICKS, MOST_ROOFLINES = 120, 30, 2000, 9, 6
LONGEST_LABEL, POINTS_A_LETTER = 42, 6.6


class Charts:
    def __init__(self, report: Report) -> None:
        self._labels = report.labels
        plans = (entry.record.plan for entry in report.entries)
        self._peaks = {job: plan.peaks for job, plan in enumerate(plans) if plan and plan.peaks}
        self._frame, self._names = report.frame, report.labels.job_names
        self._jobs: list[Any] = list(report.frame.itertuples(index=False))
        self._timed = [job for job, row in enumerate(self._jobs) if (row.median_ms or 0) > 0 and not row.busy]
        options = [name for name in self._labels.varied if name.startswith("options.")]
        # A kernel has the same colour in every chart.
        self._coloured = self._fitting([*SERIES, *options], len(COLOURS))
        self._series = self._labels.names(self._coloured)
        self._colours = dict(zip(dict.fromkeys(self._series[job] for job in self._timed), COLOURS, strict=False))

    def __iter__(self) -> Iterator[Chart]:
        swept = [name for name in self._labels.varied if name.startswith(("shape.", "options."))]
        curves = [chart for name in swept if (chart := self._time_against(name))]
        yield from curves
        if not curves and len(self._timed) > 1:
            yield self._times()
        if len(backward := [job for job in self._timed if self._jobs[job].backward_ms]) > 1:
            yield self._backward_times(backward)
        if compared := [job for job in self._timed if self._has_speedup(self._jobs[job])]:
            yield self._speedups(compared)
        by_chip: dict[str, list[int]] = {}
        for job in self._timed:
            if job in self._peaks and self._jobs[job].tflops and self._jobs[job].intensity:
                by_chip.setdefault(self._peaks[job].chip, []).append(job)
        for chip, jobs in list(by_chip.items())[:MOST_ROOFLINES]:
            yield self._roofline(chip, jobs)

    @staticmethod
    def _has_speedup(row: Any) -> bool:
        return (row.speedup or 0) > 0 and row.kernel != row.baseline

    def _fitting(self, fields: Sequence[str], most: int) -> list[str]:
        """Chooses as many of the fields that vary as give at most so many combinations."""
        chosen: list[str] = []
        for name in (name for name in fields if name in self._labels.varied):
            if self._labels.groups([*chosen, name]).iloc[self._timed].nunique() <= most:
                chosen.append(name)
        return chosen

    def _colour(self, chart: Chart, job: int) -> str:
        return chart.legend.setdefault(self._series[job], (self._colours[self._series[job]], "━"))[0]

    def _time_against(self, axis: str) -> Chart | None:
        values, texts = list(self._frame[axis]), self._labels.text(axis)
        jobs = [job for job in self._timed if values[job] is not None]
        ticks = {texts[job]: values[job] for job in jobs}
        if len(ticks) < 2:
            return None
        numeric = all(type(value) in (int, float) and abs(value) < 2**63 for value in ticks.values())
        places = {text: place for place, text in enumerate(ticks)}
        if numeric:
            places = dict(sorted(ticks.items(), key=lambda tick: tick[1]))
        others = [name for name in self._labels.varied if name != axis]
        line_of = list(self._labels.groups(others))
        uncoloured = [name for name in others if name not in self._coloured]
        marked = self._labels.names(self._fitting(uncoloured, len(MARKERS)))
        markers = dict(zip(dict.fromkeys(marked[job] for job in jobs), MARKERS, strict=False))
        lines: dict[int, list[int]] = {}
        for job in sorted(jobs, key=lambda job: places[texts[job]]):
            lines.setdefault(line_of[job], []).append(job)
        shown = _spread_out(list(lines.values()), MOST_LINES)
        chart = Chart(f"Time against {self._labels.title(axis)}", _sampled(len(shown), len(lines), "curves"))
        crowded = len(shown) > 3 * len(COLOURS)
        with drawing(chart) as axes:
            for line in shown:
                line = _spread_out(line, max(MOST_TICKS, 2 * MOST_DOTS // len(shown)))
                xs, rows = [places[texts[job]] for job in line], [self._jobs[job] for job in line]
                ys = [row.median_ms for row in rows]
                style: dict[str, Any] = {"color": self._colour(chart, line[0]), "alpha": 0.4 if crowded else 1}
                size = 5 if len(line) == 1 or (len(line) < 40 and not crowded) else 0
                form = markers[marked[line[0]]] + "-"
                axes.plot(xs, ys, form, ms=size, lw=0.9 if crowded else 1.5, **style)
                if not crowded and all(row.low_ms for row in rows):
                    axes.vlines(xs, [row.low_ms for row in rows], [row.high_ms for row in rows], lw=1, **style)
                chart.points += zip(xs, ys, map(self._tip, line), strict=True)
            least, most = min(places.values()), max(places.values())
            if numeric and least > 0 and most >= 8 * least and not _evenly_spaced(list(places.values())):
                axes.set_xscale("log", base=2)
            named = _spread_out(list(places), MOST_TICKS)
            axes.set_xticks([places[text] for text in named], [short(text, 70 // len(named) + 2) for text in named])
            axes.minorticks_off()
            axes.set(xlabel=short(self._labels.title(axis), LONGEST_LABEL), ylabel="median ms")
            _scale(axes, "y", [point[1] for point in chart.points])
        if axis in self._coloured:  # a curve runs through several colours' settings, so name the rest alone
            plain_names = self._labels.names([name for name in self._coloured if name != axis])
            chart.legend = {plain_names[line[0]]: chart.legend[self._series[line[0]]] for line in shown}
        if not crowded:
            chart.legend |= {name: (FAINT, MARKERS[marker]) for name, marker in markers.items() if name}
        return chart

    def _times(self) -> Chart:
        jobs = _spread_out(self._timed, MOST_BARS)
        chart = Chart("Time of each job", _sampled(len(jobs), len(self._timed), "jobs"))
        bars = [(job, row.median_ms, row.low_ms, row.high_ms) for job in jobs for row in [self._jobs[job]]]
        self._bars(chart, bars, 0.0, "median ms")
        return chart

    def _backward_times(self, timed: list[int]) -> Chart:
        jobs = _spread_out(timed, MOST_BARS)
        chart = Chart("Time of each backward pass", _sampled(len(jobs), len(timed), "jobs"))
        self._bars(chart, [(job, self._jobs[job].backward_ms, None, None) for job in jobs], 0.0, "median ms")
        return chart

    def _speedups(self, jobs: list[int]) -> Chart:
        ranked, half = sorted(jobs, key=lambda job: -self._jobs[job].speedup), MOST_BARS // 2
        baselines = ", ".join(dict.fromkeys(self._jobs[job].baseline for job in jobs))
        chart = Chart(f"Speed-up over {baselines}", "Whiskers are 95% intervals.")
        if len(jobs) > MOST_BARS:
            chart.caption += f" The {half} best and {half} worst of {len(jobs):,} are shown."
            jobs = ranked[:half] + ranked[-half:]
        else:
            jobs = sorted(jobs, key=lambda job: list(self._colours).index(self._series[job]))
        bars = [(job, row.speedup, row.speedup_low, row.speedup_high) for job in jobs for row in [self._jobs[job]]]
        self._bars(chart, bars, 1.0, "speed-up")
        return chart

    def _bars(self, chart: Chart, bars: Sequence[tuple[int, float, Any, Any]], base: float, unit: str) -> None:
        texts = {name: self._labels.text(name) for name in self._labels.varied}
        differing = [name for name, text in texts.items() if len({text[bar[0]] for bar in bars}) > 1]
        differing = [name for name in differing if name not in self._coloured] or differing
        all_names = self._labels.names(differing) if differing else self._names
        names = [short(all_names[bar[0]], LONGEST_LABEL) for bar in bars]
        rows, values = range(len(bars)), [bar[1] for bar in bars]
        with drawing(chart, 70 + 19 * len(bars), 16 + POINTS_A_LETTER * max(map(len, names))) as axes:
            colours = [self._colour(chart, bar[0]) for bar in bars]
            axes.barh(rows, [value - base for value in values], 0.66, left=base, color=colours)
            lows, highs = ([bar[end] or bar[1] for bar in bars] for end in (2, 3))
            axes.hlines(rows, lows, highs, color=INK, lw=1)
            for row, (job, value, *_) in enumerate(bars):
                text, place = (times if base else figure)(value), (max(base, highs[row]), row)
                axes.annotate(text, place, (5, 0), textcoords="offset points", va="center", fontsize=9.5)
                chart.points.append((value, row, self._tip(job)))
            axes.set_yticks(rows, names)
            axes.set(xlabel=unit, ylim=(len(bars) - 0.4, -0.6))
            axes.grid(False, axis="y")
            if base:
                axes.axvline(base, color=FAINT, lw=1)
            axes.use_sticky_edges = False
            axes.margins(x=0.18)
            _scale(axes, "x", [*lows, *highs, base] if base else [*lows, *highs], from_zero=not base)

    def _roofline(self, chip: str, jobs: list[int]) -> Chart:
        shown, series, peaks = _spread_out(jobs, MOST_DOTS), self._series, self._peaks[jobs[0]]
        caption = _sampled(len(shown), len(jobs), "jobs")
        if peaks.measured or peaks.unconfirmed:
            caption = f"These peaks are {'measured with torch' if peaks.measured else 'unconfirmed'}. {caption}"
        chart = Chart(f"Roofline of {chip}", caption.strip())
        chart.points = [(self._jobs[job].intensity, self._jobs[job].tflops, self._tip(job)) for job in shown]
        roofs: dict[float, dict[str, None]] = {}
        for job in jobs:
            roofs.setdefault(self._peaks[job].tflops, {})[self._jobs[job].dtype] = None
        slope = peaks.gb_per_s / 1e3
        xs = [*(point[0] for point in chart.points), *(rate / slope for rate in roofs)]
        left, right = min(xs) / 2.5, max(xs) * 4
        with drawing(chart) as axes:
            for order, (rate, dtypes) in enumerate(sorted(roofs.items(), reverse=True)):
                axes.plot([left, rate / slope, right], [left * slope, rate, rate], color=FAINT, lw=1.4)
                text = short(f"{', '.join(dtypes)}: {figure(rate)} TFLOP/s", LONGEST_LABEL)
                offset = (-2, -12 if order else 4)
                axes.annotate(text, (right, rate), offset, textcoords="offset points", ha="right", fontsize=9.5)
            for name, one in {series[job]: job for job in shown}.items():
                own = [point for point, job in zip(chart.points, shown, strict=True) if series[job] == name]
                size, colour = 6 if len(shown) < 200 else 2.5, self._colour(chart, one)
                axes.plot([p[0] for p in own], [p[1] for p in own], "o", ms=size, color=colour, alpha=0.8)
            ys = [*(point[1] for point in chart.points), *roofs, left * slope]
            axes.set(xscale="log", yscale="log", xlim=(left, right), ylim=(min(ys) / 1.6, max(ys) * 2.5))
            axes.set(xlabel=f"FLOPs a byte; the slope is {figure(peaks.gb_per_s)} GB/s", ylabel="TFLOP/s")
            log_ticks(axes.xaxis, [left, right])
            log_ticks(axes.yaxis, ys)
        return chart

    def _tip(self, job: int) -> str:
        row = self._jobs[job]
        facts = [f"{figure(row.median_ms)} ms"]
        if row.backward_ms:
            facts.append(f"backward {figure(row.backward_ms)} ms")
        if self._has_speedup(row):
            facts.append(f"speed-up {times(row.speedup)}")
        if row.bound_share:
            facts.append(f"{percent(row.bound_share)} of the {row.bound} bound")
        return f"{self._names[job]}: {', '.join(facts)}"


def _scale(axes: Axes, which: str, values: Sequence[float], from_zero: bool = True) -> None:
    if max(values) >= (12 if from_zero else 4) * min(values) > 0:
        axes.set(**{f"{which}scale": "log"})
        log_ticks(getattr(axes, f"{which}axis"), values)
    elif from_zero:
        axes.set(**{f"{which}lim": (0, max(values) * (1.18 if which == "x" else 1.08))})


def _spread_out(items: list[Any], most: int) -> list[Any]:
    if len(items) <= most:
        return items
    return [items[round(index * (len(items) - 1) / (most - 1))] for index in range(most)]


def _evenly_spaced(values: Sequence[float]) -> bool:
    return len(values) > 3 and math.isclose(values[1] - values[0], values[-1] - values[-2])


def _sampled(shown: int, total: int, what: str) -> str:
    return f"An even sample of {shown:,} of the {total:,} {what}." if shown < total else ""
