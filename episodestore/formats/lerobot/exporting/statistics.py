"""The statistics of a LeRobot export, under its names and in its shapes. It normalises whatever has some."""

import functools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from episodestore.aliases import Array, Attrs
from episodestore.errors import NoSamplesError
from episodestore.fields.field import is_text, may_be_missing, row_bytes
from episodestore.fields.roles import is_picture
from episodestore.formats.exporting.presence import real_steps
from episodestore.formats.exporting.target import Target, blocks
from episodestore.formats.lerobot.exporting.cameras import Camera
from episodestore.formats.lerobot.exporting.plan import Plan
from episodestore.stats.moments import Stats
from episodestore.store.store import Store, selection_of

#: Each figure, such as the mean, by its label.
Figures = dict[str, Array]

_QUANTILES = {"q01": 0.01, "q10": 0.1, "q50": 0.5, "q90": 0.9, "q99": 0.99}
_LABELS = ("min", "max", "mean", "std", *_QUANTILES)
_MOST_DIMENSIONS = 1 << 12
#: As in LeRobot, a camera is measured on a sample: some frames, thinned to about so many pixels on the long edge.
_SAMPLED_FRAMES = 500
_FEWEST_FRAMES = 2
_SAMPLED_EDGE = 150


class _Measured(NamedTuple):
    """A feature's figures, which are NaN where it has no real value, and the number of steps that have one."""

    figures: Figures
    steps: int


