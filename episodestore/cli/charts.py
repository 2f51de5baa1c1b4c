"""Charts that take one line of text."""

import numpy as np

from episodestore.aliases import Array
from episodestore.cli.render import Styled, glyphs

#: A short series is stretched, but no value takes more characters than this.
_WIDEST_VALUE = 4


def sparkline(values: Array, columns: int) -> str:
    """Return at most `columns` characters, scaled to the values' range. "!" marks NaN or infinity.

    Each character shows the value of its stretch that lies farthest from the median, so a spike stays visible.
    """
    count = min(columns, len(values))
    if not count:
        return ""
    values = np.asarray(values, np.float64) / 4  # So that the range of any floats is finite.
    finite = values[np.isfinite(values)]
    if not len(finite):
        finite = np.zeros(1)
    low = finite.min()
    span = (finite.max() - low) or 1
    median = np.median(finite)
    ramp = glyphs("▁▂▃▄▅▆▇█", "_.-~=+*#")

    def glyph_of(stretch: Array) -> str:
        if not np.isfinite(stretch).all():
            return "!"
        extreme = stretch[np.abs(stretch - median).argmax()]
        level: int = round((extreme - low) / span * (len(ramp) - 1))
        return ramp[level]

    stretches = np.split(values, np.arange(1, count) * len(values) // count)
    repeats = min(_WIDEST_VALUE, columns // count)
    return "".join(glyph_of(stretch) * repeats for stretch in stretches)


def bar(share: float, columns: int) -> Styled:
    """Return a bar for a share from 0 to 1. Anything above 0 is visible."""
    eighths = max(1, round(share * columns * 8)) if share > 0 else 0
    whole, rest = divmod(eighths, 8)
    tip = glyphs(" ▏▎▍▌▋▊▉", " ....:::")[rest].strip()
    return Styled(glyphs("█", "#") * whole + tip, "chart")
