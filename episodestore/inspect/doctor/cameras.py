"""The checks of cameras. Each frame is decoded once for all.

- `black-camera` (warning): a colour frame with no value above 16 of 255, or a grey, depth or tiny frame of zeros.
- `black-final` (warning): a black final observation after a last step that is not, as when a recorder fills it with
  zeros. It is mended by a `trim` of the last step, unless that ends the episode or has its highest reward.
- `frozen-camera` (warning): one frame repeated for a pause or a whole episode, while the robot clearly moves. Under the
  `video` codec, equal frames come back unequal. The check allows for that at the default quality, and can miss a
  frozen camera at a low one.

The other two are mended by cutting. Of a stream they look at each reading once, and what is missing they leave
out. A stream that holds may repeat its frame.
"""

import functools
from collections.abc import Iterator

import numpy as np

from episodestore.aliases import Array
from episodestore.display.presence import has_value
from episodestore.fields.field import Field, is_sequential
from episodestore.fields.roles import channels_last, kind_of, picture_shape
from episodestore.inspect.doctor.doctor_input import DoctorInput
from episodestore.inspect.doctor.findings import Finding, Steps, Trim
from episodestore.inspect.doctor.outcomes import cuts_outcome
from episodestore.inspect.doctor.parts import Part, numbers_at
from episodestore.storage.readings import HOLDS
from episodestore.storage.table import TERMINATED, Record

_DARK = 16
_TINY_EDGE = 16
#: A video codec gives equal frames back unequal: by up to this much in a pixel, and in the mean of a square of them.
_PIXEL_NOISE = 64
_SQUARE_NOISE = 10
_SQUARE = 8
#: A scene is compared in squares of which this many span its shorter edge.
_SQUARES_OF_A_SCENE = 22
#: An episode of one frame throughout is frozen from this many steps, even if that is less than a pause.
_SHORTEST_FROZEN_EPISODE = 4
_SAMPLED_STATES = 64


def black_or_frozen(given: DoctorInput) -> Iterator[Finding]:
    for name in given.cameras:
        for part in given.parts_of(name):
            black, repeated, _ = judged_frames(given, part, name)
            yield from part.findings("black-camera", name, black, lambda _: "is black")
            frozen = frozen_runs(given, part, name, repeated & ~black)
            yield from part.findings("frozen-camera", name, frozen, lambda _: "repeats one frame")
            yield from _black_finals(given, part, name, black)


def judged_frames(given: DoctorInput, part: Part, name: str) -> tuple[Array, Array, Array]:
    """Say for each place whether its frame is black, whether it is a repeat, and whether it is an exact one."""

    def judge(places: range) -> Array:
        return np.fromiter(_judge_frames(part, name, places), (bool, 3), len(places))

    if given.memo is None:
        verdicts = judge(range(len(part.rows)))
    else:
        by_episode = []
        for position, (first, count) in enumerate(zip(part.firsts.tolist(), part.counts.tolist())):
            answer = functools.partial(judge, range(first, first + count))
            by_episode.append(given.remembered(("frames", name), part.episodes, position, answer))
        verdicts = np.concatenate(by_episode)
    return verdicts[:, 0], verdicts[:, 1], verdicts[:, 2]


def _judge_frames(part: Part, name: str, places: range) -> Iterator[tuple[bool, bool, bool]]:
    """A repeat is like the last new frame, since slow motion adds up. An exact one equals the frame before it."""
    field = part.signature[name]
    last_new = before = np.empty(0)
    for span in part.spans(name, places):
        frames = _finite(part.read(name, span))
        for frame, is_black, follows in zip(frames, _are_black(field, frames).tolist(), part.follows[span].tolist()):
            is_exact = follows and np.array_equal(before, frame)
            is_repeated = is_exact or (follows and is_sequential(field) and _equal_but_for_noise(last_new, frame))
            if not is_repeated:
                last_new = frame
            before = frame
            yield is_black, is_repeated, is_exact


def _finite(frames: Array) -> Array:
    return np.nan_to_num(frames, posinf=0, neginf=0) if frames.dtype.kind == "f" else frames


def _are_black(field: Field, frames: Array) -> Array:
    flat = frames.reshape(len(frames), -1)
    return np.asarray((flat.max(axis=1) <= _darkness(field)) & (flat.min(axis=1) >= 0))


