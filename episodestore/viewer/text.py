"""Text from the page and for it. Values go as text: JavaScript would round large integers, and JSON has no NaN."""

import json
import re

from episodestore.aliases import Array, Attrs, Json
from episodestore.inspect.attributes import as_text, typed_value

#: The characters that are sent of a stored text, for a cell of the table and for the player.
LONGEST_CELL = 200
LONGEST_VALUE = 2000
#: Beyond this, a float has no exact whole part.
_EXACT_FLOATS = 1e15

_WORD = re.compile(r'(?:[^\s"]|"[^"]*"?)+')


def words(typed: str) -> list[str]:
    """Split at spaces that are not between double quotes, and drop those quotes."""
    return [word.replace('"', "") for word in _WORD.findall(typed)]


def attr_pairs(attrs: Attrs, longest: int) -> list[tuple[str, str]]:
    """Return names and values as a list, since a JavaScript object would move names that are numbers to the front."""
    return [(name, as_text(value)[:longest]) for name, value in attrs.items()]


def as_typed(value: Json) -> str | None:
    """Return what a person would type for a value: text that looks like another type has quotes. None if it is long."""
    typed = value if isinstance(value, str) and typed_value(value) == value else json.dumps(value, ensure_ascii=False)
    return typed if len(typed) <= LONGEST_VALUE and typed.isprintable() else None


def entry_texts(value: Array, most: int, digits: int = 5) -> list[str]:
    """Return a value's first entries as text. Integers are exact, and so is the whole part of a timestamp."""
    return [_entry_text(entry, digits) for entry in value.reshape(-1)[:most].tolist()]


def _entry_text(entry: object, digits: int) -> str:
    if isinstance(entry, float) and 10**digits <= abs(entry) < _EXACT_FLOATS:
        return f"{entry:.3f}".rstrip("0").rstrip(".")
    if isinstance(entry, float | complex):
        return f"{entry:.{digits}g}"
    return as_text(entry)[:LONGEST_VALUE]
