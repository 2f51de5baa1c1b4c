"""Conditions on episodes, as a person types them: in the viewer's filter, and after `--where`."""

import difflib
import operator
import re
from typing import NamedTuple

import numpy as np

from episodestore.aliases import Array
from episodestore.errors import UsageError
from episodestore.inspect.attributes import SortKey, typed_value
from episodestore.inspect.attrs_index import cell_key
from episodestore.inspect.columns import OWN_COLUMNS, Columns
from episodestore.inspect.scores.kinds import SCORES
from episodestore.storage.table import ENDINGS
from episodestore.wording import listing

_TESTS = {"!=": operator.ne, "<=": operator.le, ">=": operator.ge, "=": operator.eq, "<": operator.lt, ">": operator.gt}
_SIGN = "|".join(["==", *_TESTS])
_COMPARISON = re.compile(rf'(?P<name>"[^"]+"|[^"]+?)(?P<sign>{_SIGN})(?P<typed>.*)', re.DOTALL)
_WORD = re.compile(r'(?:[^\s"]|"(?:\\.|[^"])*"?)+')
_STARTS_WITH_SIGN = re.compile(_SIGN)
_ID = re.compile("[0-9]{1,18}")


class Condition(NamedTuple):
    """Such as `steps > 50`. The sign is a key of `_TESTS`, and the value is still as it was typed."""

    name: str
    sign: str
    typed: str

    @property
    def asks_for_null(self) -> bool:
        return self.typed.lower() == "null" and self.sign in ("=", "!=")


def parse_condition(text: str) -> Condition | None:
    """Return the one comparison that a text is, with or without spaces round its sign, or else None."""
    found = _COMPARISON.fullmatch(re.sub(r'^\s*("[^"]+")\s+', r"\1", text))
    if not found or not found["name"].strip() or _STARTS_WITH_SIGN.match(text.strip()):
        return None
    sign = "=" if found["sign"] == "==" else found["sign"]
    return Condition(name=found["name"].strip().strip('"'), sign=sign, typed=found["typed"].strip())


def passing(columns: Columns, text: str) -> Array:
    """Say for each episode whether it fits every term of a filter: a comparison, a word of its task, or its id."""
    passes = np.ones(len(columns.episodes), bool)
    for term in terms(text):
        condition = parse_condition(term)
        if condition and not condition.typed:
            raise UsageError(f'{term!r} needs a value after its sign; an empty text is ""')
        if not condition and _STARTS_WITH_SIGN.match(term):
            raise UsageError(f"{term!r} needs a name before its sign, as in steps>50")
        passes &= meeting(columns, condition) if condition else _named_by(columns, term.replace('"', ""))
    return passes


def terms(text: str) -> list[str]:
    """Split at spaces that are neither between double quotes nor beside a sign."""
    found: list[str] = []
    for word in _WORD.findall(text):
        condition = parse_condition(found[-1]) if found else None
        if found and (not condition.typed if condition else _STARTS_WITH_SIGN.match(word)):
            found[-1] += word
        else:
            found.append(word)
    return found


def _named_by(columns: Columns, word: str) -> Array:
    """Say for each episode whether the word is part of its task, or is its id."""
    episodes = columns.episodes
    in_task = np.array([word.casefold() in task.casefold() for task in episodes.tasks], bool)
    named = in_task.take(episodes.column("task"))
    if _ID.fullmatch(word):
        named |= episodes.column("id") == int(word)
    return named


def meeting(columns: Columns, condition: Condition) -> Array:
    """Say for each episode whether it meets a condition. One that lacks the value meets only `!=`, and `=null`."""
    name = columns.full_name(condition.name)
    if condition.asks_for_null:
        keys, codes = columns.named(name)
        return np.array([(key is None) == (condition.sign == "=") for key in keys], bool).take(codes)
    wanted = _wanted(name, condition)
    numbers = columns.numbers(name)
    if numbers is not None:
        return np.asarray(_TESTS[condition.sign](numbers, wanted[False].value))
    keys, codes = columns.named(name)
    if keys and not any(keys):
        check_known(columns, name)

    def passes(key: SortKey | None) -> bool:
        if key is None or key.is_text not in wanted:
            return condition.sign == "!="
        return bool(_TESTS[condition.sign](key, wanted[key.is_text]))

    return np.array([passes(key) for key in keys], bool).take(codes)


def _wanted(name: str, condition: Condition) -> dict[bool, SortKey]:
    """Return what to compare numbers with, under False, and texts, under True. Raise for what can never match."""
    _, sign, typed = condition
    value = typed_value(typed)
    if isinstance(value, str) and value == typed:
        value = typed.replace('"', "") if typed.startswith('"') else typed
    if name == "ending":
        value = str(value).lower()
        if value not in ENDINGS:
            raise UsageError(f"an ending is one of {listing(ENDINGS)}, got {typed!r:.60}")
    number = _number(typed)
    if name in ("id", "length") or name.startswith("scores."):
        if number is None:
            raise UsageError(f"{condition.name} is a number, and cannot be compared with {typed!r:.60}")
        return {False: number}
    if sign not in ("=", "!="):  # Only a number is less than 7.
        key = number or cell_key(value)
        return {key.is_text: key} if key else {}
    readings = [value] if isinstance(value, str) else [typed, value]  # 7 equals the text "7" too.
    return {key.is_text: key for key in map(cell_key, readings) if key}


def _number(typed: str) -> SortKey | None:
    """Unlike JSON, this takes .5 and +3."""
    for read in (int, float):
        try:
            return cell_key(read(typed))
        except ValueError:
            continue
    return None


def check_known(columns: Columns, name: str) -> None:
    """Raise, with a hint, if a name can only be an attribute's and no episode of the store has it."""
    source, _, attribute = columns.full_name(name).partition(".")
    if source != "attrs" or attribute in columns.store_attr_names:
        return
    known = [*sorted(columns.store_attr_names), *OWN_COLUMNS, "steps", *SCORES]
    close = difflib.get_close_matches(attribute.lower(), known, n=1)
    hint = f"did you mean {close[0]!r}?" if close else f"there are {listing(known, most=30)}"
    raise UsageError(f"no episode has an attribute {attribute!r}; {hint}")
