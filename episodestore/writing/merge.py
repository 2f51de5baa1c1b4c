"""Merging: copying the episodes of stores and views into another store."""

import dataclasses
import os
import warnings
from collections.abc import Iterable, Mapping
from typing import Any

from episodestore.edits.compact import labelled_copy
from episodestore.errors import SignatureError, UsageError
from episodestore.fields.compare import differences
from episodestore.fields.field import Field
from episodestore.fields.signature import Signature, flatten, lookup, with_codec
from episodestore.io.folder import Folder
from episodestore.opening import open
from episodestore.storage.catalog import Catalog
from episodestore.storage.change import Change, changing
from episodestore.storage.commit import ABOUT, Commit, payload_arrays
from episodestore.storage.conform import attrs_to_json
from episodestore.storage.draft import Draft
from episodestore.storage.snapshot import Snapshot
from episodestore.storage.transaction import Transaction, create_or_open, is_vacant
from episodestore.store.episode import Episode
from episodestore.store.store import Store
from episodestore.wording import listing

Path = str | os.PathLike[str]


def merged_signature(stores: list[Store], stored: Signature, codecs: Mapping[str, str]) -> Signature:
    """Return the signature of a merge's result, or raise if a source does not fit it."""
    signature = dict(stored or next((store.signature for store in stores if store.signature), {}))
    for name, codec in codecs.items():
        field = with_codec(name, lookup(signature, name), codec)
        if stored and field != stored[name]:
            raise SignatureError(f"{name!r} is {stored[name]!r} in the target; to re-encode, merge into a new store")
        signature[name] = field
    for store in (store for store in stores if store.signature):
        theirs = store.signature
        for name in theirs.keys() & signature.keys():
            field, target = theirs[name], signature[name]
            # Nothing is made lossy unless that was asked for.
            if name in codecs or field.codec == target.codec or target.codec not in ("jpeg", "video"):
                try:
                    theirs[name] = dataclasses.replace(field, codec=target.codec, quality=target.quality)
                except SignatureError:
                    continue
        if found := differences(signature, theirs):
            raise SignatureError(
                f"{store.path} cannot be merged with the others: {'; '.join(found[:5])}; "
                "add, drop or rename fields so that they agree, or name a codec for a field that differs in that"
            )
        for name, field in theirs.items():
            ours = signature[name].names
            if ours and field.names and ours != field.names and sorted(ours) == sorted(field.names):
                raise SignatureError(
                    f"{store.path} has the entries of {name!r} in the order {listing(field.names)}, and the others "
                    f"in the order {listing(ours)}; add a field with them reordered, in the place of this one"
                )
    return signature


def merge(
    sources: Store | Path | Iterable[Store | Path], path: Path, *, codecs: Mapping[str, str] | None = None
) -> list[int]:
    """Append the episodes of stores or views to the store at `path`, in one commit. Return their new ids.

    `codecs` re-encodes fields, as in {"obs/wrist": "jpeg:85"}. An episode whose key and content are there
    already is skipped; one with the same key but other content is kept, with a suffix on its key.
    """
    listed: list[Any] = (
        [*sources] if isinstance(sources, Iterable) and not isinstance(sources, Store | Episode | str) else [sources]
    )
    if not listed:
        raise UsageError("merge needs at least one source")
    if wrong := [source for source in listed if not isinstance(source, Store | str | os.PathLike)]:
        raise UsageError(f"merge takes paths, stores and views such as store.filter(ids=[3]), got {wrong[0]!r:.60}")
    stores, codecs = [store if isinstance(store, Store) else open(store) for store in listed], flatten(codecs or {})
    folder, ids = Folder(path), []
    if is_vacant(folder):
        merged_signature(stores, {}, codecs)  # A refusal should leave no empty store behind.
    create_or_open(folder)
    with changing(folder, Catalog()) as change:
        signature = merged_signature(stores, change.base.signature, codecs)
        change.agree(signature)
        old = change.base.about()
        about = {name: value for store in reversed(stores) for name, value in store.attrs.items()} | old
        if others := {
            repr(store.attrs["fps"]) for store in stores if store.attrs.get("fps") not in (None, about.get("fps"))
        }:
            warnings.warn(f"{folder.path} says {about['fps']} fps, but gets steps at {min(others)} too", stacklevel=2)
        if about.keys() != old.keys():
            change.text(ABOUT, attrs_to_json(about, "the store"))
        for store in stores:
            theirs = payload_arrays(store.signature)
            recode = {
                array
                for array, field in payload_arrays(signature).items()
                if array in theirs and _needs_recoding(theirs[array], field, array.partition("/")[2] in codecs)
            }
            for position in _positions(store):
                draft = labelled_copy(store._snapshot, position, signature, recode)
                if _claim_key(change, draft):
                    ids.append(change.add(draft))
    return ids


def rehearse_merge(stores: list[Store], path: Path, *, codecs: Mapping[str, str]) -> list[int]:
    """Return the ids that `merge` would, or raise as it would for the signatures. Writes nothing."""
    folder = Folder(path)
    base = Snapshot(folder, Commit({}, {})) if is_vacant(folder) else Snapshot.latest(folder)
    change, count = Change(Transaction(base), Catalog()), 0
    signature = merged_signature(stores, base.signature, codecs)
    for store in stores:
        for position in _positions(store):
            count += _claim_key(change, labelled_copy(store._snapshot, position, signature))
    return list(range(base.commit.next_id, base.commit.next_id + count))


def _positions(store: Store) -> Iterable[int]:
    return range(len(store)) if store._chosen is None else store._chosen.tolist()


def _needs_recoding(source: Field, target: Field, asked: bool) -> bool:
    return source.codec != target.codec or (asked and target.quality not in (None, source.quality))


def _claim_key(change: Change, draft: Draft) -> bool:
    """Say whether the episode is new to the store, and give it a key that is free."""
    if draft.key is not None and change.digest(draft.key) not in (None, draft.digest):
        draft.key = f"{draft.key}~{draft.digest:x}"
    return draft.key is None or change.claim(draft.key, draft.digest or 0)
