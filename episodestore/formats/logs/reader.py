"""CSV and JSON Lines logs, one row a step. The columns' names say what they are and where episodes end."""

import array
import functools
import pickle
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, ClassVar

import numpy as np

from episodestore.errors import FormatError, UsageError
from episodestore.formats.importing.source import Episode, Source, Unit, fingerprint, head
from episodestore.formats.logs.columns import Column, survey
from episodestore.formats.logs.plan import FLAGS, Plan, role_of
from episodestore.formats.logs.rows import Rows
from episodestore.wording import listing


class Logs(Source):
    settings: ClassVar = {
        "separator": "the character between cells, if it is guessed wrongly",
        "decimal": "the decimal mark, . or , where the file does not show it",
    }
    splits = True
    divisible = False

    @classmethod
    def detect(cls, path: Path) -> bool:
        if path.suffix.lower() in (".csv", ".tsv", ".jsonl", ".ndjson"):
            return path.is_file()
        # Under any other name it must look the part: whole objects, or rows of numbers.
        lines = head(path, 1 << 16).replace(b"\0", b"").strip().splitlines()[1:6][:-1]
        looks = rb"\s*\{.*\}\s*|(?=.*\d)(?=.*[,;\t| ])[-+\d.,;\t| eE\"]+"
        return bool(lines) and all(re.fullmatch(looks, line) for line in lines)

    def units(self) -> list[Unit]:
        return list(self._parsed[1])

    def read(self, unit: Unit) -> list[Episode]:
        spool, places = self._parsed
        if unit not in places:
            raise FormatError("the file changed while it was read; import it again")
        spool.seek(places[unit])
        return [self._episode(pickle.load(spool))]  # Our own nameless file, never the user's.

    @functools.cached_property
    def _parsed(self) -> tuple[IO[bytes], dict[Unit, int]]:
        """A temporary file of the episodes' values, since parsing is the cost, and each unit's place in it.

        A unit is named by its first row and its own values, which stay the same when the log grows.
        """
        spool, places = self.opened.enter_context(tempfile.TemporaryFile()), {}  # noqa: SIM115
        for start, part in self._parts():
            columns = (v.tobytes() if isinstance(v, array.array) else fingerprint(*v) for v in part.values())
            places[Unit(f"{self.path.name}/row_{start}", fingerprint(*columns))] = spool.tell()
            pickle.dump(part, spool)
        return spool, places

    @functools.cached_property
    def rows(self) -> Rows:
        """The file's rows, with its columns planned."""
        separator, decimal = (self.options.settings.get(key) for key in ("separator", "decimal"))
        separator = "\t" if separator in ("\\t", "tab") else separator
        if decimal not in (None, ".", ",") or len(separator or ",") != 1:
            raise UsageError("--set decimal is . or , and --set separator is one character, or tab")
        rows = Rows(self.path, self.note, separator)
        usual = "," if rows.separator == ";" and not rows.is_json else None
        columns, count, decimal = survey(rows, decimal, usual)
        if not count:
            raise FormatError("the file has no steps")
        self.plan = Plan(self, columns, count, decimal)
        self.last_lines = {self._label(cells): line for line, cells in rows} if self.plan.labels else {}
        return rows

    def _parts(self) -> Iterator[tuple[int, dict[str, Any]]]:
        """Yield each episode's first row and its values by column. Episodes of parallel environments may interleave."""
        rows = self.rows
        step = None if self.options.split_on else self.plan.roles.get("step")
        parts: dict[Any, tuple[int, dict[str, Any]]] = {}
        previous = None
        for index, (line, cells) in enumerate(rows):
            label = self._label(cells)
            row = {name: column.value(cells.get(name)) for name, column in self.plan.columns.items()}
            if step and label in parts and _restarts(parts[label][1][step], row[step]):
                yield parts.pop(label)
            if label not in parts:
                parts[label] = index, {name: _buffer(column) for name, column in self.plan.columns.items()}
            elif label != previous and "env" not in self.plan.roles:
                self.note("warning", "an episode's rows are not together in the file; they were joined in order")
            for name, values in parts[label][1].items():
                values.append(row[name])
            previous = label
            if line == self.last_lines.get(label) or any(_is_set(row[flag], flag, line) for flag in self.plan.flags):
                yield parts.pop(label)
        yield from parts.values()

    def _label(self, cells: dict[str, Any]) -> tuple[Any, ...]:
        label = tuple(self.plan.columns[name].value(cells.get(name)) for name in self.plan.labels)
        for name, value in zip(self.plan.labels, label):
            if isinstance(value, np.ndarray) or value != value or value == "":
                where = self.plan.columns[name].first.get("missing", "some row lacks it")
                raise FormatError(f"column {name!r} needs one value in every row, but {where}; fill it in")
        return label

    def _episode(self, part: dict[str, Any]) -> Episode:
        episode, following = Episode({}), dict[str, Any]()
        for name, columns in self.plan.groups.items():
            field = self.fields.get(name.removeprefix("next/"))
            if field is None or not (name in self.fields or name.startswith("next/obs")):
                self.note("skipped", f"{listing(columns)}: not the next value of an observation")
                continue
            values: Any = [np.asarray(row, field.dtype) for row in part[columns[0]]] if field.ragged else None
            if values is None:
                stacked = np.stack([np.array(part[c], object if field.dtype.kind == "U" else None) for c in columns], 1)
                if stacked.size != len(stacked) * np.prod(field.shape):
                    raise FormatError(f"{listing(columns)} should have the shape {field.shape}")
                values = stacked.reshape(len(stacked), *field.shape)
            (episode.steps if name in self.fields else following)[name.removeprefix("next/")] = values
        action = episode.steps.get("action")
        if isinstance(action, np.ndarray) and np.all(action[0] != action[0]) and np.all(action[-1] == action[-1]):
            self.note("warning", "an episode's first row has no action: if each row holds the action and reward "
                      "that led to its observation, they are a step late; move those columns up a row")  # fmt: skip
        self._finish(episode, following)
        self._describe(episode, part)
        return episode

    def _finish(self, episode: Episode, following: dict[str, Any]) -> None:
        lacking = [name for name in episode.steps if name.split("/")[0] == "obs" and name not in following]
        if following and lacking:
            self.note("skipped", f"the next observations, since there is none for {listing(lacking)}")
        elif following:
            episode.final = {name: values[-1] for name, values in following.items()}
        for name, values in following.items():
            pairs = zip(values[:-1], episode.steps[name][1:])
            if not all(np.array_equal(a, b, equal_nan=np.asarray(a).dtype.kind == "f") for a, b in pairs):
                self.note("warning", f"the next {name} is not always the next row's; only the last is kept")

    def _describe(self, episode: Episode, part: dict[str, Any]) -> None:
        ends = {role for role in FLAGS if role in self.plan.roles and part[self.plan.roles[role]][-1] == 1}
        if "terminated" in ends or (ends == {"done"} and "terminated" not in self.plan.roles):
            episode.ending = "terminated"
        elif ends:
            episode.ending = "truncated"
        for role in ("episode", "env", "task", "split"):
            column = part.get(self.plan.roles.get(role, ""), ())
            values = [value for value in column if np.ndim(value) == 0 and value != ""]
            if values:
                episode.attrs[role] = values[0]
            if len(set(values)) > 1:
                episode.attrs[f"{role}_changes"] = [[i, v] for i, v in enumerate(column) if not i or v != column[i - 1]]
                self.note("converted", f"{role} changes within an episode; see its attr {role}_changes")
        episode.task = episode.attrs.pop("task", None)
        for name, values in part.items():
            if role_of(name) in ("step", "time") and isinstance(values, array.array) and (np.diff(values) < 0).any():
                self.note("warning", f"column {name!r} goes backwards within an episode; rows keep the file's order")


def _buffer(column: Column) -> Any:
    code = None if column.shape else {"float64": "d", "int64": "q"}.get(column.dtype)
    return array.array(code) if code else []


def _restarts(steps: Any, step: Any) -> bool:
    return isinstance(steps, array.array) and step in (0, 1) and step <= steps[0] < steps[-1]


def _is_set(value: Any, name: str, line: int) -> bool:
    if np.ndim(value) or (value not in (0, 1) and value == value):
        raise FormatError(f"line {line}: {name!r} must be 0, 1, true or false, got {value!r}")
    return bool(value == 1)
