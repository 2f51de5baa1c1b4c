"""A window's offsets as a person writes them: action=0..15 in steps, force=-49..0r in readings, or action=0,0.1s."""

import re
from collections.abc import Iterable

from episodestore.errors import UsageError
from episodestore.fields.signature import Signature
from episodestore.sampling.units import Readings, Seconds

#: Stands for the name in a word that has none.
_EVERY_FIELD = ""
_SPAN = re.compile(r"\s*(?P<first>-?\d{1,15})(?:\.\.(?P<last>-?\d{1,15}))?\s*")
_SECONDS = re.compile(r"\s*-?(\d+(\.\d+)?|\.\d+)\s*")

Offsets = dict[str, list[int] | Readings | Seconds]


def parse_offsets(words: Iterable[str], most: int) -> Offsets:
    """Parse words of the form [FIELD=]OFFSETS, such as action=0..15 or -4,-2,0, each with at most `most` offsets.

    With an "r" at their end they count readings, and with an "s" seconds.
    """
    parsed: Offsets = {}
    for word in words:
        name, _, spans = word.rpartition("=")
        unit = spans[-1] if spans.endswith(("r", "s")) else ""
        texts = [text.removesuffix(unit) for text in spans.split(",")]
        count = len(texts) if unit == "s" else sum(len(_span(text)) for text in texts)
        if count > most:
            raise UsageError(f"a window here may have at most {most:,} offsets; shorten {word!r:.60}")
        if unit == "s":
            parsed[name] = Seconds([_seconds(text) for text in texts])
        else:
            offsets = [offset for text in texts for offset in _span(text)]
            parsed[name] = Readings(offsets) if unit else offsets
    return parsed


def _seconds(text: str) -> float:
    if not _SECONDS.fullmatch(text):
        raise UsageError(f"expected a list of seconds such as -0.1,0,0.1s, got {text!r:.60}")
    return float(text)


def _span(text: str) -> range:
    found = _SPAN.fullmatch(text)
    span = range(int(found["first"]), int(found["last"] or found["first"]) + 1) if found else range(0)
    if not span:
        raise UsageError(
            f"expected offsets such as -1..14 (both ends count) or -4,-2,0, got {text!r:.60}; "
            "readings are written -49..0r, and seconds 0,0.1s"
        )
    return span


def by_field(parsed: Offsets, signature: Signature) -> Offsets:
    """Give the offsets that came without a name to each field that they suit, and that has none of its own."""
    named = {name: offsets for name, offsets in parsed.items() if name != _EVERY_FIELD}
    if _EVERY_FIELD not in parsed:
        return named
    offsets = parsed[_EVERY_FIELD]
    suited = [name for name, field in signature.items() if not field.per_episode]
    if isinstance(offsets, Readings):
        suited = [name for name in suited if signature[name].stream]
        if not suited:
            raise UsageError("only a stream has readings to count, and this store has none; leave out the r")
    return dict.fromkeys(suited, offsets) | named
