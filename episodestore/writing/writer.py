"""The writer: appending episodes, and the edits' front door."""

import copy
import json
import os
import warnings
import weakref
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Self

from episodestore.arguments import whole_number
from episodestore.arrays.layout import MAX_SHARD_ROWS
from episodestore.edits import compact as rewrite
from episodestore.edits import episodes as edits
from episodestore.edits import fields as field_edits
from episodestore.errors import SignatureError, UsageError
from episodestore.fields.compare import left_to_store
from episodestore.fields.field import Field
from episodestore.fields.signature import Signature, flatten, resolve
from episodestore.io.folder import Folder
from episodestore.storage.catalog import Catalog
from episodestore.storage.change import Change, changing
from episodestore.storage.commit import ABOUT, read_commit
from episodestore.storage.conform import attrs_to_json, label
from episodestore.storage.draft import Draft, whole_episode
from episodestore.storage.transaction import create_or_open
from episodestore.store.episode import Episode
from episodestore.writing.committer import Group
from episodestore.writing.crash_log import Owner
from episodestore.writing.recording import Recording

_ARGUMENTS = ("steps", "final", "values", "task", "key", "attrs", "terminated", "truncated")


class Writer:
    """Creates a store, or appends to one whose signature agrees. Many writers may share a store.

    Without a `signature`, a new store infers one from its first episode. `attrs` are added to the store's
    own, such as {"fps": 30}. `shard_steps` caps the rows in one file of a new store.
    Every call that commits is atomic, and durable when it returns: closing is not needed for that.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        signature: Mapping[str, Any] | None = None,
        *,
        attrs: Mapping[str, Any] | None = None,
        shard_steps: int | None = None,
    ) -> None:
        if shard_steps is not None:
            shard_steps = min(whole_number(shard_steps, "shard_steps", 1), MAX_SHARD_ROWS)
        fields, added = resolve({} if signature is None else signature), attrs_to_json(attrs, "the store")
        self._folder, self._catalog, self._closed = Folder(path), Catalog(), False
        self._recordings: set[Recording] = set()
        self._owner: Owner | None = None
        self._doubtful: set[int] = set()
        commit = create_or_open(self._folder, shard_steps)
        self._signature, self._next_id = commit.signature, commit.next_id

        def declare(change: Change) -> None:
            if fields:
                change.agree(resolve(left_to_store(flatten(signature or {}), change.base.signature)))
            if added:
                old = change.base.about()
                if (new := attrs_to_json(old | json.loads(added), "the store")) != attrs_to_json(old, ""):
                    change.text(ABOUT, new)

        self._edit(declare)

    @property
    def path(self) -> str:
        return self._folder.path

    @property
    def signature(self) -> Signature:
        """The store's fields; empty until a store that infers them has its first episode."""
        return dict(self._refreshed())

    def __repr__(self) -> str:
        return f"<Writer of {self.path}{', closed' if self._closed else ''}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._close(quietly=kind is not None)

    def __contains__(self, key: object) -> bool:
        """Say whether an episode with this key is stored. Deleting an episode frees its key."""
        with changing(self._folder, self._catalog) as change:
            return change.digest(label(key, "a key")) is not None

    def __reduce__(self) -> tuple[Any, ...]:
        raise UsageError("a Writer cannot be pickled; open one in each process, which is safe")

    def close(self) -> None:
        """Refuse further calls. Episodes that are still open are not stored; `repair` can recover them."""
        self._close(quietly=False)

    def add_episode(
        self,
        steps: Mapping[str, Any],
        *,
        final: Any = None,
        values: Mapping[str, Any] | None = None,
        task: str | None = None,
        key: str | None = None,
        attrs: Mapping[str, Any] | None = None,
        terminated: bool = False,
        truncated: bool = False,
    ) -> int | None:
        """Commit one episode and return its id, or None if its `key` is stored already.

        `steps` maps each field to T values, `final` each observation field to its value after the last
        step, and `values` each per-episode field to its value. Raises SignatureError if any does not fit.
        """
        arguments = {"final": final, "values": values, "task": task, "key": key, "attrs": attrs}
        return self.extend([{"steps": steps, "terminated": terminated, "truncated": truncated, **arguments}])[0]

    def extend(self, episodes: Iterable[Mapping[str, Any]]) -> list[int | None]:
        """Add episodes, each a dict of `add_episode`'s arguments, committing in groups. Return their ids.

        If one is refused, or the iterable raises, those before it are committed all the same.
        """
        self._check_open()
        ids: list[int | None] = []
        group = Group()
        try:
            for arguments in episodes:
                if self._is_not_worth_encoding(arguments):
                    ids += [*group.commit(self._append), None]
                elif group.add(self._draft(arguments, group.drafts)):
                    ids += group.commit(self._append)
        finally:
            ids += group.commit(self._append)
        return ids

    def episode(
        self,
        *,
        task: str | None = None,
        key: str | None = None,
        attrs: Mapping[str, Any] | None = None,
        values: Mapping[str, Any] | None = None,
    ) -> Recording:
        """Open an episode to record step by step. Many may be open at once. Raises if `key` is stored."""
        self._check_open()
        place = self._place(key, len(self._recordings))
        if key is not None and (key in self or any(key == other._header["key"] for other in list(self._recordings))):
            raise UsageError(f"{place} is already stored or open; test `key in writer` first, or delete it")
        task = label("" if task is None else task, f"{place}: the task")
        header = {"task": task, "key": key, "attrs": attrs_to_json(attrs, place)}
        flat = flatten({} if values is None else values)
        given = {name: _copied(value, f"{place}: values: {name!r}") for name, value in flat.items()}
        self._refreshed()
        self._recordings.add(recording := Recording(self, place, header, given))
        return recording

    def delete(self, ids: int | Iterable[int]) -> None:
        """Remove episodes. The others keep their ids; `compact` frees the space."""
        self._edit(lambda change: edits.delete(change, ids))

    def trim(self, id: int, start: int | None = None, stop: int | None = None) -> None:
        """Keep an episode's steps `start` to `stop - 1`; negative numbers count from its end.

        Trimming the end clears `terminated`, and the next row becomes the final observation.
        """
        self._edit(lambda change: edits.trim(change, id, start, stop))

    def relabel(
        self,
        ids: int | Iterable[int],
        *,
        task: str | None = None,
        attrs: Mapping[str, Any] | None = None,
        ending: str | None = None,
    ) -> None:
        """Set episodes' task or ending ("terminated", "truncated" or "none"), and update their attrs.

        A value of None in `attrs` removes that attribute.
        """
        self._edit(lambda change: edits.relabel(change, ids, task, attrs, ending))

    def add_field(self, name: str, field: Field, fn: Callable[[Episode], Any]) -> None:
        """Add a field, with `fn(episode)` as its values: T of them, or one for a per-episode field.

        An observation field needs T + 1 where the episode has a final observation. Other writers wait.
        """
        self._edit_fields(lambda change: field_edits.add_field(change, name, field, fn))

    def drop_field(self, name: str) -> None:
        """Remove a field and its files."""
        self._edit_fields(lambda change: field_edits.drop_field(change, name))

    def rename_field(self, name: str, new_name: str) -> None:
        """Rename a field. Its folder follows at the next `compact`."""
        self._edit_fields(lambda change: field_edits.rename_field(change, name, new_name))

    def compact(self) -> None:
        """Copy the live rows to new files and free the rest. It needs room for the copy. Ids stay."""
        self._check_open()
        rewrite.compact(self._folder)

    def _edit(self, edit: Callable[[Change], None]) -> None:
        self._check_open()
        with changing(self._folder, self._catalog) as change:
            self._signature = change.base.signature
            edit(change)
        self._signature, self._next_id = change.arrays.signature, change.arrays.next_id

    def _edit_fields(self, edit: Callable[[Change], None]) -> None:
        if any(map(len, list(self._recordings))):
            raise UsageError("the fields cannot change while an episode is open; end or discard it first")
        self._edit(edit)

    def _append(self, drafts: list[Draft]) -> list[int | None]:
        ids: list[int | None] = []

        def append(change: Change) -> None:
            for draft in drafts:
                if draft.key is not None and change.digest(draft.key) is not None:
                    ids.append(None)
                else:
                    ids.append(change.add_once(draft) if draft.origin in self._doubtful else change.add(draft))

        try:
            self._edit(append)
        except BaseException:
            self._doubtful.update(draft.origin for draft in drafts if draft.origin)
            raise
        return ids

    def _is_not_worth_encoding(self, arguments: Any) -> bool:
        """Say whether the key is stored, where asking is cheaper than finding out at the commit."""
        key = arguments.get("key") if isinstance(arguments, Mapping) else None
        encoded = key is not None and any(field.codec not in ("raw", "text") for field in self._current().values())
        return encoded and key in self

    def _draft(self, arguments: Mapping[str, Any], group: list[Draft]) -> Draft:
        if not isinstance(arguments, Mapping) or "steps" not in arguments or arguments.keys() - _ARGUMENTS:
            got = list(arguments) if isinstance(arguments, Mapping) else type(arguments).__name__
            raise SignatureError(f"an episode is a dict with 'steps' and any of {_ARGUMENTS[1:]}, got {got}")
        signature = group[0].signature if group else self._current()
        place = self._place(arguments.get("key"), len(group))
        try:
            return whole_episode(signature, place, **arguments)
        except SignatureError:
            if group or self._refreshed() == signature:
                raise
        return whole_episode(self._signature, place, **arguments)  # Another writer has changed the fields.

    def _place(self, key: str | None, waiting: int) -> str:
        return f"episode {self._next_id + waiting}" if key is None else f"episode {label(key, 'a key')!r}"

    def _current(self) -> Signature:
        return self._signature or self._refreshed()  # Another writer may have stored the first episode.

    def _refreshed(self) -> Signature:
        self._signature = read_commit(self._folder).signature
        return self._signature

    def _spool_path(self) -> str:
        if self._owner is None or self._owner.pid != os.getpid():
            owner = Owner(self._folder)
            self._release, self._owner = weakref.finalize(self, owner.release), owner
        return self._owner.new_path()

    def _check_open(self) -> None:
        if self._closed:
            raise UsageError(f"the writer of {self.path} is closed; open another")

    def _close(self, quietly: bool) -> None:
        self._closed, recordings = True, list(self._recordings)
        unfinished = sum(len(recording) > 0 and recording._pid == os.getpid() for recording in recordings)
        for recording in recordings:
            recording._abandon()
        if self._owner:
            self._release()
        if unfinished and not quietly:
            warnings.warn(
                f"{unfinished} open episode(s) were not stored in {self.path}; end or discard them before "
                "closing the writer. `episodestore repair` recovers their steps",
                stacklevel=3,
            )


def _copied(value: Any, what: str) -> Any:
    try:
        return bytes(value) if isinstance(value, memoryview) else copy.deepcopy(value)
    except (RuntimeError, TypeError, copy.Error) as error:
        raise SignatureError(f"{what} cannot be copied ({error}); give a NumPy array, or detach a tensor") from None
