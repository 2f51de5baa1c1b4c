"""Checks of the arguments that several kinds of samples take."""

from collections.abc import Iterable

from episodestore.errors import UsageError
from episodestore.fields.signature import Signature, lookup

PADS = ("edge", "zero", "drop")


def chosen_fields(signature: Signature, fields: Iterable[str] | None, what: str = "fields") -> list[str]:
    """Return the named fields, checked, or all of them for None."""
    if isinstance(fields, str):
        raise UsageError(f"{what} is a list of names; write [{fields!r}]")
    names = list(dict.fromkeys(signature if fields is None else fields))
    for name in names:
        lookup(signature, name)
    return list(map(str, names))
