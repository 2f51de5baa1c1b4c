"""The reader's side: a store, or a view of some of its episodes."""

import functools
import math
import operator
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import overload

import numpy as np
from numpy.typing import ArrayLike

from episodestore.aliases import Array, Attrs, Json
from episodestore.arguments import integers, seed_of
from episodestore.display.notebook import store_html
from episodestore.errors import NotFoundError, OutOfRangeError, UsageError
from episodestore.fields.signature import Signature
from episodestore.stats.moments import Stats
from episodestore.storage import held_back, step_labels, table
from episodestore.storage.selection import Selection
from episodestore.storage.snapshot import Snapshot
from episodestore.store.episode import Episode, resolve_key, snapshot_of
from episodestore.store.field_stats import field_stats
from episodestore.store.split import split_positions
from episodestore.wording import listing


class Store:
    """Episodes as of one commit, in order of id. It takes no lock, writes nothing, and pickles small.

    `len` counts the episodes, and iterating gives them. `store[position]` is one, and `store[slice]` a view: a store
    with fewer episodes, which copies nothing and works wherever a store does.
    """

    def __init__(self, selection: Selection) -> None:
        self._selection = selection
        self._snapshot = selection.snapshot

    def __reduce__(self) -> tuple[type["Store"], tuple[Selection]]:
        return Store, (self._selection,)

    @property
    def path(self) -> str:
        return self._snapshot.folder.path

    @property
    def version(self) -> int:
        """The number of this state of the store. `open(path, version=)` gives it again, for as long as it is kept."""
        return self._snapshot.commit.version

    @property
    def signature(self) -> Signature:
        """The fields by name."""
        return dict(self._snapshot.signature)

    @property
    def attrs(self) -> Attrs:
        """A copy of the store's own attributes, such as "fps"."""
        return self._snapshot.about()

    @property
    def tasks(self) -> list[str]:
        """Every task that the store ever had, each in its place for good. Views inherit the list.

        `compact` puts "(removed task N)" in the place of one that no version uses any more.
        """
        return list(self._snapshot.tasks)

    @property
    def labels(self) -> list[str]:
        """The names under which any of these episodes has labels, such as "subtask". They are not in the signature."""
        return step_labels.names_in(self._selection)

    @functools.cached_property
    def num_steps(self) -> int:
        """The number of steps in all episodes."""
        return int(self._selection.column("length").sum())

    @property
    def episodes(self) -> dict[str, Array]:
        """The episode table as arrays.

        They are `id`, `length`, `task` (a position in `tasks`), `terminated`, `truncated`, `has_final` and `start`
        (the first row in the Zarr arrays).
        """
        return dict(self._table)

    @functools.cached_property
    def _table(self) -> dict[str, Array]:
        column = self._selection.column
        columns = {name: column(name) for name in ("id", "length", "task", "start")}
        columns["terminated"] = column("ending") == table.TERMINATED
        columns["truncated"] = column("ending") == table.TRUNCATED
        columns["has_final"] = column("final") == 1
        for values in columns.values():
            values.flags.writeable = False
        return columns

    def __enter__(self) -> "Store":
        return self

    def __exit__(self, *_: object) -> None:
        """There is nothing to close: files are unmapped when the last array that uses them goes."""

    def __len__(self) -> int:
        return len(self._selection)

    def __iter__(self) -> Iterator[Episode]:
        return (Episode(self._snapshot, record) for record in self._selection.records)

    @overload
    def __getitem__(self, position: int) -> Episode: ...
    @overload
    def __getitem__(self, position: slice) -> "Store": ...
    def __getitem__(self, position: int | slice) -> "Episode | Store":
        if isinstance(position, slice):
            if (position.step or 1) < 0:
                raise UsageError("a view is always in order of id; use reversed(store)")
            return self._view(np.arange(len(self))[position])
        try:
            position = operator.index(position)
        except TypeError:
            raise UsageError(
                f"a store is indexed by position, got {position!r:.60}; see by_id, filter and take"
            ) from None
        if not -len(self) <= position < len(self):
            raise OutOfRangeError(f"there is no position {position} among {len(self):,} episodes; by_id takes ids")
        return Episode(self._snapshot, self._selection.records[position])

    def __repr__(self) -> str:
        what = "Store" if self._selection.chosen is None else "Store view of"
        size = f"{len(self):,} episodes, {self.num_steps:,} steps"
        return f"<{what} {self.path}: {size}, fields {listing(self.signature)}>"

    def _repr_html_(self) -> str:
        return store_html(self._selection)

    def by_id(self, id: int) -> Episode:
        """Return the episode with this id, which never changes."""
        wanted = integers(id, "ids")
        if wanted.ndim:
            raise UsageError(f"by_id takes one id, got {id!r:.60}; for several use filter(ids=)")
        return self[int(self._selection.positions_of(wanted))]

    def refresh(self) -> "Store":
        """Return the store's current state. A view keeps to those of its episodes that are still there."""
        held_back.commit(self._snapshot.folder)
        latest = Selection(Snapshot.latest(self._snapshot.folder))
        if self._selection.chosen is None:
            return Store(latest)
        is_ours = np.isin(latest.column("id"), self._selection.column("id"))
        return Store(latest.subset(np.flatnonzero(is_ours)))

    def take(self, field: str, episode_ids: ArrayLike, steps: ArrayLike = 0) -> Array:
        """Return a new array of the field at these steps of these episodes; the two are broadcast together.

        Step T is the final observation. Any other step outside the episode raises IndexError.
        """
        name, found, is_mask = resolve_key(self._snapshot, field)
        ids = integers(episode_ids, "episode_ids")
        steps = integers(steps, "steps")
        try:
            ids, steps = np.broadcast_arrays(ids, steps)
        except ValueError:
            raise UsageError(
                f"episode_ids and steps must broadcast, got shapes {ids.shape} and {steps.shape}"
            ) from None
        positions = self._selection.positions_of(ids)
        stops = self._selection.column("length")[positions]
        if found.observation:
            stops = stops + self._selection.column("final")[positions]
        outside = (steps < 0) | (steps >= stops)
        if outside.any():
            raise OutOfRangeError(
                f"episode {ids[outside][0]} has {name!r} for steps 0 to {stops[outside][0] - 1}, not for step "
                f"{steps[outside][0]}; only an observation field with a final value has a step T"
            )
        if name in self._snapshot.signature:
            rows = self._selection.rows(name, positions, steps)
            values = self._snapshot.row_mask(name, rows) if is_mask else self._snapshot.gather(name, rows)
        else:
            values = np.full(steps.shape, "", object)
        if name in self._snapshot.commit.labels:
            step_labels.overlay(self._selection, name, positions, steps, values)
        return values

    def filter(
        self,
        where: Callable[[Episode], object] | ArrayLike | None = None,
        *,
        task: str | Iterable[str] | None = None,
        ids: Iterable[int] | None = None,
        **attrs: Json,
    ) -> "Store":
        """Return a view of the episodes that meet every condition. Nothing is copied.

        `where` is a bool for each episode, or a function from episode to bool. Other names match attrs.
        """
        keep = np.ones(len(self), bool)
        if where is not None and not callable(where):
            keep &= self._checked_mask(where)
        if ids is not None:
            keep &= self._has_id(ids)
        if task is not None:
            keep &= self._has_task(task)
        view = with_attrs(self._view(np.flatnonzero(keep)), attrs)
        if not callable(where):
            return view
        positions = np.flatnonzero([_meets(where, episode) for episode in view])
        return Store(selection_of(view).subset(positions))

    def _checked_mask(self, where: ArrayLike) -> Array:
        mask = np.asarray(where)
        if mask.shape != (len(self),) or (mask.size and mask.dtype != bool):
            got = f"{mask.dtype.name}{list(mask.shape)}"
            raise UsageError(f"a mask must be bool[{len(self)}], got {got}; for ids or a task use ids= or task=")
        return mask.astype(bool)

    def _has_id(self, ids: Iterable[int]) -> Array:
        wanted = integers(ids, "ids").reshape(-1)
        unknown = wanted[(wanted < 0) | (wanted >= self._snapshot.commit.next_id)]
        if len(unknown):
            raise NotFoundError(f"{self.path} never had an episode with id {unknown[0]}")
        return np.isin(self._selection.column("id"), wanted)

    def _has_task(self, task: str | Iterable[str]) -> Array:
        wanted = set(task) if isinstance(task, Iterable) and not isinstance(task, str) else {task}
        if not all(isinstance(text, str) for text in wanted):
            raise UsageError(f"task= takes a task's text or several, got {task!r:.60}; see store.tasks")
        is_wanted = np.array([text in wanted for text in self._snapshot.tasks], bool)
        return is_wanted.take(self._selection.column("task"))

    def split(self, fraction: float, *, seed: int = 0, by: str | None = None) -> tuple["Store", "Store"]:
        """Return views of about `fraction` of the episodes and of the rest. Of two or more, each gets one.

        Episodes are ranked by a hash of the seed and the id that they were first written under, so adding, deleting
        and merging barely move it. `by="task"` splits each task.
        """
        if not isinstance(fraction, float | np.floating) or not 0 < fraction < 1 or by not in (None, "task"):
            raise UsageError(f"split takes a fraction between 0 and 1, and by=None or 'task'; got {fraction!r}, {by!r}")
        first, rest = split_positions(self._selection, fraction, seed_of(seed), by_task=by is not None)
        return self._view(first), self._view(rest)

    def stats(self, field: str) -> Stats:
        """Return a field's statistics for each dimension, or a picture's for each channel, over real steps only."""
        return field_stats(self._selection, field)

    def _view(self, positions: Array) -> "Store":
        return Store(self._selection.subset(positions))


