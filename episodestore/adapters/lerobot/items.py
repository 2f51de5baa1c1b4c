"""A store's steps as the features of a LeRobot dataset, read a batch at a time."""

import json
from collections.abc import Mapping, Sequence

import numpy as np

from episodestore.aliases import Array, Attrs
from episodestore.formats.exporting.target import Target
from episodestore.formats.lerobot.exporting.columns import Columns, Places
from episodestore.formats.lerobot.exporting.language import Language
from episodestore.formats.lerobot.exporting.plan import Plan
from episodestore.formats.lerobot.exporting.vectors import ACTION


class Items:
    """It pickles small. `cameras` and `features` are by LeRobot's key."""

    def __init__(self, target: Target, plan: Plan) -> None:
        self._store = target.store
        self._language = Language(target, plan.fps)
        self.columns = Columns(target, plan)
        self.cameras = {plan.keys[name]: camera for name, camera in plan.cameras.items()}
        self.features = {key: camera.feature() for key, camera in self.cameras.items()}
        self.features |= self.columns.features | self._language.features
        parts = plan.joined.get(ACTION) or [name for name, key in plan.keys.items() if key == ACTION]
        #: The columns that say where the action's parts are real; none if some part always is.
        self._action_flags = [plan.presence[name] for name in parts] if plan.presence.keys() >= set(parts) else []

    def read(self, rows: Array, offsets: Mapping[str, Sequence[int]]) -> dict[str, Array]:
        """Return the cameras and the columns at these rows.

        A key with `offsets` gets an axis for them, and flags in `<key>_is_pad` where its episode's first or last step
        stands in. A step with no action is flagged too, or a policy would learn the zeros in its place.
        """
        anchors = self.columns.places(rows)
        first = self.columns.borders[anchors.positions, None]
        last = self.columns.borders[anchors.positions + 1, None] - 1
        batch = {}
        for key in (*self.cameras, *self.columns.features):
            if key not in offsets:
                batch[key] = self._values(key, anchors)
                continue
            wanted = rows[:, None] + np.asarray(offsets[key], np.int64)
            found = wanted.clip(first, last)
            places = self.columns.places(found.ravel())
            values = self._values(key, places)
            batch[key] = values.reshape(*wanted.shape, *values.shape[1:])
            batch[f"{key}_is_pad"] = wanted != found
            if key == ACTION and self._action_flags:
                batch[f"{key}_is_pad"] |= ~self._has_action(places).reshape(wanted.shape)
        return batch

    def language(self, row: int) -> dict[str, list[Attrs]]:
        """Return the language columns of one row, if there are any."""
        if not self._language.features:
            return {}
        place = self.columns.places(np.array([row]))
        episode = self._store[place.positions[0]]
        columns = self._language.columns(episode, place.steps, self._language.persistent_rows(episode))
        return {key: list(map(_with_parsed_calls, column.to_pylist()[0])) for key, column in columns.items()}

    def _has_action(self, places: Places) -> Array:
        flags = [self.columns.values(key, places).reshape(len(places.rows), -1) for key in self._action_flags]
        return np.asarray(np.hstack(flags).any(axis=1))

    def _values(self, key: str, places: Places) -> Array:
        if key in self.cameras:
            return self.cameras[key].take(places.ids, places.steps)
        return self.columns.values(key, places)


def _with_parsed_calls(row: Attrs) -> Attrs:
    return row | {"tool_calls": row["tool_calls"] and list(map(json.loads, row["tool_calls"]))}
