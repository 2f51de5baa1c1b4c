"""One cell of a log: the number, truth value or list that its text stands for."""

import functools
import json
import re
import unicodedata
from typing import NamedTuple

import numpy as np

from episodestore.aliases import Array, Json

#: A cell as the file has it: text in a CSV file, and any value in JSON Lines.
Cell = Json
#: What a cell stands for. None is a missing value.
Value = None | bool | int | float | str | Array

_MISSING = frozenset(
    ["", "-", "--", "\u2013", "\u2014", "?", "na", "n/a", "#n/a", "#nv", "<na>", "none", "null", "nil"]
)
# As spreadsheets write them, in the languages that they are most used in.
_TRUE = "true yes on wahr ja vrai oui verdadero sí vero verdadeiro sim waar prawda pravda sant sann sand tosi igaz"
_FALSE = "false no off falsch nein faux non falso não onwaar nee fałsz nepravda falskt usann falsk epätosi hamis"
_TRUTHS = dict.fromkeys([*_TRUE.split(), "doğru", "истина", "да", "是"], True)
_TRUTHS |= dict.fromkeys([*_FALSE.split(), "yanliş", "yanlış", "ложь", "нет", "否"], False)  # noqa: RUF001

_LONGEST_NUMBER = 400
_LONGEST_REMEMBERED = 5
_INTEGER = re.compile(r"([-+]?\d+)|([-+]?\d{16,20})\.0*", re.ASCII)
_HEX = re.compile(r"0x[\da-f]{1,16}")
_PLAIN = re.compile(r"[-+]?((\d+(\.\d*)?|\.\d+)(e[-+]?\d+)?|nan|inf|infinity)", re.ASCII)
#: A float that can be read in only one way. Most cells of most logs are such.
SURE_FLOAT = re.compile(r"(?!-?[1-9]\d{0,2}\.\d{3}$)-?\d{1,15}\.\d+([eE][-+]?\d+)?", re.ASCII)
#: A number whose one mark may stand before decimals or before thousands.
EITHER_MARK = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}", re.ASCII)
_WITH_POINT = re.compile(r"[-+]?([1-9]\d{0,2}([,' ]\d{3})+|[1-9]\d?(,\d\d)+,\d{3})(\.\d+)?", re.ASCII)
_WITH_COMMA = re.compile(r"[-+]?([1-9]\d{0,2}([.' ]\d{3})+(,\d+)?|\d*,\d+)(e[-+]?\d+)?", re.ASCII)
_FORTRAN = re.compile(r"(?<=\d)d(?=[-+]\d+$)")
_ACCOUNTING = re.compile(r"\(([^-+()]+)\)|([^-+()]+)-")
_UNITS = r"%|°[cf]?|[$€£¥]|deg|rad|[mcμk]?m|[mμun]?s|sec|min|k?hz|k?n|n[·.]?m|[mk]?g|m?[va]|k?w|k?pa|px|rpm"
_WITH_UNIT = re.compile(rf"([-+]?[\d.,][\d.,' ]*?(?:e[-+]?\d+)?) ?((?:{_UNITS})(?:/s(?:\^?2)?)?)")
_WITH_CURRENCY = re.compile(r"([-+]?)([$€£¥]) ?([-+]?[\d.,' ]+)")

# What NumPy, torch, JAX and TensorFlow print around their numbers.
_CALL = re.compile(r"\b(?:np\.\w+|(?:device)?array|(?:tf\.)?tensor)\(")
_KEYWORD = re.compile(r",\s*(?:dtype|device|grad_fn|requires_grad|weak_type|shape|size)=(?:\([\d, ]*\)|[^,()]*)")
_LONE_IN_BRACKETS = re.compile(r"\(([^(),\s]+)\)")
_GAP = re.compile(r"(?<=[\w.\]])\s+(?=[-+\w.\[])|;")
_BARE_LIST = re.compile(r"[-+]?\.?\d[-+\d.e]*[\s,;|][-+\d.e\s,;|]*")
_DATE = re.compile(r"\d{4}[-/.]\d\d?[-/.]\d\d?(?!\d)|\d\d?[-/.]\d\d?[-/.]\d\d|\d\d?:\d\d")
_LOST = re.compile(
    r"#[^\W\d_][\w/ ]*[!?]$|#{3,}$|\.\.\.$|…$"  # A spreadsheet's error, and what stands for cells left out.
    r"|(?:[\w.]+\()?[\[(][\[(\s]*[-+]?\.?\d[-+\d.e]*(?:[\s,;\]]+(?:[-+\[.\d]|$)|$)"  # The start of a list of numbers.
)


class Number(NamedTuple):
    """A number as it was written: its digits with their marks, and what stood around them."""

    digits: str
    unit: str = ""
    negated: bool = False


def parse(cell: Cell, decimal: str = ".") -> Value:
    """Return what the cell stands for, or else its text. `decimal` settles 1.234 and 1,234."""
    if isinstance(cell, list):
        array = _array(cell)
        return json.dumps(cell, ensure_ascii=False) if array is None else array
    if not isinstance(cell, str):
        given: Value = cell
        return given
    if len(cell) <= _LONGEST_REMEMBERED:
        return _parse_short(cell, decimal)
    return _parse_text(cell, decimal)


def _parse_text(cell: str, decimal: str) -> Value:
    text = _plain(cell)
    if text in _MISSING or text in _TRUTHS:
        return _TRUTHS.get(text)
    number = _number(text, decimal)
    if number is not None:
        return number
    printed = _printed(text)
    return cell if printed is None else printed


