"""The writer: appending episodes, and the edits' front door."""

import contextlib
import json
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from types import TracebackType
from typing import Any, Literal, NoReturn, Self

from episodestore.aliases import PathLike
from episodestore.arguments import whole_number
from episodestore.arrays.layout import MAX_SHARD_ROWS
from episodestore.edits import episodes as episode_edits
from episodestore.edits import fields as field_edits
from episodestore.edits import tags
from episodestore.edits import values as value_edits
from episodestore.edits.compact import KEEP_DAYS, Compaction, close_gaps, compact
from episodestore.edits.restore import EvictedRowsError, restore
from episodestore.edits.segments import Annotation, annotate
from episodestore.edits.split import split_episode
from episodestore.edits.undo.reversal import undo
from episodestore.errors import SignatureError, UsageError
from episodestore.fields.compare import left_to_store
from episodestore.fields.field import Field, Kind, is_mapped, is_text
from episodestore.fields.signature import Signature, flatten, resolve
from episodestore.io.folder import Folder
from episodestore.storage import held_back
from episodestore.storage.change import Change
from episodestore.storage.draft import Draft, whole_episode
from episodestore.storage.history import History
from episodestore.storage.labels import attrs_to_json, label
from episodestore.storage.snapshot import Snapshot
from episodestore.store.episode import Episode
from episodestore.store.store import Store, selection_of
from episodestore.store.versions import Version, version_of
from episodestore.writing.committer import Committer, Group
from episodestore.writing.crash_log import Labels
from episodestore.writing.open_episodes import OpenEpisodes
from episodestore.writing.rates import WriterRate
from episodestore.writing.recording import Recording, kept_steps

_FIELDS_IN_USE = "the fields cannot change while an episode is open; end or discard it first"
_OPTIONS = ("final", "values", "task", "key", "attrs", "terminated", "truncated", "if_stored")


