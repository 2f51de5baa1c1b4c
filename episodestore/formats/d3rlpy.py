"""d3rlpy: a flat table in 1.x, and arrays named `<column>_<episode>` in 2.x."""

import functools
import itertools
from collections.abc import Iterable
from typing import ClassVar

import numpy as np

from episodestore.errors import FormatError, UsageError
from episodestore.formats.containers.ambiguity import question
from episodestore.formats.containers.borders import pairing
from episodestore.formats.containers.columns import Column, digest, ending, plain, standard
from episodestore.formats.containers.hdf5 import Hdf5, Node, Reopened, datasets, read_attrs, written_columns
from episodestore.formats.containers.table import TABLE_SETTINGS, Table
from episodestore.formats.source import SourceEpisode, Unit


class D3rlpy(Hdf5):
    """The HDF5 files that d3rlpy dumps. Each row is a step, and there is no final observation.

    **1.x** is a flat table, read as by `d4rl` but cut by `episode_terminals` alone; `terminals` stays a field. An
    episode is terminated if `terminals` is set on its last row, and else truncated. Before 1.0, d3rlpy kept each
    reward one row later, so a file that may be that old needs `--set pairing=same` or `next_reward`.

    **2.x** has arrays for each episode, so it takes no option that cuts. An episode is terminated if its `terminated`
    is set, and else truncated. A tuple of observations becomes `obs/0`, `obs/1` and so on.
    """

    settings: ClassVar = {**Hdf5.settings, **TABLE_SETTINGS}
    splits = True

    @staticmethod
    def fits(file: Node) -> bool:
        is_table = "actions" in file and ("discrete_action" in file or "episode_terminals" in file)
        return is_table or ("columns" in file and "num_episodes" in file)

    def units(self) -> Iterable[Unit]:
        if "columns" in self.file:
            return self._listed_units()
        if "version" not in self.file and not pairing.asked(self.options) and self._rewards_may_be_late():
            problem = "it has no version, and d3rlpy before 1.0 kept each reward one row later"
            raise question(self.options, problem, [pairing.SAME_ROW, pairing.NEXT_REWARD])
        return self.table.units()

    def read(self, unit: Unit) -> Iterable[SourceEpisode]:
        if "columns" not in self.file:
            return self.table.read(unit.where)
        columns = self._columns(unit.where)
        if "terminated" not in columns:
            raise FormatError("the file lists it, but does not hold all of it")
        self.check_written(columns)
        terminated = columns.pop("terminated")[()]
        return [self.assemble(columns, {}, ending(terminated, truncated=True))]

    @functools.cached_property
    def table(self) -> Table:
        self.attrs.update(read_attrs(self.file))
        columns = datasets(self.file, attrs=self.attrs, wrap=Reopened.within(self.file))
        return Table(self, written_columns(self, standard(columns)))

    def _rewards_may_be_late(self) -> bool:
        """Say whether d3rlpy wrote the file, and it has rewards, but none in the first row of an episode."""
        if "discrete_action" not in self.file or "reward" not in self.table.layout.columns:
            return False
        rewards = self.table.layout.columns["reward"][:]
        first_rows = self.table.layout.bounds[:-1]
        return bool(np.any(rewards) and not np.any(rewards[first_rows]))

    def _listed_units(self) -> list[Unit]:
        if self.options.split_on or "max_steps" in self.options.settings:
            raise UsageError("a d3rlpy 2.x file is already cut into episodes; leave out how to split it")
        episodes = min(int(self.file["num_episodes"][()]), len(self.file))  # A damaged number may be vast.
        return [Unit(f"episode_{index}", digest(self._columns(index)), index) for index in range(episodes)]

    def _columns(self, index: int) -> dict[str, Column]:
        found = {}
        for column in plain(self.file["columns"][()]):
            name = f"{column}_{index}"
            if name in self.file:
                found[column] = self.file[name]
            for part in itertools.count():  # The parts of a tuple.
                if f"{name}_{part}" not in self.file:
                    break
                found[f"{column}/{part}"] = self.file[f"{name}_{part}"]
        return standard(found)
