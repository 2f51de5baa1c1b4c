"""Single steps of an episode's fields. The viewer counts the final observation as one more step."""

import numpy as np

from episodestore.aliases import Array
from episodestore.display.presence import real_entries
from episodestore.display.timing import step_times
from episodestore.fields.clock import CLOCK
from episodestore.fields.field import Field
from episodestore.storage.extent import first_row
from episodestore.storage.own_rows import NO_ROW
from episodestore.storage.step_labels import may_be_labelled
from episodestore.store.episode import Episode, record_of, snapshot_of


def steps_of(episode: Episode, field: Field) -> int:
    """Count the steps at which a field has a value of its own. A per-episode field has none."""
    if field.per_episode:
        return 0
    record = record_of(episode)
    return record.length + record.final if field.observation else record.length


def times_of_steps(episode: Episode) -> Array | None:
    """Return the nanoseconds of each step and of any final observation, or None."""
    return step_times(snapshot_of(episode), record_of(episode), with_final=True)


def row_of(episode: Episode, field: Field, step: int) -> int:
    """Return the row by which a snapshot is asked for a step's value, or the episode's."""
    return first_row(field, record_of(episode)) + (0 if field.per_episode else step)


def real_at(episode: Episode, name: str, step: int) -> Array:
    """Return flags that broadcast against a step's flattened value."""
    snapshot = snapshot_of(episode)
    rows = np.array([row_of(episode, snapshot.signature[name], step)])
    return np.asarray(real_entries(snapshot, name, rows)[0])


def age_at(episode: Episode, name: str, step: int) -> int | None:
    """Return the nanoseconds since a stream's latest reading at a step, or None if it has none, or is no stream."""
    snapshot = snapshot_of(episode)
    if not snapshot.signature[name].stream:
        return None
    rows = np.array([record_of(episode).start + step])
    latest = snapshot.placed(name, rows).rows
    if latest[0] == NO_ROW:
        return None
    return int(snapshot.gather(CLOCK, rows)[0] - snapshot.own(name).times.take(latest)[0])


def value_at(episode: Episode, name: str, step: int) -> Array:
    """Return a field's value as an array, without the padding of a ragged one. The step must exist."""
    snapshot = snapshot_of(episode)
    field = snapshot.signature[name]
    if may_be_labelled(snapshot, name):
        return np.array(episode.with_final(name)[step], object)
    row = np.array([row_of(episode, field, step)])
    value = snapshot.gather(name, row)[0, ...]
    return value[snapshot.row_mask(name, row)[0]] if field.ragged else value
