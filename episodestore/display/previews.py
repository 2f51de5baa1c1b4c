"""One field of an episode in a notebook: a few frames, small curves or text, from evenly spread steps."""

import base64

import numpy as np

from episodestore.aliases import Array
from episodestore.codecs.png import Png
from episodestore.display import markup, pictures
from episodestore.display.presence import evenly, real_entries, steps_with_value
from episodestore.fields.field import Field, is_text, row_bytes
from episodestore.fields.roles import is_picture
from episodestore.storage.extent import first_row
from episodestore.storage.snapshot import Snapshot
from episodestore.storage.table import Record
from episodestore.wording import counted

_MOST_FRAMES = 5
_MOST_POINTS = 300
_MOST_BYTES = 8 << 20
_FRAME_HEIGHT = 64
_PLOT_WIDTH = 240
_PLOT_HEIGHT = 36
_PLOT_MARGIN = 2
_COLOURS = ("#4f7cf0", "#f08c2e", "#22a879", "#e5516b", "#9a6ce6", "#1fb0cf", "#c9a512", "#e070c0")


def preview(snapshot: Snapshot, record: Record, name: str) -> str:
    """Return the markup for a field. It is empty if a value has no entries, or is too large to read."""
    field = snapshot.signature[name]
    if not row_bytes(field):
        return ""
    most = _MOST_FRAMES if is_picture(field) else min(_MOST_POINTS, _MOST_BYTES // row_bytes(field))
    if not most:
        return ""
    having = steps_with_value(snapshot, record, name)
    if not len(having):
        return "missing"
    if is_picture(field) or is_text(field) or field.per_episode:
        steps = evenly(having, most)
    else:
        steps = evenly(np.arange(record.length), most)
    shown = _values(snapshot, name, first_row(field, record) + steps)
    lacking = 0 if field.per_episode else record.length - len(having)
    return f"{shown} (missing at {counted(lacking, 'step')})" if lacking else shown


def _values(snapshot: Snapshot, name: str, rows: Array) -> str:
    field = snapshot.signature[name]
    real = real_entries(snapshot, name, rows)
    if field.ragged:
        counts = snapshot.row_mask(name, rows).sum(axis=1)
        return _plot(counts[:, None], real, unit=" rows")
    values = snapshot.gather(name, rows)
    if is_picture(field):
        limits = pictures.limits_of(values, field)
        return "".join(_image(pictures.to_rgb(frame, field, limits)) for frame in values)
    values = values.reshape(len(values), -1)
    if is_text(field):
        distinct = dict.fromkeys(values[:, 0].tolist())
        return markup.text(" → ".join(distinct))
    if field.per_episode:
        return markup.text(", ".join(map(str, values[0, : markup.LONGEST])))
    return _plot(values, real)


def _image(frame: Array) -> str:
    stride = max(1, len(frame) // _FRAME_HEIGHT)
    small = np.ascontiguousarray(frame[::stride, ::stride])
    codec = Png(Field(small.shape, "uint8"))
    data = base64.b64encode(codec.unwrap(codec.encode(small))).decode()
    style = f"display:inline;height:{_FRAME_HEIGHT}px;margin:0 2px 0 0"
    return f'<img alt="" style="{style}" src="data:image/png;base64,{data}">'


def _plot(values: Array, real: Array, unit: str = "") -> str:
    """Draw the first dimensions of [steps, dimensions] on one scale, with gaps where they are not real."""
    with np.errstate(all="ignore"):
        if values.dtype.kind == "c":
            values = np.abs(values)
        values = values[:, : len(_COLOURS)].astype(np.float64)
        finite = np.isfinite(values) & real[:, : len(_COLOURS)]
        if not finite.any():
            return "no finite values"
        low = values[finite].min()
        high = values[finite].max()
        # Halved, so that no range overflows.
        shares = (values / 2 - low / 2) / (high / 2 - low / 2) if high > low else np.full(values.shape, 0.5)
    heights = _PLOT_HEIGHT - _PLOT_MARGIN - (_PLOT_HEIGHT - 2 * _PLOT_MARGIN) * shares
    paths = "".join(map(_path, heights.T, finite.T, _COLOURS))
    scale = f"{low:.4g} to {high:.4g}" if high > low else f"{low:.4g}"
    size = f'width="{_PLOT_WIDTH}" height="{_PLOT_HEIGHT}"'
    return f'<svg {size} style="vertical-align:middle">{paths}</svg> {scale}{unit}'


def _path(heights: Array, finite: Array, colour: str) -> str:
    """Return one curve, with gaps where a value is not finite."""
    moves = []
    command = "M"
    for x, y, is_finite in zip(np.linspace(1, _PLOT_WIDTH - 1, len(heights)), heights, finite):
        if is_finite:
            moves.append(f"{command}{x:.1f} {y:.1f}" + ("h0" if command == "M" else ""))  # A lone value is a dot.
        command = "L" if is_finite else "M"
    return f'<path d="{"".join(moves)}" fill="none" stroke="{colour}" stroke-width="1.3" stroke-linecap="round"/>'
