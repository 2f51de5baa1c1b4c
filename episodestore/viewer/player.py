"""What the player shows of an episode: its outline, and everything at one step."""

import contextlib
import itertools
import math
from collections.abc import Iterator

import numpy as np

from episodestore.aliases import Array, Json
from episodestore.display.timing import interval_text
from episodestore.errors import CorruptStoreError, MissingExtraError, OutOfRangeError
from episodestore.fields.field import Field, describe, is_text
from episodestore.fields.rates import rate_of
from episodestore.fields.roles import picture_shape
from episodestore.inspect.envelope import counts_rows
from episodestore.inspect.series import label, reading_times
from episodestore.storage.table import ENDINGS
from episodestore.storage.times import SECOND
from episodestore.store.episode import Episode, record_of, snapshot_of
from episodestore.viewer.frames import Frames
from episodestore.viewer.plots import PAGE
from episodestore.viewer.steps import age_at, real_at, steps_of, times_of_steps, value_at
from episodestore.viewer.text import LONGEST_VALUE, as_typed, attr_pairs, entry_texts

_MOST_DIMENSIONS = 1024
_MOST_EPISODE_ENTRIES = 12
_MISSING = "missing"


def outline(episode: Episode, frames: Frames) -> dict[str, Json]:
    """Return what does not change from step to step, with an entry for each field that has something to show.

    `times` are the steps' in seconds from the first, and `reach` the earliest and latest of them and of all readings.
    `typed` has the attrs as the form for editing shows them.
    """
    snapshot = snapshot_of(episode)
    record = record_of(episode)
    attrs = episode.attrs
    shown = {name: field for name, field in snapshot.fields.items() if _dimensions(field)}
    return {
        "id": record.id,
        "length": record.length,
        "final": bool(record.final),
        "task": episode.task,
        "ending": ENDINGS[record.ending],
        "key": episode.key,
        "attrs": attr_pairs(attrs, LONGEST_VALUE),
        "typed": [(name, as_typed(value)) for name, value in attrs.items()],
        "segments": list(snapshot.segments(record.attrs).items()),
        "digest": str(record.digest),
        "fps": rate_of(snapshot.about(), attrs),
        **_axis(episode),
        "fields": [_field_outline(episode, name, field, frames) for name, field in shown.items()],
    }


def _axis(episode: Episode) -> dict[str, Json]:
    times = None
    with contextlib.suppress(CorruptStoreError):  # The fields can still be shown by step.
        times = times_of_steps(episode)
    if times is None:
        return {"times": None, "reach": None}
    ends: list[Array] = [times[[0, -1]]]
    for name, field in snapshot_of(episode).fields.items():
        if field.stream and record_of(episode).portions[name].length:
            with contextlib.suppress(CorruptStoreError):  # Its own panel says so.
                ends.append(reading_times(episode, name)[[0, -1]])
    reach = (np.concatenate(ends) - times[0]) / SECOND
    return {"times": ((times - times[0]) / SECOND).tolist(), "reach": [float(reach.min()), float(reach.max())]}


def _dimensions(field: Field) -> int:
    return 1 if field.ragged else math.prod(field.shape)


def _field_outline(episode: Episode, name: str, field: Field, frames: Frames) -> dict[str, Json]:
    """`kind` chooses the page's panel: that of a picture, or "value", "text" or "numbers"."""
    entry: dict[str, Json] = {"name": name, "type": describe(field), "codec": field.codec}
    if field.stream:
        entry["type"] += " stream"
    with _noting_errors(entry):
        if name in frames.kinds:
            shape = picture_shape(field)
            entry["kind"] = frames.kinds[name]
            entry["aspect"] = shape.width / shape.height
            if entry["kind"] == "depth":
                entry["limits"] = entry_texts(np.array(frames.limits(episode, name), float), most=2, digits=3)
        elif field.per_episode:
            entry["kind"] = "value"
            entry["value"] = _episode_value(episode, name)
        elif is_text(field):
            entry["kind"] = "text"
        else:
            size = _dimensions(field)
            labels = ["rows"] if field.ragged else [label(field, at) for at in range(min(size, _MOST_DIMENSIONS))]
            entry |= {"kind": "numbers", "labels": labels, "size": size, "page": PAGE}
    return entry


def _episode_value(episode: Episode, name: str) -> str:
    if not real_at(episode, name, 0).any():
        return _MISSING
    value = value_at(episode, name, 0)
    texts = entry_texts(value, _MOST_EPISODE_ENTRIES)
    if value.size > len(texts):
        texts.append("…")
    return ", ".join(texts)


def moment(episode: Episode, step: int, frames: Frames) -> dict[str, Json]:
    """Return every field at one step, in one answer, so that the page cannot mix steps."""
    last = len(episode) - 1 + record_of(episode).final
    if step > last:
        raise OutOfRangeError(f"episode {episode.id} has steps 0 to {last}, not {step}")
    signature = snapshot_of(episode).fields
    entries = [_field_at(episode, name, field, step, frames) for name, field in signature.items()]
    return {"step": step, "fields": entries}


def _field_at(episode: Episode, name: str, field: Field, step: int, frames: Frames) -> dict[str, Json]:
    """Give a `picture` or `values`, or say that the step's is `absent`, and for a stale one its `age`."""
    entry: dict[str, Json] = {"name": name}
    is_picture = name in frames.kinds
    if step >= steps_of(episode, field) and not (is_picture and field.per_episode):
        return entry
    with _noting_errors(entry):
        real = real_at(episode, name, step)
        if not real.any():
            age = age_at(episode, name, step)
            entry |= {"absent": _MISSING} if age is None else {"absent": "stale", "age": interval_text(age)}
        elif is_picture:
            entry["picture"] = frames.at(episode, name, step).url
        else:
            value = value_at(episode, name, step)
            texts = [str(len(value))] if counts_rows(field) else entry_texts(value, _MOST_DIMENSIONS)
            entry["values"] = [text if is_real else _MISSING for text, is_real in zip(texts, itertools.cycle(real))]
    return entry


@contextlib.contextmanager
def _noting_errors(entry: dict[str, Json]) -> Iterator[None]:
    """Put the reason why one field cannot be read in its entry, so that the others are still shown."""
    try:
        yield
    except (CorruptStoreError, MissingExtraError) as error:
        entry["error"] = str(error)