def selection_of(source: Store | Episode) -> Selection:
    """Return the episodes behind a store or a view, or one episode alone."""
    if isinstance(source, Store):
        return source._selection  # noqa: SLF001 (it unwraps this module's facade)
    everything = Selection(snapshot_of(source))
    position = everything.records[:, table.ID].searchsorted(source.id)
    return everything.subset(np.array([position]))


def with_attrs(store: Store, attrs: Attrs) -> Store:
    """Return the view that has these attrs. Warn of a name that no episode has, since it is likely a slip."""
    selection = selection_of(store)
    matching = selection.with_attrs(attrs)
    if len(selection) and not len(matching):
        known = Selection(selection.snapshot).attr_names()
        unknown = [name for name in attrs if name not in known]
        if unknown:
            warnings.warn(
                f"no episode has the attribute {unknown[0]!r}, so none matches; the attributes are "
                f"{listing(sorted(known))}. To choose by a column of store.episodes, give a mask",
                stacklevel=3,
            )
    return Store(matching)


def _meets(where: Callable[[Episode], object], episode: Episode) -> bool:
    answer = where(episode)
    shape = tuple(getattr(answer, "shape", ()))
    if math.prod(shape) != 1:
        raise UsageError(
            f"a filter must give one bool, got the shape {shape} for episode {episode.id}; add .any() or .all()"
        )
    return bool(answer)
