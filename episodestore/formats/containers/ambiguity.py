"""Refusing a file that can be read in several ways, and taking the user's answer."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from episodestore.errors import FormatError, UsageError
from episodestore.formats.source import Options
from episodestore.wording import command_line, listing


class QuestionError(FormatError):
    """A refusal that ends with the command for each reading."""


class Reading(NamedTuple):
    """One way to read a file: what it gives, and the flags that ask for it."""

    meaning: str
    flags: tuple[str, ...]


def setting(meaning: str, name: str, value: object) -> Reading:
    return Reading(meaning=meaning, flags=("--set", f"{name}={value}"))


def each_value(name: str, meanings: Mapping[str, str]) -> list[Reading]:
    """Return a reading for each value of a setting."""
    return [setting(meaning, name, value) for value, meaning in meanings.items()]


def question(options: Options, problem: str, readings: Iterable[Reading]) -> FormatError:
    """Return the error to raise: the problem, then each reading with its whole command on a line of its own."""
    lines = [f"{problem}. Say how to read it:"]
    for reading in readings:
        lines.append(f"  {reading.meaning}:")
        lines.append(f"    {options.command} {command_line(reading.flags)}")
    return QuestionError("\n".join(lines) + "\n")


def choice(options: Options, name: str, allowed: Sequence[str]) -> str | None:
    """Return the value of a setting, or None if it is not set."""
    value = options.settings.get(name)
    if value is not None and value not in allowed:
        raise UsageError(f"{name} must be one of {listing(allowed)}, got {value!r}")
    return value


def whole_number(options: Options, name: str) -> int | None:
    value = options.settings.get(name)
    if value is not None and not value.isdecimal():
        raise UsageError(f"{name} must be a whole number, got {value!r}")
    return None if value is None else int(value)
