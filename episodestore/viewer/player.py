"""What the player shows of an episode: its outline, and everything at one step."""

import contextlib
import math
from collections.abc import Iterator

import numpy as np

from episodestore.aliases import Json
from episodestore.errors import CorruptStoreError, MissingExtraError, OutOfRangeError
from episodestore.fields.field import Field, describe, is_text
from episodestore.fields.rates import rate_of
from episodestore.fields.roles import picture_shape
from episodestore.inspect.series import label
from episodestore.storage.table import ENDINGS
from episodestore.store.episode import Episode, record_of, snapshot_of
from episodestore.viewer.frames import Frames
from episodestore.viewer.plots import PAGE, plots_row_counts
from episodestore.viewer.steps import steps_of, value_at
from episodestore.viewer.text import LONGEST_VALUE, attr_pairs, entry_texts

_MOST_DIMENSIONS = 1024
_MOST_EPISODE_ENTRIES = 12


def outline(episode: Episode, frames: Frames) -> dict[str, Json]:
    """Return what does not change from step to step, with an entry for each field that has something to show."""
    snapshot = snapshot_of(episode)
    record = record_of(episode)
    attrs = episode.attrs
    shown = {name: field for name, field in snapshot.signature.items() if _dimensions(field)}
    return {
        "id": record.id,
        "length": record.length,
        "final": bool(record.final),
        "task": episode.task,
        "ending": ENDINGS[record.ending],
        "key": episode.key,
        "attrs": attr_pairs(attrs, LONGEST_VALUE),
        "digest": str(record.digest),
        "fps": rate_of(snapshot.about(), attrs),
        "fields": [_field_outline(episode, name, field, frames) for name, field in shown.items()],
    }


def _dimensions(field: Field) -> int:
    return 1 if field.ragged else math.prod(field.shape)


def _field_outline(episode: Episode, name: str, field: Field, frames: Frames) -> dict[str, Json]:
    """`kind` chooses the page's panel: that of a picture, or "value", "text" or "numbers"."""
    entry: dict[str, Json] = {"name": name, "type": describe(field), "codec": field.codec}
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
    signature = snapshot_of(episode).signature
    entries = [_field_at(episode, name, field, step, frames) for name, field in signature.items()]
    return {"step": step, "fields": entries}


def _field_at(episode: Episode, name: str, field: Field, step: int, frames: Frames) -> dict[str, Json]:
    entry: dict[str, Json] = {"name": name}
    has_step = step < steps_of(episode, field)
    with _noting_errors(entry):
        if name in frames.kinds and (has_step or field.per_episode):
            entry["picture"] = frames.at(episode, name, step).url
        elif has_step:
            value = value_at(episode, name, step)
            entry["values"] = [str(len(value))] if plots_row_counts(field) else entry_texts(value, _MOST_DIMENSIONS)
    return entry


@contextlib.contextmanager
def _noting_errors(entry: dict[str, Json]) -> Iterator[None]:
    """Put the reason why one field cannot be read in its entry, so that the others are still shown."""
    try:
        yield
    except (CorruptStoreError, MissingExtraError) as error:
        entry["error"] = str(error)
