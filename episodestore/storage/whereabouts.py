"""What has become of an array since a snapshot was taken: asked only when one of its files is not as expected."""

import dataclasses

from episodestore.arrays.layout import Layout
from episodestore.errors import CorruptStoreError, FormatError
from episodestore.io.folder import Folder
from episodestore.storage.commit import Commit
from episodestore.storage.commit_file import read_commit

_MOVED = "the store was moved or deleted after it was opened"


@dataclasses.dataclass(frozen=True)
class Whereabouts:
    """The `Fate` of the array that has this layout in this commit."""

    folder: Folder
    commit: Commit
    layout: Layout

    def _in(self, current: Commit) -> Layout | None:
        return next((layout for layout in current.arrays.values() if layout.uid == self.layout.uid), None)

    def path_now(self) -> str | None:
        try:
            layout = self._in(read_commit(self.folder))
        except (FormatError, CorruptStoreError):
            return None
        return layout.path if layout else None

    def why_gone(self, shard: int) -> str | None:
        try:
            current = read_commit(self.folder)
        except FormatError:
            return f"{_MOVED}; put it back, or open it where it is now"
        except CorruptStoreError:
            return None
        layout = self._in(current)
        if layout and (shard >= layout.shards.start or any(first <= shard < stop for first, stop in layout.held)):
            return None
        if current.sequence <= self.commit.sequence or current.next_id < self.commit.next_id:
            return f"{_MOVED}, and another has taken its place; put it back, or open the new one"
        return (
            f"the rows of {self.layout.path} in this snapshot have since been compacted or evicted; call "
            f"store.refresh(), or es.open with version={self.commit.version} if that was kept, "
            "and build the samples again"
        )
