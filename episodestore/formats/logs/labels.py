"""A CSV file of labels, one range of an episode's steps in each row.

`text` and `table` make cells of it, as of a log, and `label_columns` reads its header. Unlike a log's, no row under
the header is passed over for its looks: one that is no label is an error that names its line.
"""

import contextlib
import functools
import itertools
import math
import re
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from episodestore.edits.segments import Annotation
from episodestore.errors import EpisodeStoreError, FormatError, UsageError
from episodestore.fields.rates import rate_of
from episodestore.formats.logs.cells import parse, written_number
from episodestore.formats.logs.label_columns import Bound, Edge, Unit, header_names, known_columns, label_columns
from episodestore.formats.logs.settings import Settings, parse_settings
from episodestore.formats.logs.table import Record, records
from episodestore.formats.logs.text import TextFile
from episodestore.storage.labels import label
from episodestore.storage.segments import check_label_name
from episodestore.storage.selection import Selection
from episodestore.wording import listing

_SETTINGS = ("end", "unit", "columns", "encoding", "separator", "decimal")
_BOUNDS: dict[str, Bound] = {"inclusive": "last", "exclusive": "stop"}
_UNITS: dict[str, Unit] = {"steps": "steps", "seconds": "seconds", "ms": "ms"}
_WRITTEN_UNITS: dict[str, Unit] = {"s": "seconds", "sec": "seconds", "ms": "ms"}
_SEPARATORS = ",;\t|"
_HEADER_WITHIN = 100
_CLOCK = re.compile(r"(?:(\d{1,3}):)?(\d{1,3}):([0-5]\d(?:[.,]\d+)?)")


class Labels(NamedTuple):
    annotations: list[Annotation]
    #: What the file's numbers were taken to count.
    unit: Unit


class _Timeline(NamedTuple):
    """One episode's steps. A number in the file times `scale` is a step."""

    id: int
    length: int
    scale: float


def read_labels(path: Path, episodes: Selection, name: str | None, given: Mapping[str, str]) -> Labels:
    """Return the file's labels, each checked against the store. `given` has the --set options."""
    _check_settings(given)
    settings = parse_settings(given)
    with _at(str(path)):
        lines = TextFile(path, settings.encoding)
        header, separator = _find_header(lines, settings)
        rows = [row for row in records(lines, separator) if row.line > header.line and not _is_aside(row, header)]
        if not rows:
            raise FormatError(f"there is no row under the header in line {header.line}")
    if lines.is_guessed:
        warnings.warn(f"{path} is not UTF-8, so it is read as Windows-1252; --set encoding names another", stacklevel=2)
    with _at(f"{path}, line {header.line}"):
        reader = _RowReader(episodes, header_names(header.cells, settings.columns), rows[0], name, given)
    annotations = []
    for row in rows:
        with _at(f"{path}, line {row.line}"):
            _check_cells(row, header, separator)
            annotations.append(reader.annotation(row.cells + [""] * len(header.cells)))
    return Labels(annotations=annotations, unit=reader.unit)


@contextlib.contextmanager
def _at(place: str) -> Iterator[None]:
    """Put the place before the message of a refusal."""
    try:
        yield
    except EpisodeStoreError as error:
        if isinstance(error, ValueError | KeyError):
            raise FormatError(f"{place}: {error}") from None
        raise


def _check_settings(given: Mapping[str, str]) -> None:
    for setting in given:
        if setting not in _SETTINGS:
            raise UsageError(f"a file of labels has no setting {setting!r}; it has {listing(_SETTINGS)}")
    for setting, choices in (("end", list(_BOUNDS)), ("unit", list(_UNITS))):
        if given.get(setting, choices[0]) not in choices:
            raise UsageError(f"--set {setting} is one of {listing(choices)}, got {given[setting]!r}")


def _find_header(lines: TextFile, settings: Settings) -> tuple[Record, str]:
    """Return the first row with the most names that are known, and the separator that makes it so."""
    candidates: list[tuple[Record, str]] = []
    start = list(itertools.islice(lines, _HEADER_WITHIN))
    for separator in settings.separator or _SEPARATORS:
        with contextlib.suppress(FormatError):  # Under the wrong separator, quotes need not pair up.
            candidates.extend((row, separator) for row in records(start, separator))
    scores = [known_columns(header_names(row.cells, settings.columns)) for row, _ in candidates]
    if max(scores, default=0) < 2:
        raise FormatError(
            "found no header such as episode,start,stop,label; add one, or name the columns with --set columns=OLD:NEW"
        )
    return candidates[scores.index(max(scores))]


