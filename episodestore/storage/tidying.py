"""Around a commit: which shards it can do without, and bringing the folder in line with it."""

import contextlib

from episodestore.arrays import metadata
from episodestore.arrays.layout import Layout
from episodestore.io import files
from episodestore.io.folder import Folder
from episodestore.storage import paths
from episodestore.storage.commit import Commit, Tag
from episodestore.storage.commit_file import write_spare
from episodestore.storage.history import History
from episodestore.storage.names import COPY, KEPT


def only_for_tags(arrays: dict[str, Layout], tags: tuple[Tag, ...], history: History) -> dict[str, Layout]:
    """Return the arrays without the shards that neither the current version nor a tag needs."""
    needed: dict[int, list[range]] = {}
    for tag in tags:
        for layout in history.commit(history.tagged(tag)).arrays.values():
            needed.setdefault(layout.uid, []).append(layout.shards)
    return {
        name: layout.holding(needed.get(layout.uid, ())) if layout.held else layout
        for name, layout in arrays.items()
        if layout.uid in needed or not name.startswith(KEPT)
    }


def gives_up_shards(old: Commit, new: Commit) -> bool:
    return not _first_shards(old) <= _first_shards(new)


def _first_shards(commit: Commit) -> set[tuple[str, int]]:
    return {(layout.path, layout.shards.start) for layout in commit.parts()}


def tidy(folder: Folder, commit: Commit, *, sweep: bool, since: Commit | None = None) -> None:
    """Bring the rest of the folder in line with the current, durable commit. What fails now is done next time.

    Arrays that are as they were `since` an earlier commit are passed over, until a writer next opens the store.
    """
    before = since.arrays if since else {}
    with contextlib.suppress(OSError):
        for name, layout in commit.arrays.items():
            if layout is not before.get(name):
                metadata.update_shape(folder, layout)
        write_spare(folder, commit)
        if sweep:
            files.sync(folder.locate(COPY))  # An older spare would point at the files that are about to go.
    if sweep:
        with contextlib.suppress(OSError):
            paths.sweep(folder, commit)
