"""The source that imports an npz file: as a table, as one episode, or as a chunk of DreamerV3's replay."""

import contextlib
import functools
import re
from collections.abc import Collection, Iterable
from pathlib import Path

import numpy as np

from episodestore.aliases import Attrs
from episodestore.errors import FormatError, UsageError
from episodestore.formats.arrays.columns import Piece
from episodestore.formats.arrays.files import container_of
from episodestore.formats.arrays.reader import Arrays
from episodestore.formats.containers.columns import Column, Columns, count, ending
from episodestore.formats.containers.npy import Archive
from episodestore.formats.containers.table import Table
from episodestore.formats.npz import episode_files
from episodestore.formats.npz.chunks import Chain, chunk_at
from episodestore.formats.source import Ending, SourceEpisode, Unit

_WORKER_COPY = re.compile(r"\d{9,}T\d{6}_\d+_\d+_\d+\.npz")
_MAY_BE_TIMEOUT = (
    "`terminal` is a termination, though imitation sets it at a time limit too; see --ending and --set max_steps=N"
)


class Npz(Arrays):
    """NumPy's npz files. They are read as `arrays` describes, but those of these recorders by their own rules:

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

    A pickled array is read whole, and its dicts give a field for each key that every row has.
    An episode of Dreamer 3 is read whole too. Other large arrays are unpacked to `TMPDIR`.
    """

    divisible = False

    @classmethod
    def detect(cls, path: Path) -> bool:
        return container_of(path) == "npz" and super().detect(path)

    def units(self) -> Iterable[Unit]:
        """A unit's `where` is as in `Arrays`, its rows in a chain of chunks, or None for the whole file."""
        if not self._is_episode():
            return super().units()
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
        return self._from_table(unit)

    def assemble(self, columns: Columns, attrs: Attrs, ending: Ending, length: int | None = None) -> SourceEpisode:
        return super().assemble(columns, self._split | attrs, ending, length)

    @functools.cached_property
    def _archive(self) -> Archive:
        return self.opened.enter_context(Archive(self.path))

    @property
    def _columns(self) -> dict[str, Column]:
        return self.pieces[0].columns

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
        arrays = self._archive.columns
        is_plain = self.keeps_names and not any(arrays[name].dtype.hasobject for name in arrays.keys() & {"action"})
        return is_plain and episode_files.is_episode(self.options, self.path, arrays, lambda: self._columns)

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

    def table_of(self, found: dict[str, Column], piece: Piece) -> Table:
        if "indices" not in found or "acts" not in piece.columns:
            return super().table_of(found, piece)
        # imitation lists the first row of each episode but the first, and has a `terminal` for each episode.
        ends = np.append(found.pop("indices")[:], count(found["action"]))
        found.pop("terminal", None)
        return Table(self, found, ends)

    def _from_table(self, unit: Unit) -> Iterable[SourceEpisode]:
        episodes = super().read(unit)
        if not self.keeps_names:
            return episodes
        _, index = unit.where
        layout = self.table(0).layout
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
        layout = self.table(0).layout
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