def _is_aside(row: Record, header: Record) -> bool:
    """Say whether a row is a comment, or the header again, as in files that were joined."""
    is_comment = row.cells[0].startswith(("#", "```")) and not any(row.cells[1:])
    return is_comment or row.cells == header.cells


def _check_cells(row: Record, header: Record, separator: str) -> None:
    width = max(place for place, cell in enumerate(header.cells, 1) if cell)
    if any(row.cells[width:]):
        raise FormatError(f"it has more cells than the header's {width}; quote any cell that holds {separator!r}")
    if any("\n" in cell and cell.count(separator) >= width - 1 for cell in row.cells):
        raise FormatError("it opens a quote that swallows the lines after it; close it")


class _RowReader:
    """Turns rows into annotations. The header, the settings and the `first` row decide what the numbers count."""

    def __init__(
        self, episodes: Selection, names: list[str], first: Record, name: str | None, given: Mapping[str, str]
    ) -> None:
        self._episodes = episodes
        self._names = names
        self._columns = label_columns(names, name)
        self._decimal = given.get("decimal")
        self._timelines: dict[str, _Timeline] = {}
        self._checked_names: set[str] = set()
        stated = self._stated_unit(first, given)
        self._is_unit_stated = stated is not None
        self.unit: Unit = stated or "steps"
        self._bound = self._settled_bound(given)

    def _stated_unit(self, first: Record, given: Mapping[str, str]) -> Unit | None:
        if "unit" in given:
            return _UNITS[given["unit"]]
        edges = (self._columns.start, self._columns.end)
        in_cells = [_written_unit(first.cells[edge.column]) for edge in edges if edge.column < len(first.cells)]
        units = {unit for unit in (*(edge.unit for edge in edges), *in_cells) if unit}
        if len(units) > 1:
            raise FormatError(f"the ranges are in both {' and '.join(sorted(units))}; give both ends in one unit")
        return units.pop() if units else None

    def _settled_bound(self, given: Mapping[str, str]) -> Bound:
        bound = self._columns.bound
        if bound == "length":
            return bound
        if "end" in given:
            return _BOUNDS[given["end"]]
        if self.unit != "steps":
            return "last" if bound == "last" else "stop"  # A stretch of time ends at a moment, which has no length.
        if bound == "end":
            seconds = "" if self._is_unit_stated else "; if the numbers are seconds, give --set unit=seconds"
            raise FormatError(
                f"{self._names[self._columns.end.column]!r} may be a range's last step, or the one after it; give "
                f"--set end=inclusive if 10 to 19 is ten steps, or --set end=exclusive if 10 to 20 is{seconds}"
            )
        return bound

    def annotation(self, cells: list[str]) -> Annotation:
        columns = self._columns
        episode = self._filled(cells, columns.episode)
        if episode not in self._timelines:
            self._timelines[episode] = self._timeline(episode)
        timeline = self._timelines[episode]
        steps = self._steps(cells, timeline)
        name = columns.name if isinstance(columns.name, str) else self._filled(cells, columns.name)
        if name not in self._checked_names:
            check_label_name(self._episodes.signature, name)
            self._checked_names.add(name)
        text = label(self._filled(cells, columns.label), "the label")
        return Annotation(id=timeline.id, name=name, start=steps.start, stop=steps.stop, label=text)

    def _filled(self, cells: list[str], column: int) -> str:
        if not cells[column]:
            raise FormatError(f"{self._names[column]!r} is empty; fill it in, or remove the line")
        return cells[column]

    def _timeline(self, cell: str) -> _Timeline:
        snapshot = self._episodes.snapshot
        record = self._episodes.record(int(self._episodes.positions_of(np.array(self._id(cell)))))
        if self.unit == "steps":
            return _Timeline(id=record.id, length=record.length, scale=1)
        rate = rate_of(snapshot.about(), snapshot.attrs(record.attrs))
        if rate is None:
            raise FormatError(
                f"the ranges are in {self.unit}, but episode {record.id} has no rate; "
                "give the store one with `episodestore set-attrs STORE fps=N`, or give steps"
            )
        return _Timeline(id=record.id, length=record.length, scale=rate / 1000 if self.unit == "ms" else rate)

    def _id(self, cell: str) -> int:
        identifier = self._columns.identifier
        number = _whole_number(cell)
        if number is not None and identifier == "id":
            return number
        by_key = self._ids_by_key.get(cell)
        if number is not None and identifier is None:
            if by_key not in (None, number):
                column = self._names[self._columns.episode]
                raise FormatError(
                    f"{cell} may be an id, or the key of episode {by_key}; "
                    f"give --set columns={column}:episode_id or --set columns={column}:key"
                )
            return number
        if by_key is None:
            raise FormatError(f"no episode has the key {cell!r:.80}; `episodestore ls --json` lists the ids and keys")
        return by_key

    @functools.cached_property
    def _ids_by_key(self) -> dict[str, int]:
        rows = zip(self._episodes.column("key").tolist(), self._episodes.column("id").tolist())
        return {self._episodes.snapshot.key(row): id_ for row, id_ in rows if row >= 0}

    def _steps(self, cells: list[str], timeline: _Timeline) -> range:
        first = self._position(cells, self._columns.start, timeline)
        second = self._position(cells, self._columns.end, timeline)
        start = _nearest(first)
        stop = _nearest(first + second if self._bound == "length" else second)
        if self._bound == "last":
            stop += 1
        if self.unit != "steps" and stop == timeline.length + 1:
            stop -= 1  # A player rounds the time at which an episode ends.
        if not start < stop <= timeline.length:
            problem = "holds no step" if stop <= start else f"reaches step {stop - 1}"
            raise FormatError(
                f"the range {cells[self._columns.start.column]} to {cells[self._columns.end.column]}, in {self.unit}, "
                f"{problem}, and episode {timeline.id} has steps 0 to {timeline.length - 1}; mend or remove the line"
            )
        return range(start, stop)

    def _position(self, cells: list[str], edge: Edge, timeline: _Timeline) -> float:
        """Return a cell's number in steps. Of the two readings of such as 1.250, only one may fit the episode."""
        cell = self._filled(cells, edge.column)
        place = f"{self._names[edge.column]!r} is {cell!r:.40}"
        readings = _readings(cell, self._decimal or ".,")
        if not readings or _written_unit(cell) not in (None, self.unit):
            raise FormatError(f"{place}, but must be a number of {self.unit}, 0 or more; mend or remove the line")
        if self.unit == "steps":
            whole = {reading for reading in readings if reading.is_integer()}
            if not whole or (whole != readings and not self._is_unit_stated):
                raise FormatError(f"{place}, which is no whole step; give --set unit=seconds or --set unit=steps")
            readings = whole
        fitting = [reading for reading in readings if reading * timeline.scale <= timeline.length + 1]
        if len(fitting) > 1:
            raise FormatError(
                f"{place}, whose mark may stand before thousands; give --set decimal=. or --set decimal=,"
            )
        return min(readings) * timeline.scale


def _whole_number(cell: str) -> int | None:
    """Return an id as a spreadsheet may write it, such as 3, 3.0 or 3E+00."""
    readings = set() if _written_unit(cell) else _readings(cell, ".,")
    number = readings.pop() if len(readings) == 1 else math.nan
    return int(number) if number.is_integer() else None


def _nearest(position: float) -> int:
    return math.floor(position + 0.5)


def _written_unit(cell: str) -> Unit | None:
    return "seconds" if _CLOCK.fullmatch(cell) else _WRITTEN_UNITS.get(written_number(cell).unit)


def _readings(cell: str, decimal_marks: str) -> set[float]:
    """Return the numbers, none below 0, that a cell may stand for. A time such as 1:05.5 gives its seconds."""
    clock = _CLOCK.fullmatch(cell)
    if clock:
        return {int(clock[1] or 0) * 3600 + int(clock[2]) * 60 + float(clock[3].replace(",", "."))}
    if written_number(cell).unit not in ("", *_WRITTEN_UNITS):
        return set()
    values = (parse(cell, mark) for mark in decimal_marks)
    numbers = (value for value in values if isinstance(value, int | float) and not isinstance(value, bool))
    return {float(number) for number in numbers if 0 <= number < 1e15}
