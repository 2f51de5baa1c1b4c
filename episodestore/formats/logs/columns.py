"""The columns of a log: what each holds, decided from all its cells."""

import collections
import json
import math
import re
import unicodedata
from collections.abc import Iterable
from typing import Literal, NamedTuple

import numpy as np

from episodestore.aliases import Array
from episodestore.errors import FormatError
from episodestore.formats.logs.cells import SURE_FLOAT, Cell, Value, has_lost_numbers, parse, written_number
from episodestore.formats.logs.decimals import Marks
from episodestore.formats.logs.table import MAX_COLUMNS, Row
from episodestore.wording import listing

#: What a column is wanted for. A label names episodes, a counter counts steps, and a choice is a discrete action.
Use = Literal["label", "counter", "flag", "choice", "text", "measurement"]

_KINDS = {type(None): "missing", bool: "bool", int: "int", float: "float", str: "text", np.ndarray: "list"}
_EXACT_IN_FLOAT = 2**53
_FLAG_LETTERS = {"t": True, "y": True, "x": True, "✓": True, "f": False, "n": False}
# A number with an unknown unit, or numbers in a dict.
_NUMERIC_TEXT = re.compile(r"[-+~<>]?[.,]?\d{1,20}([.,]\d+)?(?![\d.])\D{1,16}$|\{.{0,200}?:.{0,20}\d", re.DOTALL)
_MOST_KNOWN_CELLS = 256
_SAMPLE_ROWS = 200
_SAMPLE_CELLS = 1 << 18


