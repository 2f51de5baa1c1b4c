"""Lists, counts and paths, as messages give them."""

import shlex
from collections.abc import Iterable


def listing(items: Iterable[object], most: int = 12) -> str:
    """Return the items as a message lists them."""
    shown = list(items)
    more = f" and {len(shown) - most:,} more" if len(shown) > most else ""
    return (", ".join(map(repr, shown[:most])) or "none") + more


def counted(count: int, noun: str) -> str:
    """Return such as "1 step" or "1,200 steps"."""
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def shell_word(path: str) -> str:
    """Return a path as one argument of a command that a message suggests."""
    return shlex.quote(f"./{path}" if path.startswith("-") else path)
