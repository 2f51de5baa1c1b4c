"""The values of every LeRobot feature but the cameras and the language columns, for any of a store's steps.

A *row* is a step's number among the steps of all episodes, as in LeRobot's column `index`.
"""

import functools
import json
import operator
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from episodestore.aliases import Array, Attrs
from episodestore.errors import UsageError
from episodestore.fields.field import Field
from episodestore.formats import interrupts
from episodestore.formats.exporting.presence import presence_field
from episodestore.formats.exporting.target import Target
from episodestore.formats.exporting.vectors import join
from episodestore.formats.lerobot.exporting.names import ending_flags, length_key
from episodestore.formats.lerobot.exporting.plan import Plan
from episodestore.formats.lerobot.exporting.tasks import texts_by_number
from episodestore.formats.lerobot.exporting.vectors import joined_field
from episodestore.formats.lerobot.layout import LABEL
from episodestore.storage.step_labels import LABEL_FIELD
from episodestore.store.store import selection_of


class Places(NamedTuple):
    """Some steps: the row of each, its episode's position and id, and its number within that."""

    rows: Array
    positions: Array
    ids: Array
    steps: Array


class _Runs:
    """A value for each row, which seldom changes. Episodes are added in order."""

    def __init__(self) -> None:
        self._starts: list[Array] = []
        self._values: list[Array] = []

    def add(self, first_row: int, values: Array) -> None:
        differs = (values[1:] != values[:-1]).any(axis=tuple(range(1, values.ndim)))
        starts = np.flatnonzero(np.insert(differs, 0, True))
        self._starts.append(first_row + starts)
        self._values.append(values[starts])

    def at(self, places: Places) -> Array:
        starts, values = self._joined
        found: Array = values[starts.searchsorted(places.rows, side="right") - 1]
        return found

    @functools.cached_property
    def _joined(self) -> tuple[Array, Array]:
        return np.concatenate(self._starts), np.concatenate(self._values)


