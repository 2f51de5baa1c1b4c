"""The reader's side: a store, or a view of some of its episodes."""

import functools
import operator
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import overload

import numpy as np
from numpy.typing import ArrayLike

from episodestore.aliases import Array, Attrs, Json, PathLike
from episodestore.arguments import integers, seed_of
from episodestore.codecs.resizing import Fit
from episodestore.display.notebook import store_html
from episodestore.errors import OutOfRangeError, UsageError
from episodestore.fields.signature import Signature
from episodestore.stats.moments import Stats
from episodestore.storage import held_back, step_labels, table
from episodestore.storage.resized import cache_folder, resized_snapshot
from episodestore.storage.segment_selection import SegmentSelection
from episodestore.storage.selection import Selection
from episodestore.storage.snapshot import Snapshot
from episodestore.store import conditions
from episodestore.store.episode import Episode, Part, is_segment, resolve_key, snapshot_of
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
        """The store's folder, or its URL."""
        return self._snapshot.folder.path

    @property
    def version(self) -> int:
        """The number of this state of the store. `open(path, version=)` gives it again, for as long as it is kept."""
        return self._snapshot.commit.version

    @property
    def signature(self) -> Signature:
        """The fields by name."""
        return dict(self._snapshot.fields)

    @property
    def attrs(self) -> Attrs:
        """A copy of the store's own attributes, such as "fps"."""
        return self._snapshot.about()

    @property
    def tasks(self) -> list[str]:
        """Every task that the store ever had, each in its place for good. Views inherit the list.

        `compact` puts "(removed task N)" in the place of one that no version uses any more. In a view of segments,
        these are the labels.
        """
        return list(self._selection.tasks)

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
        (the first row in the Zarr arrays). A view of segments has a row for each, and `first_step` too.
        """
        return dict(self._table)

    @functools.cached_property
    def _table(self) -> dict[str, Array]:
        column = self._selection.column
        columns = {name: column(name) for name in ("id", "length", "task", "start")}
        columns["terminated"] = column("ending") == table.TERMINATED
        columns["truncated"] = column("ending") == table.TRUNCATED
        columns["has_final"] = column("final") == 1
        if isinstance(self._selection, SegmentSelection):
            columns["first_step"] = self._selection.first_steps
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
        if isinstance(self._selection, SegmentSelection):
            return map(self._segment, range(len(self)))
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
        if isinstance(self._selection, SegmentSelection):
            return self._segment(position)
        return Episode(self._snapshot, self._selection.records[position])

    def _segment(self, position: int) -> Episode:
        segments = self._selection
        label = segments.tasks[segments.column("task")[position]]
        part = Part(first_step=int(segments.first_steps[position]), label=label)
        return Episode(self._snapshot, segments.records[position], part)

    def __repr__(self) -> str:
        what = "Store" if self._selection.chosen is None else "Store view of"
        items = f"{self._selection.name!r} segments" if isinstance(self._selection, SegmentSelection) else "episodes"
        size = f"{len(self):,} {items}, {self.num_steps:,} steps"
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
        """Return the store's current state. A view keeps to those of its episodes or segments that are still there."""
        held_back.commit(self._snapshot.folder)
        snapshot = Snapshot.latest(self._snapshot.folder)
        snapshot.inherit_checks(self._snapshot)
        latest = Selection(self._snapshot.later(snapshot))
        if self._selection.chosen is None:
            return Store(latest)
        if isinstance(self._selection, SegmentSelection):
            return Store(self._selection.still_in(latest))
        is_ours = np.isin(latest.column("id"), self._selection.column("id"))
        return Store(latest.subset(np.flatnonzero(is_ours)))

    def take(self, field: str, episode_ids: ArrayLike, steps: ArrayLike = 0) -> Array:
        """Return a new array of the field at these steps of these episodes; the two are broadcast together.

        Step T is the final observation. Any other step outside the episode raises IndexError. In a view of segments
        too, the steps are those of whole episodes, as a batch gives them.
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
        episodes = self._selection.whole
        positions = episodes.positions_of(ids)
        stops = episodes.column("length")[positions]
        if found.observation:
            stops = stops + episodes.column("final")[positions]
        outside = (steps < 0) | (steps >= stops)
        if outside.any():
            raise OutOfRangeError(
                f"episode {ids[outside][0]} has {name!r} for steps 0 to {stops[outside][0] - 1}, not for step "
                f"{steps[outside][0]}; only an observation field with a final value has a step T"
            )
        if name in self._snapshot.signature:
            rows = episodes.rows(name, positions, steps)
            values = self._snapshot.row_mask(name, rows) if is_mask else self._snapshot.gather(name, rows)
        else:
            values = np.full(steps.shape, "", object)
        if name in self._snapshot.commit.labels:
            step_labels.overlay(episodes, name, positions, steps, values)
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
            keep &= conditions.checked_mask(self._selection, where)
        if ids is not None:
            keep &= conditions.has_id(self._selection, ids)
        if task is not None:
            keep &= conditions.has_task(self._selection, task)
        view = with_attrs(self._view(np.flatnonzero(keep)), attrs)
        if not callable(where):
            return view
        positions = np.flatnonzero([conditions.meets(where, episode) for episode in view])
        return Store(episodes_or_segments(view).subset(positions))

    def segments(self, name: str) -> "Store":
        """Return a view of the labelled segments, each with its label as its task. Nothing is copied.

        `len` counts the segments. Each is an `Episode` with only its own steps, under its episode's id. If it ends
        before its episode does, it has no ending, and the next step's observation as its final one. `filter`, `split`
        and `stats` take the segments as they would episodes, and `Writer.tag` takes the view.

        Samples have their anchors in the segments, and read on into the episodes. `sample/task` is the label, while
        `sample/episode_id`, `sample/step`, `sample/length`, padding, endings, `skip_first` and `skip_last` are the
        episode's. `tasks` has the labels of the whole store in order of appearance, so all views of a version agree.

        What needs whole episodes, such as an export, refuses the view: `merge` makes each segment an episode.

        Args:
            name: A name that `Writer.annotate` was given, or a field with a text for each step, whose runs are then
                the segments. Steps whose text is "" are in none.

        Raises:
            NotFoundError: The store has no such labels or field.
        """
        return Store(SegmentSelection.of(self._selection, name))

    def split(self, fraction: float, *, seed: int = 0, by: str | None = None) -> tuple["Store", "Store"]:
        """Return views of about `fraction` of the episodes and of the rest. Of two or more, each gets one.

        Episodes are ranked by a hash of the seed and the id that they were first written under, so adding, deleting
        and merging barely move it. `by="task"` splits each task. The segments of an episode, and the parts of one that
        was split, stay on one side; with `by="task"` they count under the rarest of their tasks.
        """
        if not isinstance(fraction, float | np.floating) or not 0 < fraction < 1 or by not in (None, "task"):
            raise UsageError(f"split takes a fraction between 0 and 1, and by=None or 'task'; got {fraction!r}, {by!r}")
        first, rest = split_positions(self._selection, fraction, seed_of(seed), by_task=by is not None)
        return self._view(first), self._view(rest)

    def resize(
        self,
        sizes: Mapping[str, tuple[int, int]],
        *,
        fit: Fit = "stretch",
        cache: PathLike | None = None,
        cache_gb: float | None = None,
    ) -> "Store":
        """Return a view in which these pictures have another (height, width). It works wherever a store does.

        Images are antialiased, inside the decoder where that is quicker, to a PSNR of at least 35 dB against
        torchvision's bilinear resize. Depth and labels take the nearest pixel. `resize` does the same for one frame,
        and `merge` stores the view's frames as they are read. Images need the `images` extra.

        Args:
            sizes: The new size of each field, as in `{"obs/front": (224, 224)}`.
            fit: For another aspect ratio: "stretch" the picture, "crop" its sides, or "pad" it evenly with zeros.
            cache: A folder that keeps the resized frames raw, as they are read, so that none is decoded twice. They
                are the same with it as without. Workers, ranks, other stores and later runs may share it, and you may
                delete it at any time. When it is full, or fails, the other frames are just decoded.
            cache_gb: The most that the folder's frames may take. By default it is half of what its disk would have
                free without them. A gigabyte of the disk is always left free.
        """
        snapshot = resized_snapshot(self._snapshot, sizes, fit, cache_folder(cache, cache_gb))
        return Store(self._selection.on(snapshot))

    def stats(self, field: str) -> Stats:
        """Return a field's statistics for each dimension, or a picture's for each channel, over real values only.

        A stream's are those of all its readings.
        """
        return field_stats(self._selection, field)

    def _view(self, positions: Array) -> "Store":
        return Store(self._selection.subset(positions))


def episodes_or_segments(store: Store) -> Selection:
    """Return what is behind a store or a view, for a caller that also takes a `SegmentSelection`."""
    return store._selection  # noqa: SLF001 (it unwraps this module's facade)


def selection_of(source: Store | Episode) -> Selection:
    """Return the whole episodes behind a store or a view, or one episode alone. Refuse segments."""
    if isinstance(source, Store):
        selection = episodes_or_segments(source)
        selection.check_whole()
        return selection
    if is_segment(source):
        raise UsageError(f"this needs a whole episode, and got a segment of episode {source.id}; use store.by_id")
    everything = Selection(snapshot_of(source))
    position = everything.records[:, table.ID].searchsorted(source.id)
    return everything.subset(np.array([position]))


def with_attrs(store: Store, attrs: Attrs) -> Store:
    """Return the view that has these attrs. Warn of a name that no episode has, since it is likely a slip."""
    selection = episodes_or_segments(store)
    matching = selection.with_attrs(attrs)
    if len(selection) and not len(matching):
        known = Selection(selection.snapshot).attr_names()
        unknown = [name for name in attrs if name not in known]
        if unknown:
            remedy = f"the attributes are {listing(sorted(known))}"
            if unknown[0] in store.episodes:
                remedy += ". To choose by a column of store.episodes, give a mask"
            warnings.warn(f"no episode has the attribute {unknown[0]!r}, so none matches; {remedy}", stacklevel=3)
    return Store(matching)