class Writer:
    """Creates a store, or appends to one whose signature agrees. Many writers may share a store.

    Every call that commits is atomic, and durable when it returns: closing is not needed for that.
    `key in writer` says whether an episode with that key is stored.

    Args:
        path: The store's folder.
        signature: The fields by name; nested dicts give a/b names. Without it, a new store infers a lossless one from
            its first episode, in which a field that `final` names is an observation.
        attrs: Added to the store's own, such as {"fps": 30}.
        shard_steps: The most rows in one file of a new store.
        mix_fps: Accept an "fps" that is more than 2% from the store's; each such episode then has it as its own attr.
            Without this it is refused, unless the steps have their own times, in a field such as "timestamp".
    """

    def __init__(
        self,
        path: PathLike,
        signature: Mapping[str, object] | None = None,
        *,
        attrs: Mapping[str, object] | None = None,
        shard_steps: int | None = None,
        mix_fps: bool = False,
    ) -> None:
        if shard_steps is not None:
            shard_steps = min(whole_number(shard_steps, "shard_steps", 1), MAX_SHARD_ROWS)
        fields = flatten({} if signature is None else signature)
        resolve(fields)  # A bad signature should leave no store behind.
        added = json.loads(attrs_to_json(attrs, "the store") or "{}")
        self._closed = False
        self._committer = Committer(Folder(path), shard_steps=shard_steps)
        self._recordings = OpenEpisodes(self._committer, self._commit_recording)
        self._rate = WriterRate(self.path, mix_fps)
        with self._changing() as change:
            if fields:
                change.agree(resolve(left_to_store(fields, change.base.signature)))
            self._rate.declare(change, added)

    @property
    def path(self) -> str:
        return self._committer.folder.path

    @property
    def signature(self) -> Signature:
        """The store's fields; empty until a store that infers them has its first episode."""
        return dict(self._committer.read_signature())

    def __repr__(self) -> str:
        return f"<Writer of {self.path}{', closed' if self._closed else ''}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self._close(error)

    def __contains__(self, key: object) -> bool:
        return self._committer.holds(label(key, "a key"))

    def __reduce__(self) -> NoReturn:
        raise UsageError("a Writer cannot be pickled; open one in each process, which is safe")

    def close(self) -> None:
        """Refuse further calls. Episodes that are still open are not stored; `repair` can recover them."""
        self._close(None)

    def add_episode(
        self,
        steps: Mapping[str, object],
        *,
        final: object = None,
        values: Mapping[str, object] | None = None,
        task: str | None = None,
        key: str | None = None,
        attrs: Mapping[str, object] | None = None,
        terminated: bool = False,
        truncated: bool = False,
        if_stored: Literal["compare", "skip"] = "compare",
    ) -> int | None:
        """Commit one episode and return its id, or None if it is stored already.

        Args:
            steps: T values for each field. Floats may narrow to the field's dtype, unless consecutive steps that are
                0.001 or more apart would become equal. Any other cast that changes a value is refused.
            final: Each observation field's value after the last step. It may also be the observation as an env gives
                it: a bare array for a single field, or a dict without the "obs/".
            values: The value of each per-episode field.
            task: What the episode is about.
            key: Names the episode's source, so that a script can be run again. Deleting the episode frees its key.
            attrs: A dict of JSON values.
            terminated: The episode reached an end state. This wins if both endings are given.
            truncated: The episode was cut short, as by a time limit.
            if_stored: With "compare", a stored key is passed over if it came with these same steps, even if they were
                trimmed since, and is an error otherwise. With "skip", it is passed over unread, which is quicker.

        Raises:
            SignatureError: A value does not fit. The store is as it was.
        """
        episode = {
            "steps": steps,
            "final": final,
            "values": values,
            "task": task,
            "key": key,
            "attrs": attrs,
            "terminated": terminated,
            "truncated": truncated,
        }
        return self.extend([episode], if_stored=if_stored)[0]

    def extend(
        self, episodes: Iterable[Mapping[str, object]], *, if_stored: Literal["compare", "skip"] = "compare"
    ) -> list[int | None]:
        """Add episodes, each a dict of `add_episode`'s arguments, and return their ids.

        They are committed in groups, which is much faster for short ones. If one is refused, or the iterable raises,
        those before it are committed all the same.
        """
        self._check_open()
        group = Group(self._committer.commit)
        try:
            for episode in episodes:
                arguments = {"if_stored": if_stored} | _checked_arguments(episode)
                if self._is_not_worth_encoding(arguments):
                    group.flush()
                    group.ids.append(None)
                else:
                    group.add(self._draft(arguments, group.drafts))
        finally:
            group.flush()
        return group.ids

    def episode(
        self,
        *,
        task: str | None = None,
        key: str | None = None,
        attrs: Mapping[str, object] | None = None,
        values: Mapping[str, object] | None = None,
    ) -> Recording:
        """Open an episode to record step by step. Many may be open at once. Raises if `key` is stored or open."""
        self._check_open()
        place = self._place(key, len(self._recordings))
        labels = Labels(
            task=label("" if task is None else task, f"{place}: the task"),
            key=key,
            attrs=self._rate.labelled(attrs_to_json(attrs, place), place),
        )
        return self._recordings.open(place, labels, flatten({} if values is None else values))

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

    def set_attrs(self, attrs: Mapping[str, object]) -> None:
        """Update the store's own attrs, as to mend an "fps" that is wrong. A value of None removes one."""
        with self._changing() as change:
            about = episode_edits.set_store_attrs(change, attrs)
        self._rate.restate(about)

    def add_field(self, name: str, field: Field, fn: Callable[[Episode], object]) -> None:
        """Add a field, with `fn(episode)` as its values: T of them, or one for a per-episode field.

        An observation field needs T + 1 where the episode has a final observation. Other writers wait while `fn`
        runs; readers do not.
        """
        with self._changing_fields() as change:
            value_edits.add_field(change, name, field, fn)

    def update_field(self, name: str, fn: Callable[[Episode], object], ids: int | Iterable[int] | None = None) -> None:
        """Replace a field's values with `fn(episode)`, in these episodes or else in all. Only that field is written.

        `fn` gives what `add_field`'s does: for an observation field, start from `episode.with_final(name)`. A ragged
        field's whole blocks keep their lengths. The field is copied as a whole, so change many episodes in one call.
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

    def tag(self, name: str, view: Store | None = None) -> int:
        """Name the current version, or a view with its version and its episodes. Return the version's number.

        What has a tag is never compacted away or evicted. A name is not a number, and is never moved: `untag` it first.
        """
        if view is not None and not isinstance(view, Store):
            raise UsageError(f"a tag takes a store or a view, such as es.open(path, version=3); got {view!r:.60}")
        held_back.commit(self._committer.folder)
        with self._changing() as change:
            return tags.tag(change.arrays, name, None if view is None else selection_of(view))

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
            if self._recordings.has_steps and change.arrays.signature != change.base.signature:
                raise UsageError(_FIELDS_IN_USE)
        self._rate.restate(Snapshot.latest(self._committer.folder).about())

    def _commit_recording(self, draft: Draft) -> int | None:
        self._check_open()
        draft.attrs = self._rate.labelled(draft.attrs, self._place(draft.key, 0))
        return self._committer.commit([draft])[0]

    def _is_not_worth_encoding(self, arguments: Mapping[str, object]) -> bool:
        """Say whether the episode is to be skipped, where asking is cheaper than finding out at the commit."""
        if arguments["if_stored"] != "skip" or arguments.get("key") is None:
            return False
        is_cheap = all(is_mapped(field) or is_text(field) for field in self._committer.signature.values())
        return not is_cheap and arguments["key"] in self

    def _draft(self, arguments: dict[str, Any], waiting: list[Draft]) -> Draft:
        signature = waiting[0].signature if waiting else self._committer.signature
        place = self._place(arguments.get("key"), len(waiting))
        try:
            draft = whole_episode(signature, place, **arguments)
        except SignatureError:
            if waiting or self._committer.read_signature() == signature:
                raise
            draft = whole_episode(self._committer.signature, place, **arguments)  # Another writer changed the fields.
        draft.attrs = self._rate.labelled(draft.attrs, place)
        return draft

    def _place(self, key: str | None, waiting: int) -> str:
        """Return what messages call an episode, which has this many before it that are not committed yet."""
        if key is None:
            return f"episode {self._committer.next_id + waiting}"
        return f"episode {label(key, 'a key')!r}"

    def _check_open(self) -> None:
        if self._closed:
            raise UsageError(f"the writer of {self.path} is closed; open another")

    def _close(self, error: BaseException | None) -> None:
        self._closed = True
        steps = self._recordings.close()
        if not steps:
            return
        message = f"Open episodes were not stored; end or discard them before closing. {kept_steps(self.path, steps)}"
        if error is None:
            warnings.warn(message, stacklevel=3)
        else:
            error.add_note(message)


def _checked_arguments(episode: Mapping[str, object]) -> dict[str, object]:
    if not isinstance(episode, Mapping) or "steps" not in episode or episode.keys() - {"steps", *_OPTIONS}:
        got = list(episode) if isinstance(episode, Mapping) else type(episode).__name__
        raise SignatureError(f"an episode is a dict with 'steps' and any of {_OPTIONS}, got {got}")
    return dict(episode)
