"""A signature: a store's fields by name."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from episodestore.aliases import Json
from episodestore.errors import NotFoundError, SignatureError
from episodestore.fields.clock import CLOCK, CLOCK_FIELD, has_step_fields
from episodestore.fields.field import LOSSY_CODECS, Field, field_to_json, is_text
from episodestore.fields.roles import inferred_kind, kind_of, named_like_observation
from episodestore.wording import listing

Signature = dict[str, Field]

MAX_FIELDS = 2048
MAX_NAME = 512
MAX_NESTING = 16
RESERVED = ("mask/", "next/", "sample/")
_NUMPY = (np.ndarray, np.generic)


def flatten(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Return a caller's nested mappings as one, with a/b names."""
    if not isinstance(values, Mapping):
        raise SignatureError(f"expected a dict from field name to value, got {type(values).__name__}")
    if prefix.count("/") >= MAX_NESTING:
        raise SignatureError(f"{prefix!r} nests more than {MAX_NESTING} levels deep; flatten it")
    flat: dict[str, Any] = {}
    for key, value in values.items():
        if not isinstance(key, str):
            raise SignatureError(f"field names are strings, got {key!r}; convert it with str()")
        nested = not isinstance(value, _NUMPY) and isinstance(value, Mapping)  # The first test is the quick one.
        leaves = flatten(value, f"{prefix}{key}/") if nested else {prefix + key: value}
        for name, leaf in leaves.items():
            if name in flat:
                raise SignatureError(f"{name!r} is given twice, nested and flat; give it once")
            flat[name] = leaf
    return flat


def resolve(signature: Mapping[str, object]) -> Signature:
    """Return a flat, checked signature in which every field's `observation` and `kind` are decided."""
    fields = flatten(signature)
    if len(fields.keys() - {CLOCK}) > MAX_FIELDS:
        raise SignatureError(f"a store holds at most {MAX_FIELDS} fields, got {len(fields)}; stack some")
    for name, field in fields.items():
        if name != CLOCK or field != CLOCK_FIELD:
            _check_name(name, fields)
        if not isinstance(field, Field):
            raise SignatureError(f"{name!r} must be an episodestore.Field(shape, dtype), got {field!r}")
        fields[name] = _decided(name, field)
    if fields and not has_step_fields(fields):
        raise SignatureError("a signature needs at least one field that is not per_episode")
    return fields


def _decided(name: str, field: Field) -> Field:
    observation = field.observation
    if observation is None:
        observation = named_like_observation(name) and not field.per_episode
    # Both values are known to fit, and every commit that is read comes here: so no second round of checks.
    decided = object.__new__(Field)
    vars(decided).update(vars(field), observation=observation, kind=kind_of(field, name))
    return decided


def _check_name(name: str, others: Mapping[str, Field]) -> None:
    parts = name.split("/")
    if not all(parts) or len(name) > MAX_NAME or len(parts) > MAX_NESTING or not name.isprintable():
        raise SignatureError(
            f"{name[:80]!r} cannot name a field: a name is at most {MAX_NAME} printable characters, in at "
            f"most {MAX_NESTING} parts that are not empty; rename it"
        )
    if name.startswith(RESERVED):
        raise SignatureError(f"{name!r}: batches use names that start with {', '.join(RESERVED)}; rename it")
    for depth in range(1, len(parts)):
        parent = "/".join(parts[:depth])
        if parent in others:
            raise SignatureError(f"{parent!r} cannot be both a field and the parent of {name!r}; rename one")


def signature_to_json(signature: Signature) -> dict[str, Json]:
    """Return a signature as files hold it. A kind is written only where it is not the inferred one."""
    content = {}
    for name, field in signature.items():
        content[name] = field_to_json(field)
        if field.kind == inferred_kind(field, name):
            content[name].pop("kind", None)
    return content


def signature_from_json(content: Mapping[str, Json]) -> Signature:
    return resolve({name: Field(**options) for name, options in content.items()})


def lookup(signature: Mapping[str, Field], name: str) -> Field:
    """Return the named field, or raise an error that lists the names there are."""
    if not isinstance(name, str) or name not in signature:
        raise NotFoundError(f"there is no field {name!r}; the fields are {listing(signature)}")
    return signature[name]


def with_codec(name: str, field: Field, codec: str) -> Field:
    """Return the field under another codec, given as "zstd" or, with a quality, "jpeg:80"."""
    if not isinstance(codec, str):
        raise SignatureError(f"the codec of {name!r} must be text such as 'zstd' or 'jpeg:85', got {codec!r:.60}")
    codec_name, colon, quality = codec.partition(":")
    kind = kind_of(field, name)
    if kind == "numbers" and codec_name in LOSSY_CODECS:
        kind = "image"  # To name such a codec for it is to say so.
    try:
        if is_text(field):
            raise SignatureError("text has its own codec")
        if colon and not quality.isdecimal():
            raise SignatureError("the quality is a whole number")
        return dataclasses.replace(field, codec=codec_name, quality=int(quality) if colon else None, kind=kind)
    except SignatureError as error:
        raise SignatureError(f"{name!r} cannot be stored as {codec!r}: {error}") from None
