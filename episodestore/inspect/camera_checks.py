"""The doctor's checks of cameras: black or frozen. Each frame is decoded once for both."""

from collections.abc import Iterator

import numpy as np

from episodestore.aliases import Array
from episodestore.fields.field import Field, is_sequential
from episodestore.fields.roles import kind_of, picture_shape
from episodestore.inspect.scan import Finding, Part, Subject

_DARK = 16
#: A video codec gives equal frames back unequal: by up to this much, in the mean of 8 by 8 pixels.
_CODEC_NOISE = 10


def black_or_frozen(subject: Subject) -> Iterator[Finding]:
    for name, field in subject.cameras.items():
        if kind_of(field) == "labels":
            continue  # An empty or unchanging segmentation may be right.
        for part in subject.parts():
            black, same = np.fromiter(_verdicts(part, name), (bool, 2), len(part.rows)).T
            yield from part.findings("black-camera", name, black, lambda _: "is black")
            frozen = np.zeros(len(same), bool)
            for first, size in zip(*part.runs(same & ~black)):
                whole = size + 1 == part.lengths[part.episode[first]]
                if size + 1 >= (4 if whole else part.pauses[part.episode[first]]) and _moves(
                    subject, part, name, first, size
                ):
                    frozen[first - whole : first + size] = True
            yield from part.findings("frozen-camera", name, frozen, lambda _: "repeats one frame")


def _verdicts(part: Part, name: str) -> Iterator[tuple[bool, bool]]:
    """Say for each frame whether it is black, and whether it repeats the last new one: slow motion adds up."""
    field, last = part.store._snapshot.signature[name], np.empty(0)
    equal = _alike if is_sequential(field) else np.array_equal
    for span in part.spans(name):
        frames = part.read(name, span)
        if frames.dtype.kind == "f":
            frames = np.nan_to_num(frames, copy=False, posinf=0, neginf=0)
        flat = frames.reshape(len(frames), -1)
        blacks = (flat.max(axis=1) <= _darkness(field)) & (flat.min(axis=1) >= 0)
        for frame, black, step in zip(frames, blacks.tolist(), part.step[span].tolist()):
            same = step > 0 and equal(last, frame)
            last = last if same else frame
            yield black, same


def _darkness(field: Field) -> float:
    """A covered lens gives noise, not zeros. But small numbers in one channel or a small grid may be labels."""
    height, width, channels = picture_shape(field)
    if kind_of(field) == "depth" or channels == 1 or min(height, width) < 16:
        return 0
    return _DARK / 255 if field.dtype.kind == "f" else _DARK


def _alike(before: Array, after: Array) -> bool:
    difference = np.maximum(before, after) - np.minimum(before, after)
    if difference.max() > 64:
        return False
    # Codec noise cancels out over a block of pixels, and motion does not.
    signed = np.subtract(after, before, dtype=np.int16)[: len(after) // 8 * 8, : after.shape[1] // 8 * 8]
    if not signed.size:
        return False
    strips = signed.reshape(len(signed) // 8, 8, -1).sum(axis=1, dtype=np.int16)
    blocks = strips.reshape(len(strips), signed.shape[1] // 8, 8, -1).sum(axis=2, dtype=np.int16)
    return bool(np.abs(blocks).max() <= 64 * _CODEC_NOISE)


def _moves(subject: Subject, part: Part, camera: str, first: int, size: int) -> bool:
    """Say whether the robot moves clearly during a run of repeated frames."""
    places = np.unique(np.linspace(first - 1, first + size - 1, 64).astype(np.int64))
    verdicts = []
    for name, limit in subject.limits(subject.states or subject.signals, of_width=1 / 4, of_change=5).items():
        values = part.numbers(name, places)
        verdicts += (np.fmax.reduce(values) - np.fmin.reduce(values) > limit)[limit > 0].tolist()
    # With no field that ever moves, exact repeats are evidence enough, but a video's near ones may be a still scene.
    return any(verdicts) if verdicts else not is_sequential(subject.signature[camera]) or not subject.signals
