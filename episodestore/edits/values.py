"""A field's values from a caller's function, for episodes that are stored: a new field's, or new ones for a field."""

import dataclasses
import math
from collections.abc import Callable, Collection, Iterable

import numpy as np

from episodestore.aliases import Array
from episodestore.arguments import integers
from episodestore.edits.copying import FieldRows, checked_copy
from episodestore.edits.fields import check_labels_stay, renew_records, with_field
from episodestore.edits.new_arrays import write_field
from episodestore.edits.restore import even_out
from episodestore.errors import SignatureError, UsageError
from episodestore.fields.clock import CLOCK
from episodestore.fields.field import Field, has_mask, is_sequential
from episodestore.fields.signature import Signature, lookup
from episodestore.storage import held_back, table
from episodestore.storage.change import Change
from episodestore.storage.conform import conform, conform_steps, count_steps
from episodestore.storage.draft import Draft, Part, encode
from episodestore.storage.extent import first_row, rows_from_start
from episodestore.storage.names import array_of
from episodestore.storage.readings import HOLDS, Timeline
from episodestore.storage.selection import Selection
from episodestore.storage.table import Portion
from episodestore.storage.times import SECOND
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
    lookup(base.fields, name)
    episodes = Selection(base)
    chosen = episodes.column("id") if ids is None else np.unique(integers(ids, "ids"))
    positions = set(episodes.positions_of(chosen).tolist())
    change.begin_edit(f"update the field {name!r} in {episodes_named(chosen.tolist())}", partial=ids is not None)
    if positions:
        _write_field(change, base.signature, name, fn, positions)


def _write_field(change: Change, signature: Signature, name: str, fn: ValuesOf, computed_at: Collection[int]) -> None:
    """Fill a field's new arrays: from `fn` at these positions, and else with the rows that it had."""
    if not callable(fn):
        raise UsageError(f"fn must be a function from an episode to its values, got a {type(fn).__name__}")
    base = change.base
    field = signature[name]

    def rows_at(position: int) -> FieldRows:
        if position in computed_at:
            return computed(name, field, fn, Episode(base, base.records[position]))
        return checked_copy(base, name, position, field)

    with held_back.paused(base.folder):
        written = write_field(change, name, field, rows_at)
    even_out(change.arrays, signature)
    renew_records(change, signature, {name: written})


def computed(name: str, field: Field, fn: ValuesOf, episode: Episode) -> FieldRows:
    """Return a field's new values for one episode, checked and encoded."""
    place = f"episode {episode.id}"
    values = fn(episode)
    if field.stream:
        return _readings(name, field, values, episode)
    if has_mask(field) and name in snapshot_of(episode).signature:
        values = _without_padding(name, field, values, episode)
    if field.optional and values is None:
        return FieldRows()
    if field.per_episode:
        return FieldRows(encode(name, field, [conform(name, field, values, place)], place), Portion(length=1))
    record = record_of(episode)
    wanted = rows_from_start(field, record)
    got = count_steps({name: values}, place)
    if got != wanted:
        why = _why_one_more(name, episode) if wanted > len(episode) else ""
        raise SignatureError(f"{place}: {name!r} needs {wanted} values{why}, got {got}")
    checked = conform_steps(name, field, values, place)
    if field.optional and all(value is None for value in checked):
        return FieldRows()
    lead: list[Part] = []
    if is_sequential(field) and not field.optional:
        lead = [(array_of(name, field), [None] * record.lead)]
    return FieldRows(lead + encode(name, field, checked, place), Portion(length=wanted))


def _readings(name: str, field: Field, given: object, episode: Episode) -> FieldRows:
    place = f"episode {episode.id}"
    if given is not None and not isinstance(given, tuple):
        raise SignatureError(
            f"{place}: {name!r} is a stream, so give a tuple (times_ns, values), as episode.readings does, or None"
        )
    if given is None or (len(given) == 2 and not np.size(given[0])):
        return FieldRows()
    record = record_of(episode)
    if episode.times_ns is None:
        raise SignatureError(f"{place} has no times, so readings cannot be lined up with its steps; give None for it")
    if len(given) == 2 and name in record.portions and np.array_equal(given[0], _stored_times(name, episode)):
        field, given = _with_stored_masks(name, field, given, episode)
    step_times = snapshot_of(episode).read(CLOCK, record.start, record.start + record.length + record.final)
    draft = Draft(signature={name: field}, parts=[], length=record.length, final=bool(record.final))
    parts = Timeline(draft, step_times).given_parts(name, given, in_seconds=False, place=place)
    return FieldRows(parts, draft.portions.get(name, table.NOTHING))


def _stored_times(name: str, episode: Episode) -> Array:
    portion = record_of(episode).portions[name]
    return snapshot_of(episode).own(name).times.read(portion.start, portion.stop)


def _with_stored_masks(
    name: str, field: Field, given: tuple[object, object], episode: Episode
) -> tuple[Field, tuple[object, object]]:
    """Readings at their old times go stale as they did, even after a trim, and ragged blocks keep their padding."""
    times, values = given
    portion = record_of(episode).portions[name]
    if field.ragged and isinstance(values, np.ndarray) and values.shape == (portion.length, *field.shape):
        values = [block[mask] for block, mask in zip(values, episode.readings(f"mask/{name}")[1])]
    max_age = math.inf if portion.max_age == HOLDS else portion.max_age / SECOND
    return dataclasses.replace(field, max_age=max_age), (times, values)


def _why_one_more(name: str, episode: Episode) -> str:
    if name in snapshot_of(episode).signature:
        return f" (the last for its final observation: start from episode.with_final({name!r}))"
    return " (the last for its final observation, as episode.with_final gives; or declare observation=False)"


def _without_padding(name: str, field: Field, values: object, episode: Episode) -> object:
    """Whole arrays, such as `episode[name]` gives, keep their masks: what is not real must not become so."""
    record = record_of(episode)
    snapshot = snapshot_of(episode)
    count = 1 if field.per_episode else rows_from_start(field, record)
    shape = field.shape if field.per_episode else (count, *field.shape)
    if getattr(values, "shape", None) != shape or isinstance(values, np.ma.MaskedArray):
        return values
    blocks: Array = np.asarray(values).reshape(count, *field.shape)
    rows = first_row(field, record) + np.arange(count)
    masks = snapshot.row_mask(name, rows)
    if field.optional == "entries":
        return np.ma.MaskedArray(blocks, ~masks)
    real: list[Array | None] = [block[mask] for block, mask in zip(blocks, masks)] if field.ragged else list(blocks)
    if field.optional:
        real = [value if present else None for value, present in zip(real, snapshot.placed(name, rows).present)]
    return real[0] if field.per_episode else real
