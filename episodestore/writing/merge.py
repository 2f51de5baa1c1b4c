"""Merging: copying the episodes of stores and views into another store."""

import contextlib
import dataclasses
import itertools
import json
import os
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from episodestore.aliases import Attrs, PathLike
from episodestore.edits.copying import copies
from episodestore.edits.links import renumber_link
from episodestore.edits.split import copies_of_segments
from episodestore.edits.widening import widen
from episodestore.errors import SignatureError, UsageError
from episodestore.fields.clock import without_clock
from episodestore.fields.compare import NamedSoFar, attr_conflicts, differences
from episodestore.fields.field import Field, is_lossy
from episodestore.fields.joining import MIX_REMEDY, as_loose_as, joined, needs_mixing
from episodestore.fields.rates import check_rate, has_own_times, rate_of, same_rate
from episodestore.fields.signature import Signature, flatten, lookup, with_codec
from episodestore.io.folder import Folder
from episodestore.opening import open as open_store
from episodestore.storage.catalog import Catalog
from episodestore.storage.change import Change
from episodestore.storage.commit import Commit
from episodestore.storage.creation import is_vacant
from episodestore.storage.draft import Draft
from episodestore.storage.origins import merged_origins, part_origins
from episodestore.storage.rehearsal import check_writable
from episodestore.storage.segment_selection import SegmentSelection
from episodestore.storage.segments import attrs_text, parse_attrs
from episodestore.storage.snapshot import Snapshot
from episodestore.storage.transaction import Transaction
from episodestore.store.episode import Episode
from episodestore.store.store import Store, episodes_or_segments
from episodestore.writing.committer import Committer, settle_key

Source = Store | PathLike


class Merged(NamedTuple):
    ids: list[int]
    #: The version that the merge made, or None if it changed nothing.
    version: int | None


def merge(
    sources: Source | Iterable[Source],
    path: PathLike,
    *,
    codecs: Mapping[str, str] | None = None,
    mix_fps: bool = False,
    mix_fields: bool = False,
) -> list[int]:
    """Append the episodes of stores or views to the store at `path`, in one commit, and return their new ids.

    Episodes keep their task, key, attrs and ending, and their side in `Store.split`. One whose key and content are
    there already is skipped; one with the same key but other content is kept, with a suffix on its key. Episodes with
    no key are always copied. The target gains the store attrs that it lacks; where a source's differs from the
    target's, that source's episodes get it as their own.

    From `Store.resize`, the frames are stored at their new size, and so encoded anew.

    From `Store.segments`, each segment becomes an episode, with its label as its task. Like a part of a split episode,
    it has the next step's observation as its final one, and stays on one side of `Store.split` with the others.

    Args:
        sources: Paths, stores or views. Their fields must agree in name, shape, dtype, kind and order of `names`.
        path: The target, which is created if it is not there. It, or else the first source, decides the codecs.
        codecs: Fields to encode anew, as in {"obs/wrist": "jpeg:85"}. Nothing else is made lossy.
        mix_fps: Accept rates that differ by more than 2%, as `Writer` does.
        mix_fields: Accept sources that lack some of each other's fields. Those become optional, and one that the target
            has already is copied for that. A field that is optional or a stream needs no flag.
    """
    job = MergeJob(stores=_stores(sources), codecs=flatten(codecs or {}), mix_fps=mix_fps, mix_fields=mix_fields)
    return merge_stores(job, path).ids


def merge_stores(job: "MergeJob", path: PathLike) -> Merged:
    folder = Folder(path)
    if is_vacant(folder):
        job.plan(folder, {}, {})  # A refusal should leave no empty store behind.
    with Committer(folder).changing() as change:
        signature, about = job.plan(folder, change.base.signature, change.base.about())
        change.begin_edit("merge")
        widen(change, signature)
        change.set_about(about)
        ids = [change.add(draft) for draft in job.new_drafts(change, signature, about)]
    return Merged(ids=ids, version=change.arrays.edit.last_version if change.arrays.edit else None)


def rehearse_merge(job: "MergeJob", path: PathLike) -> list[int]:
    """Return the ids that `merge` would, or raise as it would for fields and rates. Writes nothing."""
    folder = Folder(path)
    base = Snapshot(folder, Commit(signature={}, arrays={})) if is_vacant(folder) else Snapshot.latest(folder)
    signature, about = job.plan(folder, base.signature, base.about() if base.commit.arrays else {})
    change = Change(Transaction(base), Catalog())
    count = sum(1 for _ in job.new_drafts(change, signature, about))
    if count:
        check_writable(base)
    return list(range(base.commit.next_id, base.commit.next_id + count))


def _stores(sources: Source | Iterable[Source]) -> list[Store]:
    given: Iterable[object] = [sources]
    if isinstance(sources, Iterable) and not isinstance(sources, Store | Episode | str):
        given = sources
    stores = []
    for source in given:
        if not isinstance(source, Store | str | os.PathLike):
            raise UsageError(f"merge takes paths, stores and views such as store.filter(ids=[3]), got {source!r:.60}")
        stores.append(source if isinstance(source, Store) else open_store(source))
    if not stores:
        raise UsageError("merge needs at least one source")
    return stores


