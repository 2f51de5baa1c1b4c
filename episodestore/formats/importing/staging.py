"""Keeping the rows of an episode that is too large for memory on disk, until they are committed."""

import contextlib
import pickle
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from episodestore.arrays.rows import StoredRows
from episodestore.io import files
from episodestore.storage.draft import Part


@contextlib.contextmanager
def staged(parts: Iterable[Part], store: Path) -> Iterator[Iterator[Part]]:
    """Draw all the parts now, and yield them as they are read back from a file on the store's disk.

    The file has no name, so a killed import leaves nothing. It is no crash log: the source has all of the episode,
    and `repair` would store a piece of it a second time.
    """
    with (
        files.explained(f"write to {store}", "the episodes before this one are stored"),
        tempfile.TemporaryFile(dir=store) as file,
    ):
        count = 0
        for array, rows in parts:
            pickle.dump((array, _picklable(rows)), file, pickle.HIGHEST_PROTOCOL)
            count += 1
        file.seek(0)
        yield (pickle.load(file) for _ in range(count))


def _picklable(rows: StoredRows) -> StoredRows:
    if isinstance(rows, np.ndarray):
        return rows
    return [bytes(chunk) if isinstance(chunk, memoryview) else chunk for chunk in rows]
