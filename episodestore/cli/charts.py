"""Charts that take one line of text."""

import itertools

import numpy as np

from episodestore.cli.render import Styled, glyphs
from episodestore.inspect.series import Curve

#: A short series is stretched, but no value takes more characters than this.
_WIDEST_VALUE = 4


def sparkline(curve: Curve, columns: int) -> str:
    """Return at most `columns` characters, scaled to the range. "!" marks NaN or infinity, and a space no value.

    Each character shows the value of its stretch that lies farthest from the median, so a spike stays visible.
    """
    cells = len(curve.low)
    count = min(columns, cells)
    if not count:
        return ""
    values = np.stack([curve.low, curve.high], axis=1) / 4  # So that the range of any floats is finite.
    finite = values[np.isfinite(values)]
    if not len(finite):
        finite = np.zeros(1)
    low = finite.min()
    span = (finite.max() - low) or 1
    median = np.median(finite)
    ramp = glyphs("▁▂▃▄▅▆▇█", "_.-~=+*#")

    def glyph_of(start: int, stop: int) -> str:
        if curve.not_finite[start:stop].any():
            return "!"
        stretch = values[start:stop]
        real = stretch[np.isfinite(stretch)]
        if not len(real):
            return " "
        extreme = real[np.abs(real - median).argmax()]
        level: int = round((extreme - low) / span * (len(ramp) - 1))
        return ramp[level]

    edges = [number * cells // count for number in range(count + 1)]
    repeats = min(_WIDEST_VALUE, columns // count)
    return "".join(glyph_of(start, stop) * repeats for start, stop in itertools.pairwise(edges))


def bar(share: float, columns: int) -> Styled:
    """Return a bar for a share from 0 to 1. Anything above 0 is visible."""
    eighths = max(1, round(share * columns * 8)) if share > 0 else 0
    whole, rest = divmod(eighths, 8)
    tip = glyphs(" ▏▎▍▌▋▊▉", " ....:::")[rest].strip()
    return Styled(glyphs("█", "#") * whole + tip, "chart")
