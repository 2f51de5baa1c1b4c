"""The steps of a CSV file, without its titles, comments, repeated headers and totals."""

import collections
import csv
import dataclasses
import itertools
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Literal

from episodestore.errors import FormatError
from episodestore.formats.logs.cells import Cell, is_value
from episodestore.formats.logs.layout import Layout, find_layout, is_comment, is_name
from episodestore.formats.logs.names import column_name
from episodestore.formats.logs.text import BLANK, MAX_LINE

MAX_COLUMNS = 1 << 16
_MOST_ARRAYS = 8
_FEWEST_TURNED_STEPS = 64
_SAMPLE_ROWS = 200
_SAMPLE_CHARACTERS = 1 << 18
_OPENS_LIST = re.compile(r"([\w.]+\()?[\[(][\[(\s']*([-+.\d]|np\.|array|tensor|nan|inf|True|False)")
_SPACED_COMMENT = re.compile(r"^# +")  # As NumPy starts a header. Where spaces part cells, the mark is no cell.
_TYPED_SEPARATOR = re.compile(r"[,;] *")
_TOTAL = re.compile(r"(.{1,40} )?(sub)?(totals?|totale|totaal|summe|gesamt|gesamtergebnis|ergebnis|合计|合計|итого):?")
_STATISTIC = re.compile(r"(sum|mean|average|avg|median|min|max|std|stdev|count|mittelwert|moyenne|somme|suma)[.:]?")
#: A comment that may announce an episode.
NEW_EPISODE = re.compile(r"\b(episode|ep|reset|trial|demo|trajectory|rollout|run|take)(?![a-z])", re.IGNORECASE)

Break = Literal["a repeated header", "a remark", "an empty line"]


@dataclasses.dataclass(slots=True)
class Row:
    """One step's cells by column. `after` is what stood between it and the step before, if that may part episodes."""

    line: int
    cells: dict[str, Cell]
    after: Break | None = None


@dataclasses.dataclass(slots=True)
class Record:
    line: int
    cells: list[str]
    follows_gap: bool
    is_unfinished: bool  # The file ends on it, with no line end.


class Table:
    """The rows of a CSV file, which can be read many times. `skip` is told of each line that is not a step."""

    def __init__(
        self, lines: Iterable[str], separator: str, has_header: bool | None, skip: Callable[[int, str], None]
    ) -> None:
        self._lines = lines
        self._separator = separator
        self._skip = skip
        start = _first_records(records(self._lines, self._separator))
        layout = find_layout([record.cells for record in start], has_header)
        if layout is None:
            raise FormatError(f"the file has no steps: no row has numbers when cut at {separator!r}")
        self._layout = layout
        self.has_header = bool(layout.labels)
        self._names = _names(layout, start)
        self._header_rows = [start[index].cells for index in layout.header_rows]
        named = [index + 1 for index, label in enumerate(layout.labels) if label]
        self._least_cells = max(named, default=len(self._names))
        self._first_step = start[layout.first_step].cells
        is_few = 2 <= len(start) - layout.first_step <= _MOST_ARRAYS
        self.may_be_turned = not self.has_header and is_few and len(self._names) >= _FEWEST_TURNED_STEPS

    def __iter__(self) -> Iterator[Row]:
        names = self._names
        after: Break | None = None
        for record in self._body():
            repeated = self._repeated_header(record.cells, names)
            if repeated:
                names = repeated
                after = "a repeated header"
            elif self._is_remark(record.cells) or self._is_total(record.cells):
                text = " ".join(record.cells).strip()
                self._skip(record.line, text)
                after = "a remark" if NEW_EPISODE.search(text) else after
            else:
                self._check(record)
                after = after or ("an empty line" if record.follows_gap else None)
                yield Row(line=record.line, cells=dict(zip(names, record.cells)), after=after)
                after = None

    def turned(self) -> Iterator[Row]:
        """Yield a step for each column, from a file that has a line for each array."""
        lines = list(self)
        for name in self._names:
            yield Row(line=lines[0].line, cells={f"obs_{index}": line.cells[name] for index, line in enumerate(lines)})

    def _body(self) -> Iterator[Record]:
        rows = records(self._lines, self._separator)
        for index, record in enumerate(itertools.islice(rows, self._layout.first_step)):
            if index not in self._layout.header_rows:
                self._skip(record.line, " ".join(record.cells).strip())
        return rows

    def _repeated_header(self, cells: list[str], names: list[str]) -> list[str] | None:
        """Return the names from here on, if this row is a header. An appended file may have them in another order."""
        if cells in self._header_rows:
            return self._names
        if cells[0][:1].isalpha() and len(cells) == len(names) and column_name(cells[0]) in names:
            again = [column_name(cell) for cell in cells]
            return again if sorted(again) == sorted(names) else None
        return None

    def _is_remark(self, cells: list[str]) -> bool:
        is_alone = not any(cells[1:])
        if is_comment(cells):
            may_be_text = not is_value(self._first_step[0]) and len(cells) == len(self._first_step)
            return is_alone or not may_be_text
        return is_alone and len(self._names) > 1 and not is_value(cells[0])

    def _is_total(self, cells: list[str]) -> bool:
        """Say whether a word such as Total or Mean starts the row, where a step has a number or has more cells."""
        index = 0 if cells[0] else next(index for index, cell in enumerate(cells) if cell)
        word = cells[index].lower()
        if word[-1].isdigit() or len(word) > 60 or not (_TOTAL.fullmatch(word) or _STATISTIC.fullmatch(word)):
            return False
        usual = self._first_step[index] if index < len(self._first_step) else ""
        if is_value(usual):
            return True
        if _TOTAL.fullmatch(usual.lower()) or _STATISTIC.fullmatch(usual.lower()):
            return False
        is_sparse = sum(map(bool, cells)) < sum(map(bool, self._first_step))
        return is_sparse or word.rstrip(":") in ("total", "totals", "grand total", "summe", "gesamt")

    def _check(self, record: Record) -> None:
        width = len(self._names)
        cells = record.cells
        if len(cells) == width and "\n" not in "".join(cells):  # As nearly every row is.
            return
        count = f"line {record.line} has {len(cells)} cells, not {width}"
        if len(cells) < self._least_cells and record.is_unfinished:
            raise FormatError(f"{count}, and the file ends there, as when a program is stopped; remove the cut line")
        if len(cells) < self._least_cells or any(cells[width:]):
            raise FormatError(f"{count}; mend or remove the line, and quote any cell that holds {self._separator!r}")
        for cell in cells:
            if "\n" in cell and cell.count(self._separator) >= width - 1 and not _OPENS_LIST.match(cell):
                raise FormatError(f"line {record.line} opens a quote that swallows the lines after it; close it")


