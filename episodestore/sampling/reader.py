"""What lies behind every public sample set, and all that a sampler or an adapter needs of one."""

from typing import Protocol

from episodestore.aliases import Array
from episodestore.sampling.entries import Entries
from episodestore.sampling.plan import Batch, Finish
from episodestore.sampling.weights import Draw, Weights
from episodestore.storage.selection import Selection


class SampleReader(Protocol):
    """Reads the samples from 0 to `size`, as they are before the transform.

    Indices are a flat int64 array. They are not checked, and the batch may keep the array. `luck` is 64 random
    bits for each sample, which only a reader that `takes_luck` needs. Without it, an index always gives the same.
    """

    #: Whether it must be given one batch at a time, because it runs a caller's function.
    is_batchwise: bool
    #: Whether it has shares of its own, which only random draws can give.
    is_weighted: bool
    takes_luck: bool

    @property
    def size(self) -> int:
        """The number of samples."""

    @property
    def tasks(self) -> list[str]:
        """The tasks that `sample/task` points into."""

    @property
    def selections(self) -> list[Selection]:
        """The episodes of each store that it reads."""

    @property
    def entries(self) -> Entries:
        """What is known of the keys of a batch."""

    @property
    def bytes_per_sample(self) -> int:
        """About how much memory it takes to read one sample."""

    @property
    def cost(self) -> int:
        """About how much work it is to read one sample, in bytes copied. Decoding counts as more."""

    def read(self, indices: Array, luck: Array | None = None) -> Batch:
        """Return the batch of these samples."""

    def start(self, indices: Array, luck: Array | None = None) -> Finish:
        """Begin to `read`. Other threads may work on the batch until the result is called."""

    def read_key(self, indices: Array, key: str) -> Batch:
        """Like `read`, but it may leave out all except this key and its masks."""

    def prefetch(self, indices: Array, luck: Array | None = None) -> None:
        """Start fetching the bytes of these samples, from the disk or the network."""

    def drawing(self, weights: Weights) -> Draw:
        """Return the function that draws indices by a Sampler's `weights`."""

    def fingerprint(self) -> str:
        """Return a hash of what the indices mean, which compaction and copying leave as it is.

        Saved sampler states hold it, so it must stay the same in every release.
        """

    def explain(self) -> str:
        """Say how many steps are valid, and why the others are not."""
