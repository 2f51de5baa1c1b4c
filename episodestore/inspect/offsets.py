"""A window's offsets as a person writes them, such as action=0..15."""

import re
from collections.abc import Iterable

from episodestore.errors import UsageError
from episodestore.fields.signature import Signature

#: Stands for the name in a word that has none.
_EVERY_FIELD = ""
_SPAN = re.compile(r"\s*(?P<first>-?\d{1,15})(?:\.\.(?P<last>-?\d{1,15}))?\s*")

Offsets = dict[str, list[int]]


def parse_offsets(words: Iterable[str], most: int) -> Offsets:
    """Parse words of the form [FIELD=]OFFSETS, such as action=0..15 or -4,-2,0, each with at most `most` offsets."""
    parsed: Offsets = {}
    for word in words:
        name, _, spans = word.rpartition("=")
        offsets: list[int] = []
        for text in spans.split(","):
            span = _span(text)
            if len(offsets) + len(span) > most:
                raise UsageError(f"a window here may have at most {most:,} offsets; shorten {word!r:.60}")
            offsets += span
        parsed[name] = offsets
    return parsed


def _span(text: str) -> range:
    found = _SPAN.fullmatch(text)
    span = range(int(found["first"]), int(found["last"] or found["first"]) + 1) if found else range(0)
    if not span:
        raise UsageError(f"expected offsets such as -1..14 (both ends count) or -4,-2,0, got {text!r:.60}")
    return span


def by_field(parsed: Offsets, signature: Signature) -> Offsets:
    """Give the offsets that came without a name to each field that has steps, and no offsets of its own."""
    named = {name: offsets for name, offsets in parsed.items() if name != _EVERY_FIELD}
    if _EVERY_FIELD not in parsed:
        return named
    every = {name: parsed[_EVERY_FIELD] for name, field in signature.items() if not field.per_episode}
    return every | named
