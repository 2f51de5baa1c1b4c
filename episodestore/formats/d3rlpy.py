"""d3rlpy: a flat table in 1.x, and arrays named `<column>_<episode>` in 2.x."""

import itertools
from collections.abc import Iterable
from typing import Any

from episodestore.errors import FormatError, UsageError
from episodestore.formats.containers.columns import digest, ending, plain, standard
from episodestore.formats.d4rl import D4rl
from episodestore.formats.importing.source import Episode, Unit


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
        if "version" not in self.file:
            self.note("warning", "the file has no version: before 1.0, d3rlpy kept each reward one row later")
        return super().units()

    def read(self, unit: Unit) -> Iterable[Episode]:
        if "columns" not in self.file:
            return super().read(unit)
        columns = self._columns(unit.where)
        if "terminated" not in columns:
            raise FormatError("the file lists it, but does not hold all of it")
        return [self.assemble(columns, {}, ending(columns.pop("terminated")[()], True))]

    def _columns(self, index: int) -> dict[str, Any]:
        file, found = self.file, {}
        for column in plain(file["columns"][()]):
            if (name := f"{column}_{index}") in file:
                found[column] = file[name]
            parts = itertools.takewhile(file.__contains__, (f"{name}_{i}" for i in itertools.count()))
            found.update({f"{column}/{i}": file[part] for i, part in enumerate(parts)})
        return standard(found)
