"""How much of a store's history `publish` shares. A field that was dropped, or its old values, must not leak."""

import dataclasses

from episodestore.storage.commit import Commit
from episodestore.storage.history import History
from episodestore.storage.names import KEPT, VERSIONS, payload_arrays
from episodestore.storage.snapshot import Snapshot
from episodestore.storage.versions import Schema


def shared_commit(source: Snapshot) -> Commit:
    """Return the commit with its tags, and with the recent versions that need no field that only they have."""
    commit = source.commit
    if not any(name.startswith(KEPT) for name in commit.arrays):
        return commit
    history = History(source)
    schemas = [Schema.of(commit), *(history.schema(history.tagged(tag)) for tag in history.tags.values())]
    needed = {uid for schema in schemas for uid in schema.uids.values()}
    count = 0
    for entry in reversed(history):
        schema = history.schema(entry)
        fields = {schema.uids[array] for array in payload_arrays(schema.signature)}
        if entry.version not in history.recent or not fields <= needed:
            break
        needed.update(schema.uids.values())
        count += 1
    arrays = {
        name: layout for name, layout in commit.arrays.items() if not name.startswith(KEPT) or layout.uid in needed
    }
    arrays[VERSIONS] = dataclasses.replace(arrays[VERSIONS], start=arrays[VERSIONS].stop - count)
    return dataclasses.replace(commit, arrays=arrays, tags=tuple(history.tags.values()))