def records(text: Iterable[str], separator: str) -> Iterator[Record]:
    """Yield the rows that have any cell filled."""
    lines = _Feed(text, strip=separator == " ")
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    follows_gap = False
    while True:
        line = reader.line_num + 1
        cells = _next_cells(reader, line)
        if cells is None:
            return
        if lines.is_used_up:
            raise FormatError(f"line {line} opens a quote that is never closed; close it, or remove a cut line")
        if lines.has_brackets:
            cells = _with_lists_whole(cells, separator)
        if len(cells) > MAX_COLUMNS:
            raise FormatError(
                f"line {line} has {len(cells):,} cells, and the limit is {MAX_COLUMNS:,}; "
                "check the separator and the line ends"
            )
        cells = [cell.strip(BLANK) for cell in cells]
        is_filled = any(cells)
        if is_filled:
            yield Record(line=line, cells=cells, follows_gap=follows_gap, is_unfinished=lines.is_unfinished)
        follows_gap = not is_filled


class _Feed:
    """The lines that `csv.reader` draws, with what it does not tell of the last one."""

    def __init__(self, lines: Iterable[str], *, strip: bool) -> None:
        self._lines = lines
        self._strip = strip
        self.has_brackets = False
        self.is_unfinished = False
        self.is_used_up = False

    def __iter__(self) -> Iterator[str]:
        for line in self._lines:
            self.has_brackets = "[" in line or "(" in line
            self.is_unfinished = not line.endswith("\n")
            yield _spaced(line.strip()) + "\n" if self._strip else line
        self.is_used_up = True


def _spaced(line: str) -> str:
    """Return a line of a file whose cells are parted by spaces. NumPy's header is as typed, often with commas."""
    if not line.startswith("#"):
        return line
    return _TYPED_SEPARATOR.sub(" ", _SPACED_COMMENT.sub("#", line))


def check_unique(names: list[str]) -> None:
    if len(set(names)) < len(names):
        twice = collections.Counter(names).most_common(1)[0][0]
        raise FormatError(f"two columns are named {twice!r}, letter case aside; rename one")


def _next_cells(reader: Iterator[list[str]], line: int) -> list[str] | None:
    usual_limit = csv.field_size_limit(MAX_LINE)  # The limit is the whole process's, so it is put back.
    try:
        return next(reader, None)
    except csv.Error as error:
        raise FormatError(f"line {line} is not valid CSV ({error}); check its quotes") from None
    finally:
        csv.field_size_limit(usual_limit)


def _with_lists_whole(cells: list[str], separator: str) -> list[str]:
    """Join the pieces of each list that was printed with no quotes around it."""
    whole = []
    pieces: list[str] = []
    depth = 0
    for cell in cells:
        if not pieces and not _OPENS_LIST.match(cell):
            whole.append(cell)
            continue
        pieces.append(cell)
        depth += cell.count("[") + cell.count("(") - cell.count("]") - cell.count(")")
        if depth <= 0:
            whole.append(f"{separator} ".join(pieces))
            pieces = []
            depth = 0
    return whole + pieces


def _first_records(rows: Iterator[Record]) -> list[Record]:
    start = []
    size = 0
    for record in itertools.islice(rows, _SAMPLE_ROWS):
        start.append(record)
        size += sum(map(len, record.cells))
        if size > _SAMPLE_CHARACTERS and len(start) > 8:
            break
    return start


def _names(layout: Layout, start: list[Record]) -> list[str]:
    if layout.labels:
        names = [column_name(label.lstrip("#% ")) or f"column {i + 1}" for i, label in enumerate(layout.labels)]
        check_unique(names)
        return names
    first = start[layout.first_step]
    above = start[layout.first_step - 1].cells if layout.first_step else []
    if len(first.cells) == 2 and len(above) == 1 and is_name(above[0]):
        raise FormatError(f"line {first.line} has 2 cells under 1 name; for decimal commas, give --set 'separator=;'")
    return [f"obs_{index}" for index in range(len(first.cells))]
