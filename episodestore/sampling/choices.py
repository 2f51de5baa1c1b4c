"""Checks of the arguments that several kinds of samples take."""

from collections.abc import Iterable, Mapping

from episodestore.errors import UsageError
from episodestore.fields.signature import Signature, lookup
from episodestore.storage.step_labels import without_labels
from episodestore.wording import listing

PADS = ("edge", "zero", "drop")


def check_choice(given: object, choices: tuple[str, ...], what: str) -> None:
    if given not in choices:
        raise UsageError(f"{what} must be one of {listing(choices)}, got {given!r:.60}")


def choices_by_key(
    given: str | Mapping[str, str], keys: list[str], choices: tuple[str, ...], *, what: str, keys_are: str
) -> dict[str, str]:
    """Return each key's choice, from one for all or a dict of some. The first of `choices` is the default.

    In an error, `what` is the argument's name, and `keys_are` leads into the list of keys.
    """
    named = dict(given) if isinstance(given, Mapping) else dict.fromkeys(keys, given)
    unknown = [key for key in named if key not in keys]
    if unknown:
        raise UsageError(f"{what} names {listing(unknown)}, but {keys_are} {listing(keys)}")
    for choice in named.values():
        check_choice(choice, choices, what)
    return {key: named.get(key, choices[0]) for key in keys}


def chosen_fields(signature: Signature, fields: Iterable[str] | None, what: str = "fields") -> list[str]:
    """Return the named fields, checked, or for None all that are stored."""
    if isinstance(fields, str):
        raise UsageError(f"{what} is a list of names; write [{fields!r}]")
    names = list(dict.fromkeys(without_labels(signature) if fields is None else fields))
    for name in names:
        lookup(signature, name)
    return [str(name) for name in names]
