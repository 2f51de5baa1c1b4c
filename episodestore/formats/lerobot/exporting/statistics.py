"""The statistics of a LeRobot export, under its names and in its shapes. It normalises whatever has some."""

import math
from collections.abc import Iterator

import numpy as np

from episodestore.aliases import Array, Attrs
from episodestore.fields.field import is_text
from episodestore.fields.roles import is_picture
from episodestore.formats.exporting.target import Target
from episodestore.formats.lerobot.exporting.cameras import Camera
from episodestore.formats.lerobot.exporting.plan import Plan
from episodestore.stats.moments import Stats
from episodestore.store.store import Store, selection_of

#: Each figure, such as the mean, by its label.
Figures = dict[str, Array]

_QUANTILES = {"q01": 0.01, "q10": 0.1, "q50": 0.5, "q90": 0.9, "q99": 0.99}
_MOST_DIMENSIONS = 1 << 12
#: As in LeRobot, a camera is measured on a sample: some frames, thinned to about so many pixels on the long edge.
_SAMPLED_FRAMES = 500
_FEWEST_FRAMES = 2
_SAMPLED_EDGE = 150


class Statistics:
    """Measures the cameras, and the features that are amounts."""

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
        return self._measure(self._store, _SAMPLED_FRAMES)

    def of_episode(self, index: int) -> Attrs:
        """Return an episode's columns of the episode table. LeRobot's tools that split datasets work from these."""
        frames = max(_SAMPLED_FRAMES // len(self._store), _FEWEST_FRAMES)
        columns: Attrs = {}
        for key, figures in self._measure(self._store[index : index + 1], frames).items():
            columns |= {f"stats/{key}/{label}": values for label, values in figures.items()}
        return columns

    def _measure(self, view: Store, frames: int) -> dict[str, Attrs]:
        plan = self._plan
        by_key = {plan.keys[name]: _camera_figures(camera, view, frames) for name, camera in plan.cameras.items()}
        by_name = {name: _field_figures(view, name) for name in set(self._amounts).union(*plan.joined.values())}
        by_key |= {key: by_name[name] for name, key in self._amounts.items()}
        by_key |= {key: _side_by_side([by_name[name] for name in parts]) for key, parts in plan.joined.items()}
        result = {}
        for key, figures in by_key.items():
            result[key] = {label: values.tolist() for label, values in figures.items()} | {"count": [view.num_steps]}
        return result


def _figures(stats: Stats) -> Figures:
    moments = {"min": stats.min, "max": stats.max, "mean": stats.mean, "std": stats.std}
    quantiles = stats.quantile(list(_QUANTILES.values()))
    return moments | dict(zip(_QUANTILES, quantiles))


def _field_figures(view: Store, name: str) -> Figures:
    shape = view.signature[name].shape or (1,)
    return {label: np.broadcast_to(values, shape) for label, values in _figures(view.stats(name)).items()}


def _side_by_side(parts: list[Figures]) -> Figures:
    return {label: np.concatenate([part[label].ravel() for part in parts]) for label in parts[0]}


def _camera_figures(camera: Camera, view: Store, frames: int) -> Figures:
    """Return each channel's figures as [channels, 1, 1]: 8-bit pictures from 0 to 1, and depth as it is."""
    ids, steps = _spread_steps(view, frames)
    stride = max(1, max(camera.shape) // _SAMPLED_EDGE)

    def pixels() -> Iterator[Array]:
        for picture in camera.pictures(ids, steps):
            yield picture[::stride, ::stride].reshape(-1, camera.channels)

    full_scale = 255 if camera.dtype == np.uint8 else 1
    figures = _figures(Stats(pixels, repr(camera.name)))
    return {label: values.reshape(-1, 1, 1) / full_scale for label, values in figures.items()}


def _spread_steps(view: Store, most: int) -> tuple[Array, Array]:
    """Return the episode ids and the steps of a sample that is spread evenly over all of a view's steps."""
    selection = selection_of(view)
    lengths = selection.column("length")
    ends = lengths.cumsum()
    count = min(most, view.num_steps)
    chosen = ((np.arange(count) + 0.5) * view.num_steps / count).astype(np.int64)
    positions = ends.searchsorted(chosen, side="right")
    starts = ends[positions] - lengths[positions]
    return selection.column("id")[positions], chosen - starts