# Flags, counters and discrete actions have few values, over and over.
_parse_short = functools.lru_cache(4096)(_parse_text)


def written_number(cell: str) -> Number:
    """Take apart a cell that `parse` reads as a number."""
    return _take_apart(_plain(cell))


def is_value(cell: str) -> bool:
    """Say whether a cell holds a number, a list or a time, as no name or title does."""
    if _DATE.match(cell):
        return True
    value = parse(cell)
    return value is not None and not isinstance(value, str | bool)


def has_lost_numbers(cell: str) -> bool:
    """Say whether text stands where numbers were: a spreadsheet's error, or a list that is elided or cut."""
    return bool(_LOST.match(_plain(cell[:200])))


def _plain(cell: str) -> str:
    if not cell.isascii():
        cell = unicodedata.normalize("NFKC", cell)
        cell = cell.replace("\u2212", "-").replace("\u2013", "-").replace("\u2019", "'").replace("∞", "inf")
    return cell.strip().lower()


def _take_apart(text: str) -> Number:
    accounting = _ACCOUNTING.fullmatch(text)
    if accounting:
        text = (accounting[1] or accounting[2]).strip()
    negated = accounting is not None
    with_unit = _WITH_UNIT.fullmatch(text)
    if with_unit:
        return Number(digits=with_unit[1], unit=with_unit[2], negated=negated)
    money = _WITH_CURRENCY.fullmatch(text)
    if money:
        return Number(digits=money[1] + money[3], unit=money[2], negated=negated)
    return Number(digits=text, negated=negated)


def _number(text: str, decimal: str) -> int | float | None:
    if len(text) > _LONGEST_NUMBER:
        return None
    number = _digits(text, decimal)
    if number is not None:
        return number
    written = _take_apart(text)
    number = _digits(written.digits, decimal)
    if number is None:
        return None
    if written.unit == "%":
        number = float(f"{number / 100:.15g}")  # Without the division's rounding error.
    return -number if written.negated else number


def _digits(text: str, decimal: str) -> int | float | None:
    integer = _INTEGER.fullmatch(text)
    if integer:
        return int(integer[1] or integer[2])
    if EITHER_MARK.fullmatch(text):
        return float(text.replace(",", ".")) if decimal in text else int(re.sub("[.,]", "", text))
    if _PLAIN.fullmatch(text):
        return float(text)
    if _WITH_POINT.fullmatch(text):
        return _digits(re.sub("[,' ]", "", text), ".")
    if _WITH_COMMA.fullmatch(text):
        return _digits(re.sub("[.' ]", "", text).replace(",", "."), ".")
    if _HEX.fullmatch(text):
        return int(text, 16)
    fortran = _FORTRAN.sub("e", text)
    return float(fortran) if _PLAIN.fullmatch(fortran) else None


def _printed(text: str) -> Value:
    """Return the array or the number that a program printed as `text`, or None if it is neither."""
    if _BARE_LIST.fullmatch(text) and not _DATE.match(text):
        text = "[" + text.replace("|", ",") + "]"
    text = text.replace("np.true_", "true").replace("np.false_", "false")
    if text in ("true", "false"):
        return text == "true"
    if "(" in text and _CALL.search(text):
        text = _without_calls(_KEYWORD.sub("", text))
    elif not text.startswith(("[", "(")) or _LONE_IN_BRACKETS.fullmatch(text):
        return None
    try:
        items = json.loads(_as_json(text))
    except (ValueError, RecursionError):
        return None
    if isinstance(items, list):
        return _array(items)
    return items if isinstance(items, int | float) else None


def _without_calls(text: str) -> str:
    """Return `[tensor(1.), array([2])]` as `[1., [2]]`. The brackets of tuples stay."""
    kept = []
    opened = []
    for piece in re.split(r"([()\0])", _CALL.sub("\0", text)):
        if piece in ("(", "\0"):
            opened.append(piece)
        closes_call = piece == ")" and bool(opened) and opened.pop() == "\0"
        if piece != "\0" and not closes_call:
            kept.append(piece)
    return "".join(kept)


def _as_json(text: str) -> str:
    text = text.replace("(", "[").replace(")", "]").replace("'", '"')
    if ";" in text and re.search(r"[\d.][\s,]+[-+\d.]", text):
        return ""  # Both a matrix's rows and decimal commas are written so.
    text = _GAP.sub(",", text)
    text = re.sub(r",\s*\]", "]", text)
    text = re.sub(r"(?<=\d)\.(?!\d)", ".0", text)
    text = re.sub(r"(?<![\d.])\.(?=\d)", "0.", text)
    text = re.sub(r"(?<!e)\+", "", text)
    text = re.sub("inf(inity)?", "Infinity", text)
    return text.replace("nan", "NaN").replace("none", "null")


def _array(items: list[Json]) -> Array | None:
    """Return nested lists as an array of numbers, or None if they are not one."""
    try:
        array = np.array(items)
        if array.dtype.kind in "OU":  # Numbers written as text, or missing.
            values = [parse(item) for item in np.array(items, object).flat]
            if all(value is None or isinstance(value, int | float) for value in values):
                array = np.array(values, np.float64).reshape(array.shape)
    except (ValueError, OverflowError):
        return None
    return array if array.dtype.kind in "bif" else None
