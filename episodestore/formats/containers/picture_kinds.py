"""Giving a picture field the kind that its source states."""

import dataclasses

from episodestore.fields.field import Field, Kind, can_be_picture
from episodestore.fields.roles import kind_of


def with_kind(field: Field, name: str, stated: Kind | None) -> Field:
    """Return the field with the `stated` kind, unless its name says that it is depth or labels.

    The name wins because sources send depth and segmentations as ordinary grey or colour images.
    """
    if stated is None or not can_be_picture(field):
        return field
    named = kind_of(Field(field.shape, "uint8"), name)
    if named == "depth" or (named == "labels" and field.dtype.kind != "f"):
        return dataclasses.replace(field, kind=named)
    return dataclasses.replace(field, kind=stated)
