"""Lists and counts, as messages give them."""

from collections.abc import Iterable
from typing import Any


def listing(items: Iterable[Any], most: int = 12) -> str:
    """Return the items as a message lists them."""
    shown = list(items)
    more = f" and {len(shown) - most:,} more" if len(shown) > most else ""
    return (", ".join(map(repr, shown[:most])) or "none") + more


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
