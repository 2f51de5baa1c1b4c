"""An episode's cameras as a video clip."""

import math
from collections.abc import Iterator, Sequence
from fractions import Fraction

import numpy as np

from episodestore.aliases import Array, PathLike
from episodestore.display.pictures import limits_of, to_rgb
from episodestore.errors import UsageError
from episodestore.extras import require
from episodestore.fields.roles import is_picture, picture_shape
from episodestore.inspect.contact_sheet import key_frames
from episodestore.inspect.series import step_blocks
from episodestore.store.episode import Episode, snapshot_of

_MOST_IN_ONE_ROW = 3
#: A camera is enlarged by a whole factor to the least height, and reduced to the greatest.
_LEAST_HEIGHT = 256
_GREATEST_HEIGHT = 720
_GREATEST_WIDTH = 1280
#: That of 30000/1001, the usual rate that is no whole number.
_GREATEST_DENOMINATOR = 1001
#: A missing frame is hatched in these two colours, with so many stripes along its height.
_HATCH = np.array([(96, 96, 96), (240, 176, 64)], np.uint8)
_STRIPES = 8


def write_clip(episode: Episode, names: Sequence[str], path: PathLike, fps: float) -> None:
    """Write the cameras among the fields, in a grid, as H.264 with one frame a step."""
    signature = snapshot_of(episode).signature
    cameras = [name for name in names if is_picture(signature[name]) and not signature[name].per_episode]
    if not cameras:
        raise UsageError("a clip needs a camera, and none of these fields is one; --png plots the numeric ones")
    av = require("av", "video")
    rate = Fraction(fps).limit_denominator(_GREATEST_DENOMINATOR) or 1
    with open(path, "wb") as file, av.open(file, "w", format="mp4") as container:
        stream = container.add_stream("libx264", rate, {"preset": "veryfast"})
        for step, pictures in enumerate(zip(*(_frames(episode, name) for name in cameras))):
            grid = _grid(pictures)
            if step == 0:
                stream.codec_context.height = grid.shape[0]
                stream.codec_context.width = grid.shape[1]
            container.mux(stream.encode(av.VideoFrame.from_ndarray(grid, "rgb24")))
        container.mux(stream.encode())


def _frames(episode: Episode, name: str) -> Iterator[Array]:
    """Yield a camera's frames as RGB, all on one colour scale. One that is missing or stale is hatched."""
    field = snapshot_of(episode).signature[name]
    limits = limits_of(key_frames(episode, name).frames, field)
    height, width, _ = picture_shape(field)
    stripes = np.add.outer(np.arange(height), np.arange(width)) // max(1, height // _STRIPES)
    hatched = _HATCH[stripes % 2]
    for block in step_blocks(episode, name, 0, np.arange(len(episode))):
        for frame, is_real in zip(block.values, block.real[:, 0].tolist()):
            yield to_rgb(frame.reshape(field.shape), field, limits) if is_real else hatched


def _grid(pictures: Sequence[Array]) -> Array:
    """Return one step's pictures at one height, in rows. H.264 needs the edges to be even."""
    count = len(pictures)
    columns = count if count <= _MOST_IN_ONE_ROW else math.ceil(math.sqrt(count))
    tallest = max(map(len, pictures))
    enlarged = tallest * math.ceil(_LEAST_HEIGHT / tallest)
    height = min(_GREATEST_HEIGHT, enlarged) // 2 * 2
    scaled = [_at_height(picture, height) for picture in pictures]
    cell_width = max(picture.shape[1] for picture in scaled)
    grid = np.zeros((height * math.ceil(count / columns), cell_width * columns, 3), np.uint8)
    for number, picture in enumerate(scaled):
        row, column = divmod(number, columns)
        top = row * height
        left = column * cell_width
        grid[top : top + height, left : left + picture.shape[1]] = picture
    return grid


def _at_height(picture: Array, height: int) -> Array:
    even_width = round(picture.shape[1] * height / len(picture) / 2) * 2
    width = min(_GREATEST_WIDTH, max(2, even_width))
    interpolation = "POINT" if height >= 2 * len(picture) else "AREA"  # Small frames keep their pixels.
    frame = require("av", "video").VideoFrame.from_ndarray(picture, "rgb24")
    return np.asarray(frame.reformat(width, height, interpolation=interpolation).to_ndarray())
