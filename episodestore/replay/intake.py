"""The way into a live buffer: what a caller gives is checked whole, and only then changes anything."""

from collections.abc import Hashable, Mapping

import numpy as np

from episodestore.aliases import Array
from episodestore.arguments import untensored
from episodestore.errors import SignatureError
from episodestore.fields.signature import Signature
from episodestore.replay.columns import ColumnChecker, count_rows, flags_of, has_rows, rows_of
from episodestore.replay.live import Endings, LiveBuffer
from episodestore.replay.open_episodes import Beginnings
from episodestore.replay.steps import Checked, Checker, Columns
from episodestore.storage import table
from episodestore.storage.conform import Given
from episodestore.storage.draft import flatten_final
from episodestore.storage.labels import attrs_to_json, label
from episodestore.storage.narrowing import Narrowing, NarrowingOfMany

Values = Mapping[str, Given]


def _names(signature: Signature) -> dict[str, list[str]]:
    """Return the fields of each argument, by what a message calls it."""
    return {
        "the step": [name for name, field in signature.items() if not field.per_episode],
        "final": [name for name, field in signature.items() if field.observation],
        "values": [name for name, field in signature.items() if field.per_episode],
    }


def _as_columns(checked: Checked) -> Columns:
    return {array: [value] for array, value in checked.items()}


class SingleIntake:
    """Takes one env's step or ending at a time."""

    def __init__(self, live: LiveBuffer) -> None:
        self._live = live
        checkers = [Checker(live.signature, names, what) for what, names in _names(live.signature).items()]
        self._steps, self._finals, self._values = checkers
        #: By lane, if its last step had large floats that were cast.
        self._narrowings: dict[int, Narrowing] = {}

    def add(
        self,
        env: Hashable,
        step: Values,
        after: Values | None = None,
        task: str | None = None,
        values: Values | None = None,
    ) -> None:
        """Check and copy a step. With `after`, the observation that follows, it can be drawn one call sooner."""
        live = self._live
        lane = live.open.lanes.of(env)
        entry = live.open.lanes.entries.item(lane)
        new = None
        try:
            checked, narrowing = self._steps.check(step, self._narrowings.get(lane) if entry else None)
            final = self._finals.check(after)[0] if after else None
            if not entry:
                tasks = [label("" if task is None else task, "task")]
                new = Beginnings(np.array([lane]), tasks, _as_columns(self._values.check(values or {})[0]))
                live.check_room(1, f"env {env!r}")
        except SignatureError as error:
            raise SignatureError(f"env {env!r}, step {live.open.index.columns['length'][entry]}: {error}") from None
        if narrowing:
            self._narrowings[lane] = narrowing
        elif self._narrowings:
            self._narrowings.pop(lane, None)
        live.add(lane, checked, final, new)

    def end(
        self,
        env: Hashable,
        ending: int,
        *,
        final: object = None,
        task: str | None = None,
        attrs: str | None = None,
        values: Values | None = None,
    ) -> int | None:
        """Store the env's episode and return its id, or None if it has no steps. After an error it is still open."""
        live = self._live
        lane = live.open.lanes.of(env)
        entry = live.open.lanes.entries.item(lane)
        columns = live.open.index.columns
        if not columns["length"].item(entry):
            return None
        try:
            task = None if task is None else label(task, "the task")
            new_values = None if values is None else self._values.check(values)[0]
            by_field = flatten_final(final, live.signature, "the end")
            finals = _as_columns(self._finals.check(by_field)[0]) if by_field else {}
        except SignatureError as error:
            raise SignatureError(f"env {env!r}: {error}") from None
        if task is not None:
            columns["text"][entry] = task
        if new_values:  # The part before a cut keeps the old slot.
            columns["slot"][entry] = live.open.pending.new_slots(1, _as_columns(new_values)).item()
        self._narrowings.pop(lane, None)
        lanes = np.array([lane])
        return int(live.end(Endings(lanes, np.array([ending]), [attrs], lanes, finals)).item())


