"""One episode's fields as curves over its steps, read a bounded amount at a time."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from episodestore.aliases import Array
from episodestore.display.presence import real_entries
from episodestore.fields.field import Field, is_text, row_bytes
from episodestore.inspect.envelope import Block, counts_rows, drawn_dimensions, envelope_of
from episodestore.storage.times import LIMIT
from episodestore.store.episode import Episode, record_of, snapshot_of

#: How much of a field is decoded at once.
BLOCK_BYTES = 8 << 20
#: However small a row is, working on it takes about this much.
_LEAST_ROW_BYTES = 64


class Curve(NamedTuple):
    """One dimension of a field. All but `values` have an entry for each cell, and cells lie evenly over the steps."""

    #: All that are real: a stream's readings, or those of the steps.
    values: Array
    #: These two are NaN in a cell that has no finite value.
    low: Array
    high: Array
    not_finite: Array

    @property
    def missing(self) -> Array:
        return np.asarray(np.isnan(self.low) & ~self.not_finite)


#: By the dimension's label.
Curves = dict[str, Curve]


def rows_per_block(bytes_per_row: int) -> int:
    """Return how many rows to read at once."""
    return max(1, BLOCK_BYTES // max(_LEAST_ROW_BYTES, bytes_per_row))


def split_where_changed(values: Array, keys: Array) -> list[Array]:
    """Return the stretches of `values` over which their keys stay the same."""
    if not len(values):
        return []
    return np.split(values, np.flatnonzero(np.diff(keys)) + 1)


def round_numbers() -> Iterator[int]:
    """Yield 1, 2, 5, 10, 20, 50 and so on, for ticks and bins."""
    for power in itertools.count():
        for digit in (1, 2, 5):
            yield digit * 10**power


def label(field: Field, dimension: int) -> str:
    """Return the name of one of a value's flattened dimensions, which is "" for a plain number."""
    index = [str(at) for at in np.unravel_index(dimension, field.shape)]
    if field.names:
        index[-1:] = [field.names[dimension % len(field.names)]]
    return ",".join(index)


def _spans(field: Field, count: int) -> Iterator[slice]:
    size = rows_per_block(field.shape[0] if counts_rows(field) else row_bytes(field))
    return (slice(start, min(start + size, count)) for start in range(0, count, size))


def step_blocks(episode: Episode, name: str, first_step: int, cells: Array) -> Iterator[Block]:
    """Yield a field's consecutive steps, one for each of these ascending cells."""
    snapshot = snapshot_of(episode)
    field = snapshot.signature[name]
    first_row = record_of(episode).start + first_step
    for span in _spans(field, len(cells)):
        start = first_row + span.start
        rows = np.arange(start, first_row + span.stop)
        if counts_rows(field):
            values = snapshot.row_mask(name, rows).sum(axis=1)
        else:
            values = snapshot.read(name, start, start + len(rows))
        flat = values.reshape(len(rows), drawn_dimensions(field))
        yield Block(cells=cells[span], values=flat, real=real_entries(snapshot, name, rows))


def reading_times(episode: Episode, name: str) -> Array:
    """Return the times of a stream's readings, without reading their values."""
    portion = record_of(episode).portions[name]
    if not portion.length:
        return np.empty(0, np.int64)
    return snapshot_of(episode).own(name).times.read(portion.start, portion.stop)


def reading_blocks(episode: Episode, name: str, edges: Array) -> Iterator[Block]:
    """Yield a stream's readings in cells of time, each from after one of these edges up to the next."""
    times = reading_times(episode, name)
    numbers = np.arange(*times.searchsorted(edges[[0, -1]], "right"))
    return _readings_at(episode, name, numbers, cells=edges.searchsorted(times[numbers]) - 1)


def held_blocks(episode: Episode, name: str, edges: Array) -> Iterator[Block]:
    """Yield an earlier reading for each of those cells that has none, unless that is stale by the cell's end."""
    times = reading_times(episode, name)
    heard = times.searchsorted(edges, "right")
    cells = np.flatnonzero((heard[1:] == heard[:-1]) & (heard[1:] > 0))
    numbers = heard[cells] - 1
    is_fresh = edges[cells + 1] - times[numbers] <= record_of(episode).portions[name].max_age
    return _readings_at(episode, name, numbers[is_fresh], cells[is_fresh])


def _readings_at(episode: Episode, name: str, numbers: Array, cells: Array) -> Iterator[Block]:
    own = snapshot_of(episode).own(name)
    for span in _spans(own.field, len(numbers)):
        rows = record_of(episode).portions[name].start + numbers[span]
        values = own.row_mask(rows).sum(axis=1) if counts_rows(own.field) else own.take(rows)
        flat = values.reshape(len(rows), drawn_dimensions(own.field))
        yield Block(cells=cells[span], values=flat, real=np.ones((len(rows), 1), bool))


