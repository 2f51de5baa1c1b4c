"""Which reader an array gets: by its codec, and by whether its shards can be mapped."""

from episodestore.arrays.encoded import EncodedReader
from episodestore.arrays.layout import Layout
from episodestore.arrays.ranged import RangedEncoded, RangedRaw
from episodestore.arrays.raw import LARGE_ROW, RawReader
from episodestore.arrays.reader import Reader
from episodestore.io.folder import Folder
from episodestore.io.remote.folder import RemoteFolder


def reader_for(folder: Folder, layout: Layout, *, whole: bool) -> type[Reader]:
    """Return the class that reads this array from this folder. With `whole`, a bucket's is always cached."""
    if isinstance(folder, RemoteFolder) and not _fits_cache(folder, layout) and not whole:
        return RangedRaw if layout.raw else RangedEncoded
    return RawReader if layout.raw else EncodedReader


def _fits_cache(folder: RemoteFolder, layout: Layout) -> bool:
    """Say whether an array in a bucket goes into the cache: small rows do, if there is room."""
    stored_row = _stored_row_bytes(layout)
    size = (layout.stop - layout.start) * stored_row + len(layout.shards) * layout.body
    if max(stored_row, layout.row_bytes) < LARGE_ROW and folder.admit(layout.uid, size):
        return True
    return not layout.shards


def _stored_row_bytes(layout: Layout) -> int:
    if layout.raw or not layout.shards:
        return layout.row_bytes
    # Encoded rows have no fixed size, so the last shard's stand for all.
    return max(0, layout.end - layout.body) // layout.rows_in(layout.shards[-1])
