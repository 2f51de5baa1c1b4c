"""D4RL, and any other HDF5 file that holds its episodes end to end."""

import functools
from collections.abc import Iterable
from typing import Any

from episodestore.formats.containers import flat
from episodestore.formats.containers.hdf5 import Hdf5, contents
from episodestore.formats.importing.source import Episode, Unit


class D4rl(Hdf5):
    settings = flat.SETTINGS
    splits = True

    @staticmethod
    def fits(file: Any) -> bool:
        return {"action", "obs"} <= flat.by_role(dict.fromkeys(file)).keys()

    @functools.cached_property
    def table(self) -> flat.Table:
        columns, attrs = contents(self.file)
        self.attrs.update(attrs)
        return flat.Table(self, columns)

    def units(self) -> Iterable[Unit]:
        return self.table.units()

    def read(self, unit: Unit) -> Iterable[Episode]:
        return self.table.read(unit.where)
