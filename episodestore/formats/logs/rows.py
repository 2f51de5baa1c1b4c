"""The rows of a log, whether it is CSV or JSON Lines."""

import itertools
import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Literal

from episodestore.aliases import Json
from episodestore.errors import FormatError
from episodestore.fields.signature import flatten
from episodestore.formats.logs.layout import find_separator
from episodestore.formats.logs.names import column_name, family_of
from episodestore.formats.logs.settings import Settings
from episodestore.formats.logs.table import NEW_EPISODE, Break, Row, Table, check_unique
from episodestore.formats.logs.text import BLANK, TextFile

#: Adds a line to the import's closing report.
Note = Callable[[Literal["skipped", "converted", "guessed", "warning"], str], None]

_MOST_NOTED_LINES = 20
_JUDGED_OBJECTS = 16
_SAMPLE_LINES = 200
_SAMPLE_CHARACTERS = 1 << 18


class LogReader:
    """A log's rows, which can be read many times. Column names are in lower case."""

    def __init__(self, path: Path, settings: Settings, note: Note) -> None:
        self._lines = TextFile(path, settings.encoding)
        self._note = note
        self._skipped: set[int] = set()
        if self._lines.is_guessed:
            note("guessed", "the file is not UTF-8, so its text is read as Windows-1252; --set encoding names another")
        sample = self._sample()
        if not sample:
            raise FormatError("the file is empty")
        self._table: Table | None = None
        self.separator: str | None = None
        if path.suffix.lower() in (".jsonl", ".ndjson") or sample[0].lstrip(BLANK).startswith("{"):
            return
        self.separator = settings.separator or find_separator(sample)
        self._table = Table(self._lines, self.separator, settings.has_header, self._skip)
        self._is_turned = settings.steps == "columns"
        if self._is_turned and self._table.has_header:
            raise FormatError("--set steps=columns reads only a file with no header")
        if settings.steps is None and self._table.may_be_turned:
            raise FormatError(
                "it has a few long lines and no header, so each line may be an array with a cell for each step; "
                "if so add --set steps=columns, and name the lines as in --set columns=obs_0:obs,obs_1:action; "
                "if each line is a step, add --set steps=rows"
            )
        if not self._table.has_header:
            note("guessed", "there is no header, so the columns are obs; add one to name them")

    def __iter__(self) -> Iterator[Row]:
        if self._table is None:
            return self._steps(self._objects())
        return self._table.turned() if self._is_turned else iter(self._table)

    def _sample(self) -> list[str]:
        sample = []
        size = 0
        for line in itertools.islice((line for line in self._lines if line.strip(BLANK)), _SAMPLE_LINES):
            sample.append(line)
            size += len(line)
            if size > _SAMPLE_CHARACTERS and len(sample) > 8:
                break
        return sample

    def _skip(self, line: int, text: str) -> None:
        """Note the first few lines that are not steps, once each, though the rows are read several times."""
        if line in self._skipped or len(self._skipped) > _MOST_NOTED_LINES:
            return
        self._skipped.add(line)
        if len(self._skipped) > _MOST_NOTED_LINES:
            self._note("skipped", "more lines that are not steps")
        else:
            self._note("skipped", f"line {line}, which is not a step: {text[:60]!r}")

    def _steps(self, rows: Iterator[Row]) -> Iterator[Row]:
        """Leave out a first or last object that shares no key with the others: a run's settings, or its summary."""
        start = list(itertools.islice(rows, _JUDGED_OBJECTS))
        keys = {name for row in start[1:] for name in row.cells}
        if len(start) > 2 and _is_about_the_run(start[0], keys):
            self._skip(start[0].line, json.dumps(start[0].cells))
            del start[0]
        keys = set()
        last = None
        for row in itertools.chain(start, rows):
            if last is not None:
                keys.update(last.cells)
                yield last
            last = row
        if last is not None and len(start) > 2 and _is_about_the_run(last, keys):
            self._skip(last.line, json.dumps(last.cells))
        elif last is not None:
            yield last

    def _objects(self) -> Iterator[Row]:
        after: Break | None = None
        for number, line in enumerate(self._lines, 1):
            text = line.strip(BLANK)
            if not text:
                after = after or "an empty line"
            elif text.startswith(("#", "//", "```")):
                after = "a remark" if NEW_EPISODE.search(text) else after
            else:
                cells = _object_cells(number, text)
                if cells:
                    yield Row(line=number, cells=cells, after=after)
                    after = None


def _is_about_the_run(row: Row, keys_of_others: set[str]) -> bool:
    return keys_of_others.isdisjoint(row.cells) and not any(map(family_of, row.cells))


def _object_cells(number: int, text: str) -> dict[str, Json]:
    try:
        record = json.loads(text.removesuffix(","), object_pairs_hook=_with_column_names)
        if not isinstance(record, dict):
            raise ValueError(f"it is a {type(record).__name__}")
        return flatten(record)
    except (ValueError, RecursionError) as error:
        raise FormatError(
            f"line {number} is not one JSON object ({error}); each line must be a whole step, "
            "with no array around the lines; remove a last line that is cut"
        ) from None


def _with_column_names(pairs: list[tuple[str, Json]]) -> dict[str, Json]:
    names = [column_name(key) for key, _ in pairs]
    check_unique(names)
    return dict(zip(names, (value for _, value in pairs)))
