"""Cutting one episode into several. The first part is a trim; the others are copied, as episodes share no rows."""

import itertools
from collections.abc import Collection, Iterable, Iterator

import numpy as np

from episodestore.arguments import integers
from episodestore.edits.copying import copy_of
from episodestore.edits.episodes import trimmed
from episodestore.errors import UsageError
from episodestore.fields.signature import Signature
from episodestore.storage import table
from episodestore.storage.change import Change
from episodestore.storage.draft import Draft, digest_of
from episodestore.storage.names import ATTRS, payload_arrays
from episodestore.storage.origins import part_origins
from episodestore.storage.segment_selection import SegmentSelection
from episodestore.storage.segments import attrs_text, within
from episodestore.storage.selection import Selection
from episodestore.wording import episodes_named, listing


def parts_of(id_: int, length: int, at: int | Iterable[int]) -> list[range]:
    """Return the steps of each part, or raise."""
    given = integers(at, "the steps to split at").reshape(-1)
    cuts = np.sort(np.where(given < 0, given + length, given)).tolist()
    parts = [range(start, stop) for start, stop in itertools.pairwise([0, *cuts, length])]
    if not cuts or not all(parts):
        raise UsageError(
            f"episode {id_} has {length} steps, and cannot be split at {listing(given.tolist())}; "
            f"give the first step of each new part once, from 1 to {length - 1}"
        )
    return parts


def split_episode(change: Change, id_: int, at: int | Iterable[int]) -> list[int]:
    if integers(id_, "ids").ndim:
        raise UsageError(f"one episode is split at a time, got the id {id_!r:.60}")
    return split_episodes(change, [id_], at)


def split_episodes(change: Change, ids: Iterable[int], at: int | Iterable[int]) -> list[int]:
    """Cut each of these episodes at the same steps, as one edit. Return the ids of all parts."""
    base = change.base
    distinct = np.unique(integers(ids, "ids"))
    positions = Selection(base).positions_of(distinct).tolist()
    cuts = integers(at, "the steps to split at")
    parts = [parts_of(whole.id, whole.length, cuts) for whole in map(base.record, positions)]
    change.begin_edit(f"split {episodes_named(distinct.tolist())}")
    change.shorten_table()
    return [id_ for position, its_parts in zip(positions, parts) for id_ in _split(change, position, its_parts)]


def _split(change: Change, position: int, parts: list[range]) -> list[int]:
    base = change.base
    whole = base.record(position)
    base.check(whole, base.checksums(position))  # New checksums over damaged rows would hide the damage.
    arrays = payload_arrays(base.signature)
    origin = int(part_origins(base.records[position]))
    ids = [whole.id]
    for steps in parts:
        ending = whole.ending if steps.stop == whole.length else table.UNFINISHED
        record = trimmed(base, whole, steps)._replace(ending=ending, origin=origin)
        checksums = [base.checksum(array, record) for array in arrays]
        record = record._replace(digest=digest_of(arrays, checksums))
        attrs = attrs_text(base.attrs(whole.attrs), within(base.segments(whole.attrs), steps), f"episode {whole.id}")
        if steps.start == 0:
            change.put(record._replace(attrs=change.text(ATTRS, attrs)), checksums)
            continue
        draft = copy_of(base, record, checksums, base.signature)
        draft.task = base.tasks[whole.task]
        draft.attrs = attrs
        if whole.key >= 0:
            keys = (f"{base.key(whole.key)}@{steps.start}{'+' * count}" for count in itertools.count())
            draft.key = next(key for key in keys if not change.digests(key))
        ids.append(change.add(draft))
    return ids


def copies_of_segments(segments: SegmentSelection, signature: Signature, recode: Collection[str]) -> Iterator[Draft]:
    """Yield each segment as the draft of an episode, whose task is its label."""
    source = segments.snapshot
    arrays = payload_arrays(source.signature)
    checked = None
    for position, episode in enumerate(segments.whole.snapshot_positions.tolist()):
        whole = source.record(episode)
        if episode != checked:
            source.check(whole, source.checksums(episode))  # New checksums over damaged rows would hide the damage.
            checked = episode
        segment = segments.record(position)
        first = segment.start - whole.start
        steps = range(first, first + segment.length)
        record = trimmed(source, whole, steps)._replace(ending=segment.ending)
        checksums = [source.checksum(array, record) for array in arrays]
        draft = copy_of(source, record._replace(digest=digest_of(arrays, checksums)), checksums, signature, recode)
        draft.task = segments.tasks[segment.task]
        labels = within(source.segments(whole.attrs), steps)
        draft.attrs = attrs_text(source.attrs(whole.attrs), labels, f"episode {whole.id}")
        if whole.key >= 0:
            draft.key = f"{source.key(whole.key)}@{segments.name}:{first}"
        yield draft
