"""Where optional fields and streams have no real value, which an export must not pass off as one."""

import numpy as np

from episodestore.aliases import Array
from episodestore.fields.field import Field, may_be_missing
from episodestore.formats import interrupts
from episodestore.formats.exporting.target import Target
from episodestore.storage.extent import rows_from_start
from episodestore.storage.own_rows import Placed
from episodestore.store.episode import Episode, record_of, snapshot_of


def placed(episode: Episode, name: str, steps: Array) -> Placed:
    """Return where a field that may be missing has the values of these steps, and whether they are real."""
    return snapshot_of(episode).placed(name, record_of(episode).start + steps)


def real_steps(episode: Episode, name: str) -> Array:
    """Return the steps at which a field has a real value, or some real entry."""
    steps = np.arange(len(episode))
    if not may_be_missing(snapshot_of(episode).fields[name]):
        return steps
    return steps[placed(episode, name, steps).present.reshape(len(steps), -1).any(axis=1)]


def presence_field(field: Field) -> Field:
    """Return the flags that say which of a field's values are real, or which of their entries."""
    if field.optional == "entries":
        return Field(field.shape, "bool", observation=field.observation, names=field.names)
    return Field((), "bool", observation=field.observation, per_episode=field.per_episode)


def masked_fields(target: Target) -> list[str]:
    """Return the fields of which some step or final observation lacks a value or an entry."""
    unsure = {name: field for name, field in target.store.signature.items() if may_be_missing(field)}
    masked = set()
    for episode in target.store if unsure else ():
        interrupts.check()
        for name, field in unsure.items():
            steps = np.arange(1 if field.per_episode else rows_from_start(field, record_of(episode)))
            if name not in masked and not placed(episode, name, steps).present.all():
                masked.add(name)
    return [name for name in unsure if name in masked]


def note_masked(target: Target, name: str, column: str) -> None:
    target.note(
        "warning",
        f"{name!r} is missing in places, where it is written as zeros or as a stale reading; {column!r} says which "
        "values are real, and a trainer must be told to use it",
    )
