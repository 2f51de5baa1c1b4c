"""A version, as `history` lists it."""

import dataclasses
import datetime

from episodestore.storage.history import History
from episodestore.storage.versions import Entry


@dataclasses.dataclass(frozen=True)
class Version:
    """One state that a store has had.

    Attributes:
        version: Its number, which `open(path, version=)` takes.
        time: When it was made, in UTC. None for a store of format 1 in a bucket.
        summary: What made it, such as "delete episodes 3-5".
        tags: Its names.
        is_edit: Whether `undo` takes it, as opposed to recording.
    """

    version: int
    time: datetime.datetime | None
    summary: str
    tags: list[str]
    is_edit: bool


def version_of(history: History, entry: Entry) -> Version:
    return Version(
        version=entry.version,
        time=datetime.datetime.fromtimestamp(entry.time, datetime.UTC) if entry.time else None,
        summary=entry.summary,
        tags=[name for name, tag in history.tags.items() if tag.version == entry.version],
        is_edit=bool(entry.edit),
    )
