"""Where sources with different fields meet in one store: what some of them lack becomes optional."""

import contextlib
import dataclasses
from collections.abc import Mapping
from typing import Literal

from episodestore.errors import SignatureError
from episodestore.fields.field import Field, may_be_missing
from episodestore.fields.signature import Signature, resolve

MIX_REMEDY = "pass mix_fields=True (--mix-fields), and the fields that only some have become optional"
#: The values of `Field.optional`, each of which allows all that those before it do.
_LOOSENESS = (False, True, "entries")


def joined(stored: Signature, given: Signature, *, mix_fields: bool) -> Signature:
    """Return the store's fields with the given ones that it lacks and that may be missing.

    With `mix_fields`, it gets all the others too, and each field that either side may lack is optional.
    """
    if not stored or not given:
        return stored or given
    fields = dict(stored)
    for name, field in given.items():
        if name not in stored and (mix_fields or may_be_missing(field)):
            fields[name] = loosened(field, True)
        elif name in stored and mix_fields:
            fields[name] = loosened(stored[name], field.optional)
    for name in stored.keys() - given.keys() if mix_fields else ():
        fields[name] = loosened(stored[name], True)
    return stored if fields == stored else resolve(fields)


def loosened(field: Field, optional: bool | Literal["entries"]) -> Field:
    """Return the field, optional at least as far as this, if it can be."""
    if not field.stream and _LOOSENESS.index(optional) > _LOOSENESS.index(field.optional):
        with contextlib.suppress(SignatureError):
            return dataclasses.replace(field, optional=optional)
    return field


def as_loose_as(given: Mapping[str, Field], stored: Signature) -> Signature:
    """Return the given fields, optional where the store's are: a source may always have what others lack."""
    return {name: loosened(field, stored[name].optional) if name in stored else field for name, field in given.items()}


def needs_mixing(stored: Signature, given: Signature) -> bool:
    return joined(stored, given, mix_fields=True) != joined(stored, given, mix_fields=False)
