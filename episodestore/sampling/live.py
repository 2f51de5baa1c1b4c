"""What samples need of a replay buffer, which lies in a layer above this one."""

import abc
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from episodestore.aliases import Array
from episodestore.errors import UsageError
from episodestore.sampling.anchor_rule import AnchorRule
from episodestore.sampling.entries import Entries
from episodestore.sampling.plan import Batch, Finish
from episodestore.sampling.spec import SampleSpec
from episodestore.sampling.weights import Draw, Weights
from episodestore.storage.selection import Selection
from episodestore.store.store import Store

#: The samples of one batch, chosen, and read as far as only the buffer's process can. It pickles.
Drawn = Any


class LiveReader(abc.ABC):
    """A `SampleReader` whose indices shift as a buffer changes. So a sampler has it `draw`, and then `finish`.

    A copy in another process can only `finish`.
    """

    is_batchwise = True
    is_weighted = False
    takes_luck: bool
    entries: Entries
    bytes_per_sample: int
    cost: int

    @property
    @abc.abstractmethod
    def size(self) -> int: ...

    @property
    @abc.abstractmethod
    def tasks(self) -> list[str]: ...

    @property
    def selections(self) -> list[Selection]:
        return []

    @abc.abstractmethod
    def draw(self, count: int, rng: np.random.Generator, weights: Weights, *, to_send: bool = False) -> Drawn:
        """Choose samples among those that are there now. If they are `to_send` to a worker, leave it the most work."""

    @abc.abstractmethod
    def finish(self, drawn: Drawn) -> Batch:
        """Return their batch. It raises `StaleSnapshotError` if one that was sent has since been evicted."""

    @abc.abstractmethod
    def example(self) -> Batch:
        """Return a batch of one blank sample, which needs no step to be there."""

    @abc.abstractmethod
    def read(self, indices: Array, luck: Array | None = None) -> Batch: ...

    @abc.abstractmethod
    def fingerprint(self) -> str: ...

    @abc.abstractmethod
    def explain(self) -> str: ...

    def start(self, indices: Array, luck: Array | None = None) -> Finish:
        batch = self.read(indices, luck)
        return lambda: batch

    def read_key(self, indices: Array, key: str) -> Batch:
        return self.read(indices)

    def prefetch(self, indices: Array, luck: Array | None = None) -> None:
        """Do nothing: by the time that they are read, these indices would be of other samples."""
        return

    def drawing(self, weights: Weights) -> Draw:
        raise UsageError("a replay buffer's samples have no fixed indices to draw; use a Sampler")


class Request(NamedTuple):
    """Which samples a reader is to give."""

    spec: SampleSpec
    rule: AnchorRule
    #: The keys that hold the task as text.
    text_keys: list[str]
    #: What a saved sampler state knows them by.
    description: Mapping[str, object]


class Buffer(abc.ABC):
    """What every sample class takes in place of a store."""

    @abc.abstractmethod
    def _as_store(self) -> Store:
        """Return its folder as last read, which tells the fields and the rate."""

    @abc.abstractmethod
    def _reader_for(self, request: Request) -> LiveReader: ...


def store_of(buffer: Buffer) -> Store:
    return buffer._as_store()  # noqa: SLF001 (it unwraps this module's facade)


def reader_for(buffer: Buffer, request: Request) -> LiveReader:
    return buffer._reader_for(request)  # noqa: SLF001 (it unwraps this module's facade)


def only_for_stores(what: str) -> UsageError:
    return UsageError(f"{what} needs a store, and got a replay buffer; es.open(buffer.path) has its ended episodes")
