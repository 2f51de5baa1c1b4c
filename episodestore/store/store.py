"""The reader's side: a store, or a view of some of its episodes."""

import functools
import json
import math
import operator
import warnings
import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, overload

import numpy as np
from numpy.typing import ArrayLike

from episodestore.aliases import Array
from episodestore.arguments import integers, seed_of
from episodestore.errors import NotFoundError, OutOfRangeError, UsageError
from episodestore.fields.signature import Signature
from episodestore.hashing import bits_at, key_of
from episodestore.storage import held_back, table
from episodestore.storage.conform import attrs_to_json
from episodestore.storage.snapshot import Snapshot
from episodestore.store.episode import Episode, split_mask
from episodestore.wording import listing

if TYPE_CHECKING:
    from episodestore.stats.moments import Stats


_SPLIT = 1 << 31  # Keeps a split's random bits apart from those of an epoch's order.


class Store:
    """Episodes as of one commit, in order of id. It takes no lock, writes nothing, and pickles small."""

    def __init__(self, snapshot: Snapshot, chosen: Array | None = None) -> None:
        self._snapshot = snapshot
        #: For a view, the ascending positions of its episodes among the snapshot's.
        self._chosen = chosen

    def __reduce__(self) -> tuple[Any, ...]:
        if self._chosen is None:
            return Store, (self._snapshot,)
        mask = np.zeros(len(self._snapshot.records), bool)
        mask[self._chosen] = True
        return _restore_view, (self._snapshot, zlib.compress(np.packbits(mask).tobytes()))

    @functools.cached_property
    def _records(self) -> Array:
        return self._snapshot.records if self._chosen is None else self._snapshot.records[self._chosen]

    @functools.cached_property
    def _by_column(self) -> dict[str, Array]:
        return table.columns(self._records, ("id", "start", "length", "final", "ending", "task", "slot"))

    @property
    def _ids(self) -> Array:
        return self._by_column["id"]

    @property
    def path(self) -> str:
        return self._snapshot.folder.path

    @property
    def signature(self) -> Signature:
        return dict(self._snapshot.signature)

    @property
    def attrs(self) -> dict[str, Any]:
        """A copy of the store's own attributes, such as "fps"."""
        return self._snapshot.about()

    @property
    def tasks(self) -> list[str]:
        """Every task that the store ever had. The list only grows, and views inherit it."""
        return list(self._snapshot.tasks)

    @functools.cached_property
    def num_steps(self) -> int:
        return int(self._by_column["length"].sum())

    @property
    def episodes(self) -> dict[str, Array]:
        """The table: id, length, task (a position in `tasks`), terminated, truncated, has_final, start (row)."""
        return dict(self._columns)

    @functools.cached_property
    def _columns(self) -> dict[str, Array]:
        columns = {name: self._by_column[name] for name in ("id", "length", "task", "start")}
        ending, final = self._by_column["ending"], self._by_column["final"]
        columns |= {"terminated": ending == table.TERMINATED, "truncated": ending == table.TRUNCATED}
        columns["has_final"] = final == 1
        for column in columns.values():
            column.flags.writeable = False
        return columns

    def __enter__(self) -> "Store":
        return self

    def __exit__(self, *_: object) -> None:
        """There is nothing to close: files are unmapped when the last array that uses them goes."""

    def __len__(self) -> int:
        return len(self._records)

    def __iter__(self) -> Iterator[Episode]:
        return (Episode(self._snapshot, record) for record in self._records)

    @overload
    def __getitem__(self, position: int) -> Episode: ...
    @overload
    def __getitem__(self, position: slice) -> "Store": ...
    def __getitem__(self, position: int | slice) -> "Episode | Store":
        """Return the episode at a position, or a view of a slice."""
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
        return Episode(self._snapshot, self._records[position])

    def __repr__(self) -> str:
        kind = "Store" if self._chosen is None else "Store view of"
        size = f"{len(self):,} episodes, {self.num_steps:,} steps"
        return f"<{kind} {self.path}: {size}, fields {listing(self.signature)}>"

    def _repr_html_(self) -> str:
        from episodestore.display.html import store_html

        return store_html(self)

    def by_id(self, id: int) -> Episode:
        if (wanted := integers(id, "ids")).ndim:
            raise UsageError(f"by_id takes one id, got {id!r:.60}; for several use filter(ids=)")
        return self[int(self._positions(wanted))]

    def refresh(self) -> "Store":
        """Return the store's current state. A view keeps to those of its episodes that are still there."""
        held_back.commit(self._snapshot.folder)
        latest = Store(Snapshot.latest(self._snapshot.folder))
        return latest if self._chosen is None else latest.filter(np.isin(latest._ids, self._ids))

    def take(self, field: str, episode_ids: ArrayLike, steps: ArrayLike = 0) -> Array:
        """Return a new array of the field at these steps of these episodes; the two are broadcast together.

        Step T is the final observation. Any other step outside the episode raises IndexError.
        """
        name, masked = split_mask(self._snapshot, field)
        ids, steps = integers(episode_ids, "episode_ids"), integers(steps, "steps")
        try:
            ids, steps = np.broadcast_arrays(ids, steps)
        except ValueError:
            raise UsageError(
                f"episode_ids and steps must broadcast, got shapes {ids.shape} and {steps.shape}"
            ) from None
        spec, positions, records = self._snapshot.signature[name], self._positions(ids), self._records
        stops = records[positions, table.LENGTH] + records[positions, table.FINAL] * bool(spec.observation)
        if (wrong := (steps < 0) | (steps >= stops)).any():
            raise OutOfRangeError(
                f"episode {ids[wrong][0]} has {name!r} for steps 0 to {stops[wrong][0] - 1}, not for step "
                f"{steps[wrong][0]}; only an observation field with a final value has a step T"
            )
        rows = records[positions, table.SLOT] if spec.per_episode else records[positions, table.START] + steps
        return (self._snapshot.row_mask if masked else self._snapshot.gather)(name, np.asarray(rows))

    def filter(
        self,
        where: Callable[[Episode], Any] | ArrayLike | None = None,
        *,
        task: str | Iterable[str] | None = None,
        ids: Iterable[int] | None = None,
        **attrs: Any,
    ) -> "Store":
        """Return a view of the episodes that meet every condition. Nothing is copied.

        `where` is a bool for each episode, or a function from episode to bool. Other names match attrs.
        """
        keep = np.ones(len(self), bool)
        if where is not None and not callable(where):
            mask = np.asarray(where)
            if mask.shape != keep.shape or (mask.size and mask.dtype != bool):
                got = f"{mask.dtype.name}{list(mask.shape)}"
                raise UsageError(f"a mask must be bool[{len(self)}], got {got}; for ids or a task use ids= or task=")
            keep &= mask.astype(bool)
        if ids is not None:
            wanted = integers(ids, "ids").reshape(-1)
            if len(unknown := wanted[(wanted < 0) | (wanted >= self._snapshot.commit.next_id)]):
                raise NotFoundError(f"{self.path} never had an episode with id {unknown[0]}")
            keep &= np.isin(self._ids, wanted)
        if task is not None:
            names = set(task) if isinstance(task, Iterable) and not isinstance(task, str) else {task}
            if not all(isinstance(name, str) for name in names):
                raise UsageError(f"task= takes a task's text or several, got {task!r:.60}; see store.tasks")
            keep &= np.array([name in names for name in self._snapshot.tasks], bool)[self._records[:, table.TASK]]
        view = self._view(np.flatnonzero(keep))._with_attrs(attrs)
        return view._view(np.flatnonzero([_meets(where, episode) for episode in view])) if callable(where) else view

    def _with_attrs(self, attrs: dict[str, Any]) -> "Store":
        if not attrs:
            return self
        expected = json.loads(attrs_to_json(attrs, "filter") or "{}").items()
        rows, inverse = np.unique(self._records[:, table.ATTRS], return_inverse=True)
        keep = np.array([expected <= self._snapshot.attrs(row).items() for row in rows.tolist()], bool)[inverse]
        if len(self) and not keep.any():
            known = {name for episode in Store(self._snapshot) for name in episode.attrs}
            if unknown := [name for name in attrs if name not in known]:
                warnings.warn(
                    f"no episode has the attribute {unknown[0]!r}, so none matches; the attributes are "
                    f"{listing(sorted(known))}. To choose by a column of store.episodes, give a mask",
                    stacklevel=3,
                )
        return self._view(np.flatnonzero(keep))

    def split(self, fraction: float, *, seed: int = 0, by: str | None = None) -> tuple["Store", "Store"]:
        """Return views of about `fraction` of the episodes and of the rest. Of two or more, each gets one.

        Episodes are ranked by a hash of (seed, id), so new ones barely move it. `by="task"` splits each task.
        """
        if not isinstance(fraction, float | np.floating) or not 0 < fraction < 1 or by not in (None, "task"):
            raise UsageError(f"split takes a fraction between 0 and 1, and by=None or 'task'; got {fraction!r}, {by!r}")
        groups = self._records[:, table.TASK] if by else np.zeros(len(self), np.int64)
        order = np.lexsort((bits_at(key_of(seed_of(seed), _SPLIT), self._ids), groups))
        _, firsts, sizes = np.unique(groups[order], return_index=True, return_counts=True)
        cuts = firsts + np.clip(np.round(sizes * fraction), 1, np.maximum(sizes - 1, 1))
        first = np.arange(len(self)) < np.repeat(cuts, sizes)
        return self._view(np.sort(order[first])), self._view(np.sort(order[~first]))

    def stats(self, field: str) -> "Stats":
        """Return a field's statistics for each dimension, over these episodes' real steps only."""
        from episodestore.stats.moments import field_stats

        return field_stats(self, field)

    def _view(self, positions: Array) -> "Store":
        return Store(self._snapshot, positions if self._chosen is None else self._chosen[positions])

    def _positions(self, ids: Array) -> Array:
        """Return where these ids are, or raise for the first that is not here."""
        positions = np.asarray(self._ids.searchsorted(ids))
        found = self._ids.take(positions, mode="clip") == ids if len(self) else np.zeros(ids.shape, bool)
        if not found.all():
            place = self.path if self._chosen is None else f"this view of {self.path}"
            raise NotFoundError(f"{place} has no episode with id {ids[~found][0]}; `episodestore ls` lists the ids")
        return positions


def _meets(where: Callable[[Episode], Any], episode: Episode) -> bool:
    answer = where(episode)
    if math.prod(shape := tuple(getattr(answer, "shape", ()))) != 1:
        raise UsageError(
            f"a filter must give one bool, got the shape {shape} for episode {episode.id}; add .any() or .all()"
        )
    return bool(answer)


def _restore_view(snapshot: Snapshot, mask: bytes) -> Store:
    return Store(snapshot, np.flatnonzero(np.unpackbits(np.frombuffer(zlib.decompress(mask), np.uint8))))
