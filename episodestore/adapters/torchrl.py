"""A storage that TorchRL's replay buffers, samplers and trainers read a store through (extra: `torchrl`)."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from episodestore.adapters.tensors import Value, on_host
from episodestore.aliases import Array, PathLike
from episodestore.errors import NoSamplesError, UsageError
from episodestore.extras import require
from episodestore.sampling.samples.base import store_reader_of
from episodestore.sampling.samples.transitions import Transitions
from episodestore.store.store import Store

if TYPE_CHECKING:
    import tensordict
    import torch
    from torchrl import data  # type: ignore[import-untyped]
else:
    data = require("torchrl.data", "torchrl")
    tensordict = require("tensordict", "torchrl")
    torch = require("torch", "torchrl")

__all__ = ["TransitionStorage"]

Key = str | tuple[str, ...]

_TRAJECTORY = ("collector", "traj_ids")
#: These are left out, since TorchRL can join a batch to a collector's only if both have the same keys.
_BOOKKEEPING = ("discount", "sample/index", "sample/episode_id", "sample/step", "sample/length", "sample/task")
_BYTES_READ_AT_ONCE = 64 << 20
_STATE_FILE = "transitions.json"


class TransitionStorage(data.TensorStorage):  # type: ignore[misc]
    """For `storage=` in TorchRL's `ReplayBuffer` and its subclasses. It reads each batch from the disk.

    A batch is a `TensorDict` on the CPU, laid out as a collector's:

    | Key | Value |
    |---|---|
    | each field that `Transitions` reads | Under its stored name. A `/` nests: `obs/arm` is `("obs", "arm")`. |
    | `("next", <observation>)` | The next observation. |
    | `("next", "reward")` | Shaped `[B, 1]`, as are the next three. |
    | `("next", "terminated")` | The episode ended so. |
    | `("next", "truncated")` | It ended so, or its valid steps stop here with no termination. |
    | `("next", "done")` | Either. |
    | `("collector", "traj_ids")` | The number of the run of consecutive steps, which `SliceSampler` stays inside. |
    | `steps_to_next_obs` | With an `n_step` above 1. Give the loss the same `gamma` as `Transitions`. |

    Masks, goals and returns come under their usual names, and text as non-tensor data. For a sample's episode, step
    and task, use `storage.transitions[batch["index"]]`.

    It cannot be written to: to go on online, give its buffer to an `OfflineToOnlineReplayBuffer`. A checkpoint holds
    only a fingerprint, and loading one of other transitions is refused. `storage[:]` reads nothing until you take a key
    from it, so that samplers find episodes without the cameras; `storage[0:len(storage)]` is a whole `TensorDict`.

    Args:
        source: A store or a view; or `Transitions` of one, for their options. Their transform runs first, and must
            return a dict that still has "terminated" and "truncated".

    Attributes:
        transitions: What it reads. An index means the same in both.
    """

    supports_conditional_update = False

    def __init__(self, source: Store | Transitions) -> None:
        transitions = Transitions(source) if isinstance(source, Store) else source
        if not isinstance(transitions, Transitions) or not isinstance(transitions.store, Store):
            raise UsageError(f"give a store, as es.open(path) returns, or Transitions of one; got {source!r:.80}")
        if not len(transitions):
            raise NoSamplesError(transitions.explain())
        self.transitions = transitions
        reader = store_reader_of(transitions)
        counts = reader.index.counts
        self._last_of_run = counts.cumsum() - 1
        self._runs = torch.from_numpy(np.repeat(np.arange(len(counts)), counts))
        self._has_longer_steps = reader.settings["n_step"] != 1
        #: The whole columns that samplers ask for at every draw.
        self._columns: dict[Key, torch.Tensor] = {_TRAJECTORY: self._runs}
        super().__init__(tensordict.TensorDict({_TRAJECTORY: self._runs}, [len(transitions)]).share_memory_())

    def __repr__(self) -> str:
        return f"TransitionStorage({self.transitions!r})"

    def get(self, index: Value) -> Any:
        """Return the transitions at an int, a slice, a mask or indices of any shape."""
        if isinstance(index, tuple) and len(index) == 1:  # TorchRL's samplers give indices for each axis of a storage.
            (index,) = index
        if isinstance(index, slice) and index == slice(None):
            return _Columns(self)
        indices = np.arange(*index.indices(len(self))) if isinstance(index, slice) else np.asarray(on_host(index))
        if indices.dtype == bool and indices.shape == (len(self),):
            indices = np.flatnonzero(indices)
        batch = self._read(indices.reshape(-1))
        return batch.reshape(indices.shape) if indices.ndim else batch[0]

    def column(self, key: Key) -> Any:
        """Return one key of all the transitions. They are read a part at a time, so only the result takes memory."""
        if key in self._columns:
            return self._columns[key]
        step = max(1, _BYTES_READ_AT_ONCE // store_reader_of(self.transitions).bytes_per_sample)
        parts = [self.get(slice(first, first + step)).select(key) for first in range(0, len(self), step)]
        column: Value = torch.cat(parts)[key]  # type: ignore[index]
        if torch.is_tensor(column) and column.dtype == torch.bool and column.numel() == len(self):
            self._columns[key] = column
        return column

    def set(self, cursor: Value, data: Value, *, set_cursor: bool = True) -> NoReturn:
        """Refuse, since it only reads."""
        raise UsageError(
            "a TransitionStorage only reads; give its buffer to an OfflineToOnlineReplayBuffer, which keeps new steps "
            "beside it, or add episodes with es.Writer and make a new storage"
        )

    def state_dict(self) -> dict[str, str]:
        """Return a fingerprint of what the indices mean. The steps are on disk already."""
        return {"fingerprint": store_reader_of(self.transitions).fingerprint()}

    def load_state_dict(self, state_dict: Mapping[str, object]) -> None:
        """Check that the state is of these transitions, since the sampler's priorities and order go by index."""
        if state_dict.get("fingerprint") != self.state_dict()["fingerprint"]:
            raise UsageError(
                f"the saved buffer read other transitions than {self.transitions!r}; "
                "open the same version of the store, with the same filters and options"
            )

    def dumps(self, path: PathLike) -> None:
        """Write `state_dict` into a folder."""
        Path(path).mkdir(exist_ok=True)
        Path(path, _STATE_FILE).write_text(json.dumps(self.state_dict()))

    def loads(self, path: PathLike) -> None:
        """Check what `dumps` wrote, as `load_state_dict` does."""
        self.load_state_dict(json.loads(Path(path, _STATE_FILE).read_text()))

    def _empty(self) -> NoReturn:
        raise UsageError("a TransitionStorage only reads, so it cannot be emptied")

    def _read(self, indices: Array) -> "tensordict.TensorDict":
        batch = self.transitions[indices]
        if not isinstance(batch, dict) or not {"terminated", "truncated"} <= batch.keys():
            raise UsageError("for TorchRL, the transform must return a dict that has 'terminated' and 'truncated'")
        indices = indices.astype(np.int64) % len(self)
        runs = self._runs.numpy()[indices]
        terminated = on_host(batch.pop("terminated"))
        truncated = on_host(batch.pop("truncated")) | ((indices == self._last_of_run[runs]) & ~terminated)
        numbers = {"next/terminated": terminated, "next/truncated": truncated, "next/done": terminated | truncated}
        if "reward" in batch:
            numbers["next/reward"] = batch.pop("reward")
        steps = batch.pop("sample/n_step", None)
        if self._has_longer_steps:
            if steps is None:
                raise UsageError("with n_step, the transform must keep 'sample/n_step', which TorchRL discounts by")
            numbers["steps_to_next_obs"] = steps
        batch |= {key: values.reshape(-1, 1) for key, values in numbers.items()}
        batch["/".join(_TRAJECTORY)] = runs
        entries = {tuple(key.split("/")): _entry(values) for key, values in batch.items() if key not in _BOOKKEEPING}
        return tensordict.TensorDict(entries, [len(indices)], device="cpu")


class _Columns:
    """What `storage[:]` gives: all the transitions, of which only the keys that are asked for are read."""

    def __init__(self, storage: TransitionStorage) -> None:
        self._storage = storage

    def __len__(self) -> int:
        return len(self._storage)

    def __getitem__(self, key: Key) -> Any:
        return self._storage.column(key)

    def get(self, key: Key, default: Value = None) -> Any:
        try:
            return self[key]
        except KeyError:
            return default


def _entry(values: Value) -> Value:
    if isinstance(values, np.ndarray) and values.dtype.hasobject:
        return tensordict.NonTensorStack(*map(tensordict.NonTensorData, values.tolist()))
    return values
