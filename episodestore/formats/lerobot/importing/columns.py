"""From an episode's columns to the steps of fields. Each function here also declares its field in the source."""

import dataclasses
import json
from collections.abc import Iterator

from episodestore.aliases import Array, Attrs, Json
from episodestore.errors import FormatError
from episodestore.fields.field import Field, describe, is_lossy
from episodestore.formats.containers import image_files
from episodestore.formats.lerobot.importing.tables import EpisodeRows
from episodestore.formats.source import Lazy, Source

#: Enough of an image file to tell its kind, and a PNG's size and colours.
_HEADER_BYTES = 26


def number_steps(source: Source, name: str, values: Array, names: list[str]) -> Array:
    """Return a column of numbers as it is. Its field gets the `names` if they are those of its last axis."""
    shape = values.shape[1:]
    width = shape[-1] if shape else 1
    # An array of several axes, such as a picture, has a name for each axis.
    names_the_axes = len(shape) > 1 and len(names) == len(shape)
    names_fit = len(names) == width and not names_the_axes
    if names and not names_fit and len(shape) <= 1:
        source.note("skipped", f"{name}: its {len(names)} dimension names, which do not match its shape")
    source.fields[name] = Field(shape, values.dtype, names=names if names_fit else None)
    return values


def text_steps(source: Source, name: str, values: list[Json]) -> list[str]:
    """Return a column as text. Other values become JSON, and missing ones empty."""
    if not all(isinstance(value, str | None) for value in values):
        source.note("converted", f"{name}: it is neither numbers nor text, so it is kept as JSON")
    if None in values:
        source.note("converted", f"{name}: missing values became empty text")
    source.fields[name] = Field((), "str")
    return [_as_text(value) for value in values]


def _as_text(value: Json) -> str:
    if value is None:
        return ""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


def image_steps(source: Source, name: str, rows: EpisodeRows, settings: Attrs) -> Lazy:
    """Return a column of image files, as they are where they can be. The first one decides the field."""
    if name not in source.fields:
        field, _ = image_files.keep(next(rows.images(name)))
        if settings.get("is_depth_map") and field.shape[2] == 1:
            field = dataclasses.replace(field, kind="depth")
        source.fields[name] = field
        if settings.get("depth_unit"):
            source.attrs.setdefault("depth_units", {})[name] = settings["depth_unit"]

    def produce() -> Iterator[bytes | Array]:
        fitting_header = None
        for data in rows.images(name):
            header = data[:_HEADER_BYTES]
            # The header is enough here, since the writer checks each file in full.
            value = data if header == fitting_header else _fitted(source, name, data)
            if isinstance(value, bytes):
                fitting_header = header
            yield value

    return Lazy(len(rows), produce)


def _fitted(source: Source, name: str, data: bytes) -> bytes | Array:
    """Return an image as its column's field holds it, or raise if that would lose something."""
    field = source.fields[name]
    own_field, value = image_files.keep(data)
    if own_field == field:
        return value
    channels = field.shape[2]
    if own_field.shape[2] > channels or own_field.dtype != field.dtype:
        raise FormatError(
            f"{name!r} starts with an image of {describe(field)}, which cannot hold a later one of "
            f"{describe(own_field)}; leave the field out with --exclude"
        )
    if is_lossy(field) and source.options.codec(name, field) is None:
        raise FormatError(
            f"{name!r} starts with a JPEG, but has other images, which JPEG would change; "
            f"import it into a new store with --codec {name}=png"
        )
    return image_files.decode(data, channels)
