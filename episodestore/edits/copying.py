"""Stored episodes as drafts, for merging, splitting and repair. Rows are copied as they are, and checked."""

from collections.abc import Collection, Iterator

from episodestore.codecs import codec_for
from episodestore.fields.field import Field, is_mapped, is_sequential, row_bytes
from episodestore.fields.signature import Signature
from episodestore.storage.change import Change
from episodestore.storage.draft import Draft, Part, to_rows
from episodestore.storage.extent import extent
from episodestore.storage.ledger import earlier_of
from episodestore.storage.names import ATTRS, KEYS, payload_arrays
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
    earlier = earlier_of(source)
    for position in episodes.snapshot_positions.tolist():
        record = source.record(position)
        draft = copy_of(source, record, source.checksums(position), signature, recode)
        draft.task = source.tasks[record.task]
        draft.key = source.text(KEYS, record.key)
        draft.attrs = source.text(ATTRS, record.attrs)
        draft.earlier = earlier.get(record.id, ())
        yield draft


def copy_rows(change: Change, array: str, record: Record, expected: int) -> int:
    """Copy an episode's rows from the base's array of this name to the same rows of its successor. Return the CRC."""
    base = change.base
    appender = change.arrays.appender(array)
    appender.skip(extent(base.commit.arrays[array].field, record)[0] - appender.stop)
    crc = 0
    for rows in base.blocks(array, record):
        crc = change.write(array, rows, crc)
    if crc != expected:
        raise base.fails_checksum(array, record)
    return crc