class Columns:
    """Making one fills the plan's task table. It can be pickled.

    Attributes:
        borders: Each episode's first row, and then the number of rows.
        episode_tasks: The tasks that the episode table lists for each episode.
        features: The columns' entries of info.json.
    """

    def __init__(self, target: Target, plan: Plan) -> None:
        self._store = target.store
        self._plan = plan
        self.borders = np.insert(self._store.episodes["length"].cumsum(), 0, 0)
        self.episode_tasks: list[list[str]] = []
        self.features: dict[str, Attrs] = {}
        self._readers: dict[str, Callable[[Places], Array]] = {}
        self._task_numbers = _Runs()
        self._annotations = {name: _Runs() for name in plan.tasks.annotations if name in plan.keys}
        self._number_tasks()
        self._add_fields(target)
        self._add_own(target)
        for name, key in plan.labels.items():
            self._add(target, key, functools.partial(self._field, name), LABEL_FIELD)
            self.features[key]["info"] = {LABEL: name}

    def places(self, rows: Array) -> Places:
        positions = self.borders.searchsorted(rows, side="right") - 1
        ids = self._store.episodes["id"][positions]
        return Places(rows=rows, positions=positions, ids=ids, steps=rows - self.borders[positions])

    def values(self, key: str, places: Places) -> Array:
        """Return a column at these steps. A vector of one entry is a scalar, and an array of texts is JSON."""
        values = self._readers[key](places)
        if values.dtype == object and values.ndim > 1:
            return np.array([json.dumps(row) for row in values.tolist()], object)
        return values[:, 0] if values.shape[1:] == (1,) else values

    def episode_row(self, position: int) -> Attrs:
        """Return the columns of the episode table that do not depend on any file."""
        start, stop = self.borders[position : position + 2].tolist()
        row = {"episode_index": position, "tasks": self.episode_tasks[position], "length": stop - start}
        return row | {"dataset_from_index": start, "dataset_to_index": stop}

    def _number_tasks(self) -> None:
        tasks = self._plan.tasks
        for first_row, episode in zip(self.borders.tolist(), self._store):
            interrupts.check()
            step_tasks = tasks.step_tasks(episode)
            self._task_numbers.add(first_row, np.array([tasks.number(task) for task in step_tasks], np.int64))
            self.episode_tasks.append(list(dict.fromkeys([*step_tasks, *texts_by_number(episode.attrs).values()])))
            for name, runs in self._annotations.items():
                numbers = self._store.take(name, episode.id, np.arange(len(episode)))
                runs.add(first_row, tasks.renumbered(episode, name, numbers))

    def _add_fields(self, target: Target) -> None:
        plan = self._plan
        signature = self._store.signature
        for name, key in plan.keys.items():
            if name in plan.cameras:
                continue
            read = self._annotations[name].at if name in self._annotations else functools.partial(self._field, name)
            self._add(target, key, read, signature[name])
            if signature[name].ragged:
                self._add(target, length_key(key), functools.partial(self._length, name))
        for key, parts in plan.joined.items():
            field = joined_field(signature, parts)
            self._add(target, key, functools.partial(self._joined, parts, field), field)
        for name, key in plan.presence.items():
            self._add(target, key, functools.partial(self._presence, name), presence_field(signature[name]))

    def _add_own(self, target: Target) -> None:
        """Add the columns that LeRobot needs for itself."""
        flags = ending_flags(self._store)
        for flag in ("next.done", "next.truncated"):
            if flag not in self._plan.keys.values() and flags[flag].any():
                self._add(target, flag, functools.partial(self._flag, flags[flag]))
        self._add(target, "timestamp", self._timestamp)
        for key, attribute in {"frame_index": "steps", "episode_index": "positions", "index": "rows"}.items():
            self._add(target, key, operator.attrgetter(attribute))
        self._add(target, "task_index", self._task_numbers.at)

    def _add(self, target: Target, key: str, read: Callable[[Places], Array], field: Field | None = None) -> None:
        self._readers[key] = read
        first = read(self.places(np.zeros(1, np.int64)))
        field = field or Field((), first.dtype)
        shape = first.shape[1:]
        if first.dtype == object:
            self.features[key] = {"dtype": "string", "shape": (1,), "names": None}
            if shape:
                target.note("converted", f"{key}: kept as JSON, since LeRobot has no arrays of text")
        else:
            self.features[key] = {"dtype": first.dtype.name, "shape": shape or (1,), "names": field.names}
            if shape == (1,):
                target.note("converted", f"{key}: a scalar, as LeRobot makes of shape (1,)")
        if field.per_episode:
            target.note("converted", f"{key}: repeated on every step")
        if field.ragged:
            target.note("converted", f"{key}: padded, with its number of rows in {length_key(key)}")

    def _field(self, name: str, places: Places) -> Array:
        return self._store.take(name, places.ids, places.steps)

    def _length(self, name: str, places: Places) -> Array:
        return np.asarray(self._field(f"mask/{name}", places).sum(axis=1))

    def _joined(self, names: list[str], field: Field, places: Places) -> Array:
        parts = {name: self._field(name, places) for name in names}
        try:
            return join(parts, field, self._store[0])
        except UsageError:  # Find the episode that the message must name.
            for at, position in enumerate(places.positions.tolist()):
                join({name: values[at : at + 1] for name, values in parts.items()}, field, self._store[position])
            raise

    def _presence(self, name: str, places: Places) -> Array:
        stored_rows = self._store.episodes["start"][places.positions] + places.steps
        return selection_of(self._store).snapshot.placed(name, stored_rows).present

    def _flag(self, by_episode: Array, places: Places) -> Array:
        is_last = places.rows + 1 == self.borders[places.positions + 1]
        return np.asarray(is_last & by_episode[places.positions])

    def _timestamp(self, places: Places) -> Array:
        return (places.steps / float(self._plan.fps)).astype(np.float32)
