"""What `show` tells of one field of an episode, apart from how it is printed."""

import dataclasses
import itertools
import math

import numpy as np

from episodestore.aliases import Json
from episodestore.display.pictures import shown_as
from episodestore.display.presence import steps_with_value
from episodestore.fields.field import Field, describe, is_text, may_be_missing
from episodestore.fields.roles import is_picture
from episodestore.inspect.series import Curve, changes, curves
from episodestore.store.episode import Episode, record_of, snapshot_of


@dataclasses.dataclass(frozen=True)
class Dimension:
    """One dimension of a field. `min` and `max` are of its real, finite values, and NaN if it has none."""

    name: str
    curve: Curve
    min: float
    max: float
    not_finite: int

    def to_json(self) -> dict[str, Json]:
        return {"name": self.name, "min": self.min, "max": self.max, "not_finite": self.not_finite}


@dataclasses.dataclass(frozen=True)
class TextChange:
    step: int
    #: None where the value goes missing.
    text: object


@dataclasses.dataclass(frozen=True)
class Outline:
    """A field, and at most one of `picture`, `value`, `texts` and `dimensions`, by what it holds."""

    field: Field
    #: How a picture is drawn: as colour, depth or labels.
    picture: str | None = None
    #: That of a per-episode field, unless it is too large.
    value: Json = None
    texts: list[TextChange] | None = None
    dimensions: list[Dimension] | None = None
    #: How many steps have no real value, if the field may be missing.
    missing: int | None = None
    #: How many a stream has.
    readings: int | None = None

    def to_json(self) -> dict[str, Json]:
        members = {"type": describe(self.field), "picture": self.picture, "value": self.value, "texts": self.texts}
        if self.dimensions is not None:
            members["dimensions"] = [dimension.to_json() for dimension in self.dimensions]
        members |= {"missing": self.missing, "readings": self.readings}
        return {name: member for name, member in members.items() if member is not None}


def outline_of(episode: Episode, name: str, field: Field, most: int) -> Outline:
    """Return up to `most` dimensions or values. Of texts it gives one more, which tells that they go on."""
    if not may_be_missing(field):
        return _content(episode, name, field, most)
    record = record_of(episode)
    having = len(steps_with_value(snapshot_of(episode), record, name))
    if field.per_episode and not having:
        return Outline(field, missing=len(episode))
    return dataclasses.replace(
        _content(episode, name, field, most),
        missing=0 if field.per_episode else len(episode) - having,
        readings=record.portions[name].length if field.stream else None,
    )


def _content(episode: Episode, name: str, field: Field, most: int) -> Outline:
    if is_picture(field):
        return Outline(field, picture=shown_as(field))
    if field.per_episode:
        value = episode[name][episode[f"mask/{name}"]] if field.ragged else episode[name]
        return Outline(field, value=np.asarray(value).tolist() if np.size(value) <= most else None)
    if is_text(field):
        first_changes = itertools.islice(changes(episode, name), most + 1)
        return Outline(field, texts=[TextChange(step=step, text=text) for step, text in first_changes])
    dimensions = [_dimension(label, curve) for label, curve in curves(episode, name, most).items()]
    return Outline(field, dimensions=dimensions)


def _dimension(name: str, curve: Curve) -> Dimension:
    values = curve.values
    finite = values[np.isfinite(values)]
    if finite.dtype == bool:
        finite = finite.astype(np.uint8)
    return Dimension(
        name=name,
        curve=curve,
        min=finite.min().item() if len(finite) else math.nan,
        max=finite.max().item() if len(finite) else math.nan,
        not_finite=len(values) - len(finite),
    )
