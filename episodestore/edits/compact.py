"""Compaction: copying the live episodes to new arrays, so that the old ones can go."""

from collections.abc import Iterable

from episodestore.edits.copying import copies
from episodestore.io.folder import Folder
from episodestore.storage import table
from episodestore.storage.change import Change, changing
from episodestore.storage.commit import ABOUT, all_arrays
from episodestore.storage.draft import Draft
from episodestore.storage.labels import attrs_to_json
from episodestore.storage.selection import Selection
from episodestore.storage.snapshot import Snapshot
from episodestore.storage.transaction import transaction


def compact(folder: Folder) -> None:
    with changing(folder, None) as change:
        base = change.base
        episodes = Selection(base)
        drafts = zip(episodes.column("id").tolist(), copies(episodes, base.signature))
        rebuild(change, base.tasks, attrs_to_json(base.about(), "the store"), drafts)
    move_home(folder)


def rebuild(change: Change, tasks: Iterable[str], about: str | None, drafts: Iterable[tuple[int, Draft]]) -> None:
    """Replace every array with a new one that holds only these episodes, under their old ids."""
    for array, field in all_arrays(change.base.signature).items():
        change.arrays.create(array, field)
    change.text(ABOUT, about)
    for task in tasks:
        change.task(task)
    for id_, draft in drafts:
        change.add(draft, id_)


def move_home(folder: Folder) -> None:
    """Give rebuilt arrays their usual paths again, for Zarr readers. Stamps keep old snapshots safe."""
    with transaction(folder) as arrays:
        for name in list(arrays.arrays):
            arrays.move_home(name)


def dead_rows(snapshot: Snapshot) -> int:
    """Return how many rows of the steps belong to no episode."""
    layout = next((layout for name, layout in snapshot.commit.arrays.items() if name.startswith("steps/")), None)
    if layout is None:
        return 0
    used = int(snapshot.records[:, [table.LENGTH, table.FINAL, table.LEAD]].sum())
    return layout.stop - layout.start - used
