"""Which data a sampler's state was saved on, and how to open that again."""

import contextlib
import hashlib
from collections.abc import Sequence
from typing import TypedDict

import numpy as np

from episodestore.errors import EpisodeStoreError
from episodestore.fields.field import is_lossy
from episodestore.storage import table
from episodestore.storage.history import History
from episodestore.storage.segment_selection import SegmentSelection
from episodestore.storage.selection import Selection
from episodestore.storage.snapshot import Snapshot
from episodestore.wording import counted

#: What says which episodes these are, wherever their rows lie.
IDENTIFYING_COLUMNS = [table.ID, table.LENGTH, table.FINAL, table.ENDING, table.TASK, table.DIGEST]


class Provenance(TypedDict):
    """One store's part of a saved state. It is made without reading a file, as the store may have been compacted."""

    path: str
    version: int
    #: A hash of all the version's episodes, which tells it from the same number in another store.
    store: str
    #: A hash of the view's episodes or segments, and what it is in words, which is "" for the whole version.
    view: str
    view_is: str
    #: The codecs that change values. A copy that was encoded anew has its source's digests, so only these tell.
    lossy: dict[str, str]


def provenance_of(episodes: Selection) -> Provenance:
    snapshot = episodes.snapshot
    return Provenance(
        path=snapshot.folder.path,
        version=snapshot.commit.version,
        store=_hash_of(Selection(snapshot)),
        view=_hash_of(episodes),
        view_is=_view_in_words(episodes),
        lossy={name: f"{field.codec}:{field.quality}" for name, field in episodes.signature.items() if is_lossy(field)},
    )


def _hash_of(episodes: Selection) -> str:
    content = np.column_stack([episodes.records[:, IDENTIFYING_COLUMNS], episodes.first_steps])
    return hashlib.blake2b(content.tobytes(), digest_size=8).hexdigest()


def _view_in_words(episodes: Selection) -> str:
    if isinstance(episodes, SegmentSelection):
        return counted(len(episodes), f"{episodes.name!r} segment")
    return "" if len(episodes) == len(episodes.snapshot.records) else counted(len(episodes), "episode")


def how_to_open(saved: Sequence[Provenance], given: Sequence[Selection]) -> str:
    """Return the calls that give the stores of a state, a line for each. `given` are those of the refusing sampler."""
    lines = [_call_for(one, given) for one in saved]
    if len(lines) > 1:
        lines = [f"source {number}: {line}" for number, line in enumerate(lines)]
    return "".join(f"\n  {line}" for line in lines)


def _call_for(saved: Provenance, given: Sequence[Selection]) -> str:
    """Look for the version in the stores at hand, the saved path first: a folder may have been moved or copied."""
    folders = {one.snapshot.folder.path: one.snapshot.folder for one in given if not _is_lookalike(one, saved)}
    for path in sorted(folders, key=lambda path: path != saved["path"]):
        with contextlib.suppress(EpisodeStoreError, OSError):
            history = History(Snapshot.latest(folders[path]))
            found = provenance_of(history.selection(saved["version"]))
            if found["store"] == saved["store"] and found["lossy"] == saved["lossy"]:
                return _call(saved, path, _tag_of(saved, history))
    call = _call(saved, saved["path"], tag=None)
    if saved["path"] in folders:
        return f"{call}, but that store no longer has this version: open a copy that does. A tag keeps a version"
    return call


def _is_lookalike(episodes: Selection, saved: Provenance) -> bool:
    """Say whether these seem to be the saved ones in another folder. They were refused, so their labels may differ."""
    snapshot = episodes.snapshot
    is_elsewhere = snapshot.folder.path != saved["path"]
    return is_elsewhere and snapshot.commit.version == saved["version"] and _hash_of(episodes) == saved["view"]


def _tag_of(saved: Provenance, history: History) -> str | None:
    """Return the name of a tag that gives the very view, if the state is of one."""
    for name, tag in history.tags.items():
        if saved["view_is"] and tag.version == saved["version"] and _hash_of(history.selection(name)) == saved["view"]:
            return name
    return None


def _call(saved: Provenance, path: str, tag: str | None) -> str:
    call = f"es.open({path!r}, version={tag or saved['version']!r})"
    return f"{call}, and then the same view of {saved['view_is']}" if saved["view_is"] and not tag else call
