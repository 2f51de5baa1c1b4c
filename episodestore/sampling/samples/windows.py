"""Windows: for each field, the steps at fixed offsets from an anchor."""

import itertools
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from episodestore.aliases import Array
from episodestore.arguments import integers, whole_number
from episodestore.errors import UsageError
from episodestore.fields.field import describe
from episodestore.fields.signature import flatten, lookup
from episodestore.sampling.choices import PADS
from episodestore.sampling.index import Index
from episodestore.sampling.limits import MOST_STEPS
from episodestore.sampling.plan import Anchors, Plan, Read, window
from episodestore.sampling.samples.base import StoreSamples
from episodestore.sampling.transforms import Transform
from episodestore.store.store import Store
from episodestore.wording import listing


class Windows(StoreSamples):
    """`offsets` maps a field to steps relative to the anchor: a sequence gives [B, len, ...], an int [B, ...].

    `{"goal": (field, offsets)}` reads under another name. Every entry but a plain 0 has "mask/<entry>",
    True for real data. Outside the episode, `pad` repeats the "edge", gives "zero", or makes the anchor
    invalid ("drop"); it may be a dict by entry. A final observation is real data. `skip_first`, `skip_last`
    and `anchors`, the name of a bool field, remove anchors but not readable steps.
    """

    def __init__(
        self,
        store: Store,
        offsets: Mapping[str, Any],
        *,
        pad: str | Mapping[str, str] = "edge",
        skip_first: int = 0,
        skip_last: int = 0,
        anchors: str | None = None,
        transform: Transform | None = None,
    ) -> None:
        super().__init__(store, transform, {})
        if not isinstance(offsets, Mapping) or not offsets:
            raise UsageError(f"offsets must be a dict such as {{'action': range(16)}}, got {offsets!r:.60}")
        self._offsets = {key: self._entry(key, entry) for key, entry in flatten(offsets).items()}
        self._pads = _pads(pad, list(self._offsets))
        skip_first, skip_last = whole_number(skip_first, "skip_first"), whole_number(skip_last, "skip_last")
        self._settings = {
            "offsets": {key: (name, steps.tolist()) for key, (name, steps) in self._offsets.items()},
            "pad": self._pads,
            "skip_first": skip_first,
            "skip_last": skip_last,
            "anchors": anchors,
        }
        length, final = store.episodes["length"], store.episodes["has_final"]
        self._narrow(f"skip_first={skip_first}", first=skip_first)
        self._narrow(f"skip_last={skip_last}", stop=length - skip_last)
        for key, (name, steps) in self._offsets.items():
            if self._pads[key] == "drop":
                stop = length + (final if self._signature[name].observation else 0) - steps.max()
                self._narrow(f"{key!r} would need padding, and pad is 'drop'", -steps.min(), stop)
        self._set_index(None if anchors is None else self._marked(anchors))

    def _entry(self, key: str, entry: Any) -> tuple[str, Array]:
        renamed = isinstance(entry, tuple | list) and len(entry) == 2 and isinstance(entry[0], str)
        name, offsets = entry if renamed else (key, entry)
        field = lookup(self._signature, name)
        steps = _steps(key, offsets)
        if key.startswith(("mask/", "sample/")):
            raise UsageError(f"{key!r}: batches use the names that start with mask/ and sample/; rename the entry")
        if steps.ndim > 1 or not steps.size or max(int(steps.max()), -int(steps.min())) >> 53:
            raise UsageError(f"the offsets of {key!r} must be a number or a flat sequence of some, got {offsets!r:.60}")
        if field.per_episode and (steps.ndim or steps):
            raise UsageError(f"{name!r} has one value an episode, so its offset can only be a plain 0")
        return name, steps

    def _spacing(self, key: str) -> float:
        _, steps = self._offsets[key]
        return float(np.ptp(steps)) / max(1, steps.size - 1)

    def _marked(self, name: str) -> Index:
        """Return the runs of remaining anchors at which a bool field is True."""
        field = lookup(self._signature, name)
        if field.dtype != bool or field.shape not in ((), (1,)) or field.per_episode or field.ragged:
            raise UsageError(f"anchors must name a field with one bool a step, but {name!r} is {describe(field)}")
        reader, starts = self.store._snapshot.field(name), self.store.episodes["start"]
        before = np.maximum(self._stop - self._first, 0)
        runs = [np.empty((3, 0), np.int64)]
        for episode in np.flatnonzero(before).tolist():
            first, row = int(self._first[episode]), int(starts[episode])
            marks = reader.read(row + first, row + int(self._stop[episode])).reshape(-1)
            begins, ends = np.flatnonzero(np.diff(marks, prepend=False, append=False)).reshape(-1, 2).T
            runs.append(np.stack([np.full(len(begins), episode), first + begins, ends - begins]))
        episodes, firsts, counts = np.concatenate(runs, axis=1)
        after = np.bincount(episodes, counts, len(before)).astype(np.int64)
        self._note(f"the anchors field {name!r} is False", before, after)
        return Index(episodes, firsts, counts)

    def _plan(self, at: Anchors) -> Plan:
        reads, windows = {}, {}
        for key, (name, steps) in self._offsets.items():
            field = self._signature[name]
            if not steps.ndim and not steps:
                reads[key] = Read(name, at["slot"] if field.per_episode else at["start"] + at["step"])
                continue
            kind = (steps.ndim, steps.tobytes(), field.observation)
            if kind not in windows:
                windows[kind] = window(at, steps, bool(field.observation))
            reads[key] = Read(name, *windows[kind], zero=self._pads[key] == "zero")
        return Plan(reads, {})


def _steps(key: str, offsets: Any) -> Array:
    """Return the offsets as a new array, without spelling out a range that is too long."""
    if isinstance(offsets, Iterable) and not isinstance(offsets, str) and not hasattr(offsets, "__array__"):
        offsets = list(itertools.islice(offsets, MOST_STEPS + 1))
    steps = integers(offsets, f"the offsets of {key!r}")
    if steps.size > MOST_STEPS:
        raise UsageError(f"the window of {key!r} may have at most {MOST_STEPS:,} offsets, and has more; shorten it")
    return steps.copy()


def _pads(pad: str | Mapping[str, str], keys: list[str]) -> dict[str, str]:
    given = flatten(pad) if isinstance(pad, Mapping) else dict.fromkeys(keys, pad)
    if unknown := [key for key in given if key not in keys]:
        raise UsageError(f"pad names {listing(unknown)}, but the entries are {listing(keys)}")
    if wrong := [mode for mode in given.values() if mode not in PADS]:
        raise UsageError(f"pad must be one of {listing(PADS)}, got {wrong[0]!r}")
    return {key: given.get(key, "edge") for key in keys}
