"""The check for an episode in other units than the rest.

- `units` (warning): in a signal of floats, a quarter or more of the dimensions whose size is steady from episode to
  episode are over 15 times too large, or too small. It is mended by `field update` if the factor is within a fifth of
  that between degrees and radians, or of 100 or 1,000, no other could be meant, and each dimension clearly needs it
  or not.

A dimension's *size* in an episode is the magnitude that nine in ten of its values stay below. A field that is small
because it holds only noise, as the speeds of an arm at rest do, is in no other units.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from episodestore.aliases import Array
from episodestore.display.presence import evenly
from episodestore.fields.field import row_bytes
from episodestore.inspect.doctor.doctor_input import DoctorInput
from episodestore.inspect.doctor.findings import Convert, Finding
from episodestore.inspect.doctor.parts import numbers_at
from episodestore.inspect.doctor.scale import quantile
from episodestore.inspect.series import rows_per_block

_FEWEST_EPISODES = 3
_MOST_EPISODES = 500
_STEPS_READ = 32
_FEWEST_STEPS = 5
#: These are natural logarithms of factors: by which a steady size varies, by which one is far off, by which a factor
#: may miss a known one, and by which a size may lie outside those of the other episodes.
_STEADY = math.log(2)
_FAR = math.log(15)
_NEAR_FACTOR = math.log(1.2)
_SLACK = math.log(2)
#: A factor is sure if the next best is this many spreads away, by the steadiest dimension.
_SURE = 3
_LEAST_SPREAD = 0.01
#: Values are noise if their steps, against their size, are this many times those of the other episodes.
_ROUGHER = 3
_KNOWN = {
    math.degrees(1): "degrees among radians",
    math.radians(1): "radians among degrees",
    100.0: "centimetres among metres",
    0.01: "metres among centimetres",
    1000.0: "millimetres among metres",
    0.001: "metres among millimetres",
}


class _Measures(NamedTuple):
    """Each is [episodes, dimensions], with NaN for a dimension that is missing or zero."""

    log_size: Array
    roughness: Array


class _Usual(NamedTuple):
    """Each has a value for every dimension."""

    log_size: Array
    roughness: Array
    is_steady: Array
    #: By how much the sizes of ordinary episodes differ from the usual one, in the root mean square.
    spread: Array
    lowest: Array
    highest: Array


def other_units(given: DoctorInput) -> Iterator[Finding]:
    positions = np.flatnonzero(given.episodes.column("length") >= _FEWEST_STEPS)
    for name in given.signals if len(positions) >= _FEWEST_EPISODES else ():
        if given.signature[name].dtype.kind != "f":
            continue
        usual = _usual([measures for _, measures in _measured(given, name, evenly(positions, _MOST_EPISODES))])
        for block, measures in _measured(given, name, positions):
            for sign in (1, -1):
                is_far = _is_far(measures, usual, sign)
                for at in np.flatnonzero(_are_enough(is_far, usual)).tolist():
                    id_ = int(given.episodes.column("id")[block[at]])
                    yield from _finding(given, name, id_, measures.log_size[at], is_far[at], usual)


def _measured(given: DoctorInput, name: str, positions: Array) -> Iterator[tuple[Array, _Measures]]:
    episodes = given.episodes
    count = rows_per_block(8 * _STEPS_READ * row_bytes(given.signature[name]))
    for start in range(0, len(positions), count):
        block = positions[start : start + count]
        steps = (np.linspace(0, 1, _STEPS_READ)[:, None] * (episodes.column("length")[block] - 2)).astype(np.int64)
        rows = (episodes.column("start")[block] + steps).reshape(-1)
        values = numbers_at(episodes.snapshot, name, rows).reshape(_STEPS_READ, -1)
        following = numbers_at(episodes.snapshot, name, rows + 1).reshape(_STEPS_READ, -1)
        size = quantile(np.abs(values), 0.9).reshape(len(block), -1)
        size[size == 0] = np.nan
        step = quantile(np.abs(following - values), 0.9).reshape(len(block), -1)
        yield block, _Measures(log_size=np.log(size), roughness=step / size)


def _usual(blocks: list[_Measures]) -> _Usual:
    log_size, roughness = map(np.concatenate, zip(*blocks))
    median = quantile(log_size, 0.5)
    off = np.abs(log_size - median)
    known = np.isfinite(off).sum(axis=0)
    is_steady = (2 * (off <= _STEADY).sum(axis=0) >= known) & ((off <= _STEADY).sum(axis=0) >= 2)
    is_far = (off >= _FAR) & is_steady
    ordinary = log_size[4 * is_far.sum(axis=1) < max(1, is_steady.sum())]
    return _Usual(
        log_size=median,
        roughness=quantile(roughness, 0.75),
        is_steady=is_steady,
        spread=np.fmax(_LEAST_SPREAD, np.sqrt(np.nansum((ordinary - median) ** 2, axis=0) / max(1, len(ordinary) - 1))),
        lowest=np.fmin.reduce(ordinary, initial=np.inf) - _SLACK,
        highest=np.fmax.reduce(ordinary, initial=-np.inf) + _SLACK,
    )


def _is_far(measures: _Measures, usual: _Usual, sign: int) -> Array:
    is_far = usual.is_steady & (sign * (measures.log_size - usual.log_size) >= _FAR)
    if sign < 0:  # What stands still or is only noise has no units to speak of.
        moves_as_usual = (measures.roughness > 0) | (usual.roughness == 0)
        is_far &= moves_as_usual & (measures.roughness <= _ROUGHER * usual.roughness)
    return np.asarray(is_far)


def _are_enough(is_far: Array, usual: _Usual) -> Array:
    steady = int(usual.is_steady.sum())
    return np.asarray(is_far.sum(axis=1) >= max(1, min(2, steady), steady / 4))


def _finding(
    given: DoctorInput, name: str, id_: int, log_size: Array, is_far: Array, usual: _Usual
) -> Iterator[Finding]:
    spreads = usual.spread[is_far]
    log_ratio = float(np.average((log_size - usual.log_size)[is_far], weights=spreads**-2))
    factor, runner_up, *_ = sorted(_KNOWN, key=lambda known: abs(math.log(known) - log_ratio))
    is_known = abs(math.log(factor) - log_ratio) <= _NEAR_FACTOR
    if not is_known and is_far.sum() < 2:  # One number may well be that much larger, as a force is.
        return
    message = f"is {np.exp(abs(log_ratio)):.3g} times {'larger' if log_ratio > 0 else 'smaller'} than usual"
    if len(is_far) > 1:
        message += f" in {is_far.sum():,} of {len(is_far):,} dimensions"
    remedy = None
    if is_known:
        message += f", like {_KNOWN[factor]}"
        dimensions = _to_convert(log_size, math.log(factor), usual)
        is_sure = abs(math.log(runner_up) - log_ratio) > _SURE * spreads.min()
        if is_sure and dimensions and len(given.signature[name].shape) <= 1:
            remedy = Convert(factor=1 / factor, dimensions=dimensions)
    yield Finding("units", message, episode=id_, field=name, remedy=remedy)


def _to_convert(log_size: Array, log_factor: float, usual: _Usual) -> tuple[int, ...]:
    """Return the dimensions that are like the others only once converted, or none if any leaves a doubt."""
    fits = (usual.lowest <= log_size) & (log_size <= usual.highest)
    would_fit = (usual.lowest <= log_size - log_factor) & (log_size - log_factor <= usual.highest)
    is_zero = np.isnan(log_size)
    if ((fits == would_fit) & ~is_zero).any():
        return ()
    return tuple(np.flatnonzero(would_fit | (is_zero & ~fits.any())).tolist())
