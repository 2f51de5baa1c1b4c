"""The source that imports an npz file: as a table, as one episode, or as a chunk of DreamerV3's replay."""

import contextlib
import functools
import re
from collections.abc import Collection, Iterable
from pathlib import Path

import numpy as np

from episodestore.aliases import Attrs
from episodestore.errors import FormatError, UsageError
from episodestore.formats.containers.columnar import Columnar
from episodestore.formats.containers.columns import Column, Columns, count, ending, standard, under
from episodestore.formats.containers.table import TABLE_SETTINGS, Table
from episodestore.formats.npz import episode_files
from episodestore.formats.npz.archive import Archive, object_columns
from episodestore.formats.npz.chunks import Chain, chunk_at
from episodestore.formats.source import Ending, SourceEpisode, Unit, head

_WORKER_COPY = re.compile(r"\d{9,}T\d{6}_\d+_\d+_\d+\.npz")
_MAY_BE_TIMEOUT = (
    "`terminal` is a termination, though imitation sets it at a time limit too; see --ending and --set max_steps=N"
)


class Npz(Columnar):
    """NumPy's npz files. A flat table is read by the rules of `d4rl`, and these recorders by their own:

    | Recorder | Episodes | Last row | Ending |
    |---|---|---|---|
    | OGBench | `terminals` | a step | truncated |
    | imitation | `indices` | final observation | `terminal`, unless its info has `TimeLimit.truncated` |
    | stable-baselines | `episode_starts` | a step | neither |
    | DrQ-v2, Dreamer 1 and 2 | files | final observation | `is_terminal`, else a `discount` of 0 |
    | Dreamer 3 | `is_first`, across chunk files | final observation | `is_terminal`; `is_last` is truncated |
    | RoboBase | files | final observation | `terminal` |

    Episodes of imitation, DrQ-v2, Dreamer 1 and 2 and RoboBase that are not terminated are truncated. In DrQ-v2,
    Dreamer 1 and 2 and RoboBase's sequential buffer, a step takes the next row's action and reward; in Dreamer 3, only
    its reward. OGBench's `-val` file and its sibling get the splits `val` and `train`, and Dreamer's `train_eps` and
    `eval_eps` folders `train` and `eval`.

    A pickled array is read whole, and none of its code is run. Its dicts give a field for each key that every row has.
    An episode of Dreamer 3 is read whole too. Other large arrays are unpacked to `TMPDIR`.
    """

    settings = TABLE_SETTINGS
    splits = True
    divisible = False

    @classmethod
    def detect(cls, path: Path) -> bool:
        if head(path, 4) != b"PK\3\4" or (path.suffix != ".npz" and b".npy" not in head(path, 512)):
            return False
        with Archive(path) as archive:
            return any(under(name, "action", "obs") for name in standard(archive.entries))

    def units(self) -> Iterable[Unit]:
        """A unit's `where` is its index in a table, its rows in a chain of chunks, or None for the whole file."""
        if not self._is_episode():
            # Two files of one episode each may well be equal, and both count.
            prefix = f"{self.path.name}/" if self._table.layout.episodes == 1 else ""
            return self._table.units(prefix)
        if self.options.split_on or "max_steps" in self.options.settings:
            raise UsageError(f"{self.path} is already cut into episodes; leave out how to split it")
        if _WORKER_COPY.fullmatch(self.path.name):
            self.note("skipped", "a copy of the first episode, which RoboBase makes for each of its workers")
            return []
        if self._chain:
            return self._chain_units(self._chain)
        return [Unit(self.path.name, self._archive.digest)]

    def read(self, unit: Unit) -> Iterable[SourceEpisode]:
        if unit.where is None:
            late = () if episode_files.ends_with_filler(self._columns) else episode_files.WITH_ACTION
            return [self._episode(self._columns, late)]
        if self._chain and isinstance(unit.where, slice):
            columns = {name: array[unit.where] for name, array in self._chain.columns.items()}
            return [self._episode(columns, late=["reward"])]
        return self._from_table(unit.where)

    def assemble(self, columns: Columns, attrs: Attrs, ending: Ending, length: int | None = None) -> SourceEpisode:
        return super().assemble(columns, self._split | attrs, ending, length)

    @functools.cached_property
    def _archive(self) -> Archive:
        return self.opened.enter_context(Archive(self.path))

    @functools.cached_property
    def _columns(self) -> dict[str, Column]:
        found: dict[str, Column] = {}
        for name, column in self._archive.columns.items():
            found.update(self._unpickled(name, column) if column.dtype.hasobject else {name: column})
        return found

    def _unpickled(self, name: str, column: Column) -> Columns:
        try:
            objects = column[...]
        except FormatError as error:
            if any(under(usual, "obs", "action", "reward") for usual in standard({name: column})):
                raise
            self.note("skipped", str(error))
            return {}
        columns, left_out = object_columns(name, objects)
        for key in left_out:
            self.note("skipped", f"{key!r}: only some steps have it")
        return columns

    @functools.cached_property
    def _split(self) -> Attrs:
        """The split as an attr, which OGBench gives in the file's name and Dreamer in the folder's."""
        path = self.path.absolute()
        if path.stem.endswith("-val"):
            return {"split": "val"}
        if path.with_stem(f"{path.stem}-val").exists():
            return {"split": "train"}
        named = re.fullmatch(r"(train|eval)_(eps|episodes|replay)", path.parent.name)
        return {"split": named[1]} if named else {}

    def _is_episode(self) -> bool:
        return episode_files.is_episode(self.options, self.path, self._archive.columns, lambda: self._columns)

    def _episode(self, columns: Columns, late: Collection[str]) -> SourceEpisode:
        episode = episode_files.paired(columns, late)
        return self.assemble(episode.columns, {}, episode.ending, episode.length)

    @functools.cached_property
    def _chain(self) -> Chain | None:
        chunk = chunk_at(self.path)
        return Chain(chunk) if chunk else None

    def _chain_units(self, chain: Chain) -> list[Unit]:
        """List the episodes that start in a chunk. They go by its id, which stays when it is saved again."""
        if chain.is_superseded():
            self.note("skipped", "an earlier save of a chunk that was saved again")
            return []
        if chain.lacks_start():
            self.note("skipped", "the end of an episode whose first chunk is gone")
        return [
            Unit(f"{chain.first.id}/row_{rows.start}", str(rows.stop - rows.start), rows) for rows in chain.episodes()
        ]

    @functools.cached_property
    def _table(self) -> Table:
        columns = dict(self._columns)
        if "indices" not in columns or "acts" not in columns:
            return Table(self, columns)
        # imitation lists the first row of each episode but the first, and has a `terminal` for each episode.
        ends = np.append(columns.pop("indices")[:], count(columns["acts"]))
        columns.pop("terminal", None)
        return Table(self, columns, ends)

    def _from_table(self, index: int) -> Iterable[SourceEpisode]:
        episodes = self._table.read(index)
        layout = self._table.layout
        marks = [mark.name for mark in layout.marks]
        if "indices" in self._columns and "terminal" in self._columns and not marks:
            (episode,) = episodes
            episode.ending = self._imitation_ending(index)
            return [episode]
        if marks == ["terminals"] and "reward" not in layout.columns and layout.lanes is None:
            self.note("guessed", "with no rewards, `terminals` marks a time limit, as in OGBench; see --ending")
            episodes = list(episodes)
            for episode in episodes:
                episode.ending = "truncated" if episode.ending else None
        return episodes

    def _imitation_ending(self, index: int) -> Ending:
        layout = self._table.layout
        stated = ending(self._columns["terminal"][index], truncated=True)
        if layout.is_at_limit(index) or self._timed_out(layout.bounds[index + 1] - 1):
            return "truncated"
        if stated == "terminated":
            self.note("guessed", _MAY_BE_TIMEOUT)
        return stated

    def _timed_out(self, row: int) -> bool:
        with contextlib.suppress(KeyError, FormatError, TypeError, IndexError):
            return bool(self._archive.columns["infos"][row]["TimeLimit.truncated"])
        return False