def _black_finals(given: DoctorInput, part: Part, name: str, black: Array) -> Iterator[Finding]:
    """A stream has no final observation of its own, and after a black last step it is part of that fault."""
    field = part.signature[name]
    if not field.observation or field.stream:
        return
    snapshot = part.episodes.snapshot
    is_last = part.step == part.lengths[part.episode] - 1
    places = np.flatnonzero(is_last & ~black & (part.episodes.column("final")[part.episode] == 1))

    def is_black(row: int) -> bool:
        return bool(_are_black(field, _finite(snapshot.gather(name, np.array([row]))))[0])

    for place in places[has_value(snapshot, name, part.rows[places] + 1)].tolist() if len(places) else ():
        position = int(part.episode[place])
        answer = functools.partial(is_black, int(part.rows[place]) + 1)
        if given.remembered(("final", name), part.episodes, position, answer):
            yield _black_final(given, part.episodes.record(position), name)


def _black_final(given: DoctorInput, record: Record, name: str) -> Finding:
    steps = Steps(first=record.length, last=record.length)
    trim = Trim(start=0, stop=record.length - 1)
    message = "the final observation is black"
    finding = Finding("black-final", message, episode=record.id, field=name, steps=steps, remedy=trim)
    if record.ending == TERMINATED or not trim.stop:
        finding.withdraw_remedy(" (no command: a trim would cut off the step that ends the episode)")
    elif outcome := cuts_outcome(given, record, range(trim.stop)):
        finding.withdraw_remedy(f" (no command: a trim would cut off the highest {outcome})")
    return finding


def _darkness(field: Field) -> float:
    """A covered lens gives noise, not zeros. But small numbers in one channel or a small grid may be labels."""
    height, width, channels = picture_shape(field)
    if kind_of(field) == "depth" or channels == 1 or min(height, width) < _TINY_EDGE:
        return 0
    return _DARK / 255 if field.dtype.kind == "f" else _DARK


def looks_the_same(field: Field, before: Array, after: Array) -> bool:
    """Say whether two frames differ by no more than a sensor's or a codec's noise. Small ones must be equal."""
    if np.array_equal(before, after):
        return True
    pair = channels_last(field, np.stack([before, after]))
    if pair.dtype != np.uint8:
        pair = _finite(pair.astype(np.float32))
        pair = ((pair - pair.min()) * (255 / max(float(np.ptp(pair)), 1e-30))).astype(np.uint8)
    square = min(pair.shape[1:3]) // _SQUARES_OF_A_SCENE
    if square > _SQUARE:  # In a large frame, single pixels flicker along the edges of what stands still.
        return _squares_agree(pair[0], pair[1], square)
    return _equal_but_for_noise(pair[0], pair[1])


def _equal_but_for_noise(before: Array, after: Array) -> bool:
    distance = np.maximum(before, after) - np.minimum(before, after)
    return bool(distance.max() <= _PIXEL_NOISE) and _squares_agree(before, after, _SQUARE)


def _squares_agree(before: Array, after: Array, square: int) -> bool:
    """Noise cancels out over a square of pixels, and motion does not."""
    down = after.shape[0] // square
    across = after.shape[1] // square
    if not down or not across:
        return False
    difference = np.subtract(after, before, dtype=np.int16)[: down * square, : across * square]
    strips = difference.reshape(down, square, -1).sum(axis=1, dtype=np.int32)
    squares = strips.reshape(down, across, square, -1).sum(axis=2)
    return bool(np.abs(squares).max() <= _SQUARE_NOISE * square**2)


def frozen_runs(given: DoctorInput, part: Part, camera: str, repeated: Array) -> Array:
    """Mark the runs of repeated frames that are too long for a robot that moves."""
    frozen = np.zeros(len(repeated), bool)
    for run in part.runs(repeated):
        episode = part.episode[run.start]
        with_original = range(run.start - 1, run.stop)
        is_whole = len(with_original) == part.counts[episode]
        first_row, last_row = part.rows[[with_original[0], with_original[-1]]].tolist()
        rows = range(first_row, last_row + 1)
        shortest = _SHORTEST_FROZEN_EPISODE if is_whole else part.pauses[episode]
        if len(rows) < shortest or len(with_original) < _SHORTEST_FROZEN_EPISODE or holds(part, camera, episode):
            continue
        if _robot_moves(given, camera, rows):
            first = with_original.start if is_whole else run.start
            frozen[first : run.stop] = True
    return frozen


def holds(part: Part, camera: str, position: int) -> bool:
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
