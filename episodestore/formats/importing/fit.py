"""Whether a store holds a source's fields, and their values, without loss, and which fields it needs for that."""

import dataclasses
from typing import Any

import numpy as np

from episodestore.errors import SignatureError
from episodestore.fields.compare import differences
from episodestore.fields.field import Field, is_lossy, is_mapped, is_media
from episodestore.fields.joining import MIX_REMEDY, as_loose_as, joined, loosened
from episodestore.fields.rates import has_own_times
from episodestore.fields.roles import is_picture
from episodestore.fields.signature import Signature
from episodestore.formats.source import Source, Steps
from episodestore.wording import listing

_MOST_DIFFERENCES = 5


class MisfitError(SignatureError):
    """An episode's fields differ from the store's. Either of them may be the odd one."""


def fitted(stored: Signature, given: Signature, source: Source) -> Signature:
    """Return the store's fields as they must be to take these, or raise if they cannot.

    Where a dtype differs, `check_held` decides by the values.
    """
    if stored == given:
        return stored
    adapted = {name: _adapted(name, field, stored.get(name, field)) for name, field in given.items()}
    widened, found = _widened(stored, adapted, mix_fields=source.options.mix_fields)
    if found:
        _, left_by_mixing = _widened(stored, adapted, mix_fields=True)
        mixing = "" if left_by_mixing else f"{MIX_REMEDY}; or "
        raise MisfitError(
            f"its fields differ from the store's: {'; '.join(found[:_MOST_DIFFERENCES])}; {mixing}make them agree "
            "with --fields, --exclude, --rename or --codec, or import it into a store of its own"
        )
    _note_differences(widened, given, source)
    return widened


def fitted_to_part(stored: Signature, part: Signature) -> Signature | None:
    """Return the store's fields as they must be to take a worker's rows as they are, or None if they cannot."""
    widened, found = _widened(stored, part, mix_fields=True)  # The worker has refused what the options do not allow.
    is_alike = not found and all(field.names == widened[name].names for name, field in part.items())
    return widened if is_alike else None


def _widened(stored: Signature, given: Signature, *, mix_fields: bool) -> tuple[Signature, list[str]]:
    """Return the fields of a store that has both, and the ways in which the given ones still differ from those."""
    try:
        widened = dict(joined(stored, given, mix_fields=mix_fields))
    except SignatureError as error:  # One's field is the other's group.
        return stored, [str(error)]
    for name, field in given.items():
        if field.optional == "entries" and name in widened:
            widened[name] = loosened(widened[name], "entries")
    return widened, differences(widened, as_loose_as(given, widened))


def _note_differences(stored: Signature, given: Signature, source: Source) -> None:
    for name, theirs in given.items():
        ours = stored[name]
        if ours.dtype != theirs.dtype:
            source.note("converted", f"{name!r} from {theirs.dtype} to the store's {ours.dtype}, with the same values")
        if ours.names and theirs.names and ours.names != theirs.names:
            text = f"the entries of {name!r} are {listing(theirs.names)}, but the store's are {listing(ours.names)}"
            source.note("warning", text)


def _adapted(name: str, field: Field, stored: Field) -> Field:
    """Return the field with the store's rows, dtype, codec and `max_age`, where that changes no value's meaning."""
    changes: dict[str, Any] = {"kind": field.kind or stored.kind}
    if field.stream and stored.stream:
        changes["max_age"] = stored.max_age
    if not is_media(field):
        if stored.ragged and field.shape and field.shape[0] <= stored.shape[0]:
            changes |= {"shape": (stored.shape[0], *field.shape[1:]), "ragged": True}
            if len(field.shape) == 1:
                changes["names"] = None
        if _may_cast(name, field, stored):
            changes["dtype"] = stored.dtype
    if is_mapped(field) and not is_lossy(stored):
        changes["codec"] = stored.codec
    try:
        return dataclasses.replace(field, **changes)
    except SignatureError:  # It differs in more than these.
        return field


def _may_cast(name: str, field: Field, stored: Field) -> bool:
    """Say whether a value means the same in the store's dtype.

    Another sort of number in a picture or a clock is another unit: 0 to 1 for 0 to 255, or seconds for ms.
    """
    sorts = {field.dtype.kind, stored.dtype.kind}
    if is_picture(stored, name) or has_own_times({name: stored}):
        return len(sorts) == 1
    return len(sorts) == 1 or sorts <= set("biuf")


def check_held(name: str, values: Steps, given: Field, stored: Field) -> None:
    """Raise unless the store's dtype holds each of these steps' values exactly."""
    if given.dtype == stored.dtype:
        return
    if stored.optional and isinstance(values, list):
        values = [value for value in values if value is not None]
    for piece in values if stored.ragged else [values]:
        exact = np.asarray(piece, given.dtype)
        with np.errstate(all="ignore"):
            cast = exact.astype(stored.dtype)
            changed = (cast != exact) | (cast.astype(given.dtype) != exact)
        changed &= ~(np.isnan(cast) & np.isnan(exact))
        if changed.any():
            raise MisfitError(
                f"its fields differ from the store's: {name!r} is stored as {stored.dtype}, which cannot hold the "
                f"{given.dtype} value {exact[changed][0]}; import into a new store with this source named first, "
                "so that it gets that type"
            )