class Column:
    """What the cells of one column have been. After `settle`, it has a dtype and a shape, and gives values."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.counts: collections.Counter[str] = collections.Counter()
        self.examples: dict[str, str] = {}  # Where each kind of cell was first seen.
        self.shapes: dict[tuple[int, ...], int] = {}  # The line on which each shape of list was first seen.
        self.units: dict[str, str] = {}
        self.marks = Marks()
        self._words: set[str] = set()
        self._known_kinds: dict[str, str] = {}  # Cells that show nothing new when they come again.
        self._least = 0
        self._most = 0
        self._is_plain = False
        self._plain_floats = 0  # Those that `counts` lacks until `finish`.

        self.decimal = "."
        self.dtype = "float64"
        self.shape: tuple[int, ...] = ()
        self.missing = 0
        self.is_whole = False  # Whether it would be integers, but for its empty cells.

    @property
    def is_ragged(self) -> bool:
        return len(self.shapes) > 1 and self.dtype != "str"

    @property
    def is_empty(self) -> bool:
        return self.examples.keys() == {"missing"}

    @property
    def has_large_integers(self) -> bool:
        return max(self._most, -self._least) > _EXACT_IN_FLOAT

    @property
    def has_fractions(self) -> bool:
        return self.counts["fraction"] > self.counts["nan"]

    @property
    def has_blanks(self) -> bool:
        return bool(self.missing or self.counts["nan"])

    @property
    def holds_only_integers(self) -> bool:
        return not self.missing and not self.counts["float"] and not self.counts["text"]

    @property
    def is_binary(self) -> bool:
        """Whether it holds only 0 and 1, or true and false."""
        is_number = self.dtype != "str" and not self.shape
        return is_number and not self.has_fractions and self._least == 0 and self._most <= 1

    def see(self, line: int, cell: Cell) -> None:
        if self._is_plain and type(cell) is str and SURE_FLOAT.fullmatch(cell):
            self._plain_floats += 1  # Most cells of most logs, and they can show nothing new.
            return
        if type(cell) is str and cell in self._known_kinds:
            self.counts[self._known_kinds[cell]] += 1
            return
        value = parse(cell)
        kind = _KINDS[type(value)]
        self._count(kind, line, cell)
        is_simple = type(cell) is str and (kind in ("bool", "missing") or (kind == "int" and cell.isdecimal()))
        if is_simple and len(self._known_kinds) < _MOST_KNOWN_CELLS:
            self._known_kinds[cell] = kind
        if isinstance(value, np.ndarray):
            self._see_list(line, value)
        elif isinstance(value, str):
            self._see_text(line, value)
        elif value is not None and not isinstance(value, bool):
            self._see_number(line, cell, value)

    def finish(self) -> None:
        """Complete `counts`, once every cell is seen."""
        self.counts["float"] += self._plain_floats
        self._plain_floats = 0

    def _count(self, kind: str, line: int, cell: Cell) -> None:
        self.counts[kind] += 1
        if kind not in self.examples:
            self.examples[kind] = f"line {line} has {str(cell)[:40]!r}"

    def _see_list(self, line: int, array: Array) -> None:
        self.shapes.setdefault(array.shape, line)
        if array.dtype.kind != "i":
            self.counts["real list"] += 1
            self.counts["nan"] += int(np.isnan(array).all())
        elif array.size:
            self._see_integer(int(array.min()))
            self._see_integer(int(array.max()))

    def _see_text(self, line: int, text: str) -> None:
        if len(self._words) <= len(_FLAG_LETTERS):
            self._words.add(text[:20].lower())
        if _NUMERIC_TEXT.match(text):
            self.counts["numeric text"] += 1
        if has_lost_numbers(text):
            self._count("lost", line, text)
            if "..." in text or "…" in text:
                self._count("elided", line, text)

    def _see_integer(self, value: int) -> None:
        self._least = min(self._least, value)
        self._most = max(self._most, value)

    def _see_number(self, line: int, cell: Cell, value: int | float) -> None:
        if isinstance(value, int) or (value.is_integer() and abs(value) < _EXACT_IN_FLOAT):
            self._see_integer(int(value))
        else:
            self._count("fraction", line, cell)
            self.counts["nan"] += int(math.isnan(value))
        if not isinstance(cell, str) or (cell.isdecimal() and "" in self.units):
            return
        written = written_number(cell)
        place = f"line {line} has {cell!r} in column {self.name!r}"
        if "(" not in written.digits:  # A number that NumPy printed.
            self.marks.see(written.digits, place)
        if written.negated and cell.startswith("("):
            self._count("bracketed", line, cell)
        if 0 < abs(value) < math.inf:  # Zero is the same in any unit.
            self.units.setdefault(written.unit, f"line {line} has {cell!r}")
        self._is_plain = "." in self.marks.proven and "" in self.units and self.has_fractions

    def settle(self, rows: int, decimal: str, use: Use) -> None:
        """Choose the dtype and the shape, or raise if the cells do not agree on them."""
        self.decimal = decimal
        counts = self.counts
        self.missing = rows - sum(counts[kind] for kind in ("int", "float", "bool", "list", "text"))
        if use == "flag" and self._words <= _FLAG_LETTERS.keys():
            counts["bool"] += counts.pop("text", 0)
        if use == "text" or self._is_text(use):
            self.dtype = "str"
            return
        self._check_kinds()
        self._check_numbers()
        self.shape = max(self.shapes, default=())
        self.dtype = "bool" if counts["bool"] == rows else self._number_type(use)

    def _is_text(self, use: Use) -> bool:
        counts = self.counts
        numbers = counts["int"] + counts["float"] + counts["list"]
        words = counts["text"] - counts["lost"]
        if use == "label" and not counts["lost"] and not counts["list"]:
            has_fractions = self.has_fractions and not self._is_rounded()  # As floats, 1.1 and 1.10 would be one.
            if words or has_fractions or set(self.units) - {""}:
                return True
        fits_64_bits = self._most < 2**64 if self._least == 0 else self._least >= -(2**63) and self._most < 2**63
        if not fits_64_bits and not counts["float"] and not counts["list"]:
            return True
        if self.units and "" not in self.units and words > numbers / 4:
            return True  # Codes such as 3a and 4b, some of which look like a number with a unit.
        return words > numbers + counts["lost"]

    def _is_rounded(self) -> bool:
        """Say whether a spreadsheet seems to have shortened long whole numbers, as to 1.74681E+18."""
        return "e+" in self.examples.get("fraction", "").lower()

    def _check_kinds(self) -> None:
        counts = self.counts
        as_text = f"or keep the column as text with --set text={self.name}"
        if counts["elided"]:
            raise FormatError(
                f"column {self.name!r} has lost entries: {self.examples['elided']}, where '...' stands for those that "
                f"were not printed; log the values with .tolist(), {as_text}"
            )
        if counts["text"]:
            odd = self.examples.get("lost") or self.examples["text"]
            raise FormatError(f"column {self.name!r} holds numbers of one shape, but {odd}; mend that cell, {as_text}")
        scalar = next((kind for kind in ("float", "int", "bool") if counts[kind]), None)
        if counts["list"] and scalar:
            raise FormatError(
                f"column {self.name!r} holds numbers of one shape, but {self.examples[scalar]} and "
                f"{self.examples['list']}; mend one of them, {as_text}"
            )
        if len({shape[1:] for shape in self.shapes}) > 1:
            places = ", ".join(f"{shape} on line {line}" for shape, line in list(self.shapes.items())[:3])
            raise FormatError(f"column {self.name!r} changes shape: {places}; mend those cells")

    def _check_numbers(self) -> None:
        counts = self.counts
        if len(self.units) > 1:
            first, second, *_ = self.units.values()
            raise FormatError(f"column {self.name!r} mixes units: {first}, but {second}; write all in one unit")
        if counts["bracketed"] and counts["bracketed"] == counts["int"] + counts["float"]:
            raise FormatError(
                f"every number of column {self.name!r} is in brackets ({self.examples['bracketed']}), which may "
                "mark a negative number or a list of one; write a minus sign, or square brackets"
            )
        if max(self._most, -self._least) > 1e308:
            raise FormatError(f"column {self.name!r} has a number that is too large for a float; mend that cell")

    def _number_type(self, use: Use) -> str:
        """Integers stay so where they count or choose, or are too large for a float. In a counter, 2.0 is one."""
        counts = self.counts
        counts_things = use in ("label", "counter")
        if use == "label" and self.has_fractions:
            raise FormatError(
                f"column {self.name!r} has lost digits: {self.examples['fraction']}; export its numbers in full"
            )
        inexact = counts["fraction" if counts_things else "float"] or counts["real list"]
        if self.has_large_integers and self.missing and not inexact:
            raise FormatError(
                f"column {self.name!r} has empty cells, and integers too large for a float; "
                f"fill the cells in, or keep the column as text with --set text={self.name}"
            )
        self.is_whole = not inexact and (counts_things or use == "choice" or self.has_large_integers)
        if not self.is_whole or self.missing:
            return "float64"
        return "uint64" if self._most >= 2**63 else "int64"

    def value(self, cell: Cell) -> Value:
        """Return the cell's value. One that is missing is NaN, or empty text."""
        if self.dtype == "float64" and type(cell) is str and SURE_FLOAT.fullmatch(cell):
            return float(cell)
        if self.dtype == "str":
            return _as_text(cell)
        value = parse(cell, self.decimal)
        if isinstance(value, str):
            return _FLAG_LETTERS[value.lower()]
        if value is None:
            shape = (0, *self.shape[1:]) if self.is_ragged else self.shape
            return np.full(shape, math.nan) if shape else math.nan
        if self.dtype in ("int64", "uint64") and not self.shape:
            return int(value)
        return value


