"""What a sample may hold of its episode besides fields: the task's text, and attrs."""

import json
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from episodestore.aliases import Array, Json
from episodestore.errors import NotFoundError, UsageError
from episodestore.fields.field import Field
from episodestore.fields.signature import Signature
from episodestore.sampling.entries import Entry
from episodestore.sampling.plan import Batch, blank_of
from episodestore.storage.names import ATTRS
from episodestore.storage.segments import parse_attrs
from episodestore.storage.selection import Selection
from episodestore.wording import listing, runs_of

TASK_TEXT = "sample/task_text"
_ATTR = "attrs/"


def is_episode_value(signature: Signature, name: object) -> bool:
    """Say whether a name asks for one of these. A field or a label that has the name comes first."""
    return isinstance(name, str) and name not in signature and (name == TASK_TEXT or name.startswith(_ATTR))


def parted(signature: Signature, fields: Iterable[str] | None) -> tuple[Iterable[str] | None, list[str]]:
    """Return a caller's `fields` without the names of episode values, and those names."""
    if fields is None or isinstance(fields, str):
        return fields, []
    names = list(fields)
    asked = [name for name in names if is_episode_value(signature, name)]
    return [name for name in names if name not in asked], asked


class _Column(NamedTuple):
    """A value for each episode or segment, and whether it has one. All have a task, so that has no `present`."""

    values: Array
    present: Array | None


class EpisodeValues:
    """The values that samples ask for, held in memory. `names` says what each key of a batch reads."""

    def __init__(self, selection: Selection, names: Mapping[str, str]) -> None:
        self._columns = {key: _column(selection, name) for key, name in names.items()}

    def __bool__(self) -> bool:
        return bool(self._columns)

    def at(self, positions: Array) -> Batch:
        """Return the keys and masks of samples from the episodes at these positions of the selection."""
        batch = {}
        for key, column in self._columns.items():
            batch[key] = column.values.take(positions, axis=0)
            if column.present is not None:
                batch[f"mask/{key}"] = column.present.take(positions)
        return batch

    @property
    def entries(self) -> dict[str, Entry]:
        entries = {}
        for key, (values, present) in self._columns.items():
            field = Field(values.shape[1:], "str" if values.dtype.hasobject else values.dtype, per_episode=True)
            entries[key] = Entry(field=field, leading=1, padding="none" if present is None else "zero")
        return entries

    @property
    def bytes_per_sample(self) -> int:
        return sum(column.values[:1].nbytes for column in self._columns.values())

    def content(self) -> bytes:
        """Return what says which values these are. It is empty if there are none."""
        arrays = [array for column in self._columns.values() for array in column if array is not None]
        return b"".join(json.dumps(array.tolist()).encode() for array in arrays)

    def masked_lines(self, counts: Array) -> list[str]:
        """Say how many samples lack each attr, given how many each episode has."""
        lines = []
        for key, column in self._columns.items():
            lacking = 0 if column.present is None else int(counts[~column.present].sum())
            if lacking:
                lines.append(f"{key!r} is masked in {lacking:,} of {counts.sum():,} samples: the episode lacks it")
        return lines


def _column(selection: Selection, name: str) -> _Column:
    if name == TASK_TEXT:
        return _Column(np.array(selection.tasks, object)[selection.column("task")], present=None)
    attr = name.removeprefix(_ATTR)
    rows, row_of_episode = np.unique(selection.column("attrs"), return_inverse=True)
    found = _values_by_row(selection, attr)
    # A view in which no episode has it takes its type from the store, so that all views give alike batches.
    examples = found or _values_by_row(Selection(selection.snapshot), attr)
    if not examples:
        known = sorted(Selection(selection.snapshot).attr_names())
        raise NotFoundError(f"no episode has the attribute {attr!r}; the episodes' attributes are {listing(known)}")
    stacked = _stacked(attr, list(examples.values()))
    present = np.isin(rows, list(found))
    values = np.full((len(rows), *stacked.shape[1:]), blank_of(stacked), stacked.dtype)
    if found:
        values[present] = stacked
    return _Column(values[row_of_episode], present[row_of_episode])


def _values_by_row(episodes: Selection, attr: str) -> dict[int, Json]:
    """Return an attr by the ascending rows that hold these episodes' attrs. None counts as missing."""
    found = {}
    for start, stop in runs_of(set(episodes.column("attrs").tolist()) - {-1}):
        for row, text in enumerate(episodes.snapshot.texts(ATTRS, start, stop), start):
            value = parse_attrs(text)[0].get(attr)
            if value is not None:
                found[row] = value
    return found


def _stacked(attr: str, values: list[Json]) -> Array:
    first = values[0]
    first_form = _form_of(first)
    for value in values:
        if first_form is None or _form_of(value) != first_form:
            seen = f"{first!r:.60}" if value is first else f"{first!r:.60} in one episode and {value!r:.60} in another"
            raise UsageError(
                f"the attribute {attr!r} is {seen}; a batch takes text, numbers, or lists of numbers of one shape. "
                "Filter the store, or correct the attribute with Writer.relabel"
            )
    return np.array(values, object if isinstance(first, str) else None)


def _form_of(value: Json) -> str | tuple[int, ...] | None:
    """Return "text", the shape of a value as an array of numbers, or None if it is neither."""
    if isinstance(value, str):
        return "text"
    try:
        array = np.array(value)
    except ValueError:
        return None
    # Whole numbers beyond int64 would turn the others into floats.
    return array.shape if array.dtype.kind in "bif" else None
