"""The scores of how an episode moves. Each is a ratio to the median of its peers.

- `jerk`: the root mean square of the third differences of states and actions, with each dimension in units of what is
  usual for it. In a store of mixed rates, a faster episode's differences span as much time as a slow one's.
- `distance`: the mean distance to the three nearest peers. Paths are compared at points that are evenly spaced along
  them, so that neither speed nor waiting counts, with each dimension in units of its range.
"""

from collections.abc import Iterator

import numpy as np

from episodestore.aliases import Array
from episodestore.display.presence import evenly
from episodestore.inspect.doctor.doctor_input import DoctorInput
from episodestore.inspect.doctor.parts import Part, numbers_at
from episodestore.inspect.doctor.scale import quantile
from episodestore.inspect.scores.peers import Peers
from episodestore.inspect.series import rows_per_block

#: Of a field with more dimensions that move, an even sample of this many counts.
_MOST_DIMENSIONS = 64
#: So many episodes say what jerk is usual for each dimension. It is at least this share of its range.
_TYPICAL_EPISODES = 200
_LEAST_JERK = 1e-4
#: The steps that are read of a path, and the points at which it is compared.
_STEPS_READ = 64
_POINTS = 16
_NEAREST = 3
#: Takes that are nearer than this share of the range are the same.
_LEAST_DISTANCE = 1e-3


def _moving_dimensions(given: DoctorInput) -> dict[str, Array]:
    """Return by field the dimensions that have a range. Where some are smooth, those that are noise are left out."""
    dimensions = {}
    for name, limit in given.motion_limits(given.movers, of_width=1, of_change=1).items():
        moving = np.flatnonzero((given.scale(name).width > 0) & ~np.isinf(limit))
        if len(moving):
            dimensions[name] = evenly(moving, _MOST_DIMENSIONS)
    return dimensions


def jerk(given: DoctorInput, peers: Peers) -> Array:
    ratios = np.full(len(peers.everything), np.nan)
    dimensions = {name: at for name, at in _moving_dimensions(given).items() if given.signature[name].dtype.kind == "f"}
    groups = list(peers)
    if not dimensions or not groups:
        return np.asarray(ratios[peers.chosen])
    sample = evenly(np.arange(len(ratios)), _TYPICAL_EPISODES)
    widths = np.concatenate([given.scale(name).width[at] for name, at in dimensions.items()])
    sampled = np.concatenate(list(_jerks(peers, sample, dimensions)))
    typical = np.fmax(quantile(sampled, 0.75), _LEAST_JERK * widths)

    needed = np.unique(np.concatenate([positions for group in groups for positions in group]))
    overall = np.full(len(ratios), np.nan)
    overall[needed] = np.concatenate(
        [_root_mean_square(jerks / typical) for jerks in _jerks(peers, needed, dimensions)]
    )
    for members, others in groups:
        ratios[members] = overall[members] / max(_median(overall[others]), _LEAST_JERK)
    return np.asarray(ratios[peers.chosen])


def _jerks(peers: Peers, positions: Array, dimensions: dict[str, Array]) -> Iterator[Array]:
    """Yield [episodes, dimensions] for these positions, a part at a time."""
    slow_rate = quantile(peers.rates[:, None], 0.1)[0]
    speedups = np.nan_to_num(peers.rates[positions] / slow_rate, nan=1)
    done = 0
    for part in Part.all_steps(peers.everything.subset(positions)):
        speedup = speedups[done : done + len(part.ids)]
        done += len(part.ids)
        lags = np.maximum(1, speedup.round()).astype(np.int64)
        by_field = [_third_differences(part, name, at, lags) for name, at in dimensions.items()]
        yield np.concatenate(by_field, axis=1) * (speedup / lags)[:, None] ** 3


