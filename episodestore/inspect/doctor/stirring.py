"""A second, stricter look at a stretch in which states and actions seem to stand still. In doubt, it moves.

It looks at every field but text, counters, outcomes and `infos/...`; at all of a stream's readings; and at the final
observation. Something stirs if, against the episode's edge:

- a number moves by 0.5% of its range and by more than its noise, or creeps steadily by a tenth of that;
- a number that is named like a speed is not zero;
- a camera's picture changes by more than noise;
- any other value changes at all.

In an episode that moves less than the others, as it would in other units, those shares are smaller by as much.
"""

import functools
import re
from collections.abc import Iterator

import numpy as np

from episodestore.aliases import Array
from episodestore.display.presence import evenly
from episodestore.fields import roles
from episodestore.fields.field import Field, is_text, row_bytes
from episodestore.inspect.doctor.cameras import looks_the_same
from episodestore.inspect.doctor.doctor_input import NOISY, DoctorInput
from episodestore.inspect.doctor.parts import Part
from episodestore.inspect.doctor.scale import quantile
from episodestore.inspect.series import label, rows_per_block

#: A motion is this share of a dimension's range, or of a large step if that is less.
OF_WIDTH = 1 / 200
OF_CHANGE = 1 / 2
#: Noise stays within this many of its median steps.
_NOISE_STEPS = 8
#: A creep is this share of a motion, and this many times the largest step so far.
_CREEP = 1 / 10
_CREEP_STEPS = 5
#: A restless dimension is no noise if it has this share of the range of its field's widest smooth one.
_SHAKING = 1 / 10
_SAMPLED = 256
#: Frames are decoded so many at a time, since the first to differ ends the search.
_FRAMES_AT_ONCE = 32

_SPEED = re.compile(r"(?<![a-z])([qd]?vel(s|ocity|ocities)?|speeds?|twist|dq)(?![a-z])", re.IGNORECASE)
_FLAG = re.compile(r"(.*[/.])?(is_(first|last|terminal)|terminated|truncated)")


def watched_fields(given: DoctorInput) -> list[str]:
    """Return the fields in which a change is motion, with the cameras last, since they cost most."""

    def is_watched(name: str, field: Field) -> bool:
        if field.per_episode or is_text(field) or not row_bytes(field) or name in given.counters:
            return False
        is_about_the_run = roles.named_like_outcome(name) or roles.named_like_info(name) or _FLAG.fullmatch(name)
        return bool(field.observation) or not is_about_the_run

    names = [name for name, field in given.signature.items() if is_watched(name, field)]
    return sorted(names, key=lambda name: name in given.cameras)


def still_steps(given: DoctorInput, part: Part, name: str, most: int, *, at_start: bool) -> int:
    """Return for how many of `most` steps at one end a field is still. The part is of that field in one episode."""
    length = int(part.lengths[0])
    places = np.flatnonzero(part.step < most) if at_start else np.flatnonzero(part.step >= length - most)[::-1]
    if not len(places):
        return most
    if name in given.numbers:
        stirs = _first_stir(_numbers_stir(given, part, name, places))
    else:
        search = functools.partial(_first_stir, _values_stir(part, name, places))
        stirs = given.remembered(("stir", name, at_start, most), part.episodes, 0, search)
    if stirs is None:
        return most
    if not stirs:
        return 0
    # It may have moved at any time since the last value that was still.
    last_still, first_moved = part.step[places[stirs - 1 : stirs + 1]].tolist()
    return int(min(last_still + 1, first_moved) if at_start else length - last_still)


def _first_stir(blocks: Iterator[Array]) -> int | None:
    seen = 0
    for stirs in blocks:
        if stirs.any():
            return seen + int(stirs.argmax())
        seen += len(stirs)
    return None


def _blocks(places: Array, size: int) -> Iterator[Array]:
    return (places[start : start + size] for start in range(0, len(places), size))


def _values_stir(part: Part, name: str, places: Array) -> Iterator[Array]:
    field = part.signature[name]
    is_camera = roles.kind_of(field) in ("image", "depth")
    same = functools.partial(looks_the_same, field) if is_camera else np.array_equal
    edge = None
    for block in _blocks(places, min(_FRAMES_AT_ONCE, rows_per_block(row_bytes(field)))):
        values = part.read(name, block)
        edge = values[0] if edge is None else edge
        yield np.array([not same(edge, value) for value in values])


def _numbers_stir(given: DoctorInput, part: Part, name: str, places: Array) -> Iterator[Array]:
    field = part.signature[name]
    size = max(2, rows_per_block(8 * row_bytes(field)))
    sampled = evenly(np.arange(len(part.rows)), min(size, _SAMPLED))
    whole = part.numbers(name, sampled)
    if name not in given.movers and _only_counts(whole, sampled):
        return
    limit, may_be_noise = _limits(given, name, whole)
    first = part.numbers(name, places[:size])
    noise = np.nan_to_num(quantile(np.abs(np.diff(first, axis=0)), 0.5)) * may_be_noise
    edge = first[np.isfinite(first).argmax(axis=0), np.arange(first.shape[1])]
    rest = np.where(_is_speed(name, field, len(edge)), 0, edge)
    before = edge
    largest_step = np.zeros(len(edge))
    for block in _blocks(places, size):
        values = part.numbers(name, block)
        steps = np.abs(np.diff(values, axis=0, prepend=[before]))
        largest_steps = np.fmax(largest_step, np.fmax.accumulate(steps))
        moves = np.abs(values - rest) > np.maximum(limit, _NOISE_STEPS * noise)
        creeps = np.abs(values - edge) > np.maximum(_CREEP * limit, _CREEP_STEPS * largest_steps)
        yield (moves | (creeps & (limit > 0))).any(axis=1)
        before = values[-1]
        largest_step = largest_steps[-1]


def _only_counts(values: Array, places: Array) -> bool:
    """Say whether a field is one number that grows evenly all through the episode, as a step's number does."""
    slopes = np.diff(values[:, 0]) / np.diff(places)
    return values.shape[1] == 1 and len(slopes) > 1 and np.allclose(slopes, slopes[0], rtol=1e-2, atol=0)


def _limits(given: DoctorInput, name: str, episode: Array) -> tuple[Array, Array]:
    """Return for each dimension how far is a motion, and whether its noise may be further than that."""
    scale = given.scale(name)
    width = np.nan_to_num(scale.width)
    own_width = np.fmax.reduce(np.fmax.reduce(episode) - np.fmin.reduce(episode))
    limit = np.nan_to_num(np.minimum(width * OF_WIDTH, scale.large_change * OF_CHANGE))
    limit *= np.fmin(1, own_width / width.max())
    is_restless = scale.usual_change > NOISY * width
    widest_smooth = width[~is_restless].max(initial=0)
    is_meant = roles.hints_at_action(name) | ((widest_smooth > 0) & (width >= _SHAKING * widest_smooth))
    return np.where(is_restless & ~is_meant, 0, limit), ~(is_restless & is_meant)


@functools.lru_cache(maxsize=256)
def _is_speed(name: str, field: Field, count: int) -> Array:
    return np.array([bool(_SPEED.search(f"{name} {label(field, at)}")) for at in range(count)])
