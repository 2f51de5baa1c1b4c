"""Checking the text that goes with an episode: its task, its key and its attrs."""

import json
from collections.abc import Mapping

from episodestore.aliases import Json
from episodestore.codecs.text import MAX_TEXT_BYTES
from episodestore.errors import SignatureError

MAX_ATTRS_NESTING = 32
#: Where an episode's stored attrs hold its segments.
SEGMENTS_KEY = "episodestore/segments"


def check_text(text: object) -> None:
    """Raise ValueError unless this is text that can be stored."""
    if not isinstance(text, str):
        raise ValueError(f"got {text!r:.60}; convert it with str()")
    try:
        size = len(text.encode())
    except UnicodeEncodeError:
        raise ValueError(f"got {text!r:.60}, which is not valid Unicode") from None
    if size > MAX_TEXT_BYTES:
        raise ValueError(f"got {size:,} bytes, over the limit of {MAX_TEXT_BYTES:,}; keep large data in a field")


def label(text: object, what: str) -> str:
    """Return a task or a key, checked."""
    try:
        check_text(text)
    except ValueError as error:
        raise SignatureError(f"{what} must be text, {error}") from None
    return str(text)


def attrs_to_json(attrs: Mapping[str, object] | None, place: str) -> str | None:
    """Return attrs as JSON, or None if there are none. NumPy values become plain ones."""
    if attrs is None:
        return None
    try:
        if not isinstance(attrs, Mapping):
            raise ValueError(f"got a {type(attrs).__name__}")
        if SEGMENTS_KEY in attrs:
            raise ValueError(f"the name {SEGMENTS_KEY!r} is the store's own")
        text = json.dumps(_plain(attrs, depth=0), ensure_ascii=False)
        check_text(text)
    except (ValueError, TypeError) as error:
        raise SignatureError(f"{place}: attrs must be a dict of numbers, text, lists and dicts: {error}") from None
    return text if attrs else None


def _plain(value: object, depth: int) -> Json:
    if depth > MAX_ATTRS_NESTING:
        raise ValueError(f"they nest more than {MAX_ATTRS_NESTING} levels deep")
    if hasattr(value, "tolist"):  # Arrays, NumPy's scalars and tensors.
        value = value.tolist()
    if isinstance(value, list | tuple):
        return [_plain(item, depth + 1) for item in value]
    if not isinstance(value, Mapping):
        return value
    for name in value:
        if not isinstance(name, str):
            raise ValueError(f"the name {name!r} is not a string")
    return {name: _plain(item, depth + 1) for name, item in value.items()}
