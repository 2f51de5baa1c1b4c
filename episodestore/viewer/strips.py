"""A small film of an episode, for the grid. Its frames are decoded once, in order, and the browser then plays them."""

import math

import numpy as np

from episodestore.aliases import Array, Json
from episodestore.display.presence import evenly
from episodestore.errors import NotFoundError
from episodestore.store.episode import Episode
from episodestore.viewer.frames import Frames, steps_with_frame
from episodestore.viewer.steps import value_at

_MOST_FRAMES = 96
_LONGEST_EDGE = 256


def strip(episode: Episode, name: str, frames: Frames) -> dict[str, Json]:
    """Return evenly spread `steps` of a camera, and one `picture` that has their frames in rows of `columns`."""
    if name not in frames.kinds:
        raise NotFoundError(f"there is no camera {name!r:.60}")
    steps = evenly(steps_with_frame(episode, name), _MOST_FRAMES).tolist()
    if not steps:
        return {"steps": []}
    tiles = [_small(frames.rgb(value_at(episode, name, step), episode, name)) for step in steps]
    height, width, _ = tiles[0].shape
    columns = math.ceil(math.sqrt(len(tiles)))
    sheet = np.zeros((math.ceil(len(tiles) / columns) * height, columns * width, 3), np.uint8)
    for number, tile in enumerate(tiles):
        row, column = divmod(number, columns)
        sheet[row * height : (row + 1) * height, column * width : (column + 1) * width] = tile
    picture = frames.encoded(sheet, name).url
    return {"steps": steps, "columns": columns, "width": width, "height": height, "picture": picture}


def _small(rgb: Array) -> Array:
    stride = math.ceil(max(rgb.shape[:2]) / _LONGEST_EDGE)
    return rgb[::stride, ::stride].copy()
