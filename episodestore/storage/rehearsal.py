"""Dry runs: an edit goes through all of its own code, and so meets every refusal, while its rows are only counted."""

import contextlib
import dataclasses
from collections.abc import Iterator

from episodestore.arrays.appender import Appender
from episodestore.arrays.layout import MAX_SHARD_ROWS, Layout, plan
from episodestore.arrays.rows import StoredRows
from episodestore.fields.field import Field
from episodestore.storage import migration, paths
from episodestore.storage.catalog import Catalog
from episodestore.storage.change import Change
from episodestore.storage.commit import FORMAT
from episodestore.storage.names import TEXTS
from episodestore.storage.snapshot import Snapshot
from episodestore.storage.transaction import Transaction


class _Counter(Appender):
    """Stands in for an appender, and touches no file."""

    def __init__(self, layout: Layout) -> None:
        self._counted = layout
        self.stop = layout.stop

    def append(self, rows: StoredRows) -> None:
        self.stop += len(rows)

    def skip(self, count: int) -> None:
        self.stop += count

    def finish(self) -> Layout:
        return dataclasses.replace(self._counted, stop=self.stop)


class Rehearsal(Transaction):
    """A transaction that takes no lock, writes nothing, and is never committed."""

    def appender(self, name: str) -> Appender:
        return self._appenders.setdefault(name, _Counter(self.arrays[name]))

    def create(self, name: str, field: Field, start: int = 0, most_rows: int | None = None) -> None:
        layout = plan(field, paths.home(name), most_rows or MAX_SHARD_ROWS, name in TEXTS)
        self.arrays[name] = dataclasses.replace(layout, start=start, stop=start)
        self._appenders.pop(name, None)

    def makes_version(self) -> bool:
        return self._differs_from_base(self.state())


@contextlib.contextmanager
def rehearsing(rehearsal: Rehearsal) -> Iterator[Change]:
    """Do as `changing` does, up to the commit."""
    change = Change(rehearsal, Catalog())
    yield change
    change.finish()
    if rehearsal.makes_version():
        check_writable(rehearsal.base)


def check_writable(base: Snapshot) -> None:
    """Raise as the migration in a first write would."""
    if base.commit.format != FORMAT:
        migration.check_no_old_writer(base.folder)
