"""D4RL, and any other HDF5 file that holds its episodes end to end."""

import functools
from collections.abc import Iterable
from typing import ClassVar

from episodestore.formats.containers import missing_rows
from episodestore.formats.containers.borders.padding import rows_before_blanks
from episodestore.formats.containers.columns import count, standard, under, with_rows
from episodestore.formats.containers.hdf5 import Hdf5, Node, contents, written_rows
from episodestore.formats.containers.table import TABLE_SETTINGS, Table
from episodestore.formats.source import SourceEpisode, Unit


class D4rl(Hdf5):
    """D4RL, V-D4RL and any other HDF5 file with all its actions in one array. Flat npz and Zarr follow these rules too.

    **Fields.** The usual spellings become `obs`, `action` and `reward`. With no observations, `states` and
    `next_states` stand for them. Any other array with a row for each step keeps its name; one with a row for each
    episode becomes an episode's attr, and the rest the store's. Policy weights under `metadata/` are skipped if
    they are large.

    **Borders** come from the arrays that are named as marks: end flags (`terminals`, `dones`, `timeouts`), first-step
    flags, episode numbers, step counts that start again, and lists of starts, ends, offsets or lengths, which may be
    attrs. An episode also ends wherever `next_observations` is not the following row. `--split-on` names the marks to
    use, and `--set marks=` their kind: `starts`, `starts_from_1`, `starts_of_obs`, `ends`, `last_rows`, `lengths`,
    `first_flags`, `last_flags`, `continues`, `ids` or `steps`. AntMaze sets `terminals` on every step at the goal and
    goes on, which gives many episodes of one step. Their transitions equal D4RL's own; `--split-on timeouts` keeps
    whole trajectories and makes `terminals` a field.

    **Last rows.** Each row is a step. The final observation is the last of `next_observations`, or the one more row
    that observations may have for each episode. `terminals` wins over `timeouts`, which wins over `dones`; rows after
    the last flag end in neither. V-D4RL is cut by `step_type`: a step takes the next row's action and reward, the
    last row is the final observation, and a last `discount` of 0 is a termination.

    **Two leading axes,** (episodes, steps, ...) or (steps, environments, ...), are read along the one that final or
    next observations, lengths, masks, flags or continuity show to be time. Lengths or a mask leave out the padding.

    Where a file allows several readings, the import stops and prints the command for each. This holds for an array of
    another name that looks like a mark, for marks that disagree, and for rows that may be padding. Rows that a file
    declares but never wrote are refused; `--set missing_chunks=fill` fills in at most 10,000,000.
    """

    settings: ClassVar = {**Hdf5.settings, **TABLE_SETTINGS}
    splits = True

    @staticmethod
    def fits(file: Node) -> bool:
        return "action" in standard(dict.fromkeys(file))

    @functools.cached_property
    def table(self) -> Table:
        columns, attrs = contents(self.file)
        self.attrs.update(attrs)
        short = {}  # The rows that were written, of each dataset that declares more.
        for name, dataset in with_rows(columns).items():
            written = written_rows(dataset)
            if written == count(dataset):
                continue
            if written or under(name, "obs", "action") or missing_rows.may_fill(self.options):
                short[name] = written
            else:
                self.note("skipped", f"{name!r}: the file declares it, but nothing was written to it")
                del columns[name]
        if short:
            usable = rows_before_blanks(columns, min(short.values()))
            self.check_written({name: columns[name] for name in short}, usable)
        return Table(self, columns)

    def units(self) -> Iterable[Unit]:
        return self.table.units()

    def read(self, unit: Unit) -> Iterable[SourceEpisode]:
        return self.table.read(unit.where)
