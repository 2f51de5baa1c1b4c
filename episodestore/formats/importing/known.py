"""The episodes that a store has already, by key, and when a key alone does not show that one is the same."""

import functools
import itertools
import os
import re
from pathlib import Path

from episodestore.formats.importing.jobs import Job
from episodestore.storage.names import CONTROL
from episodestore.store.store import Store


class Known:
    """`ids` has the keys that are stored, and with None those that wait for a commit."""

    def __init__(self) -> None:
        self.ids: dict[str, int | None] = {}
        self._origins: dict[str, Path | None] = {}  # The datasets of the keys that this run added.
        self._parts: dict[str, list[str]] = {}  # The keys that have optional parts, by what precedes those.
        self._listed: set[str] = set()  # The keys of this run's jobs, without their optional parts.
        self._made = 0  # When the store was made.
        self._changed: dict[Path, bool] = {}

    def learn(self, store: Store) -> None:
        """Take in the keys that the store has."""
        self._made = os.stat(Path(store.path, CONTROL, "zarr.json")).st_mtime_ns  # It is written once.
        for episode in store:
            key = episode.key
            if key is not None:
                self.ids[key] = episode.id
            if key and "+" in key:
                stem, _ = _split(key)
                self._parts.setdefault(stem, []).append(key)

    def add(self, key: str, origin: Path | None) -> None:
        """Record a key that this run adds, and its dataset if that is known."""
        self.ids.setdefault(key, None)
        self._origins[key] = origin

    def expect(self, job: Job) -> None:
        """Record that one of this run's sources has the job."""
        stem, _ = _split(job.key)
        self._listed.add(stem)

    def namesakes(self, key: str) -> list[int]:
        """Return the ids of the stored episodes that have this key's name, and that no source of this run has."""
        return self._unlisted.get(_name(key), [])

    @functools.cached_property
    def _unlisted(self) -> dict[str, list[int]]:
        """The ids of those episodes, by name. Every job is listed before the first is run."""
        by_name: dict[str, list[int]] = {}
        for key, id_ in self.ids.items():
            stem, _ = _split(_job_key(key))
            if id_ is not None and "@" in key and not self.is_new(key) and stem not in self._listed:
                by_name.setdefault(_name(key), []).append(id_)
        return by_name

    def is_new(self, key: str) -> bool:
        """Say whether this run added the key."""
        return key in self._origins

    def find(self, job: Job) -> str | None:
        """Return the key under which the store has the job's one episode, if it does."""
        if job.key in self.ids:
            return job.key
        stem, parts = _split(job.key)
        if stem in self.ids:
            return stem
        for key in self._parts.get(stem, ()):
            _, theirs = _split(key)
            if parts <= theirs or theirs <= parts:
                return key
        return None

    def is_in_doubt(self, key: str, dataset: Path) -> bool:
        """Say whether the dataset may hold other steps under this key, which digests only a sample of them.

        It may if the episode came from another dataset, or if a file has been written since the store was made.
        """
        if key in self._origins:
            return self._origins[key] != dataset
        if dataset not in self._changed:
            paths = itertools.chain([dataset], dataset.rglob("*"))
            stats = (path.stat() for path in paths if path.is_file())
            self._changed[dataset] = any(max(stat.st_mtime_ns, stat.st_ctime_ns) >= self._made for stat in stats)
        return self._changed[dataset]


def _job_key(key: str) -> str:
    """Return a key without the number of its episode within the job."""
    return re.sub(r"#\d+$", "", key)


def _name(key: str) -> str:
    """Return a key without its digest."""
    return re.sub(r"@[^@#]*(#\d+)?$", r"\1", key)


def _split(key: str) -> tuple[str, set[str]]:
    """Return a key without its optional parts, and those."""
    name, _, digest = key.rpartition("@")
    core, *parts = digest.split("+")
    return f"{name}@{core}", set(parts)
