"""The columns of a log: what each holds, decided from all its cells, and how a cell becomes a value."""

import collections
import json
import math
import re
from collections.abc import Iterable
from typing import Any

import numpy as np

from episodestore.errors import FormatError
from episodestore.formats.logs.rows import Row

_MISSING = frozenset(["", "-", "?", "na", "n/a", "#n/a", "<na>", "none", "null"])
_TRUTHS = {"true": True, "yes": True, "wahr": True, "vrai": True}
_TRUTHS |= {"false": False, "no": False, "falsch": False, "faux": False}
_PLAIN = re.compile(r"[-+]?((\d+(\.\d*)?|\.\d+)(e[-+]?\d+)?|nan|inf|infinity)", re.A)
# A float that can be read in only one way.
_FLOAT = re.compile(r"(?!-?[1-9]\d{0,2}\.\d{3}$)-?\d+\.\d+([eE][-+]?\d+)?", re.A)
_INTEGER = re.compile(r"[-+]?\d{1,19}", re.A)
_GROUPS = r"[-+]?[1-9]\d{{0,2}}([{}' \xa0\u202f]\d{{3}})+"
_POINTED = re.compile(_GROUPS.format(",") + r"(\.\d+)?", re.A)
_COMMA = re.compile(rf"({_GROUPS.format('.')}|[-+]?\d+)(,\d+)?(e[-+]?\d+)?", re.A)
_EITHER = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}", re.A)
_WRAPPED = re.compile(r"(?:array|tensor)\((\[.*\])[^\]]*\)|\((.*, .*)\)", re.S)
_KINDS = {type(None): "missing", bool: "bool", int: "int", float: "float", str: "text", np.ndarray: "list"}


def parse(cell: Any, decimal: str) -> Any:
    """Return a cell as None, a bool, an int, a float, an array or text. `decimal` settles 1.234 and 1,234."""
    if isinstance(cell, list):
        return _array(cell, cell)
    if not isinstance(cell, str):
        return float(cell) if type(cell) is int and not -(2**63) <= cell < 2**63 else cell
    text = cell.strip().lower().replace("\u2212", "-")
    if _INTEGER.fullmatch(text):
        return parse(int(text), decimal)
    if _PLAIN.fullmatch(text) and (decimal == "." or not _EITHER.fullmatch(text)):
        return float(text)
    if text in _MISSING or text in _TRUTHS:
        return _TRUTHS.get(text)
    if wrapped := _WRAPPED.fullmatch(text):
        text = wrapped[1] or f"[{wrapped[2]}]"
    if text[0] == "[":  # A list as Python or NumPy prints it.
        spelled = re.sub(r"(?<=[\w.\]])\s+(?=[-\w.\[])", ",", re.sub(r"np\.\w+\(([^()]*)\)", r"\1", text))
        spelled = re.sub(r"\.(?!\d)", ".0", spelled).replace("nan", "NaN").replace("inf", "Infinity")
        try:
            return _array(json.loads(spelled), cell)
        except (ValueError, RecursionError):
            return cell
    for mark in sorted(".,", key=lambda mark: mark != decimal):
        if (_POINTED if mark == "." else _COMMA).fullmatch(text):
            return parse(re.sub(rf"[^-+\de{mark}]", "", text).replace(",", "."), ".")
    return cell


def _array(items: list[Any], cell: Any) -> Any:
    try:
        array = np.array(items)
        if array.dtype.kind in "OU":  # Numbers written as text, or missing.
            values = [parse(item, ".") for item in np.array(items, object).flat]
            if all(value is None or isinstance(value, int | float) for value in values):
                array = np.array(values, np.float64).reshape(array.shape)
        if array.dtype.kind in "bif":
            return array
    except (ValueError, OverflowError):
        pass
    return cell if isinstance(cell, str) else json.dumps(cell, ensure_ascii=False)


