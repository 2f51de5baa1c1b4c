"""Deleting, trimming and relabelling. Each writes only records, in one change, so it happens whole or not at all."""

import json
from collections.abc import Iterable, Mapping

import numpy as np

from episodestore.aliases import Attrs
from episodestore.arguments import integers
from episodestore.arrays.encoded import EncodedReader
from episodestore.errors import UsageError
from episodestore.fields.clock import has_observations
from episodestore.fields.field import is_sequential
from episodestore.fields.rates import rate_of
from episodestore.storage import table
from episodestore.storage.change import Change
from episodestore.storage.draft import digest_of
from episodestore.storage.labels import attrs_to_json, label
from episodestore.storage.names import ATTRS, payload_arrays
from episodestore.storage.portions import cut_portion
from episodestore.storage.segments import attrs_text, within
from episodestore.storage.selection import Selection
from episodestore.storage.snapshot import Snapshot
from episodestore.storage.table import Record
from episodestore.wording import episodes_named, listing


def begin(change: Change, verb: str, ids: int | Iterable[int]) -> list[tuple[Record, list[int]]]:
    """Begin an edit of these episodes, and return each one's record with its checksums."""
    base = change.base
    distinct = np.unique(integers(ids, "ids"))
    positions = Selection(base).positions_of(distinct)
    change.begin_edit(f"{verb} {episodes_named(distinct.tolist())}")
    if len(positions):
        change.shorten_table()
    return [(base.record(position), base.checksums(position)) for position in positions.tolist()]


def delete(change: Change, ids: int | Iterable[int]) -> None:
    for record, checksums in begin(change, "delete", ids):
        change.put(record._replace(deleted=1), checksums)


def updated_attrs(attrs: Attrs, updates: Mapping[str, object] | None, place: str) -> Attrs:
    """Return attrs with these updates as JSON holds them. An update of None removes the attribute."""
    plain = json.loads(attrs_to_json(updates, place) or "{}")
    removed = {name for name, value in plain.items() if value is None}
    return {name: value for name, value in (attrs | plain).items() if name not in removed}


def set_store_attrs(change: Change, updates: Mapping[str, object]) -> Attrs:
    """Update the store's own attrs, and return them."""
    if updates is None:
        raise UsageError("set_attrs takes a dict, got None; to remove an attr, give None as its value")
    _check_updates(updates, "the store")
    about = updated_attrs(change.base.about(), updates, "the store")
    change.begin_edit("set the store's attrs")
    change.set_about(about)
    return about


def check_labels(task: str | None, attrs: Mapping[str, object] | None, ending: str | None) -> None:
    """Raise unless `relabel` can take these."""
    if task is None and attrs is None and ending is None:
        raise UsageError("relabel needs task=, attrs= or ending=")
    if ending is not None and ending not in table.ENDINGS:
        raise UsageError(f"an ending is one of {listing(table.ENDINGS)}, got {ending!r:.60}")
    if task is not None:
        label(task, "the task")
    _check_updates(attrs, "relabel")


def _check_updates(updates: Mapping[str, object] | None, place: str) -> None:
    """Raise unless JSON holds these attrs, and an "fps" among them counts as a rate."""
    given = updated_attrs({}, updates, place)
    if "fps" in given and not rate_of(given):
        raise UsageError(f"fps must be a positive number, such as 30 or 29.97, got {given['fps']!r:.60}")


def relabel(
    change: Change,
    ids: int | Iterable[int],
    task: str | None,
    attrs: Mapping[str, object] | None,
    ending: str | None = None,
) -> None:
    check_labels(task, attrs, ending)
    base = change.base
    for old, checksums in begin(change, "relabel", ids):
        record = old
        if task is not None:
            record = record._replace(task=change.task(task))
        if ending is not None:
            record = record._replace(ending=table.ENDINGS.index(ending))
        if attrs:
            place = f"episode {record.id}"
            updated = updated_attrs(base.attrs(record.attrs), attrs, place)
            record = _with_attrs(change, record, attrs_text(updated, base.segments(record.attrs), place))
        if record != old:
            change.put(record, checksums)


def _with_attrs(change: Change, record: Record, text: str | None) -> Record:
    if text == change.base.attrs_text(record.attrs):
        return record
    return record._replace(attrs=change.text(ATTRS, text))


def trim_range(id_: int, length: int, start: int | None, stop: int | None) -> range:
    """Return the steps that a trim keeps, or raise."""
    edges = integers([0 if start is None else start, length if stop is None else stop], "start and stop")
    if edges.ndim > 1:
        raise UsageError(f"start and stop are each one number, got {start!r:.60} and {stop!r:.60}")
    first, last = np.where(edges < 0, edges + length, edges).tolist()
    if not 0 <= first < last <= length:
        inside = min(first, last) >= 0 and max(first, last) <= length
        remedy = "keep at least one of its steps, or delete it" if inside else f"stay between -{length} and {length}"
        raise UsageError(f"episode {id_} has {length} steps, and cannot be trimmed to {start}:{stop}; {remedy}")
    return range(first, last)


def trim(change: Change, ids: int | Iterable[int], start: int | None, stop: int | None) -> None:
    for record, checksums in begin(change, "trim", ids):
        kept = trim_range(record.id, record.length, start, stop)
        if len(kept) < record.length:
            change.put(*cut(change, record, checksums, kept))


def cut(change: Change, record: Record, checksums: list[int], kept: range) -> tuple[Record, list[int]]:
    """Return the record and the checksums to put for an episode that keeps only these steps."""
    base = change.base
    arrays = payload_arrays(base.signature)
    base.check(record, checksums)  # New checksums over damaged rows would hide the damage.
    shorter = trimmed(base, record, kept)
    segments = base.segments(record.attrs)
    if segments:
        text = attrs_text(base.attrs(record.attrs), within(segments, kept), f"episode {record.id}")
        shorter = _with_attrs(change, shorter, text)
    new_checksums = [base.checksum(array, shorter) for array in arrays]
    return shorter._replace(digest=digest_of(arrays, new_checksums)), new_checksums


def trimmed(base: Snapshot, record: Record, kept: range) -> Record:
    """Return the record of an episode with only these of its steps. Its digest and attrs are still the old ones."""
    start = record.start + kept.start
    never_missing = {name: field for name, field in base.signature.items() if name not in base.portioned}
    videos = [base.field(name) for name, field in never_missing.items() if is_sequential(field)]
    keyframes = [video.keyframe_before(start) for video in videos if isinstance(video, EncodedReader)]
    shorter = record._replace(start=start, length=len(kept), lead=start - min(keyframes, default=start))
    if kept.stop < record.length:
        ending = table.UNFINISHED if record.ending == table.TERMINATED else record.ending
        shorter = shorter._replace(final=int(has_observations(base.signature)), ending=ending)
    return shorter._replace(portions={name: cut_portion(base, name, shorter) for name in base.portioned})
