"""D4RL, and any other HDF5 file that holds its episodes end to end."""

import functools
from collections.abc import Iterable
from typing import Any, ClassVar

from episodestore.formats.containers import flat, unwritten
from episodestore.formats.containers.columns import count, standard, under
from episodestore.formats.containers.hdf5 import Hdf5, contents, written_rows
from episodestore.formats.importing.source import SourceEpisode, Unit


class D4rl(Hdf5):
    settings: ClassVar = {**Hdf5.settings, **flat.SETTINGS}
    splits = True

    @staticmethod
    def fits(file: Any) -> bool:
        return "action" in standard(dict.fromkeys(file))

    @functools.cached_property
    def table(self) -> flat.Table:
        columns, attrs = contents(self.file)
        self.attrs.update(attrs)
        written = {name: written_rows(dataset) for name, dataset in columns.items() if dataset.shape}
        for name in written:
            is_empty = written[name] == 0 < count(columns[name])
            if is_empty and not under(name, "obs", "action") and not unwritten.may_fill(self.options):
                self.note("skipped", f"{name!r}: the file declares it, but nothing was written to it")
                del columns[name]
        short = {name: columns[name] for name in written if name in columns and written[name] < count(columns[name])}
        if short:
            room = min(written[name] for name in short)
            self.check_written(short, usable=unwritten.rows_before_blanks(columns, room))
        return flat.Table(self, columns)

    def units(self) -> Iterable[Unit]:
        return self.table.units()

    def read(self, unit: Unit) -> Iterable[SourceEpisode]:
        return self.table.read(unit.where)
