"""Single steps of an episode's fields. The viewer counts the final observation as one more step."""

import numpy as np

from episodestore.aliases import Array
from episodestore.fields.field import Field
from episodestore.store.episode import Episode, record_of, snapshot_of


def steps_of(episode: Episode, field: Field) -> int:
    """Count the steps at which a field has a value of its own. A per-episode field has none."""
    if field.per_episode:
        return 0
    record = record_of(episode)
    return record.length + record.final if field.observation else record.length


def row_of(episode: Episode, field: Field, step: int) -> int:
    """Return the row of the field's array that holds a step's value, or the episode's."""
    record = record_of(episode)
    return record.slot if field.per_episode else record.start + step


def value_at(episode: Episode, name: str, step: int) -> Array:
    """Return a field's value as an array, without the padding of a ragged one. The step must exist."""
    snapshot = snapshot_of(episode)
    field = snapshot.signature[name]
    row = np.array([row_of(episode, field, step)])
    value = snapshot.gather(name, row)[0, ...]
    return value[snapshot.row_mask(name, row)[0]] if field.ragged else value
