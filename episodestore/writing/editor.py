"""The edits' front door: the methods of `Writer` that change what is stored, and its history."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping

from episodestore.edits import episodes as episode_edits
from episodestore.edits import fields as field_edits
from episodestore.edits import tags
from episodestore.edits import values as value_edits
from episodestore.edits.applying import Effect, apply_fixes, distinct_fixes, preview_fixes
from episodestore.edits.compact import KEEP_DAYS, Compaction, close_gaps, compact
from episodestore.edits.fixes import Fix
from episodestore.edits.restore import EvictedRowsError, restore
from episodestore.edits.segments import Annotation, annotate
from episodestore.edits.split import split_episode
from episodestore.edits.undo.reversal import undo
from episodestore.edits.widening import make_optional
from episodestore.errors import UsageError
from episodestore.fields.clock import without_clock
from episodestore.fields.field import Field, Kind
from episodestore.storage import held_back
from episodestore.storage.change import Change
from episodestore.storage.history import History
from episodestore.storage.snapshot import Snapshot
from episodestore.store.episode import Episode
from episodestore.store.store import Store, episodes_or_segments
from episodestore.store.versions import Version, version_of
from episodestore.writing.committer import Committer
from episodestore.writing.open_episodes import OpenEpisodes
from episodestore.writing.rates import WriterRate

_FIELDS_IN_USE = "the fields cannot change while an episode is open; end or discard it first"


class Editor:
    """The half of a `Writer` that edits. The other half appends, and sets these up."""

    _committer: Committer
    _recordings: OpenEpisodes
    _rate: WriterRate
    _closed: bool

    @property
    def path(self) -> str:
        return self._committer.folder.path

    def delete(self, ids: int | Iterable[int]) -> None:
        """Remove episodes. The others keep their ids. `undo` brings them back, until `compact` frees the space."""
        with self._changing() as change:
            episode_edits.delete(change, ids)

    def trim(self, id: int, start: int | None = None, stop: int | None = None) -> None:
        """Keep an episode's steps `start` to `stop - 1`, at least one; negative numbers count from its end.

        Trimming the end clears `terminated`, keeps `truncated`, and makes the next step's observation the final one.
        Video is not encoded again: the frames back to the last keyframe stay on disk, out of sight.
        """
        with self._changing() as change:
            episode_edits.trim(change, id, start, stop)

    def split_episode(self, id: int, at: int | Iterable[int]) -> list[int]:
        """Cut an episode into parts that begin at these steps, and return their ids. The first part keeps its own.

        Each part but the last has the next one's first observation as its final one, and no ending. All have the
        episode's task, attrs and per-episode values, and `Store.split` keeps them on one side. The steps from the
        first cut on are copied, and video is not encoded again.
        """
        with self._changing() as change:
            return split_episode(change, id, at)

    def annotate(self, id: int, name: str, start: int | None, stop: int | None, label: str | None) -> None:
        """Label an episode's steps `start` to `stop - 1`, as in `annotate(3, "subtask", 10, 45, "grasp")`.

        A later label wins where two overlap, and None removes. Labels are read like a text field, but are not in the
        signature, so a recorder is not disturbed. Under a text field's name, they override it on their steps.
        """
        with self._changing() as change:
            annotate(change, [Annotation(id=id, name=name, start=start, stop=stop, label=label)])

    def relabel(
        self,
        ids: int | Iterable[int],
        *,
        task: str | None = None,
        attrs: Mapping[str, object] | None = None,
        ending: str | None = None,
    ) -> None:
        """Set episodes' task or ending ("terminated", "truncated" or "none"), and update their attrs.

        A value of None in `attrs` removes that attribute.
        """
        with self._changing() as change:
            episode_edits.relabel(change, ids, task, attrs, ending)

    def apply(self, fixes: Fix | Iterable[Fix], *, dry_run: bool = False) -> Effect:
        """Make the fixes of `examine` or `idle_trims`, as one edit, and say what changed. A dry run writes nothing.

        An episode keeps the steps that all of its trims keep, and goes if there are none. A fix that drops or scales
        a field must be the only one.

        Raises:
            ValueError: The data has changed since a fix was worked out, as by the fix itself. Nothing is written.
        """
        distinct = distinct_fixes(fixes)
        self._check_open()
        held_back.commit(self._committer.folder)
        if dry_run:
            return preview_fixes(Snapshot.latest(self._committer.folder), distinct)
        drops_field = any(fix.action == "drop-field" for fix in distinct)
        with self._changing_fields() if drops_field else self._changing() as change:
            effect = apply_fixes(change, distinct)
        effect.version = change.arrays.edit.last_version if change.arrays.edit else None
        return effect

    def set_attrs(self, attrs: Mapping[str, object]) -> None:
        """Update the store's own attrs, as to mend an "fps" that is wrong. A value of None removes one."""
        with self._changing() as change:
            about = episode_edits.set_store_attrs(change, attrs)
        self._rate.restate(about)

    def add_field(self, name: str, field: Field, fn: Callable[[Episode], object]) -> None:
        """Add a field, with `fn(episode)` as its values: T of them, or one for a per-episode field.

        An observation field needs T + 1 where the episode has a final observation. An optional field takes None
        for a step or an episode that lacks it, and a stream `(times_ns, values)` or None. Other writers wait while `fn`
        runs; readers do not.
        """
        with self._changing_fields() as change:
            value_edits.add_field(change, name, field, fn)

    def update_field(self, name: str, fn: Callable[[Episode], object], ids: int | Iterable[int] | None = None) -> None:
        """Replace a field's values with `fn(episode)`, in these episodes or else in all. Only that field is written.

        `fn` gives what `add_field`'s does: for an observation field, start from `episode.with_final(name)`. A plain
        array keeps the field's mask, so padding and missing values stay so: give a list to change that. The field is
        copied as a whole, so change many episodes in one call.
        """
        held_back.commit(self._committer.folder)
        with self._changing() as change:
            value_edits.update_field(change, name, fn, ids)

    def drop_field(self, name: str) -> None:
        """Remove a field. Its files stay for `undo`, until `compact` frees them."""
        with self._changing_fields() as change:
            field_edits.drop_field(change, name)

    def rename_field(self, name: str, new_name: str) -> None:
        """Rename a field. It keeps its kind, and whether it is an observation."""
        with self._changing_fields() as change:
            field_edits.rename_field(change, name, new_name)

    def set_kind(self, name: str, kind: Kind) -> None:
        """Say what a field holds, where the inferred kind is wrong. See `Field`."""
        with self._changing_fields() as change:
            field_edits.set_kind(change, name, kind)

    def make_optional(self, name: str) -> None:
        """Let later episodes, or their steps, lack a field. Its values are copied once. See `Field`."""
        with self._changing_fields() as change:
            make_optional(change, name)

    def tag(self, name: str, view: Store | None = None) -> int:
        """Name the current version, or a view with its version and its episodes. Return the version's number.

        What has a tag is never compacted away or evicted. A name is not a number, and is never moved: `untag` it first.
        """
        if view is not None and not isinstance(view, Store):
            raise UsageError(f"a tag takes a store or a view, such as es.open(path, version=3); got {view!r:.60}")
        held_back.commit(self._committer.folder)
        with self._changing() as change:
            return tags.tag(change.arrays, name, None if view is None else episodes_or_segments(view))

    def untag(self, name: str) -> int:
        """Remove a tag, and return its version's number. That still opens until the next `compact` or eviction."""
        with self._changing() as change:
            return tags.untag(change.arrays, name)

    def undo(self, version: int | None = None) -> Version:
        """Take back the newest edit, or the one that made this version, and return it. All that came since stays.

        A second call takes back the edit before that. An import or a merge is one edit, and recording is none. The
        undo is a new version, and `undo` with its number makes the edit again.

        Raises:
            ValueError: Later commits depend on the edit. The message says which `restore` goes back as a whole.
        """
        with self._changing_history() as change:
            entry = undo(change, version)
        return version_of(History(change.base), entry)

    def restore(self, version: int | str) -> None:
        """Make a new version with the content of an earlier one, by its number or a tag. Nothing later is forgotten."""
        try:
            with self._changing_history() as change:
                restore(change, version)
        except EvictedRowsError:
            close_gaps(self._committer.folder)
            self.restore(version)

    def compact(self, keep_days: float = KEEP_DAYS) -> Compaction:
        """Forget old versions, and free what only they need. This alone cannot be undone. Ids stay.

        It keeps each version that has a tag, or was current at any time in the last `keep_days`. Arrays with nothing
        to free are not copied; for the others it needs room, and other writers wait meanwhile. A reader keeps the files
        that it has open, and gets `StaleSnapshotError` for any other.
        """
        self._check_open()
        return compact(self._committer.folder, keep_days)

    @contextlib.contextmanager
    def _changing(self) -> Iterator[Change]:
        self._check_open()
        self._recordings.wait_for_commits()
        with self._committer.changing() as change:
            yield change

    def _changing_fields(self) -> contextlib.AbstractContextManager[Change]:
        if self._recordings.has_steps:
            raise UsageError(_FIELDS_IN_USE)
        held_back.commit(self._committer.folder)  # Afterwards they would not fit.
        return self._changing()

    @contextlib.contextmanager
    def _changing_history(self) -> Iterator[Change]:
        """Going back may change the fields and the rate, which only the change itself can tell."""
        held_back.commit(self._committer.folder)
        with self._changing() as change:
            yield change
            if self._recordings.has_steps and without_clock(change.arrays.signature) != change.base.fields:
                raise UsageError(_FIELDS_IN_USE)
        self._rate.restate(Snapshot.latest(self._committer.folder).about())

    def _check_open(self) -> None:
        if self._closed:
            raise UsageError(f"the writer of {self.path} is closed; open another")