def curves(episode: Episode, name: str, most: int, stream_cells: int | None = None) -> Curves:
    """Return the first `most` dimensions of a numeric field, with a cell for each step, or `stream_cells` for a stream.

    Complex numbers give their magnitudes, and a ragged field its number of rows.
    """
    field = snapshot_of(episode).signature[name]
    count = min(most, drawn_dimensions(field))
    if is_text(field) or not count:
        return {}
    times = episode.times_ns if field.stream else None
    if times is None:
        cells = len(episode)
        blocks = _narrowed(step_blocks(episode, name, 0, np.arange(cells)), count)
        held = []
    else:
        cells = stream_cells or len(episode)
        ends = _cell_ends(times, cells)
        # The first cell and the last also take what came before the steps, and after them.
        blocks = _narrowed(reading_blocks(episode, name, np.r_[-LIMIT, ends[:-1], LIMIT]), count)
        held = _narrowed(held_blocks(episode, name, np.r_[-LIMIT, ends]), count)
    drawn = envelope_of(blocks + held, cells, range(count))
    return {
        text: Curve(_real_values(blocks, at), drawn.low[:, at], drawn.high[:, at], drawn.not_finite[:, at])
        for at, text in enumerate(_labels(field, count))
    }


def _narrowed(blocks: Iterator[Block], count: int) -> list[Block]:
    """Keep the first dimensions. The copy lets go of the rest of each block."""
    return [Block(block.cells, block.values[:, :count].copy(), block.real[:, :count]) for block in blocks]


def _cell_ends(times: Array, cells: int) -> Array:
    """Return the times at which cells end that lie evenly from the first step to the last."""
    steps = np.arange(len(times))
    since_first = np.interp(np.linspace(0, steps[-1], cells), steps, times - times[0])
    return np.asarray(times[0] + since_first.round().astype(np.int64))


def _real_values(blocks: list[Block], dimension: int) -> Array:
    pieces = [
        block.values[np.broadcast_to(block.real, block.values.shape)[:, dimension], dimension] for block in blocks
    ]
    values = np.concatenate(pieces) if pieces else np.empty(0)
    return np.abs(values) if values.dtype.kind == "c" else values


def _labels(field: Field, count: int) -> list[str]:
    if field.ragged:
        return ["rows"]
    labels = [label(field, dimension) for dimension in range(count)]
    return labels if len(set(labels)) == count else [str(dimension) for dimension in range(count)]


def sole_value(lines: Curves) -> float | None:
    """Return the number that whole curves of one dimension never leave, if there is one: they need no plot."""
    if len(lines) != 1:
        return None
    (curve,) = lines.values()
    if curve.missing.any():
        return None
    first: float = curve.values[0].item()
    return first if (curve.values == curve.values[0]).all() else None


def changes(episode: Episode, name: str) -> Iterator[tuple[int, object]]:
    """Yield the step and the value wherever a text field takes a new one, which is None where it goes missing.

    A stream gives every reading that differs, at the first step that is not before it. A ragged value has no padding.
    """
    field = snapshot_of(episode).signature[name]
    last = None
    for step, value in _stream_texts(episode, name) if field.stream else _step_texts(episode, name):
        if value != last:
            yield step, value
        last = value


def _step_texts(episode: Episode, name: str) -> Iterator[tuple[int, object]]:
    snapshot = snapshot_of(episode)
    field = snapshot.signature[name]
    for block in step_blocks(episode, name, 0, np.arange(len(episode))):
        values = block.values.reshape(len(block.cells), *field.shape).tolist()
        if field.ragged:
            counts = snapshot.row_mask(name, record_of(episode).start + block.cells).sum(axis=1)
            values = [value[:count] for value, count in zip(values, counts.tolist())]
        for step, value, is_real in zip(block.cells.tolist(), values, block.real[:, 0].tolist()):
            yield step, value if is_real else None


def _stream_texts(episode: Episode, name: str) -> Iterator[tuple[int, object]]:
    step_times = episode.times_ns
    if step_times is None:
        return iter(())
    times, texts = episode.readings(name)
    values = texts.tolist()
    if snapshot_of(episode).signature[name].ragged:
        counts = episode.readings(f"mask/{name}")[1].sum(axis=1)
        values = [value[:count] for value, count in zip(values, counts.tolist())]
    rows = record_of(episode).start + np.arange(len(episode))
    lacking = np.flatnonzero(~real_entries(snapshot_of(episode), name, rows))
    found = [*zip(step_times.searchsorted(times).tolist(), values), *((step, None) for step in lacking.tolist())]
    in_order = sorted(found, key=lambda pair: pair[0])
    return ((min(step, len(episode) - 1), value) for step, value in in_order)
