"""The writer: appending episodes. Its edits are in `editor`."""

import json
import warnings
from collections.abc import Iterable, Mapping
from types import TracebackType
from typing import Any, Literal, NoReturn, Self

from numpy.typing import ArrayLike

from episodestore.aliases import PathLike
from episodestore.arguments import whole_number
from episodestore.arrays.layout import MAX_SHARD_ROWS
from episodestore.edits.widening import widen
from episodestore.errors import SignatureError, UsageError
from episodestore.fields.clock import has_streams, with_clock, without_clock
from episodestore.fields.compare import left_to_store
from episodestore.fields.field import is_mapped, is_text
from episodestore.fields.joining import joined
from episodestore.fields.signature import Signature, flatten, resolve
from episodestore.io.folder import Folder
from episodestore.storage.change import Change
from episodestore.storage.draft import Draft
from episodestore.storage.labels import attrs_to_json, label
from episodestore.storage.whole_episode import whole_episode
from episodestore.writing.committer import Committer, Group
from episodestore.writing.crash_log import Labels
from episodestore.writing.editor import Editor
from episodestore.writing.open_episodes import OpenEpisodes
from episodestore.writing.rates import WriterRate
from episodestore.writing.recording import Recording, kept_steps
from episodestore.writing.recovery import commit_ended

_OPTIONS = (
    "final",
    "values",
    "task",
    "key",
    "attrs",
    "terminated",
    "truncated",
    "if_stored",
    "times",
    "times_ns",
    "streams",
)


class Writer(Editor):
    """Creates a store, or appends to one whose signature agrees. Many writers may share a store.

    Every call that commits is atomic, and durable when it returns: closing is not needed for that.
    `key in writer` says whether an episode with that key is stored.

    Args:
        path: The store's folder.
        signature: The fields by name; nested dicts give a/b names. Without it, a new store infers a lossless one from
            its first episode, in which a field that `final` names is an observation. It may leave out the store's
            optional fields and streams, and may bring new ones: the episodes so far then lack those.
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
        self._rate = WriterRate(self.path, mix_fps)
        self._recordings = OpenEpisodes(self._committer, self._rate)
        commit_ended(self._committer.folder)
        with self._changing() as change:
            if fields:
                _declare(change, resolve(left_to_store(fields, change.base.signature)))
            self._rate.declare(change, added)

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
        return self._recordings.holds(label(key, "a key"))

    def __reduce__(self) -> NoReturn:
        raise UsageError("a Writer cannot be pickled; open one in each process, which is safe")

    def close(self) -> None:
        """Wait for the episodes that have ended, and refuse further calls.

        Episodes that are still open are not stored; `repair` can recover them.
        """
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
        times: ArrayLike | None = None,
        times_ns: ArrayLike | None = None,
        streams: Mapping[str, object] | None = None,
    ) -> int | None:
        """Commit one episode and return its id, or None if it is stored already.

        Args:
            steps: T values for each field. Floats may narrow to the field's dtype, unless consecutive steps that are
                0.001 or more apart would become equal. Any other cast that changes a value is refused. An optional
                field may be left out, or have None for a step, or be a masked array.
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
            times: Each step's time in seconds, which never goes back. One more may follow, for the final observation;
                otherwise that comes one usual interval after the last step.
            times_ns: The same in whole nanoseconds.
            streams: `(times, values)` for each stream that has readings, in any order, and in the unit of the steps.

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
            "times": times,
            "times_ns": times_ns,
            "streams": streams,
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
        self._recordings.wait_for_commits()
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

    def _is_not_worth_encoding(self, arguments: Mapping[str, object]) -> bool:
        """Say whether the episode is to be skipped, where asking is cheaper than finding out at the commit."""
        if arguments["if_stored"] != "skip" or arguments.get("key") is None:
            return False
        is_cheap = all(is_mapped(field) or is_text(field) for field in self._committer.signature.values())
        return not is_cheap and arguments["key"] in self

    def _draft(self, arguments: dict[str, Any], waiting: list[Draft]) -> Draft:
        signature = without_clock(waiting[0].signature) if waiting else self._committer.signature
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

    def _close(self, error: BaseException | None) -> None:
        self._closed = True
        steps = self._recordings.close()
        if error is None:
            self._recordings.background.check()
        if not steps:
            return
        message = f"Open episodes were not stored; end or discard them before closing. {kept_steps(self.path, steps)}"
        if error is None:
            warnings.warn(message, stacklevel=3)
        else:
            error.add_note(message)


def _declare(change: Change, fields: Signature) -> None:
    """Raise unless a writer's fields agree with the store's, which gains those of them that may be missing."""
    if has_streams(fields):
        fields = with_clock(fields)
    widen(change, joined(change.base.signature, fields, mix_fields=False))
    change.agree(fields)


def _checked_arguments(episode: Mapping[str, object]) -> dict[str, object]:
    if not isinstance(episode, Mapping) or "steps" not in episode or episode.keys() - {"steps", *_OPTIONS}:
        got = list(episode) if isinstance(episode, Mapping) else type(episode).__name__
        raise SignatureError(f"an episode is a dict with 'steps' and any of {_OPTIONS}, got {got}")
    return dict(episode)
