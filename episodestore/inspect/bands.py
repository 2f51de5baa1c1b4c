"""The horizontal bands of which a contact sheet is made, drawn with Pillow. All sizes are in pixels."""

from typing import TYPE_CHECKING

import numpy as np

from episodestore.aliases import Array
from episodestore.extras import require
from episodestore.inspect.series import Curves, round_numbers, split_where_changed

if TYPE_CHECKING:
    from PIL.Image import Image
    from PIL.ImageDraw import ImageDraw

WIDTH = 1400
MARGIN = 28
#: A band's content starts at LEFT and TOP, and is SPAN wide. Its title and captions add FRAME to its height.
LEFT = 96
TOP = 32
SPAN = WIDTH - LEFT - MARGIN
FRAME = 54

_PLOT_HEIGHT = 110
#: How far down a plot its highest and its lowest value lie.
_HIGH_AT = 0.06
_LOW_AT = 0.94
#: Pillow draws lines without smoothing, so plots are drawn this much larger, and reduced.
_ZOOM = 2
_MOST_TICKS = 12
_LONGEST_TEXT = 200
_LEGEND_ROOM = 120

_INK = "#1c2330"
_FAINT = "#6b7485"
_GRID = "#dfe3ea"
_PANEL = "#f7f8fa"
_NOT_FINITE = "#e5484d"
_COLOURS = (
    "#2f6fde",
    "#ee8423",
    "#23a06b",
    "#d6409f",
    "#8256d0",
    "#12a5b8",
    "#a07a3c",
    "#8aa81e",
    "#5b6575",
    "#e0b400",
)


def blank(width: int, height: int, colour: str = "white") -> "Image":
    image: Image = require("PIL.Image", "images").new("RGB", (width, height), colour)
    return image


def _pen(image: "Image") -> "ImageDraw":
    pen: ImageDraw = require("PIL.ImageDraw", "images").Draw(image)
    return pen


class Band:
    """One strip of the sheet, as wide as the whole, with a title and a detail at its top."""

    def __init__(self, title: str, detail: str, *, height: int, title_size: int = 16) -> None:
        self.image = blank(WIDTH, height)
        self._pen = _pen(self.image)
        self._baseline = title_size + 8
        title_end = self.text(LEFT, self._baseline, title, colour=_INK, size=title_size)
        self._heading_end = self.text(title_end + 12, self._baseline, detail)

    def text(self, x: float, y: float, text: str, *, colour: str = _FAINT, size: int = 13, anchor: str = "ls") -> float:
        """Write one line, and return where it ends. `anchor` is Pillow's."""
        font = require("PIL.ImageFont", "images").load_default(size)
        text = text[:_LONGEST_TEXT].encode("unicode_escape").decode()  # Pillow's own font has little but ASCII.
        self._pen.text((x, y), text, colour, font, anchor)
        return x + float(font.getlength(text))

    def caption(self, x: float, text: str) -> None:
        """Write under the content, centred at `x`."""
        self.text(x, self.image.height - 6, text, size=12, anchor="ms")

    def add_to_legend(self, label: str, colour: str) -> None:
        """Name a curve in the heading, if there is room."""
        x = self._heading_end
        if x < WIDTH - _LEGEND_ROOM:
            y = self._baseline - 5
            self._pen.line([x + 16, y, x + 28, y], colour, width=3)
            self._heading_end = self.text(x + 32, self._baseline, label)


def plot(title: str, detail: str, lines: Curves, length: int) -> Band:
    """Return a band with curves over `length` steps. What is missing is a gap, and what is not finite a red bar."""
    band = Band(title, detail, height=_PLOT_HEIGHT + FRAME)
    panel = blank(SPAN * _ZOOM, _PLOT_HEIGHT * _ZOOM, _PANEL)
    pen = _pen(panel)
    # Each cell is drawn from its lowest value to its highest.
    values = np.stack([np.stack([curve.low, curve.high], axis=1).reshape(-1) for curve in lines.values()])
    finite = np.isfinite(values)
    cell_xs = np.linspace(0, panel.width - 1, values.shape[1] // 2)
    xs = cell_xs.repeat(2)
    ys = panel.height * _draw_scale(band, values, finite)

    tick = next(tick for tick in round_numbers() if tick * _MOST_TICKS >= length)
    for step in range(0, length, tick):
        x = step * (panel.width - 1) / max(1, length - 1)
        pen.line([x, 0, x, panel.height], _GRID, _ZOOM)
        band.caption(LEFT + x / _ZOOM, f"{step:,}")
    not_finite = np.any([curve.not_finite for curve in lines.values()], axis=0)
    for x in np.unique(cell_xs[not_finite].round()).tolist():
        pen.line([x, 0, x, panel.height], _NOT_FINITE, 2 * _ZOOM)
    for number, (label, curve) in enumerate(lines.items()):
        colour = _COLOURS[number % len(_COLOURS)]
        drawn = np.flatnonzero(finite[number])
        gaps_before = curve.missing.cumsum().repeat(2)
        for stretch in split_where_changed(drawn, gaps_before[drawn]):
            pen.line(_points(xs[stretch], ys[number, stretch]), colour, 2 * _ZOOM)
        if label and len(lines) <= len(_COLOURS):
            band.add_to_legend(label, colour)
    band.image.paste(panel.reduce(_ZOOM), (LEFT, TOP))
    return band


def _draw_scale(band: Band, values: Array, finite: Array) -> Array:
    """Write the extremes beside the plot, and return how far down it each value lies, from 0 to 1."""

    def write(value: float, share: float) -> None:
        band.text(LEFT - 8, TOP + _PLOT_HEIGHT * share, f"{value:.4g}", size=12, anchor="rm")

    known = values[finite] if finite.any() else np.zeros(1)
    low = known.min()
    high = known.max()
    spread = high / 4 - low / 4  # Quartered, so that no range overflows.
    if not spread:
        write(low, 0.5)
        return np.full(values.shape, 0.5)
    write(high, _HIGH_AT)
    write(low, _LOW_AT)
    return np.asarray(_LOW_AT - (_LOW_AT - _HIGH_AT) * (values / 4 - low / 4) / spread)


def _points(xs: Array, ys: Array) -> list[float]:
    """Return a curve as x, y, x, y... Of more cells than pixels, each column keeps its lowest and its highest."""
    _, firsts = np.unique(xs.astype(np.int64), return_index=True)
    lows = np.minimum.reduceat(ys, firsts)
    highs = np.maximum.reduceat(ys, firsts)
    xs = xs[firsts].repeat(2)
    if len(firsts) == 1:  # A lone value gets a short dash.
        xs += [-_ZOOM, _ZOOM]
    points: list[float] = np.stack([xs, np.stack([lows, highs], axis=1).reshape(-1)], axis=1).reshape(-1).tolist()
    return points
