"""A plot as SVG, drawn without touching Matplotlib's global state."""

import io
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from semifed.core.text import printable

WIDTH = 9.0
LONGEST_LABEL = 24
# Okabe and Ito's colours, which readers of every kind of colour vision can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#333333")
_STYLE = {
    # Text stays text: the browser draws it in any script, and `$` starts no formula.
    "svg.fonttype": "none",
    "text.parse_math": False,
    "svg.hashsalt": "semifed",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 11,
    "legend.frameon": False,
    "image.interpolation": "none",
}


@dataclass(frozen=True)
class Plot:
    name: str
    title: str
    caption: str
    svg: bytes


def draw(paint: Callable[..., None], panels: int = 1, height: float = 3.2) -> bytes:
    """`paint` gets each panel's axes."""
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        figure = Figure((WIDTH, height), layout="compressed")
        paint(*figure.subplots(1, panels, squeeze=False)[0])
        svg = io.BytesIO()
        figure.savefig(
            svg, format="svg", metadata=dict.fromkeys(["Date", "Creator", "Type", "Format"])
        )
    return svg.getvalue()


def short(name: str, longest: int = LONGEST_LABEL) -> str:
    name = printable(name).replace("\n", " ")
    return name if len(name) <= longest else f"{name[: longest // 2]}…{name[1 - longest // 2 :]}"


def curve(axes: Axes, x: Sequence[float], y: Sequence[float], index: int, label: str = "") -> None:
    dashes = ("-", "--", ":", "-.")[index // len(COLOURS) % 4]
    colour, marker = COLOURS[index % len(COLOURS)], "o" if len(x) <= 12 else None
    axes.plot(x, y, dashes, color=colour, label=short(label, 60), marker=marker, markersize=4)


def over_rounds(axes: Axes, title: str, *, percent: bool = False) -> None:
    axes.set(title=title, xlabel="Round")
    axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
    axes.grid(axis="y", alpha=0.3)
    if percent:
        axes.yaxis.set_major_formatter(lambda share, _: f"{round(100 * share, 3):g}%")


def legend(axes: Axes) -> None:
    """Under the figure, where it hides no curve."""
    labels = [str(line.get_label()) for line in axes.lines]
    columns = max(1, min(4, 100 // (max(map(len, labels)) + 8)))
    axes.figure.legend(axes.lines, labels, loc="outside lower center", ncols=columns)
