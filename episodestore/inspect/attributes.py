"""Episodes' attributes in a listing: reading many, ordering their values, and taking one as a person types it."""

import json
from collections.abc import Iterator
from typing import NamedTuple

from episodestore.aliases import Array, Json
from episodestore.inspect.series import split_where_changed
from episodestore.storage.names import ATTRS
from episodestore.storage.snapshot import Snapshot

_BLOCK_ROWS = 1024
#: Reading a row alone costs about as much as this many in a block.
_SINGLE_READ_COST = 16


class SortKey(NamedTuple):
    """What values are compared by. Numbers come before text."""

    is_text: bool
    value: float | str


def attrs_texts(snapshot: Snapshot, rows: Array) -> Iterator[str]:
    """Yield the JSON in these ascending rows of the attrs, in blocks where they lie close. The row -1 gives "{}"."""
    for block in split_where_changed(rows, rows // _BLOCK_ROWS):
        wanted = block.tolist()
        first = wanted[0]
        if first < 0 or wanted[-1] - first > _SINGLE_READ_COST * len(wanted):
            yield from (snapshot.text(ATTRS, row) or "{}" for row in wanted)
        else:
            texts = snapshot.texts(ATTRS, first, wanted[-1] + 1)
            yield from (texts[row - first] for row in wanted)


def as_text(value: Json) -> str:
    """Return text as it is, and any other value as JSON."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def sort_key(value: Json) -> SortKey | None:
    """Return what a value is compared by, or None if it is missing or NaN."""
    if value is None or value != value:
        return None
    if isinstance(value, int | float):
        return SortKey(is_text=False, value=value)
    return SortKey(is_text=True, value=as_text(value))


def typed_value(text: str) -> Json:
    """Read what a person typed as JSON if it can be, and else as text. True and false are bools in any case."""
    try:
        return json.loads(text.lower() if text.lower() in ("true", "false") else text)
    except (ValueError, RecursionError):
        return text
