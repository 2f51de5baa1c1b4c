"""Writing a field's values for episodes that are stored: a new field's, or new ones for a field that is there.

Either makes new arrays for that field alone, with the row numbers of the others.
"""

from collections.abc import Callable, Collection, Iterable

import numpy as np

from episodestore.aliases import Array
from episodestore.arguments import integers
from episodestore.edits.copying import copy_rows
from episodestore.edits.fields import check_labels_stay, renew_records, with_field
from episodestore.edits.restore import even_out
from episodestore.errors import SignatureError, UsageError
from episodestore.fields.field import Field
from episodestore.fields.signature import Signature, lookup
from episodestore.storage import held_back, table
from episodestore.storage.change import Change
from episodestore.storage.conform import conform, conform_steps, count_steps
from episodestore.storage.draft import Part, encode
from episodestore.storage.extent import extent, rows_from_start
from episodestore.storage.ledger import Ledger
from episodestore.storage.names import payload_arrays
from episodestore.storage.selection import Selection
from episodestore.storage.table import Record
from episodestore.store.episode import Episode, record_of, snapshot_of
from episodestore.wording import episodes_named

ValuesOf = Callable[[Episode], object]


def add_field(change: Change, name: str, field: Field, fn: ValuesOf) -> None:
    signature = with_field(change.base.signature, name, field)
    check_labels_stay(change.base, signature)
    change.begin_edit(f"add the field {name!r}")
    _write_field(change, signature, name, fn, range(len(change.base.records)))


def update_field(change: Change, name: str, fn: ValuesOf, ids: int | Iterable[int] | None) -> None:
    base = change.base
    field = lookup(base.signature, name)
    episodes = Selection(base)
    chosen = episodes.column("id") if ids is None else np.unique(integers(ids, "ids"))
    positions = set(episodes.positions_of(chosen).tolist())
    change.begin_edit(f"update the field {name!r} in {episodes_named(chosen.tolist())}", partial=ids is not None)
    if positions:
        for array in payload_arrays({name: field}):
            change.arrays.set_aside(array)
        _write_field(change, base.signature, name, fn, positions)


def _write_field(change: Change, signature: Signature, name: str, fn: ValuesOf, computed_at: Collection[int]) -> None:
    """Fill a field's new arrays: from `fn` at these positions, and else with the rows that it had."""
    if not callable(fn):
        raise UsageError(f"fn must be a function from an episode to its values, got a {type(fn).__name__}")
    base = change.base
    field = signature[name]
    # The first per-episode field has no peer to share its row numbers with, and gives each episode a slot.
    layouts = [base.commit.arrays[array] for array in payload_arrays(base.signature)]
    peer = next((layout for layout in layouts if layout.field.per_episode == field.per_episode), None)
    arrays = payload_arrays({name: field})
    for array, array_field in arrays.items():
        change.arrays.create(array, array_field, peer.start if peer else 0)
    ledger = Ledger(base)
    checksums = {array: np.zeros(len(base.records), np.int64) for array in arrays}
    # A replay buffer numbers episodes as they start, so the order of ids need not be that of the rows.
    rows_in_use = base.records[:, table.SLOT if field.per_episode else table.START]
    with held_back.paused(base.folder):
        for position in np.argsort(rows_in_use).tolist() if peer else range(len(base.records)):
            line = ledger.line(position)
            record = line.record if peer else line.record._replace(slot=position)
            if position in computed_at:
                for array, rows in computed(name, field, fn, Episode(base, base.records[position])):
                    checksums[array][position] = _write_part(change, (array, rows), arrays[array], record)
            else:
                for array in arrays:
                    checksums[array][position] = copy_rows(change, array, record, line.checksums[ledger.uids[array]])
    even_out(change.arrays, signature)
    renew_records(change, signature, checksums, new_slots=peer is None)


def _write_part(change: Change, part: Part, field: Field, record: Record) -> int:
    array, rows = part
    start, stop = extent(field, record)
    appender = change.arrays.appender(array)
    appender.skip(start - appender.stop)
    if isinstance(rows, list):
        lead = [None] * (stop - start - len(rows))  # A video's, in a trimmed episode.
        rows = [*lead, *rows]
    return change.write(array, rows, 0)


def computed(name: str, field: Field, fn: ValuesOf, episode: Episode) -> list[Part]:
    """Return a field's new values for one episode, checked and encoded."""
    place = f"episode {episode.id}"
    values = fn(episode)
    if field.ragged and name in snapshot_of(episode).signature:
        values = _without_padding(name, field, values, episode)
    if field.per_episode:
        return encode(name, field, [conform(name, field, values, place)], place)
    wanted = rows_from_start(field, record_of(episode))
    got = count_steps({name: values}, place)
    if got != wanted:
        why = _why_one_more(name, episode) if wanted > len(episode) else ""
        raise SignatureError(f"{place}: {name!r} needs {wanted} values{why}, got {got}")
    return encode(name, field, conform_steps(name, field, values, place), place)


def _why_one_more(name: str, episode: Episode) -> str:
    if name in snapshot_of(episode).signature:
        return f" (the last for its final observation: start from episode.with_final({name!r}))"
    return " (the last for its final observation, as episode.with_final gives; or declare observation=False)"


def _without_padding(name: str, field: Field, values: object, episode: Episode) -> object:
    """Whole blocks, such as `episode[name]` gives, keep their lengths: their padding must not become real."""
    record = record_of(episode)
    start, stop = extent(field, record)
    shape = field.shape if field.per_episode else (stop - start, *field.shape)
    if getattr(values, "shape", None) != shape:
        return values
    blocks: Array = np.asarray(values).reshape(stop - start, *field.shape)
    masks = snapshot_of(episode).row_mask(name, np.arange(start, stop))
    real = [block[mask] for block, mask in zip(blocks, masks)]
    return real[0] if field.per_episode else real
