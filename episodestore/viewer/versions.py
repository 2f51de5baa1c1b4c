"""The history panel: the store's versions, and its tags."""

import itertools

from episodestore.aliases import Json
from episodestore.inspect.versions import log_rows, tag_rows
from episodestore.storage.history import History


def versions(history: History, most: int) -> dict[str, Json]:
    """Return the newest versions, whether there are `more`, and each tag with the line of Python that opens it."""
    rows = [vars(row) for row in itertools.islice(log_rows(history), most + 1)]
    path = history.head.folder.path
    tags = [vars(row) | {"python": f"es.open({path!r}, version={row.name!r})"} for row in tag_rows(history)]
    return {"versions": rows[:most], "more": len(rows) > most, "tags": tags}