class BatchIntake:
    """Takes those of many envs at once. `lanes` has one for each env, and so has each array that a caller gives."""

    def __init__(self, live: LiveBuffer) -> None:
        self._live = live
        checkers = [ColumnChecker(live.signature, names, what) for what, names in _names(live.signature).items()]
        self._steps, self._finals, self._values = checkers
        self._narrowing = NarrowingOfMany()

    def count_envs(self, steps: Values) -> int:
        name, value = next(iter(self._steps.by_name(steps).items()))
        return count_rows(value, f"the step: {name!r}")

    def add(
        self,
        lanes: Array,
        steps: Values,
        *,
        terminated: Given = False,
        truncated: Given = False,
        final: Given = None,
        active: Given = None,
        task: Given = None,
        attrs: Given = None,
        values: Values | None = None,
        after: Values | None = None,
    ) -> None:
        """Its arguments are those of `ReplayBuffer.add_batch`, and the observations `after` the steps."""
        live = self._live
        count = len(lanes)
        is_active = flags_of(True if active is None else active, count, "active")
        envs = np.flatnonzero(is_active)
        kinds = _ending_kinds(terminated, truncated, count)
        if not len(envs):
            return
        own_lanes = lanes[envs]
        goes_on = live.open.lanes.entries.take(own_lanes) > 0
        columns, narrowed = self._steps.check(steps, count, envs)
        for name, given in narrowed.items():
            self._narrowing.check(name, live.signature[name], given, own_lanes, goes_on, envs)
        next_columns = self._finals.check(after, count, envs)[0] if after else None
        new = None if goes_on.all() else self._beginnings(lanes, envs[~goes_on], task, values)
        ending_envs = envs[kinds.take(envs) != table.UNFINISHED]
        endings = self._endings(lanes, ending_envs, kinds, final, ending_envs, attrs) if len(ending_envs) else None
        live.add_batch(own_lanes, columns, next_columns, new, endings)
        for name, given in narrowed.items():
            self._narrowing.remember(name, live.signature[name], given, own_lanes)

    def end(
        self,
        lanes: Array,
        chosen: Array,
        *,
        terminated: Given = False,
        truncated: Given = False,
        final: Given = None,
        has_final: Given = True,
        attrs: Given = None,
    ) -> None:
        """Store the episodes of the envs that the mask `chosen` picks, in one commit. Some may have none."""
        envs = np.flatnonzero(chosen & (self._live.open.lanes.entries.take(lanes) > 0))
        if len(envs):
            kinds = _ending_kinds(terminated, truncated, len(lanes))
            with_final = envs[flags_of(has_final, len(lanes), "has_final")[envs]]
            self._live.end(self._endings(lanes, envs, kinds, final, with_final, attrs))

    def _beginnings(self, lanes: Array, envs: Array, task: Given, values: Values | None) -> Beginnings:
        count = len(lanes)
        if task is None or isinstance(task, str):
            tasks = [label(task or "", "task")] * len(envs)
        else:
            given = rows_of(task, count, envs, "task")
            tasks = [label(text, f"env {env}: task") for env, text in zip(envs.tolist(), given)]
        columns: Columns = {}
        if has_rows(values, count):
            values = _by_key([self._values.by_name(own) for own in rows_of(values, count, np.arange(count), "values")])
        for name, value in self._values.by_name({} if values is None else values).items():
            is_for_each = _depth(value) > len(self._live.signature[name].shape)
            rows = rows_of(value, count, envs, f"values: {name!r}") if is_for_each else [value] * len(envs)
            columns |= self._values.checked(name, rows, envs)
        self._live.check_room(len(envs), f"{len(envs):,} more envs")
        return Beginnings(lanes[envs], tasks, columns)

    def _endings(
        self, lanes: Array, envs: Array, kinds: Array, final: Given, with_final: Array, attrs: Given
    ) -> Endings:
        count = len(lanes)
        signature = self._live.signature
        finals: Columns = {}
        if isinstance(final, list | tuple) or getattr(final, "dtype", None) == np.dtype(object):
            # Each env has one of its own, or None, as Gymnasium gives them.
            rows = rows_of(final, count, with_final, "final")
            with_final = with_final[np.array([row is not None for row in rows], bool)]
            each = [flatten_final(final[env], signature, f"env {env}") for env in with_final.tolist()]
            for name, rows in _by_key([self._finals.by_name(own) for own in each]).items():
                finals |= self._finals.checked(name, rows, with_final)
        elif final is not None and len(with_final):
            finals, _ = self._finals.check(flatten_final(final, signature, "the batch"), count, with_final)
        return Endings(lanes[envs], kinds[envs], _attrs_of(attrs, count, envs), lanes[with_final], finals)


def _ending_kinds(terminated: Given, truncated: Given, count: int) -> Array:
    """Return positions in `table.ENDINGS`. Terminated wins."""
    truncations = flags_of(truncated, count, "truncated") * table.TRUNCATED
    return np.where(flags_of(terminated, count, "terminated"), table.TERMINATED, truncations)


def _by_key(rows: list[Values]) -> dict[str, list[Given]]:
    return {name: [row[name] for row in rows] for name in (rows[0] if rows else ())}


def _depth(value: Given) -> int:
    """Return how many axes a value has, going by its first entries."""
    if isinstance(value, list | tuple):
        return 1 + (_depth(value[0]) if value else 0)
    return len(getattr(value, "shape", ()))


def _attrs_of(attrs: Given, count: int, envs: Array) -> list[str | None]:
    """Return these envs' attrs as JSON, from a dict for each, or from one whose values may have a row for each."""
    if not isinstance(attrs, Mapping):
        each = [None] * len(envs) if attrs is None else rows_of(attrs, count, envs, "attrs")
        return [None if own is None else attrs_to_json(own, f"env {env}") for env, own in zip(envs.tolist(), each)]
    by_env = {name: untensored(value) for name, value in attrs.items() if has_rows(value, count)}
    if not by_env:
        return [attrs_to_json(attrs, "the batch")] * len(envs)
    each = [{**attrs, **{name: rows[env] for name, rows in by_env.items()}} for env in envs.tolist()]
    return [attrs_to_json(own, f"env {env}") for env, own in zip(envs.tolist(), each)]