def _as_text(cell: Cell) -> str:
    if cell is None:
        return ""
    text = cell if isinstance(cell, str) else json.dumps(cell)
    return unicodedata.normalize("NFC", text).replace("\xa0", " ").strip(" \t\r\n\0")


class Survey(NamedTuple):
    """What one pass over a log has found. `sample` has the cells of its first rows."""

    columns: dict[str, Column]
    rows: int
    sample: list[dict[str, Cell]]


def survey(rows: Iterable[Row]) -> Survey:
    columns: dict[str, Column] = {}
    sample = []
    count = 0
    cells = 0
    for row in rows:
        count += 1
        cells += len(row.cells)
        if count <= _SAMPLE_ROWS and (cells < _SAMPLE_CELLS or count < 4):
            sample.append({name: _comparable(cell) for name, cell in row.cells.items()})
        for name, cell in row.cells.items():
            if name not in columns:
                columns[name] = Column(name)
            columns[name].see(row.line, cell)
        # Every row gets every column, so keys that never repeat would cost the square of the file's size.
        if len(columns) > MAX_COLUMNS or len(columns) * count > 1000 * cells + (1 << 20):
            raise FormatError(
                f"by line {row.line} there are {len(columns):,} columns ({listing(columns, 5)}); "
                "each line must have much the same keys"
            )
    if not count:
        raise FormatError("the file has no steps")
    for column in columns.values():
        column.finish()
    return Survey(columns=columns, rows=count, sample=sample)


def _comparable(cell: Cell) -> Cell:
    """Return a small stand-in for a cell, which equals that of the same value in another spelling."""
    value = parse(cell)
    return hash(value.astype(np.float64).tobytes()) if isinstance(value, np.ndarray) else value
