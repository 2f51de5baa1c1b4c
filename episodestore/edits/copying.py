"""Stored episodes as drafts, for compaction, merging and repair. Rows are copied as they are, and checked."""

from collections.abc import Collection, Iterator

import numpy as np

from episodestore.codecs import codec_for
from episodestore.fields.field import Field, is_mapped, is_sequential, row_bytes
from episodestore.fields.signature import Signature
from episodestore.storage import table
from episodestore.storage.commit import ATTRS, KEYS, payload_arrays
from episodestore.storage.draft import Draft, Part, Untrimmed, to_rows
from episodestore.storage.extent import extent
from episodestore.storage.selection import Selection
from episodestore.storage.snapshot import Snapshot
from episodestore.storage.table import Record

_RECODED_BYTES = 64 << 20


def copy_of(
    source: Snapshot, record: Record, checksums: list[int], signature: Signature, recode: Collection[str] = ()
) -> Draft:
    """Return an episode as a draft of `signature`, without its text. The arrays in `recode` are encoded anew."""
    arrays = payload_arrays(source.signature)
    targets = payload_arrays(signature)
    keeps_video = any(is_sequential(field) and array not in recode for array, field in arrays.items())
    lead = record.lead if keeps_video else 0

    def parts() -> Iterator[Part]:
        for array in arrays:
            if array in recode:
                yield from _recoded(source, array, record, targets[array], lead)
            else:
                yield from ((array, rows) for rows in source.blocks(array, record))
        source.check(record, checksums)  # Copying gives the rows new checksums, which would hide any damage.

    return Draft(
        signature=signature,
        parts=parts(),
        length=record.length,
        final=bool(record.final),
        ending=record.ending,
        lead=lead,
        digest=record.digest,
        origin=record.origin,
    )


def _recoded(source: Snapshot, array: str, record: Record, target: Field, lead: int) -> Iterator[Part]:
    reader = source.array(array)
    encoder = None if is_mapped(target) else codec_for(target).encoder()
    if is_sequential(target):
        yield array, [None] * lead
    start, stop = extent(reader.layout.field, record._replace(lead=0))
    step = max(1, _RECODED_BYTES // row_bytes(target))
    for at in range(start, stop, step):
        yield array, to_rows(target, reader.read(at, min(at + step, stop)), encoder)


def copies(episodes: Selection, signature: Signature, recode: Collection[str] = ()) -> Iterator[Draft]:
    """Yield each episode as a draft, with its task, key and attrs."""
    source = episodes.snapshot
    untrimmed = _untrimmed(source)
    for position in episodes.snapshot_positions.tolist():
        record = source.record(position)
        draft = copy_of(source, record, source.checksums(position), signature, recode)
        draft.task = source.tasks[record.task]
        draft.key = source.text(KEYS, record.key)
        draft.attrs = source.text(ATTRS, record.attrs)
        draft.untrimmed = untrimmed.get(record.id)
        yield draft


def _untrimmed(source: Snapshot) -> dict[int, Untrimmed]:
    """Return, by id, what each live episode with a key was before its first trim."""
    superseded = np.delete(source.history, source.places, axis=0)
    superseded = superseded[superseded[:, table.KEY] >= 0]
    if not len(superseded):
        return {}
    lengths = dict(source.records[:, [table.ID, table.LENGTH]].tolist())
    found: dict[int, Untrimmed] = {}
    for id_, length, digest in superseded[:, [table.ID, table.LENGTH, table.DIGEST]].tolist():
        was_longer = length > lengths.get(id_, length)
        if was_longer and (id_ not in found or length >= found[id_].length):
            found[id_] = Untrimmed(length=length, digest=digest)
    return found
