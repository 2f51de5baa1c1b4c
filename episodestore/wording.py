"""Lists, counts and paths, as messages give them."""

import re
import shlex
import sys
from collections.abc import Iterable, Sequence

_MOST_RUNS = 4


def listing(items: Iterable[object], most: int = 12) -> str:
    """Return the items as a message lists them."""
    shown = list(items)
    more = f" and {len(shown) - most:,} more" if len(shown) > most else ""
    return (", ".join(map(repr, shown[:most])) or "none") + more


def counted(count: int, noun: str) -> str:
    """Return such as "1 step" or "1,200 steps"."""
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def size_text(count: float) -> str:
    """Return bytes in decimal units, such as 1.2 MB."""
    for unit in ("B", "kB", "MB", "GB", "TB"):
        if count < 999.5 or unit == "TB":
            break
        count /= 1000
    decimals = 1 if unit != "B" and count < 99.95 else 0
    return f"{count:.{decimals}f} {unit}"


def episodes_named(ids: Sequence[int]) -> str:
    """Return such as "episode 3", "episodes 0-4, 7" or "120 episodes"."""
    if len(ids) == 1:
        return f"episode {ids[0]}"
    runs = runs_of(ids)
    if not 0 < len(runs) <= _MOST_RUNS:
        return counted(len(ids), "episode")
    return "episodes " + ", ".join(str(first) if stop == first + 1 else f"{first}-{stop - 1}" for first, stop in runs)


def runs_of(numbers: Iterable[int]) -> list[tuple[int, int]]:
    """Return distinct numbers as ascending runs of consecutive ones: (first, stop)."""
    runs: list[tuple[int, int]] = []
    for number in sorted(numbers):
        first = runs.pop()[0] if runs and runs[-1][1] == number else number
        runs.append((first, number + 1))
    return runs


def command_line(words: Iterable[str]) -> str:
    return " ".join(map(quoted, words))


def quoted(word: str) -> str:
    """Return one word of a command for this system's shell, which on Windows is cmd or PowerShell."""
    if sys.platform != "win32":
        return shlex.quote(word)
    if re.fullmatch(r"[\w\\/:.=+-]+", word):
        return word
    if re.search(r'["%$`!]|\\$', word):
        # Within double quotes one of the two would act on these. Single quotes serve PowerShell alone.
        return "'" + word.replace("'", "''") + "'"
    return f'"{word}"'


def shell_word(path: str) -> str:
    """Return a path as one argument of a command that a message suggests."""
    return quoted(f"./{path}" if path.startswith("-") else path)
