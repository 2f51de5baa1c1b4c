"""d3rlpy: a flat table in 1.x, and arrays named `<column>_<episode>` in 2.x."""

import itertools
from collections.abc import Iterable
from typing import Any

import numpy as np

from episodestore.errors import FormatError, UsageError
from episodestore.formats.containers import pairing
from episodestore.formats.containers.columns import digest, ending, plain, standard
from episodestore.formats.containers.questions import question
from episodestore.formats.d4rl import D4rl
from episodestore.formats.importing.source import SourceEpisode, Unit


class D3rlpy(D4rl):
    @staticmethod
    def fits(file: Any) -> bool:
        flat = "actions" in file and ("discrete_action" in file or "episode_terminals" in file)
        return flat or ("columns" in file and "num_episodes" in file)

    def units(self) -> Iterable[Unit]:
        if "columns" in self.file:
            if self.options.split_on or "max_steps" in self.options.settings:
                raise UsageError("a d3rlpy 2.x file is already cut into episodes; leave out how to split it")
            count = min(int(self.file["num_episodes"][()]), len(self.file))
            return [Unit(f"episode_{i}", digest(self._columns(i)), i) for i in range(count)]
        if "version" not in self.file and not pairing.asked(self.options) and self._rewards_may_be_late():
            problem = "it has no version, and d3rlpy before 1.0 kept each reward one row later"
            raise question(self.options, problem, [pairing.SAME_ROW, pairing.NEXT_REWARD])
        return super().units()

    def read(self, unit: Unit) -> Iterable[SourceEpisode]:
        if "columns" not in self.file:
            return super().read(unit)
        columns = self._columns(unit.where)
        if "terminated" not in columns:
            raise FormatError("the file lists it, but does not hold all of it")
        self.check_written(columns)
        return [self.assemble(columns, {}, ending(columns.pop("terminated")[()], True))]

    def _rewards_may_be_late(self) -> bool:
        """Say whether d3rlpy wrote the file, and it has rewards, but none in the first row of an episode."""
        if "discrete_action" not in self.file or "reward" not in self.table.all:
            return False
        rewards = self.table.all["reward"][:]
        return bool(np.any(rewards) and not np.any(rewards[self.table.bounds[:-1]]))

    def _columns(self, index: int) -> dict[str, Any]:
        file, found = self.file, {}
        for column in plain(file["columns"][()]):
            if (name := f"{column}_{index}") in file:
                found[column] = file[name]
            parts = itertools.takewhile(file.__contains__, (f"{name}_{i}" for i in itertools.count()))
            found.update({f"{column}/{i}": file[part] for i, part in enumerate(parts)})
        return standard(found)
