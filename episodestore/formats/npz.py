"""npz files: flat tables (OGBench, imitation, stable-baselines), or episodes (DrQ-v2, Dreamer, RoboBase)."""

import contextlib
import functools
import itertools
import math
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from episodestore.errors import FormatError, UsageError
from episodestore.fields.signature import flatten
from episodestore.formats.containers import flat, pairing
from episodestore.formats.containers.archive import Archive
from episodestore.formats.containers.borders import Borders
from episodestore.formats.containers.columnar import Columnar
from episodestore.formats.containers.columns import Span, count, ending, standard, under
from episodestore.formats.importing.source import Ending, SourceEpisode, Unit, head

_CHUNK = re.compile(r"\d{8}T\w+-(?P<id>\w{20,})-(?P<next>\w{20,})-(?P<length>\d+)\.npz")
_WORKER_COPY = re.compile(r"\d{9,}T\d{6}_\d+_\d+_\d+\.npz")
_FLAGS = ("is_first", "is_last", "is_terminal", "terminal", "truncated")
_WITH_ACTION = ("action", "reward", "discount", "logprob", "demo")
_NOT_SEEN = re.compile(r"(obs|dyn|enc|dec)(/.*)?|log[_/].*|physics|stepid|id|reset|consec")


class Npz(Columnar):
    settings = flat.SETTINGS
    splits = True
    divisible = False

    @classmethod
    def detect(cls, path: Path) -> bool:
        if head(path, 4) != b"PK\3\4" or (path.suffix != ".npz" and b".npy" not in head(path, 512)):
            return False
        with Archive(path) as archive:
            return any(under(name, "action", "obs") for name in standard(archive.entries))

    @functools.cached_property
    def archive(self) -> Archive:
        return self.opened.enter_context(Archive(self.path))

    @functools.cached_property
    def columns(self) -> dict[str, Any]:
        found = {}
        for name, column in self.archive.columns.items():
            found.update(self._unpickled(name, column) if column.dtype.hasobject else {name: column})
        return found

    @functools.cached_property
    def table(self) -> flat.Table:
        columns, ends = dict(self.columns), None
        if "indices" in columns and "acts" in columns:
            ends = np.append(columns.pop("indices")[:], count(columns["acts"]))
            columns.pop("terminal", None)
        return flat.Table(self, columns, ends)

    def units(self) -> Iterable[Unit]:
        if not self._is_episode():
            # Two files of one episode each may well be equal, and both count.
            return self.table.units(f"{self.path.name}/" * (len(self.table.bounds) == 2))
        if self.options.split_on or "max_steps" in self.options.settings:
            raise UsageError(f"{self.path} is already cut into episodes; leave out how to split it")
        if _WORKER_COPY.fullmatch(self.path.name):
            self.note("skipped", "a copy of the first episode, which RoboBase makes for each of its workers")
            return []
        return self._chunk_units() if _CHUNK.fullmatch(self.path.name) else [Unit(self.path.name, self.archive.digest)]

    def read(self, unit: Unit) -> Iterable[SourceEpisode]:
        if isinstance(unit.where, slice):
            return [self._episode({name: rows[unit.where] for name, rows in self.chain.items()}, ["reward"])]
        if unit.where is not None:
            return self._from_table(unit.where)
        last_row_is_filler = "terminal" in self.columns and self.columns["terminal"][-1] == -1
        return [self._episode(self.columns, () if last_row_is_filler else _WITH_ACTION)]

    def assemble(
        self, columns: Mapping[str, Any], attrs: Mapping[str, Any], ending: Ending, length: int | None = None
    ) -> SourceEpisode:
        return super().assemble(columns, self.split | dict(attrs), ending, length)

    @functools.cached_property
    def split(self) -> dict[str, str]:
        """The split as an attr, which OGBench gives in the file's name and Dreamer in the folder's."""
        path = self.path.absolute()
        if path.stem.endswith("-val") or path.with_stem(f"{path.stem}-val").exists():
            return {"split": "val" if path.stem.endswith("-val") else "train"}
        named = re.fullmatch(r"(train|eval)_(eps|episodes|replay)", path.parent.name)
        return {"split": named[1]} if named else {}

    def _is_episode(self) -> bool:
        """Say whether each array has a row for each observation, the first or last with a filler action."""
        names = self.archive.entries
        if not {"action", "reward"} <= names.keys() or any(name.startswith("next_") for name in names):
            return False
        if pairing.asked(self.options) not in (None, "next"):
            return False
        columns = standard(self.archive.columns)
        rows = count(columns["reward"])
        if rows < 1 or ("obs" in columns and count(columns["obs"]) != rows):
            return False
        if _CHUNK.fullmatch(self.path.name):
            return "is_first" in names
        if "step_type" in names and not np.all(columns["step_type"][1:]):
            return False
        if math.prod(columns["reward"].shape[1:]) != 1:
            return False
        starts_with_filler = pairing.starts_with_fillers(columns, [0])
        if "terminal" in names and "truncated" in names and columns["terminal"].dtype == np.int8:
            once = not (np.any(columns["terminal"][:-2]) or np.any(columns["truncated"][:-2]))
            return once and bool(starts_with_filler or columns["terminal"][-1] == -1)
        if "is_first" in names:
            is_uncut = not np.any(columns["is_first"][1:])
        else:
            is_uncut = "discount" in names and bool(np.all(columns["discount"][1:-1]))
        if not (is_uncut and starts_with_filler) or self._marks_several(rows):
            return False
        if pairing.asked(self.options) or self._is_plainly_filler(columns["action"], rows):
            return True
        raise pairing.which_pairing(self.options, "its first row has no action and no reward")

    def _marks_several(self, rows: int) -> bool:
        columns = {name: column for name, column in standard(self.columns).items() if column.shape}
        found = Borders(self.options, columns, rows).named()
        return any(len(mark.bounds) > 2 for mark in found if mark.name not in _FLAGS)

    def _is_plainly_filler(self, actions: Any, rows: int) -> bool:
        """Say whether a first action of 0 was never taken. It may be a discrete action, or an arm at rest."""
        if self.path.stem.endswith((f"-{rows}", f"_{rows - 1}")):  # As Dreamer and DrQ-v2 name their files.
            return True
        is_vector = actions.dtype.kind == "f" and math.prod(actions.shape[1:]) > 1
        return bool(is_vector and np.any(actions[1:2]))

    def _from_table(self, index: int) -> Iterable[SourceEpisode]:
        episodes, columns = self.table.read(index), self.columns
        if "indices" in columns and "terminal" in columns and not self.table.split_on:
            (episode,) = episodes = list(episodes)
            episode.ending = ending(columns["terminal"][index], True)
            if self.table.is_at_limit(index) or self._timed_out(self.table.bounds[index + 1] - 1):
                episode.ending = "truncated"
            elif episode.ending == "terminated":
                self.note("guessed", "`terminal` is a termination, though imitation sets it at a time limit "
                          "too; see --ending and --set max_steps=N")  # fmt: skip
        elif self.table.split_on == ["terminals"] and "reward" not in self.table.all and not self.table.stack:
            self.note("guessed", "with no rewards, `terminals` marks a time limit, as in OGBench; see --ending")
            for episode in (episodes := list(episodes)):
                episode.ending = episode.ending and "truncated"
        return episodes

    def _timed_out(self, row: int) -> bool:
        with contextlib.suppress(KeyError, FormatError, TypeError, IndexError):
            return bool(self.archive.columns["infos"][row]["TimeLimit.truncated"])
        return False

    def _episode(self, columns: dict[str, Any], on_arrival: Iterable[str]) -> SourceEpisode:
        """Return the episode in T + 1 rows. `on_arrival` columns lie beside the observation they led to."""
        columns = standard(columns)
        length = count(columns["reward"]) - 1
        last = -2 if "terminal" in columns and not on_arrival else -1
        flags = {name: columns.pop(name)[last:][:1] for name in _FLAGS if name in columns}
        stops = "discount" in columns and not columns["discount"][-1:].any()
        terminated = flags.get("is_terminal", flags.get("terminal", stops))
        named = {}
        for name, column in columns.items():
            if count(column) != length + 1:
                named[name] = column
            elif name in _WITH_ACTION:
                named[name] = Span(column, int(name in on_arrival), length + (name in on_arrival))
            else:
                named[name if "obs" in columns or _NOT_SEEN.fullmatch(name) else f"obs/{name}"] = column
        return self.assemble(named, {}, ending(terminated, flags.get("is_last", True)), length)

    def _chunk_units(self) -> list[Unit]:
        """List the episodes that start in a DreamerV3 chunk. They go by its id, which stays when it is saved again."""
        name = _CHUNK.findall(self.path.name)[0][0]
        if self.path != _longest(self.path, "id", name):
            self.note("skipped", "an earlier save of a chunk that was saved again")
            return []
        own, *later = self.firsts.values()
        if not own[0] and not _longest(self.path, "next", name):
            self.note("skipped", "the end of an episode whose first chunk is gone")
        spans = itertools.pairwise(np.flatnonzero(np.concatenate([own, *later, [True]])).tolist())
        return [Unit(f"{name}/row_{a}", str(b - a), slice(a, b)) for a, b in spans if a < len(own)]

    @functools.cached_property
    def firsts(self) -> dict[Path, Any]:
        """The `is_first` of this chunk, and of the later ones that its last episode runs into."""
        found = {(path := self.path): _chunk(path, "is_first")["is_first"]}
        while found[path].any() == (path == self.path):
            later = _longest(path, "id", _CHUNK.findall(path.name)[0][1])
            if later is None or later in found:
                break
            path, found[later] = later, _chunk(later, "is_first")["is_first"]
        return found

    @functools.cached_property
    def chain(self) -> dict[str, Any]:
        parts = [_chunk(path) for path in self.firsts]
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}

    def _unpickled(self, name: str, column: Any) -> dict[str, Any]:
        """Return an array of objects as columns: dicts give one for each key that every row has."""
        try:
            values = column[...]
        except FormatError as error:
            if any(under(name, "obs", "action", "reward") for name in standard({name: column})):
                raise
            self.note("skipped", str(error))
            return {}
        rows = list(values.flat)
        if not rows or not all(isinstance(row, dict) for row in rows):
            return {name: _stacked(rows, values.shape)}
        rows = [flatten(row, f"{name}/") for row in rows]
        keys = dict.fromkeys(key for row in rows for key in row)
        everywhere = [key for key in keys if all(key in row for row in rows)]
        for key in keys.keys() - everywhere:
            self.note("skipped", f"{key!r}: only some steps have it")
        return {key: _stacked([row[key] for row in rows], values.shape) for key in everywhere}


def _stacked(rows: list[Any], shape: tuple[int, ...]) -> Any:
    try:
        array = np.array(rows)
        return array.reshape(*shape, *array.shape[1:]) if shape else array[0, ...]
    except ValueError:
        return np.fromiter(rows, object, len(rows)).reshape(shape)


def _chunk(path: Path, *names: str) -> dict[str, Any]:
    length = int(_CHUNK.findall(path.name)[0][2])
    with Archive(path) as archive:
        return {name: archive.columns[name][:length] for name in names or archive.entries}


def _longest(beside: Path, part: str, chunk_id: str) -> Path | None:
    """Return the longest save of the chunk beside this one whose "id" or "next" is `chunk_id`."""
    folder = beside.parent
    return _chunks_in(folder, folder.stat().st_mtime_ns).get((part, chunk_id))


@functools.lru_cache(1)
def _chunks_in(folder: Path, changed: int) -> dict[tuple[str, str], Path]:
    """List a folder once for all its chunks. `changed` tells one state of it from the next."""
    names = filter(None, (_CHUNK.fullmatch(path.name) for path in folder.iterdir()))
    by_length = sorted(names, key=lambda name: int(name["length"]))
    return {(part, name[part]): folder / name[0] for name in by_length for part in ("id", "next")}
