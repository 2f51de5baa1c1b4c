"""What a repair keeps: the versions and tags that are whole, and what is left of the current version.

A version's number never comes to mean other data. So one that has lost anything is given up, and what is left of the
current one becomes a new version.
"""

import time

import numpy as np

from episodestore.aliases import Array
from episodestore.edits.retention import Era, era_from
from episodestore.storage import table
from episodestore.storage.names import ABOUT, all_arrays
from episodestore.storage.versions import Entry
from episodestore.upkeep.records import SalvagedEra
from episodestore.upkeep.salvage import AS_COMMITTED
from episodestore.upkeep.scan import DamageScan
from episodestore.wording import episodes_named

#: Each untagged version from before a gap takes an item in the commit.
MOST_STRANDED = 1000


class Survivors:
    """Worked out from a scan alone, so a dry run has it too.

    Attributes:
        eras: Of all the versions that stay, oldest first.
        recent: The unbroken run of them that ends with the current one.
        tags: The entry of each tag that stays, by its name.
        lost: The ids of the current episodes that do not.
        kept: The number of those that do.
    """

    def __init__(self, scan: DamageScan) -> None:
        self._scan = scan
        self._version = scan.snapshot.commit.version
        current = scan.eras[-1]
        live = current.live_in(len(current.entries) - 1)
        self.lost = sorted(current.ledger[list(current.lost.intersection(live.tolist())), table.ID].tolist())
        self.kept = len(live) - len(self.lost)
        self.tags: dict[str, Entry] = {}
        whole = {entry.version for era in scan.eras for entry, bad in zip(era.entries, era.spoiled) if not bad}
        new_eras = []
        for name, entry in scan.history.views.items():
            if entry.version in whole:
                self.tags[name] = entry
            elif entry.ids is not None:
                new_eras += self._rescue_view(name, entry)
        if new_eras or current.spoiled[-1]:
            new_eras.append(self._rest_of_current(current))
        whole.update(era.versions[0][0].version for era in new_eras)
        first = self._version
        while first - 1 in whole:
            first -= 1
        self.recent = range(first, self._version + 1)
        tagged = {entry.version for entry in self.tags.values()}
        stranded = sorted(version for version in whole - tagged if version < first)
        whole.difference_update(stranded[:-MOST_STRANDED])
        self.eras = [kept for era in scan.eras for kept in _with_only(era, whole)] + new_eras
        self.lost_versions = [version for version in scan.history.versions if version not in whole]
        self.lost_tags = [name for name in scan.history.tags if name not in self.tags]

    def _rescue_view(self, name: str, view: Entry) -> list[Era]:
        """Give a tagged view whose own episodes are whole a new version, which has only those."""
        for era in self._scan.eras:
            versions = [entry.version for entry in era.entries]
            if view.version not in versions:
                continue
            position = versions.index(view.version)
            live = era.live_in(position)
            edges = np.array(view.ids, np.int64).reshape(-1)
            places = live[edges.searchsorted(era.ledger[live, table.ID], "right") % 2 == 1]
            if era.incomplete[position] or {*era.lost, *era.mislabelled}.intersection(places.tolist()):
                break
            entry = self._next_entry(era.entries[position], f"repair: keep a tagged view of version {view.version}")
            self.tags[name] = entry._replace(ids=view.ids, segments=view.segments)
            return [_alone(era, entry, era.ledger[places])]
        return []

    def _rest_of_current(self, era: SalvagedEra) -> Era:
        rows = era.ledger.copy()
        for place, columns in era.mislabelled.items():
            id_ = int(rows[place, table.ID])
            for column in columns:
                nothing = rows[place, column] if column == table.TASK else -1  # A lost task keeps its place.
                rows[place, column] = self._scan.episodes.stand_ins.get((id_, column), nothing)
        last = era.entries[-1]
        spans = dict(zip(all_arrays(era.snapshot.signature), last.rows)) | {ABOUT: (0, self._scan.about_row + 1)}
        summary = f"repair, losing {episodes_named(self.lost)}" if self.lost else "repair"
        # The current schema must be the last that is written, so it shares its row with no earlier version.
        entry = self._next_entry(last, summary)._replace(
            schema=AS_COMMITTED - 1, next_id=self._scan.next_id, rows=list(spans.values())
        )
        return _alone(era, entry, rows[~np.isin(rows[:, table.ID], self.lost)])

    def _next_entry(self, like: Entry, summary: str) -> Entry:
        self._version += 1
        return like._replace(version=self._version, time=time.time(), summary=summary, edit=0, undoes=0)


def _alone(era: SalvagedEra, entry: Entry, rows: Array) -> Era:
    return era_from(era.snapshot, rows, [entry], np.array([len(rows)]))


def _with_only(era: SalvagedEra, versions: set[int]) -> list[Era]:
    positions = [position for position, entry in enumerate(era.entries) if entry.version in versions]
    if not positions:
        return []
    sizes = era.sizes[positions]
    return [era_from(era.snapshot, era.ledger[: sizes[-1]], [era.entries[position] for position in positions], sizes)]