class Statistics:
    """Measures the cameras, and the features that are amounts, over the real values that the steps have."""

    def __init__(self, target: Target, plan: Plan) -> None:
        self._store = target.store
        self._plan = plan
        self._amounts: dict[str, str] = {}  # The key of each field of amounts, by name.
        for name, key in plan.keys.items():
            field = self._store.signature[name]
            if is_picture(field) or is_text(field) or name in plan.tasks.annotations:
                continue
            if math.prod(field.shape) > _MOST_DIMENSIONS:
                target.note("skipped", f"{key}: statistics of more than {_MOST_DIMENSIONS} dimensions")
            else:
                self._amounts[name] = key

    def of_dataset(self) -> dict[str, Attrs]:
        """Return the content of stats.json."""
        return {key: _as_json(measured) for key, measured in self._whole.items()}

    def of_episode(self, index: int) -> Attrs:
        """Return an episode's columns of the episode table. LeRobot's tools that split datasets work from these."""
        frames = max(_SAMPLED_FRAMES // len(self._store), _FEWEST_FRAMES)
        columns: Attrs = {}
        for key, measured in self._measure(self._store[index : index + 1], frames).items():
            if key in self._with_gaps:  # NaN would spread to whatever those tools compute.
                measured = _filled(measured, self._whole[key].figures)
            columns |= {f"stats/{key}/{label}": values for label, values in _as_json(measured).items()}
        return columns

    @functools.cached_property
    def _whole(self) -> dict[str, _Measured]:
        """A value that is never real gets figures by which normalising changes nothing."""
        neutral = dict.fromkeys(_LABELS, np.array(0.0)) | {"std": np.array(1.0)}
        by_key = self._measure(self._store, _SAMPLED_FRAMES)
        return {key: _filled(found, neutral) if key in self._with_gaps else found for key, found in by_key.items()}

    @functools.cached_property
    def _with_gaps(self) -> set[str]:
        """The keys of the features that may have no real value."""
        plan = self._plan
        parts = {key: [name] for name, key in plan.keys.items()} | plan.joined
        return {key for key, names in parts.items() if not plan.presence.keys().isdisjoint(names)}

    def _measure(self, view: Store, frames: int) -> dict[str, _Measured]:
        plan = self._plan
        by_key = {plan.keys[name]: _measure_camera(camera, view, frames) for name, camera in plan.cameras.items()}
        by_name = {name: _measure_field(view, name) for name in set(self._amounts).union(*plan.joined.values())}
        by_key |= {key: by_name[name] for name, key in self._amounts.items()}
        by_key |= {key: _side_by_side([by_name[name] for name in parts]) for key, parts in plan.joined.items()}
        return by_key


def _as_json(measured: _Measured) -> Attrs:
    return {label: values.tolist() for label, values in measured.figures.items()} | {"count": [measured.steps]}


def _filled(measured: _Measured, others: Figures) -> _Measured:
    figures = {label: np.where(np.isnan(values), others[label], values) for label, values in measured.figures.items()}
    return measured._replace(figures=figures)


def _unknown(shape: tuple[int, ...]) -> _Measured:
    return _Measured({label: np.full(shape, np.nan) for label in _LABELS}, steps=0)


def _figures(stats: Stats) -> Figures:
    moments = {"min": stats.min, "max": stats.max, "mean": stats.mean, "std": stats.std}
    quantiles = stats.quantile(list(_QUANTILES.values()))
    return moments | dict(zip(_QUANTILES, quantiles))


def _measure_field(view: Store, name: str) -> _Measured:
    field = view.signature[name]
    shape = field.shape or (1,)
    if not may_be_missing(field) and not field.per_episode:
        stats = view.stats(name)
        steps = view.num_steps
    else:
        try:
            stats = Stats(functools.partial(_real_values, view, name), repr(name))
        except NoSamplesError:
            return _unknown(shape)
        steps = sum(len(real_steps(episode, name)) for episode in view)
    return _Measured({label: np.broadcast_to(values, shape) for label, values in _figures(stats).items()}, steps)


def _real_values(view: Store, name: str) -> Iterator[Array]:
    """Yield what the steps have. `Store.stats` would count all of a stream's readings, and an episode's value once."""
    field = view.signature[name]
    for episode in view:
        real = real_steps(episode, name)
        for block in blocks(len(real), row_bytes(field)):
            values = view.take(name, episode.id, real[block])
            if not may_be_missing(field):
                yield values
                continue
            mask = view.take(f"mask/{name}", episode.id, real[block])
            yield np.ma.MaskedArray(values, ~mask) if field.optional == "entries" else values[mask]


def _side_by_side(parts: list[_Measured]) -> _Measured:
    figures = {label: np.concatenate([part.figures[label].ravel() for part in parts]) for label in _LABELS}
    return _Measured(figures, steps=max(part.steps for part in parts))


def _measure_camera(camera: Camera, view: Store, frames: int) -> _Measured:
    """Return each channel's figures as [channels, 1, 1]: 8-bit pictures from 0 to 1, and depth as it is."""
    if may_be_missing(camera.field):
        real = [real_steps(episode, camera.name) for episode in view]
        lengths = np.array([len(steps) for steps in real])
        positions, numbers = _spread(lengths, frames)
        steps = np.array([real[position][number] for position, number in zip(positions, numbers)])
    else:
        lengths = selection_of(view).column("length")
        positions, steps = _spread(lengths, frames)
    if not len(steps):
        return _unknown((camera.channels, 1, 1))
    ids = selection_of(view).column("id")[positions]
    stride = max(1, max(camera.shape) // _SAMPLED_EDGE)

    def pixels() -> Iterator[Array]:
        for picture in camera.pictures(ids, steps):
            yield picture[::stride, ::stride].reshape(-1, camera.channels)

    full_scale = 255 if camera.dtype == np.uint8 else 1
    figures = _figures(Stats(pixels, repr(camera.name)))
    scaled = {label: values.reshape(-1, 1, 1) / full_scale for label, values in figures.items()}
    return _Measured(scaled, steps=int(lengths.sum()))


def _spread(lengths: Array, most: int) -> tuple[Array, Array]:
    """Return a sample that is spread evenly over runs of these lengths: each item's run, and its place in that."""
    ends = lengths.cumsum()
    total = int(ends[-1])
    count = min(most, total)
    chosen = ((np.arange(count) + 0.5) * total / max(count, 1)).astype(np.int64)
    positions = ends.searchsorted(chosen, side="right")
    return positions, chosen - (ends[positions] - lengths[positions])
