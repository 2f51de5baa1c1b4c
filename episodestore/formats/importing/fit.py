"""Whether a store holds a source's fields, and their values, without loss."""

import dataclasses
from typing import Any

import numpy as np

from episodestore.errors import SignatureError
from episodestore.fields.compare import differences
from episodestore.fields.field import Field, is_lossy, is_mapped, is_media
from episodestore.fields.rates import has_own_times
from episodestore.fields.roles import is_picture
from episodestore.fields.signature import Signature
from episodestore.formats.source import Source, Steps
from episodestore.wording import listing

_MOST_DIFFERENCES = 5


class MisfitError(SignatureError):
    """An episode's fields differ from the store's. Either of them may be the odd one."""


def check_fit(stored: Signature, given: Signature, source: Source) -> None:
    """Raise unless the store can take these fields. Where a dtype differs, `check_held` decides by the values."""
    if stored == given:
        return
    adapted = {name: _adapted(name, field, stored.get(name, field)) for name, field in given.items()}
    found = differences(stored, adapted)
    if found:
        raise MisfitError(
            f"its fields differ from the store's: {'; '.join(found[:_MOST_DIFFERENCES])}; make them agree "
            "with --fields, --exclude, --rename or --codec, or import it into a store of its own"
        )
    for name, theirs in given.items():
        ours = stored[name]
        if ours.dtype != theirs.dtype:
            source.note("converted", f"{name!r} from {theirs.dtype} to the store's {ours.dtype}, with the same values")
        if ours.names and theirs.names and ours.names != theirs.names:
            text = f"the entries of {name!r} are {listing(theirs.names)}, but the store's are {listing(ours.names)}"
            source.note("warning", text)


def _adapted(name: str, field: Field, stored: Field) -> Field:
    """Return the field with the store's rows, dtype and codec, where that changes no value's meaning."""
    changes: dict[str, Any] = {"kind": field.kind or stored.kind}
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
