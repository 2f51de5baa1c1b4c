"""Sequences: episodes cut into padded blocks, for recurrent models."""

from collections.abc import Iterable

import numpy as np

from episodestore.arguments import whole_number
from episodestore.errors import UsageError
from episodestore.sampling.choices import chosen_fields
from episodestore.sampling.index import Index
from episodestore.sampling.limits import steps_in_sample
from episodestore.sampling.plan import Anchors, Plan, Read, window
from episodestore.sampling.samples.base import StoreSamples
from episodestore.sampling.transforms import Transform
from episodestore.store.store import Store


class Sequences(StoreSamples):
    """Blocks of `length` steps, every `stride` steps from each episode's start, zero-padded at the end.

    "sample/mask", [B, length], is True for real steps, and "sample/terminated" and "sample/truncated" mark
    an episode's last. Observations come with "next/<field>", whose "mask/next/<field>" is also False where
    no final observation was stored. Fields in `initial`, such as memories, come once, from the first step.
    """

    def __init__(
        self,
        store: Store,
        length: int = 3,
        *,
        stride: int | None = None,
        fields: Iterable[str] | None = None,
        initial: Iterable[str] = (),
        transform: Transform | None = None,
    ) -> None:
        super().__init__(store, transform, {})
        self._length = steps_in_sample(length, "length")
        stride = whole_number(length if stride is None else stride, "stride", 1)
        self._initial = chosen_fields(self._signature, () if initial is None else initial, "initial")
        self._fields = list(dict.fromkeys(chosen_fields(self._signature, fields) + self._initial))
        if not self._fields:
            raise UsageError("fields is empty; name at least one, or leave it out for all")
        self._settings = {"length": self._length, "stride": stride, "fields": self._fields, "initial": self._initial}
        counts = -(-self._stop // stride)
        self._note(f"a block starts only every {stride} steps", self._stop, counts)
        self._set_index(Index(np.arange(len(store)), self._first, counts, stride))

    def _plan(self, at: Anchors) -> Plan:
        offsets = np.arange(self._length)
        rows, real, broken = window(at, offsets, False)
        following = window(at, offsets + 1, True)
        reads = {}
        for name in self._fields:
            field = self._signature[name]
            if field.per_episode or name in self._initial:
                reads[name] = Read(name, at["slot"] if field.per_episode else rows[:, 0])
                continue
            reads[name] = Read(name, rows, real, broken, zero=True, masked=False)
            if field.observation:
                reads[f"next/{name}"] = Read(name, *following, zero=True)
        last = (at["length"] - 1 - at["step"])[:, None] == offsets
        endings = {f"sample/{name}": last & at[name][:, None] for name in ("terminated", "truncated")}
        return Plan(reads, {"sample/mask": real} | endings)
