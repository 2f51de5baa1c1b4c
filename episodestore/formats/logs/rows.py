"""The rows of a CSV or JSON Lines file, whatever its encoding, separator, title lines and empty rows."""

import codecs
import collections
import csv
import itertools
import json
import re
import statistics
import unicodedata
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from episodestore.errors import FormatError
from episodestore.fields.signature import flatten
from episodestore.formats.importing.source import head

Row = tuple[int, dict[str, Any]]  # The line's number, and its cells by column.
_IDENTIFIER = re.compile(r"[^\W\d][\w.\[\]]+")
_SEMI = "give --set 'separator=;'"
_NUMERIC = re.compile(r"[-+\u2212]?(\.?\d[\d.,']*(e[-+]?\d+)?|nan|inf)|\[[-\d\s.,e+]*\]|\d{4}-\d\d-.*", re.I)
_BLANK = " \t\r\n\xa0\u200b\ufeff\x1a"


def encoding(path: Path) -> str:
    """Return the file's encoding: by its BOM or its zero bytes, else UTF-8 if it is valid, else Windows'."""
    start = head(path, 4)
    if start in (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE):
        return "utf-32"
    if start[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE):
        return "utf-16"
    if len(start) == 4 and start.count(0) == 2 and start[0] == start[2] == 0:
        return "utf-16-be"
    if len(start) == 4 and start.count(0) == 2 and start[1] == start[3] == 0:
        return "utf-16-le"
    try:
        with path.open(encoding="utf-8") as file:
            while file.read(1 << 20):
                pass
    except UnicodeDecodeError:
        return "utf-8" if start.startswith(codecs.BOM_UTF8) else "cp1252"
    return "utf-8"


class Rows:
    """A log's rows, which can be read many times. Column names are in lower case."""

    def __init__(self, path: Path, note: Callable[[Any, str], None], separator: str | None = None) -> None:
        self.path, self.encoding = path, encoding(path)
        self.note, self._noted = note, set[str]()
        if self.encoding == "cp1252":
            note("guessed", "the file is not UTF-8, so its text is read as Windows-1252")
        sample = [line for line in itertools.islice(self._lines(), 200) if line.strip(_BLANK)]
        if not sample:
            raise FormatError("the file is empty")
        self.is_json = path.suffix.lower() in (".jsonl", ".ndjson") or sample[0].lstrip(_BLANK)[0] == "{"
        declared = re.fullmatch(r'"?sep=(.)"?\s*', sample[0], re.I | re.S)
        self.separator = separator or (declared[1] if declared else _separator(sample))

    def __iter__(self) -> Iterator[Row]:
        return self._objects() if self.is_json else self._table()

    def _lines(self) -> Iterator[str]:
        try:
            with self.path.open(encoding=self.encoding) as file:
                for line in file:
                    yield line.lstrip("\ufeff")
        except UnicodeError as error:
            raise FormatError(f"the file is not valid text ({error}); save it as UTF-8") from None

    def _note(self, kind: str, text: str) -> None:
        """Note each thing once, though the rows are read twice, and at most 20 lines by number."""
        text = "more lines that are not steps" if kind == "skipped" and len(self._noted) >= 20 else text
        if text not in self._noted:
            self._noted.add(text)
            self.note(kind, text)

    def _objects(self) -> Iterator[Row]:
        for number, line in enumerate(self._lines(), 1):
            if not (line := line.strip(_BLANK)) or line.startswith(("#", "//")):
                continue
            try:
                record = json.loads(line.removesuffix(","), object_pairs_hook=_object)
                if not isinstance(record, dict):
                    raise ValueError(f"it is a {type(record).__name__}")
                cells = flatten(record)
            except (ValueError, RecursionError) as error:
                raise FormatError(
                    f"line {number} is not one JSON object ({error}); each line must be a whole step, "
                    "with no array around the lines"
                ) from None
            if cells:
                yield number, cells

    def _cells(self) -> Iterator[tuple[int, list[str]]]:
        spaced = self.separator == " "
        lines = (line.strip() + "\n" for line in self._lines()) if spaced else self._lines()
        reader = csv.reader(lines, delimiter=self.separator, skipinitialspace=True)
        number = 1
        try:
            for row in reader:
                if any(cells := [cell.strip(_BLANK) for cell in row]):
                    yield number, cells
                number = reader.line_num + 1
        except csv.Error as error:
            raise FormatError(f"line {number} is not valid CSV ({error}); check its quotes") from None

    def _table(self) -> Iterator[Row]:
        rows = self._cells()
        start = list(itertools.islice(rows, 200))
        header, data = _header([cells for _, cells in start])
        if data is None:
            raise FormatError(f"the file has no steps: no row has numbers when cut at {self.separator!r}")
        if header is None:
            labels, names = [], [f"obs_{i}" for i in range(len(start[data][1]))]
            self._note("guessed", "there is no header, so the columns are obs; add one to name them")
            if data and len(names) == 2 and _IDENTIFIER.fullmatch("/".join(start[data - 1][1])):
                raise FormatError(f"line {start[data][0]} has 2 cells under 1 name; for decimal commas, {_SEMI}")
        else:
            labels = start[header][1]
            names = [_column(cell.lstrip("#% ")) or f"column {i + 1}" for i, cell in enumerate(labels)]
            _unique(names)
        if len(names) > 1 << 16:
            raise FormatError(f"a row has {len(names):,} cells; check the separator and the line ends")
        needed = max((i + 1 for i, label in enumerate(labels) if label), default=len(names))
        for index, (number, cells) in enumerate(itertools.chain(start, rows)):
            if index == header:
                continue
            if cells == labels:
                self._note("warning", "the header is repeated; runs are cut apart only by their columns")
            elif index < data or _is_remark(cells, len(names)):
                self._note("skipped", f"line {number}, which is not a step: {' '.join(cells).strip()[:60]!r}")
            elif len(cells) < needed or any(cells[len(names) :]):
                raise FormatError(
                    f"line {number} has {len(cells)} cells, not {len(names)}; mend or remove the line, "
                    f"and quote any cell that holds {self.separator!r}"
                )
            elif any("\n" in cell and cell.count(self.separator) >= len(names) - 1 for cell in cells):
                raise FormatError(f"line {number} opens a quote that swallows the lines after it; close it")
            else:
                yield number, dict(zip(names, cells))


