"""A chart as inline SVG, with a tooltip on each point."""

import io
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any
from xml.sax.saxutils import escape

import matplotlib
from matplotlib.axes import Axes
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator

from runner.report.text import plain

# Told apart with any common colour blindness.
COLOURS = ("#2563eb", "#e8710a", "#0d9488", "#c026d3", "#a16207", "#0ea5e9", "#e11d48", "#65a30d")
MARKERS = {"o": "●", "s": "■", "^": "▲", "D": "◆", "v": "▼", "*": "★"}
INK, FAINT, GRID = "#1f2937", "#6b7280", "#e5e7eb"
WIDTH, HEIGHT = 540, 300  # in points
MOST_TOOLTIPS = 600
STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "text.parse_math": False,
    "text.usetex": False,
    "font.size": 10.5,
    "text.color": INK,
    "axes.labelcolor": FAINT,
    "axes.edgecolor": GRID,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": GRID,
    "xtick.color": GRID,
    "ytick.color": GRID,
    "xtick.labelcolor": FAINT,
    "ytick.labelcolor": FAINT,
}


@dataclass
class Chart:
    title: str
    caption: str = ""
    legend: dict[str, tuple[str, str]] = field(default_factory=dict)  # name → colour and glyph
    points: list[tuple[float, float, str]] = field(default_factory=list)  # each with its tooltip
    svg: str = ""


@contextmanager
def drawing(chart: Chart, height: float = HEIGHT, left: float = 58) -> Iterator[Axes]:
    """Margins are fixed, in points, as fitting them to the text takes longer than all the rest."""
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # the browser has its own fonts
        figure = Figure((WIDTH / 72, height / 72), dpi=72)
        axes = figure.add_axes((left / WIDTH, 42 / height, (WIDTH - left - 16) / WIDTH, (height - 52) / height))
        yield axes
        text = io.StringIO()
        FigureCanvasSVG(figure).print_svg(text)
        chart.svg = _inline(text.getvalue(), _tooltips(axes, chart.points, height), height)


def log_ticks(axis: Any, values: Sequence[float]) -> None:
    decades = max(values) / min(values)
    axis.set_major_locator(LogLocator(subs=(1,) if decades > 300 else (1, 2, 5), numticks=12))
    axis.set_minor_locator(NullLocator())
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))


def short(text: str, longest: int) -> str:
    text = plain(text)
    return text if len(text) <= longest else f"{text[: longest // 3]}…{text[longest // 3 - longest + 1 :]}"


def _tooltips(axes: Axes, points: Sequence[tuple[float, float, str]], height: float) -> str:
    if not 0 < len(points) <= MOST_TOOLTIPS:
        return ""
    places = axes.transData.transform([point[:2] for point in points])
    return "".join(
        f'<circle class="tip" cx="{x:.1f}" cy="{height - y:.1f}" r="7"><title>{escape(plain(text))}</title></circle>'
        for (x, y), (_, _, text) in zip(places, points, strict=True)
    )


def _inline(svg: str, tooltips: str, height: float) -> str:
    """Drops the prologue, whose style sheet would apply to the whole page, and the ids that charts would share."""
    body = svg[svg.index('<g id="figure_1">') : svg.rindex("</svg>")]
    body = re.sub(r'<g id="\w+">', "<g>", body)
    return f'<svg viewBox="0 0 {WIDTH} {height:g}" role="img">{body}{tooltips}</svg>'
