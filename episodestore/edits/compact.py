"""The two edits that move payload: compaction and merging. Stored rows are copied as they are, and checked."""

from collections.abc import Collection, Iterable, Iterator

from episodestore.aliases import Array
from episodestore.codecs import codec_for
from episodestore.fields.field import row_bytes
from episodestore.fields.signature import Signature
from episodestore.io.folder import Folder
from episodestore.storage import table
from episodestore.storage.change import Change, changing
from episodestore.storage.commit import ABOUT, ATTRS, KEYS, all_arrays, payload_arrays
from episodestore.storage.conform import attrs_to_json
from episodestore.storage.draft import Draft, Part, to_rows
from episodestore.storage.snapshot import Snapshot, extent, rows_of
from episodestore.storage.transaction import transaction


def copy_of(
    source: Snapshot, record: Array, checksums: list[int], signature: Signature, recode: Collection[str] = ()
) -> Draft:
    """Return a stored episode as a draft, without its text. The arrays in `recode` are encoded anew."""
    arrays, targets = payload_arrays(source.signature), payload_arrays(signature)
    kept_video = any(field.codec == "video" and array not in recode for array, field in arrays.items())
    start, length, final, slot = record[[table.START, table.LENGTH, table.FINAL, table.SLOT]].tolist()
    lead = int(record[table.LEAD]) * kept_video

    def parts() -> Iterator[Part]:
        for array, field in arrays.items():
            if array not in recode:
                yield from ((array, rows) for rows in source.blocks(array, *rows_of(field, record)))
                continue
            target = targets[array]
            encoder = None if target.codec == "raw" else codec_for(target).encoder()
            if target.codec == "video":
                yield array, [None] * lead
            first, stop = extent(field, start, length, final, slot, 0)
            step = max(1, (64 << 20) // row_bytes(field))
            for at in range(first, stop, step):
                yield array, to_rows(target, source.array(array).read(at, min(at + step, stop)), encoder)
        # Copying gives the rows new checksums, which would hide any damage.
        for array, expected in zip(arrays, checksums):
            source.check(array, record, expected)

    draft = Draft(signature, parts(), length, bool(final), int(record[table.ENDING]), lead=lead)
    draft.digest, draft.origin = int(record[table.DIGEST]), int(record[table.ORIGIN])
    return draft


def labelled_copy(source: Snapshot, position: int, signature: Signature, recode: Collection[str] = ()) -> Draft:
    record = source.records[position]
    draft = copy_of(source, record, source.checksums(position), signature, recode)
    draft.task = source.tasks[record[table.TASK]]
    draft.key, draft.attrs = source.text(KEYS, record[table.KEY]), source.text(ATTRS, record[table.ATTRS])
    return draft


def rebuild(change: Change, tasks: Iterable[str], about: str | None, drafts: Iterable[tuple[int, Draft]]) -> None:
    """Replace every array with a new one that holds only these episodes, under their old ids."""
    for array, field in all_arrays(change.base.signature).items():
        change.arrays.create(array, field)
    change.text(ABOUT, about)
    for task in tasks:
        change.task(task)
    for id_, draft in drafts:
        change.add(draft, id_)


def move_home(folder: Folder) -> None:
    """Give rebuilt arrays their usual paths again, for Zarr readers. Stamps keep old snapshots safe."""
    with transaction(folder) as arrays:
        for name in list(arrays.arrays):
            arrays.move_home(name)


def compact(folder: Folder) -> None:
    with changing(folder, None) as change:
        base = change.base
        ids = base.records[:, table.ID].tolist()
        drafts = ((id_, labelled_copy(base, position, base.signature)) for position, id_ in enumerate(ids))
        rebuild(change, base.tasks, attrs_to_json(base.about(), "the store"), drafts)
    move_home(folder)


def dead_rows(snapshot: Snapshot) -> int:
    """Return how many rows of the steps belong to no episode."""
    steps = [layout for name, layout in snapshot.commit.arrays.items() if name.startswith("steps/")]
    used = int(snapshot.records[:, [table.LENGTH, table.FINAL, table.LEAD]].sum())
    return steps[0].stop - steps[0].start - used if steps else 0