def _third_differences(part: Part, name: str, dimensions: Array, lags: Array) -> Array:
    """Return their root mean square, as [episodes, dimensions], between steps that are an episode's lag apart."""
    sums = np.zeros((len(lags), len(dimensions)))
    counts = np.zeros_like(sums)
    for span in part.spans(name):
        values = part.numbers(name, slice(span.start, span.stop + 3 * int(lags.max())))[:, dimensions]
        episode = part.episode[span]
        at = np.flatnonzero(part.step[span] + 3 * lags[episode] < part.lengths[episode])
        lag = lags[episode[at]]
        squares = (values[at + 3 * lag] - 3 * values[at + 2 * lag] + 3 * values[at + lag] - values[at]) ** 2
        having, firsts = np.unique(episode[at], return_index=True)
        is_known = np.isfinite(squares)
        sums[having] += np.add.reduceat(np.where(is_known, squares, 0), firsts)
        counts[having] += np.add.reduceat(is_known, firsts, dtype=np.int64)
    return np.asarray(np.sqrt(sums / counts))


def _root_mean_square(values: Array) -> Array:
    """Return that of what is known along the last axis, or NaN."""
    return np.asarray(np.sqrt(np.nansum(values**2, axis=-1) / (~np.isnan(values)).sum(axis=-1)))


def _median(values: Array) -> float:
    known = values[~np.isnan(values)]
    return float(np.median(known)) if len(known) else np.nan


def distance(given: DoctorInput, peers: Peers) -> Array:
    ratios = np.full(len(peers.everything), np.nan)
    dimensions = _moving_dimensions(given)
    row_bytes = 8 * sum(len(given.scale(name).width) for name in dimensions)
    for members, others in peers if dimensions else ():
        block = rows_per_block(_STEPS_READ * row_bytes + 8 * len(others))
        references = np.concatenate([_paths(given, some, dimensions) for some in _blocks(others, block)])
        usual = max(_median(_to_nearest(references, references, others[:, None] == others)), _LEAST_DISTANCE)
        for some in _blocks(members, block):
            ratios[some] = _to_nearest(_paths(given, some, dimensions), references, some[:, None] == others) / usual
    return np.asarray(ratios[peers.chosen])


def _blocks(positions: Array, size: int) -> list[Array]:
    return [positions[start : start + size] for start in range(0, len(positions), size)]


def _paths(given: DoctorInput, positions: Array, dimensions: dict[str, Array]) -> Array:
    """Return [episodes, points * dimensions] for positions in the whole store, with NaN for what is missing."""
    lasts = given.usual.column("length")[positions, None] - 1
    steps = (lasts * np.linspace(0, 1, _STEPS_READ)).round().astype(np.int64)
    rows = (given.usual.column("start")[positions, None] + steps).reshape(-1)
    by_field = []
    for name, at in dimensions.items():
        scale = given.scale(name)
        by_field.append((numbers_at(given.usual.snapshot, name, rows)[:, at] - scale.high[at]) / scale.width[at])
    values = np.concatenate(by_field, axis=1).reshape(len(positions), _STEPS_READ, -1)

    strides = np.nan_to_num(_root_mean_square(np.diff(values, axis=1)), posinf=0)
    travelled = np.pad(strides.cumsum(axis=1), ((0, 0), (1, 0)))
    marks = travelled[:, -1:] * np.linspace(0, 1, _POINTS)
    reached = (travelled[:, None, :] < marks[:, :, None]).sum(axis=2)
    return np.asarray(np.take_along_axis(values, reached[:, :, None], axis=1).reshape(len(positions), -1))


def _to_nearest(paths: Array, references: Array, is_itself: Array) -> Array:
    """Return each path's mean distance to its nearest references, over the values that both have."""
    has = np.isfinite(paths).astype(np.float64)
    others_have = np.isfinite(references).astype(np.float64).T
    own = np.where(has, paths, 0)
    others = np.where(others_have, references.T, 0)
    squares = own**2 @ others_have + has @ others**2 - 2 * own @ others
    distances = np.sqrt(np.maximum(squares, 0) / (has @ others_have))
    distances[is_itself] = np.nan
    # Of few takes, the nearer half counts, so that one odd take does not make the others look far.
    nearest = np.sort(distances, axis=1)[:, : min(_NEAREST, len(references) // 2)]
    return np.asarray(np.nansum(nearest, axis=1) / (~np.isnan(nearest)).sum(axis=1))