class Column:
    """What the cells of one column have been. After `settle`, `dtype`, `shape` and `value` hold."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.counts: collections.Counter[str] = collections.Counter()
        self.first: dict[str, str] = {}  # Where each kind was first seen.
        self.shapes: dict[tuple[int, ...], int] = {}
        self.large = False

    def see(self, line: int, cell: Any, value: Any) -> None:
        kind = _KINDS[type(value)]
        if kind == "list":
            self.shapes.setdefault(value.shape, line)
            self.large |= value.dtype.kind == "i" and bool((np.abs(value) > 2**53).any())
            self.counts["real lists"] += value.dtype.kind != "i"
        self.large |= kind == "int" and abs(value) > 2**53
        self.counts[kind] += 1
        self.counts["fractions"] += kind == "float" and not (value.is_integer() and abs(value) < 2**53)
        if kind not in self.first:
            self.first[kind] = f"line {line} has {str(cell)[:40]!r}"

    def settle(self, rows: int, decimal: str, *, whole: bool, counter: bool, text: bool) -> None:
        """Choose the dtype. Integers stay so if `whole` or too large for float64; in a `counter`, 2.0 is one."""
        count, self.decimal = self.counts, decimal
        numbers = count["int"] + count["float"] + count["bool"]
        self.missing = rows - numbers - count["list"] - count["text"]
        self.shape, self.ragged = max(self.shapes, default=()), len(self.shapes) > 1
        if text or count["text"] > numbers + count["list"]:
            self.dtype, self.shape, self.ragged = "str", (), False
            return
        if count["text"] or (count["list"] and numbers):
            odd = self.first["text"] if count["text"] else self.first.get("float") or self.first["list"]
            raise FormatError(f"column {self.name!r} holds numbers of one shape, but {odd}; mend that cell")
        if len({shape[1:] for shape in self.shapes}) > 1:
            places = ", ".join(f"{shape} on line {line}" for shape, line in list(self.shapes.items())[:3])
            raise FormatError(f"column {self.name!r} changes shape: {places}; mend those cells")
        exact = not (count["fractions" if counter else "float"] or count["real lists"] or self.missing)
        if self.large and self.missing and not count["float"]:
            raise FormatError(f"column {self.name!r} has empty cells, and integers too large for a float")
        self.dtype = "bool" if count["bool"] == rows else "int64" if exact and (whole or self.large) else "float64"

    def value(self, cell: Any) -> Any:
        if self.dtype == "float64" and type(cell) is str and _FLOAT.fullmatch(cell):
            return float(cell)
        if self.dtype == "str":
            text = cell if isinstance(cell, str) else "" if cell is None else json.dumps(cell)
            return text.replace("\xa0", " ").strip(" \t\r\n\0")
        value = parse(cell, self.decimal)
        if value is None:
            return np.full((0, *self.shape[1:]) if self.ragged else self.shape, math.nan)
        return int(value) if self.dtype == "int64" and not self.shape else value


def survey(rows: Iterable[Row], decimal: str | None, usual: str | None) -> tuple[dict[str, Column], int, str]:
    """Return the columns, the number of rows and the decimal mark: `decimal`, or else what the cells show."""
    columns: dict[str, Column] = {}
    marks: dict[str, str] = {}  # A cell that proves each mark; under "?." and "?,", one that may be either.
    count = 0
    for line, cells in rows:
        count += 1
        for name, cell in cells.items():
            if name not in columns:
                columns[name] = Column(name)
            elif "." in marks and columns[name].counts["fractions"] and type(cell) is str and _FLOAT.fullmatch(cell):
                columns[name].counts["float"] += 1  # Most cells of most logs, and they can show nothing new.
                continue
            try:
                value = parse(cell, decimal or ".")
            except OverflowError:
                raise FormatError(f"line {line}: the number in column {name!r} is too large") from None
            columns[name].see(line, cell, value)
            if isinstance(cell, str) and type(value) in (int, float) and ("," in cell or "." in cell):
                mark = "," if cell.rfind(",") > cell.rfind(".") else "."
                if cell.count(mark) > 1:
                    mark = "." if mark == "," else ","
                if (key := "?" * bool(_EITHER.fullmatch(cell)) + mark) not in marks:
                    marks[key] = f"line {line} has {cell!r} in column {name!r}"
    return columns, count, decimal or _decimal(marks, usual)


def _decimal(marks: dict[str, str], usual: str | None) -> str:
    proven = [mark for mark in ".," if mark in marks]
    doubtful = [mark for mark in ".," if f"?{mark}" in marks]
    if len(proven) == 1 and doubtful in ([], proven):
        return proven[0]
    if not doubtful or (doubtful == ["."] and not proven):
        return "."
    if doubtful == [usual] and not proven:
        return doubtful[0]
    odd = next((mark for mark in doubtful[::-1] if mark not in proven), doubtful[0])
    raise FormatError(
        f"{marks[f'?{odd}']}, where {odd!r} may mark decimals or thousands; "
        "give the decimal mark with --set decimal=. or --set decimal=,"
    )
