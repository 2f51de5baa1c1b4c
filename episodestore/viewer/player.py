"""What the player shows of an episode: its outline, its curves, and everything at one step."""

import contextlib
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from episodestore.aliases import Array
from episodestore.errors import CorruptStoreError, MissingExtraError, OutOfRangeError
from episodestore.fields.field import Field, describe, is_text, row_bytes
from episodestore.fields.signature import lookup
from episodestore.inspect.series import BLOCK_BYTES, label
from episodestore.storage import table
from episodestore.store.episode import Episode
from episodestore.viewer.frames import Frames, row_of, value_at
from episodestore.viewer.listing import as_text

#: A plot draws `_PAGE` of a field's first `_MOST_DIMENSIONS` at a time, each with at most `_POINTS` points.
_PAGE, _MOST_DIMENSIONS, _POINTS = 12, 1024, 2000
_LONGEST_TEXT = 2000


def texts(value: Array, most: int, digits: int = 5) -> list[str]:
    """Return a value's first entries as text. Integers are exact, and so is the whole part of a timestamp."""

    def text(item: Any) -> str:
        if isinstance(item, float) and 10**digits <= abs(item) < 1e15:
            return f"{item:.3f}".rstrip("0").rstrip(".")
        return f"{item:.{digits}g}" if isinstance(item, float | complex) else as_text(item)[:_LONGEST_TEXT]

    return [text(item) for item in value.reshape(-1)[:most].tolist()]


@contextlib.contextmanager
def noting(entry: dict[str, Any]) -> Iterator[None]:
    """Put the reason why one field cannot be read in its entry, so that the others are still shown."""
    try:
        yield
    except (CorruptStoreError, MissingExtraError) as error:
        entry["error"] = str(error)


def steps_of(episode: Episode, field: Field) -> int:
    return len(episode) + int(episode._record[table.FINAL]) * bool(field.observation)


def outline(episode: Episode, frames: Frames) -> dict[str, Any]:
    fields = []
    for name, field in episode._snapshot.signature.items():
        size = 1 if field.ragged else math.prod(field.shape)
        kind = frames.kinds.get(name) or ("value" if field.per_episode else "text" if is_text(field) else "numbers")
        entry: dict[str, Any] = {"name": name, "kind": kind, "type": describe(field), "codec": field.codec}
        if name in frames.kinds:
            entry["aspect"] = frames.aspect(name)
        with noting(entry):
            if kind == "depth":
                entry["limits"] = texts(np.array(frames.limits(episode, name), float), 2, 3)
            elif kind == "value":
                value = value_at(episode, name, 0)
                entry["value"] = ", ".join(texts(value, _PAGE) + ["…"] * (value.size > _PAGE))
            elif kind == "numbers":
                labels = ["rows"] if field.ragged else [label(field, at) for at in range(min(size, _MOST_DIMENSIONS))]
                entry |= {"labels": labels, "size": size, "page": _PAGE}
        if size:
            fields.append(entry)
    return {
        "id": episode.id,
        "length": len(episode),
        "final": bool(episode._record[table.FINAL]),
        "task": episode.task,
        "ending": table.ENDINGS[episode._record[table.ENDING]],
        "key": episode.key,
        "attrs": [[name, as_text(value)[:_LONGEST_TEXT]] for name, value in episode.attrs.items()],
        "digest": str(episode._record[table.DIGEST]),
        "fields": fields,
    }


def moment(episode: Episode, step: int, frames: Frames) -> dict[str, Any]:
    """Return every field at one step, in one answer, so that the page cannot mix steps."""
    if step > (last := len(episode) - 1 + int(episode._record[table.FINAL])):
        raise OutOfRangeError(f"episode {episode.id} has steps 0 to {last}, not {step}")
    entries = []
    for name, field in episode._snapshot.signature.items():
        entry: dict[str, Any] = {"name": name}
        with noting(entry):
            if name in frames.kinds and (field.per_episode or step < steps_of(episode, field)):
                entry["picture"] = frames.at(episode, name, step).url
            elif not field.per_episode and step < steps_of(episode, field):
                value = value_at(episode, name, step)
                counted = field.ragged and not is_text(field)
                entry["values"] = [str(len(value))] if counted else texts(value, _MOST_DIMENSIONS)
        entries.append(entry)
    return {"step": step, "fields": entries}


def series(episode: Episode, name: str, start: int, stop: int, first: int) -> dict[str, Any]:
    """Return a field from step `start` up to `stop`, as one point for each `stride` steps.

    Numbers give each point's `low` and `high` for the dimensions from `first` on, so that no spike is lost, and
    the points that are `bad`: not finite in some dimension. Text gives the points at which it `changes`.
    """
    snapshot, field = episode._snapshot, lookup(episode._snapshot.signature, name)
    stop = min(stop, 0 if field.per_episode else steps_of(episode, field))
    stride = max(1, -((start - stop) // _POINTS))
    reader = snapshot.array(f"lengths/{name}") if field.ragged and not is_text(field) else snapshot.field(name)
    width, size = math.prod(reader.layout.field.shape), max(1, BLOCK_BYTES // max(64, row_bytes(reader.layout.field)))

    def blocks() -> Iterator[tuple[Array, Array]]:
        for at in range(start, stop, size):
            count, row = min(size, stop - at), row_of(episode, field, at)
            yield (np.arange(count) + at - start) // stride, reader.read(row, row + count).reshape(count, width)

    points = len(range(start, stop, stride))
    found = _changes(blocks()) if is_text(field) else _envelope(blocks(), points, range(width)[first : first + _PAGE])
    return found | {"start": start, "stop": stop, "stride": stride}


def _changes(blocks: Iterator[tuple[Array, Array]]) -> dict[str, Any]:
    changes, last = {}, None
    for points, values in blocks:
        for point, value in zip(points.tolist(), values.tolist()):
            if value != last:
                changes[point], last = ", ".join(filter(None, value))[:200], value
    return {"changes": list(changes.items())}


def _envelope(blocks: Iterator[tuple[Array, Array]], count: int, dimensions: range) -> dict[str, Any]:
    (low, high), bad = np.full((2, count, len(dimensions)), np.nan), np.zeros(count, bool)
    for points, block in blocks:
        with np.errstate(all="ignore"):
            values = block[:, dimensions.start : dimensions.stop]
            values = (np.abs(values) if values.dtype.kind == "c" else values).astype(np.float64)
        values[np.isinf(values)] = np.nan
        bad[points[~np.isfinite(block).all(axis=1)]] = True
        edges = np.flatnonzero(np.diff(points, prepend=-1))
        for bound, pick in ((low, np.fmin), (high, np.fmax)):
            bound[points[edges]] = pick(bound[points[edges]], pick.reduceat(values, edges))
    lows, highs = (np.ma.masked_invalid(bound.T).tolist() for bound in (low, high))  # NaN becomes None.
    return {"low": lows, "high": None if lows == highs else highs, "bad": np.flatnonzero(bad).tolist()}
