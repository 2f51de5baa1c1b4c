"""An imported episode's labels, from the three places where a LeRobot dataset has them."""

import itertools

import numpy as np

from episodestore.aliases import Array, Attrs, Json
from episodestore.errors import FormatError
from episodestore.formats.lerobot.importing.meta import Meta
from episodestore.formats.lerobot.importing.tables import EpisodeRows
from episodestore.formats.lerobot.layout import LABEL_STYLES, PERSISTENT, SUBTASK_INDEX
from episodestore.formats.source import Source
from episodestore.storage.segments import Segment, Segments
from episodestore.storage.step_labels import runs_of_text


def segments_of(source: Source, meta: Meta, rows: EpisodeRows, seconds: Array) -> Segments:
    """Return the episode's labels. Where a name is in several places, the one that LeRobot writes today wins."""
    segments: Segments = {}
    if SUBTASK_INDEX in rows.plain_columns and meta.subtasks and source.options.wants("subtask"):
        segments["subtask"] = _numbered_subtasks(source, meta, rows)
    if PERSISTENT in rows.plain_columns and not meta.has_derived_language:
        segments = {style: [] for style in LABEL_STYLES} | segments
        segments |= _persistent(source, rows.first(PERSISTENT), seconds)
    for name in filter(meta.is_field, rows.names):
        segments.pop(name, None)  # Labels would override the column of their name.
    for key, name in meta.label_columns.items():
        if key in rows.plain_columns and not segments.get(name):
            segments[name] = runs_of_text(rows.values(key))
    return segments


def _numbered_subtasks(source: Source, meta: Meta, rows: EpisodeRows) -> list[Segment]:
    try:
        numbers = np.ravel(rows.values(SUBTASK_INDEX)).tolist()
    except FormatError:
        source.note("skipped", f"the labels 'subtask' where {SUBTASK_INDEX} has missing values")
        return []
    if any(number >= 0 and number not in meta.subtasks for number in set(numbers)):
        source.note("warning", f"{SUBTASK_INDEX}: it has a number that is not in meta's subtasks, and so has no text")
    return runs_of_text(meta.subtasks.get(number, "") for number in numbers)


def _persistent(source: Source, language: Json, seconds: Array) -> Segments:
    """Return the segments of each style that has rows. A row holds from its time until the next of its style."""
    entries = [entry for entry in language if isinstance(entry, dict)] if isinstance(language, list) else []
    segments = {}
    for style in LABEL_STYLES:
        alike = [entry for entry in entries if entry.get("style") == style and entry.get("timestamp") is not None]
        if alike:
            segments[style] = _active_runs(alike, seconds)
        if len({entry["timestamp"] for entry in alike}) < len(alike):
            source.note("guessed", f"{PERSISTENT}: of two {style!r} rows at one time, the later is the label")
    return segments


def _active_runs(entries: list[Attrs], seconds: Array) -> list[Segment]:
    entries = sorted(entries, key=lambda entry: entry["timestamp"])
    # LeRobot compares them as float32, whatever the file holds.
    times = np.array([entry["timestamp"] for entry in entries], np.float32)
    starts = seconds.astype(np.float32).searchsorted(times).tolist()
    return [
        Segment(start=start, stop=stop, label=str(entry["content"]))
        for entry, (start, stop) in zip(entries, itertools.pairwise([*starts, len(seconds)]))
        if start < stop and entry.get("content")
    ]
