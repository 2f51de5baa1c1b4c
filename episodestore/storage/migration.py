"""Moving a store from format 1 to format 2, which only adds the arrays of its history.

`Transaction` does that within the first commit. Here is what must be so before, and what is said after.
"""

import os
import warnings

from episodestore.errors import MigrationWarning, UsageError
from episodestore.io import locks
from episodestore.io.folder import Folder
from episodestore.storage.commit import FORMAT
from episodestore.storage.names import JOURNALS, SPOOLS


def check_no_old_writer(folder: Folder) -> None:
    """Raise if a recording or a buffer has steps that it could no longer commit.

    It can only be of the release that wrote the store: this one migrates before it opens a log.
    """
    for logs, holder in ((SPOOLS, "recording"), (JOURNALS, "replay buffer")):
        if _has_held_lock(folder.locate(logs)):
            raise UsageError(
                f"{folder.path} is open in a {holder} of episodestore 1.0.0, which could not go on once this write "
                f"has moved the store to format {FORMAT}; nothing was changed. Let it end and close, then write again"
            )


def _has_held_lock(path: str) -> bool:
    names = os.listdir(path) if os.path.isdir(path) else []
    for name in names:
        if name.endswith(".lock"):
            with locks.locked(os.path.join(path, name), wait=False) as taken:
                if not taken:
                    return True
    return False


def announce(folder: Folder) -> None:
    warnings.warn(
        f"Migrated {folder.path} from format 1 to format {FORMAT}, with no copy of its steps. It now keeps its "
        "history, and episodestore 1.0.0 no longer opens it",
        MigrationWarning,
        stacklevel=2,
    )
