"""The checks of cameras. Each frame is decoded once for both.

- `black-camera` (warning): a colour frame with no value above 16 of 255, or a grey, depth or tiny frame of zeros.
- `frozen-camera` (warning): one frame repeated for a pause or a whole episode, while the robot clearly moves. Under the
  `video` codec, equal frames come back unequal. The check allows for that at the default quality, and can miss a
  frozen camera at a low one.

Both are mended by cutting. Of a stream they look at each reading once, and what is missing they leave out. A stream
that holds may repeat its frame.
"""

from collections.abc import Iterator

import numpy as np

from episodestore.aliases import Array
from episodestore.fields.field import Field, is_sequential
from episodestore.fields.roles import kind_of, picture_shape
from episodestore.inspect.doctor.doctor_input import DoctorInput
from episodestore.inspect.doctor.findings import Finding
from episodestore.inspect.doctor.parts import Part, numbers_at
from episodestore.storage.readings import HOLDS

_DARK = 16
_TINY_EDGE = 16
#: A video codec gives equal frames back unequal: by up to this much in a pixel, and in the mean of a square of them.
_PIXEL_NOISE = 64
_SQUARE_NOISE = 10
_SQUARE = 8
#: An episode of one frame throughout is frozen from this many steps, even if that is less than a pause.
_SHORTEST_FROZEN_EPISODE = 4
_SAMPLED_STATES = 64


def black_or_frozen(given: DoctorInput) -> Iterator[Finding]:
    for name in given.cameras:
        for part in given.parts_of(name):
            black, repeated = np.fromiter(_judge_frames(part, name), (bool, 2), len(part.rows)).T
            yield from part.findings("black-camera", name, black, lambda _: "is black")
            frozen = _frozen(given, part, name, repeated & ~black)
            yield from part.findings("frozen-camera", name, frozen, lambda _: "repeats one frame")


def _judge_frames(part: Part, name: str) -> Iterator[tuple[bool, bool]]:
    """Say for each frame whether it is black, and whether it repeats the last new one: slow motion adds up."""
    field = part.signature[name]
    equal = _equal_but_for_noise if is_sequential(field) else np.array_equal
    last_new = np.empty(0)
    for span in part.spans(name):
        frames = part.read(name, span)
        if frames.dtype.kind == "f":
            frames = np.nan_to_num(frames, copy=False, posinf=0, neginf=0)
        flat = frames.reshape(len(frames), -1)
        black = (flat.max(axis=1) <= _darkness(field)) & (flat.min(axis=1) >= 0)
        for frame, is_black, follows in zip(frames, black.tolist(), part.follows[span].tolist()):
            is_repeated = follows and equal(last_new, frame)
            if not is_repeated:
                last_new = frame
            yield is_black, is_repeated


def _darkness(field: Field) -> float:
    """A covered lens gives noise, not zeros. But small numbers in one channel or a small grid may be labels."""
    height, width, channels = picture_shape(field)
    if kind_of(field) == "depth" or channels == 1 or min(height, width) < _TINY_EDGE:
        return 0
    return _DARK / 255 if field.dtype.kind == "f" else _DARK


def _equal_but_for_noise(before: Array, after: Array) -> bool:
    distance = np.maximum(before, after) - np.minimum(before, after)
    if distance.max() > _PIXEL_NOISE:
        return False
    down = after.shape[0] // _SQUARE
    across = after.shape[1] // _SQUARE
    if not down or not across:
        return False
    # Codec noise cancels out over a square of pixels, and motion does not.
    difference = np.subtract(after, before, dtype=np.int16)[: down * _SQUARE, : across * _SQUARE]
    strips = difference.reshape(down, _SQUARE, -1).sum(axis=1, dtype=np.int16)
    squares = strips.reshape(down, across, _SQUARE, -1).sum(axis=2, dtype=np.int16)
    return bool(np.abs(squares).max() <= _SQUARE_NOISE * _SQUARE**2)


def _frozen(given: DoctorInput, part: Part, camera: str, repeated: Array) -> Array:
    """Mark the runs of repeated frames that are too long for a robot that moves."""
    frozen = np.zeros(len(repeated), bool)
    for run in part.runs(repeated):
        episode = part.episode[run.start]
        with_original = range(run.start - 1, run.stop)
        is_whole = len(with_original) == part.counts[episode]
        first_row, last_row = part.rows[[with_original[0], with_original[-1]]].tolist()
        rows = range(first_row, last_row + 1)
        shortest = _SHORTEST_FROZEN_EPISODE if is_whole else part.pauses[episode]
        if len(rows) < shortest or len(with_original) < _SHORTEST_FROZEN_EPISODE or _holds(part, camera, episode):
            continue
        if _robot_moves(given, camera, rows):
            first = with_original.start if is_whole else run.start
            frozen[first : run.stop] = True
    return frozen


def _holds(part: Part, camera: str, position: int) -> bool:
    return part.signature[camera].stream and part.episodes.record(position).portions[camera].max_age == HOLDS


def _robot_moves(given: DoctorInput, camera: str, rows: range) -> bool:
    sampled = np.unique(np.linspace(rows[0], rows[-1], _SAMPLED_STATES).astype(np.int64))
    moved: list[bool] = []
    for name, limit in given.motion_limits(given.states or given.signals, of_width=1 / 4, of_change=5).items():
        values = numbers_at(given.episodes.snapshot, name, sampled)
        spread = np.fmax.reduce(values) - np.fmin.reduce(values)
        moved += (spread > limit)[(limit > 0) & ~np.isnan(spread)].tolist()
    if moved:
        return any(moved)
    # With no field that ever moves, exact repeats are evidence enough, but a video's near ones may be a still scene.
    return not is_sequential(given.signature[camera]) or not given.signals