@dataclasses.dataclass(frozen=True)
class MergeJob:
    """What `merge` and its rehearsal share: a plan, and then the drafts. `about` is a store's own attrs."""

    stores: list[Store]
    codecs: Mapping[str, str]
    mix_fps: bool
    mix_fields: bool

    def plan(self, target: Folder, stored: Signature, about: Attrs) -> tuple[Signature, Attrs]:
        """Return the signature and the attrs of the result, or raise if a source does not fit."""
        signature = self._signature(stored)
        about = dict(about)
        named = NamedSoFar()
        for store in self.stores:
            self._check_fields(store, signature)
            conflicts = named.conflicts(store.signature) + attr_conflicts(about, store.attrs, mix_fps=self.mix_fps)
            if conflicts:
                raise SignatureError(
                    f"{store.path} cannot be merged with the others: {'; '.join(conflicts[:5])}; make them agree first"
                )
            about = store.attrs | about
        if not self.mix_fps and not has_own_times(signature):
            self._check_rates(target, rate_of(about))
        return signature, about

    def _signature(self, stored: Signature) -> Signature:
        signature = stored
        for store in self.stores:
            signature = joined(signature, _all_fields(store), mix_fields=self.mix_fields)
        signature = dict(signature)
        for name, codec in self.codecs.items():
            field = with_codec(name, lookup(without_clock(signature), name), codec)
            if name in stored and field != signature[name]:
                raise SignatureError(
                    f"{name!r} is {stored[name]!r} in the target; to re-encode, merge into a new store"
                )
            signature[name] = field
        return signature

    def _check_fields(self, store: Store, signature: Signature) -> None:
        theirs = as_loose_as(store.signature, signature)
        for name in theirs.keys() & signature.keys():
            theirs[name] = self._as_recoded(name, theirs[name], signature[name])
        found = differences(signature, theirs) if theirs else []
        if found:
            mixing = f"{MIX_REMEDY}; or " if needs_mixing(signature, theirs) else ""
            raise SignatureError(
                f"{store.path} cannot be merged with the others: {'; '.join(found[:5])}; {mixing}add, drop or "
                "rename fields or set their kind so that they agree, or name a codec for one that differs in that"
            )

    def _as_recoded(self, name: str, field: Field, target: Field) -> Field:
        """Return a source's field under the target's codec, if it can take that and nothing is lost unasked."""
        if is_lossy(target) and field.codec != target.codec and name not in self.codecs:
            return field
        codec = f"{target.codec}:{target.quality}" if target.quality else target.codec
        with contextlib.suppress(SignatureError):
            return with_codec(name, field, codec)
        return field

    def _check_rates(self, target: Folder, rate: float | None) -> None:
        for store in self.stores:
            about = store.attrs
            episodes = episodes_or_segments(store)
            for row in set(episodes.column("attrs").tolist()):
                theirs = rate_of(about, episodes.snapshot.attrs(row))
                check_rate(rate, theirs, store=target.path, source=store.path)
                rate = rate or theirs

    def new_drafts(self, change: Change, signature: Signature, about: Attrs) -> Iterator[Draft]:
        """Yield the episodes that the target lacks, each with a key that is free."""
        new_ids = itertools.count(change.arrays.next_id)
        for store in self.stores:
            episodes = episodes_or_segments(store)
            own_attrs = _differing(store.attrs, about)
            recoded = self._recoded_fields(store.signature, signature) | episodes.snapshot.resized.keys()
            if isinstance(episodes, SegmentSelection):
                drafts = copies_of_segments(episodes, signature, recoded)
                origins = part_origins(episodes.records).tolist()
            else:
                drafts = copies(episodes, signature, recoded)
                origins = merged_origins(episodes.records).tolist()
            copy_ids: dict[int, int] = {}
            for old_id, origin, draft in zip(episodes.column("id").tolist(), origins, drafts):
                renumber_link(draft, copy_ids)
                draft.origin = origin
                draft.if_stored = "suffix"
                if own_attrs:
                    attrs, segments = parse_attrs(draft.attrs)
                    draft.attrs = attrs_text(own_attrs | attrs, segments, store.path)
                if not settle_key(change, draft):
                    continue
                if draft.key is not None and draft.digest is not None:
                    change.claim(draft.key, draft.digest)
                new_id = next(new_ids)
                if not isinstance(episodes, SegmentSelection):
                    copy_ids[old_id] = new_id
                yield draft

    def _recoded_fields(self, theirs: Signature, signature: Signature) -> set[str]:
        names = set()
        for name, field in theirs.items():
            target = signature[name]
            other_quality = name in self.codecs and target.quality not in (None, field.quality)
            if field.codec != target.codec or other_quality:
                names.add(name)
        return names


def _all_fields(store: Store) -> Signature:
    """Return a store's signature with its clock, if it has one."""
    return episodes_or_segments(store).snapshot.signature


def _differing(attrs: Attrs, about: Attrs) -> Attrs:
    """Return a source's store attrs that the result's do not state. They are compared as JSON, where NaN is NaN."""
    own = {
        name: value
        for name, value in attrs.items()
        if json.dumps(value, sort_keys=True) != json.dumps(about[name], sort_keys=True) and value != about[name]
    }
    theirs = rate_of(attrs)
    ours = rate_of(about)
    if theirs and ours and same_rate(theirs, ours):
        own.pop("fps", None)
    return own