def _numbers(cells: list[str]) -> list[str]:
    return [cell for cell in cells if len(cell) < 1 << 16 and _NUMERIC.fullmatch(cell)]


def _is_remark(cells: list[str], width: int) -> bool:
    return _is_comment(cells) or (width > 1 and not any(cells[1:]) and not _numbers(cells))


def _is_comment(cells: list[str]) -> bool:
    return cells[0].startswith("#") and not re.fullmatch(r"#[A-Z/0]+[!?]|#N/A|#{3,}", cells[0])  # Excel's errors.


def _header(rows: list[list[str]]) -> tuple[int | None, int | None]:
    """Return where the header and the first step are. Above that step may be titles, comments and units."""
    filled = [sum(map(bool, cells)) for cells in rows]
    numeric = [i for i, cells in enumerate(rows) if _numbers(cells) and not _is_comment(cells)]
    if not numeric:
        return None, None
    usual = sorted(filled[i] for i in numeric)[len(numeric) // 2]
    full = next(i for i in numeric if filled[i] >= usual or _counts_up(rows[i]))
    if _counts_up(rows[full]) and full < numeric[-1]:  # pandas numbers the columns that have no name.
        after = rows[full + 1]
        if not all(map(str.isdecimal, _numbers(after))) or len(_numbers(after)) > len(_numbers(rows[full])):
            return full, full + 1
    wide = [i for i in range(full) if filled[i] > usual / 2 and not _numbers(rows[i])]
    if not wide:
        return None, next(i for i in numeric if len(_numbers(rows[i])) == filled[i] or i == full)
    header = max(wide, key=lambda i: (len(set(rows[i]) - {""}), sum(map(_is_name, rows[i]))))
    return header, next(i for i in numeric if i > header)


def _is_name(cell: str) -> bool:
    return bool(_IDENTIFIER.fullmatch(cell))


def _counts_up(cells: list[str]) -> bool:
    numbers = _numbers(cells)
    return len(numbers) > 1 and numbers == [str(i) for i in range(len(numbers))]


def _separator(lines: list[str]) -> str:
    """Return the separator that makes a header as wide as the rows, and then the most numbers."""

    def score(separator: str) -> tuple[bool, bool, int]:
        try:
            rows = [[cell.strip() for cell in row] for row in csv.reader(lines, delimiter=separator)]
        except csv.Error:
            return False, False, 0
        width = statistics.mode(map(len, rows[::-1]))
        headed = any(len(cells) == width > 1 and not _numbers(cells) for cells in rows[: len(rows) // 2 + 1])
        numbers = sum(len(_numbers(cells)) for cells in rows[-20:])
        return width > 1 and numbers > 0, headed, numbers

    scores = {separator: score(separator) for separator in "\t;,|"}
    best = max(scores, key=scores.__getitem__)
    spaced = all(map(_numbers, ([word] for word in lines[-1].split()))) and len(lines[-1].split()) > 1
    return " " if spaced and not scores[best][0] else best


def _column(name: str) -> str:
    return re.sub(r"\s+", "_", unicodedata.normalize("NFC", name).strip(_BLANK).lower())


def _unique(names: list[str]) -> None:
    if len(set(names)) < len(names):
        twice = collections.Counter(names).most_common(1)[0][0]
        raise FormatError(f"two columns are named {twice!r}, letter case aside; rename one")


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    names = [_column(key) for key, _ in pairs]
    _unique(names)
    return dict(zip(names, (value for _, value in pairs)))
