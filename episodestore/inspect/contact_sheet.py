"""An episode as one picture: a strip of frames for each camera, then a plot of each numeric field."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from episodestore.aliases import Array
from episodestore.display.notebook import ending_in_words
from episodestore.display.pictures import limits_of, to_rgb
from episodestore.display.presence import evenly, steps_with_value
from episodestore.extras import require
from episodestore.fields.field import describe
from episodestore.fields.roles import is_picture, kind_of, picture_shape
from episodestore.inspect import bands
from episodestore.inspect.bands import Band
from episodestore.inspect.series import curves, sole_value
from episodestore.storage.extent import first_row
from episodestore.storage.table import ENDINGS
from episodestore.store.episode import Episode, record_of, snapshot_of
from episodestore.wording import counted

if TYPE_CHECKING:
    from PIL.Image import Image

_FRAMES = 8
_GAP = 6
_MOST_CURVES = 64
_LINE_HEIGHT = 30


class KeyFrames(NamedTuple):
    steps: Array
    frames: Array


def key_frames(episode: Episode, name: str) -> KeyFrames:
    """Return a few frames of a picture field, from the first step that has one to the last."""
    snapshot = snapshot_of(episode)
    field = snapshot.signature[name]
    record = record_of(episode)
    steps = evenly(steps_with_value(snapshot, record, name), _FRAMES)
    if not len(steps):
        return KeyFrames(steps=steps, frames=np.empty((0, *field.shape), field.dtype))
    return KeyFrames(steps=steps, frames=snapshot.gather(name, first_row(field, record) + steps))


def contact_sheet(episode: Episode, names: Sequence[str]) -> "Image":
    """Draw these fields. Text, and per-episode values other than pictures, are left out."""
    signature = snapshot_of(episode).signature
    cameras = [name for name in names if is_picture(signature[name])]
    others = [name for name in names if name not in cameras and not signature[name].per_episode]
    parts = [_heading(episode)]
    parts += [_strip(episode, name) for name in cameras]
    parts += filter(None, (_numbers(episode, name) for name in others))

    sheet = bands.blank(bands.WIDTH, sum(band.image.height for band in parts) + bands.MARGIN)
    top = bands.MARGIN // 2
    for band in parts:
        sheet.paste(band.image, (0, top))
        top += band.image.height
    return sheet


def _heading(episode: Episode) -> Band:
    ending = ending_in_words(ENDINGS[record_of(episode).ending])
    facts = filter(None, [counted(len(episode), "step"), ending, episode.task])
    return Band(f"Episode {episode.id}", "  |  ".join(facts), height=48, title_size=26)


def _strip(episode: Episode, name: str) -> Band:
    field = snapshot_of(episode).signature[name]
    steps, frames = key_frames(episode, name)
    if not len(steps):
        return Band(name, f"{describe(field)}, missing", height=_LINE_HEIGHT)
    limits = limits_of(frames, field)
    shape = picture_shape(field)
    cell = (bands.SPAN + _GAP) // _FRAMES
    zoom = min((cell - _GAP) / shape.width, 2 * cell / shape.height)
    height = max(1, round(shape.height * zoom))
    width = max(1, round(shape.width * zoom))

    detail = describe(field)
    if kind_of(field) == "depth":
        detail += f", from {limits.low:.4g} (yellow) to {limits.high:.4g} (blue)"
    lacking = len(episode) - len(steps_with_value(snapshot_of(episode), record_of(episode), name))
    if lacking and not field.per_episode:
        detail += f", missing at {counted(lacking, 'step')}"
    band = Band(name, detail, height=height + bands.FRAME)
    for number, (step, frame) in enumerate(zip(steps, frames)):
        left = bands.LEFT + number * cell
        band.image.paste(_resized(to_rgb(frame, field, limits), width, height), (left, bands.TOP))
        if not field.per_episode:
            band.caption(left + width / 2, f"step {step:,}")
    return band


def _resized(picture: Array, width: int, height: int) -> "Image":
    images = require("PIL.Image", "images")
    is_small = width >= 2 * picture.shape[1]  # Small frames keep their pixels.
    resized: Image = images.fromarray(picture).resize((width, height), images.NEAREST if is_small else images.LANCZOS)
    return resized


def _numbers(episode: Episode, name: str) -> Band | None:
    """Return a plot, or one line for a number that never changes, or None if there is nothing to plot."""
    field = snapshot_of(episode).signature[name]
    lines = curves(episode, name, _MOST_CURVES, stream_cells=bands.SPAN)
    if not lines:
        return None
    details = [describe(field).removesuffix("[]")]
    if not any(len(curve.values) for curve in lines.values()):
        return Band(name, f"{details[0]}, missing", height=_LINE_HEIGHT)
    if field.stream:
        details.append(counted(record_of(episode).portions[name].length, "reading"))
    if not field.ragged and len(lines) < math.prod(field.shape):
        details.append(f"the first {len(lines)}")
    if not field.ragged and field.dtype.kind == "c":
        details.append("magnitudes")
    value = sole_value(lines)
    if value is None:
        return bands.plot(name, ", ".join(details), lines, len(episode))
    return Band(name, ", ".join([*details, f"always {value:.6g}"]), height=_LINE_HEIGHT)
