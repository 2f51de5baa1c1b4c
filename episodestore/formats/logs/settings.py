"""The `--set` options of a log. Each answers a question that a file may leave open."""

import dataclasses
import io
from collections.abc import Mapping

from episodestore.errors import UsageError
from episodestore.formats.logs.names import column_name
from episodestore.wording import listing

HELP = {
    "encoding": "the text's encoding, such as gbk or cp1251, if it is neither Unicode nor Windows-1252",
    "separator": "the character between cells, if it is guessed wrongly",
    "header": "yes or no: whether a first row of numbers, such as 0,1,2, names the columns",
    "steps": "rows or columns: what the steps are, in a file of a few long lines with no header",
    "decimal": "the decimal mark, . or , where the file does not show it",
    "columns": "OLD:NEW,... reads a column, or a group of numbered columns, under another name",
    "text": "NAME,... keeps these columns as text",
    "order": "file keeps the rows as they are, and a column's name sorts each episode's rows by it",
    "repeats": "cut or join, where an episode's number or the header comes again",
    "pairing": "same, next, next-reward or final: which row has the action and reward of an observation",
    "max_steps": "the time limit, so that a lone done at exactly this many steps is a timeout",
}
_CHOICES = {
    "decimal": (".", ","),
    "header": ("yes", "no"),
    "steps": ("rows", "columns"),
    "repeats": ("cut", "join"),
    "pairing": ("same", "next", "next-reward", "final"),
}


@dataclasses.dataclass(frozen=True)
class Settings:
    """What the user has settled. None leaves it to the file."""

    encoding: str | None
    separator: str | None
    has_header: bool | None
    steps: str | None
    decimal: str | None
    columns: Mapping[str, str]
    text: frozenset[str]
    order: str | None
    repeats: str | None
    pairing: str | None
    max_steps: int | None


def parse_settings(given: Mapping[str, str]) -> Settings:
    """Return the checked settings, or raise UsageError."""
    for name, choices in _CHOICES.items():
        if name in given and given[name] not in choices:
            raise UsageError(f"--set {name} is one of {listing(choices)}, got {given[name]!r}")
    return Settings(
        encoding=_encoding(given.get("encoding")),
        separator=_separator(given.get("separator")),
        has_header=given["header"] == "yes" if "header" in given else None,
        steps=given.get("steps"),
        decimal=given.get("decimal"),
        columns=dict(_renaming(pair) for pair in _names(given.get("columns", ""))),
        text=frozenset(_names(given.get("text", ""))),
        order=column_name(given.get("order", "")) or None,
        repeats=given.get("repeats"),
        pairing=given.get("pairing"),
        max_steps=_max_steps(given.get("max_steps")),
    )


def _names(text: str) -> list[str]:
    return [column_name(name) for name in text.split(",") if name.strip()]


def _renaming(pair: str) -> tuple[str, str]:
    old, _, new = pair.rpartition(":")
    if not old or not new:
        raise UsageError(f"--set columns takes pairs such as r:reward,a:action, got {pair!r}")
    return old, new


def _encoding(name: str | None) -> str | None:
    try:
        io.TextIOWrapper(io.BytesIO(), encoding=name or "utf-8")
    except LookupError:
        raise UsageError(f"--set encoding takes a name such as gbk, shift_jis or cp1251, got {name!r}") from None
    return name


def _separator(text: str | None) -> str | None:
    if text in ("\\t", "tab"):
        return "\t"
    if text and (len(text) > 1 or text in '"\r\n'):
        raise UsageError(f"--set separator is one character, or tab, got {text!r}")
    return text or None


def _max_steps(text: str | None) -> int | None:
    if text is None:
        return None
    if not text.isdecimal():
        raise UsageError(f"--set max_steps is a whole number, got {text!r}")
    return int(text)
