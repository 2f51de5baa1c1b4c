"""The arrays in which the stock buffer keeps its transitions, read from ours."""

from typing import NamedTuple

import numpy as np

from episodestore.aliases import Array
from episodestore.replay.handle import BufferHandle
from episodestore.replay.reader import BufferReader
from episodestore.sampling.live import Request
from episodestore.sampling.transition_spec import TransitionSpec

#: The key of a transition that each array holds, or the start of those keys.
ARRAYS = {
    "observations": "",
    "next_observations": "next/",
    "actions": "action",
    "rewards": "reward",
    "dones": "terminated",
    "timeouts": "truncated",
}


class Observation(NamedTuple):
    #: Its key in a Dict space, or None if it is the whole observation.
    key: str | None
    field: str
    #: As the stock buffer gives it.
    shape: tuple[int, ...]


def stock_array(
    handle: BufferHandle, name: str, observations: list[Observation], action_size: int
) -> Array | dict[str, Array]:
    """Return a read-only array shaped [steps, 1, ...], or for a Dict space's observations, a dict of them."""
    spec = TransitionSpec(handle.live.signature)
    reader = BufferReader(handle, Request(spec, spec.anchor_rule(), [], {}))
    indices = np.arange(reader.size)

    def read(key: str, shape: tuple[int, ...] = ()) -> Array:
        return reader.read_key(indices, key)[key].reshape(len(indices), 1, *shape)

    key = ARRAYS[name]
    if name.endswith("observations"):
        arrays = {one.key: _frozen(read(key + one.field, one.shape)) for one in observations}
        return arrays[None] if None in arrays else {str(name): array for name, array in arrays.items()}
    if name == "actions":
        actions = read(key, (action_size,))
        return _frozen(actions.astype(np.float32) if actions.dtype == np.float64 else actions)
    values = read(key) | read("truncated") if name == "dones" else read(key)
    return _frozen(values.astype(np.float32))


def _frozen(array: Array) -> Array:
    """A write to the copy would change nothing in the buffer, so it must fail."""
    array.flags.writeable = False
    return array
