"""The buffer that a model holds: Stable-Baselines3's calls and arrays, on a live buffer."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from episodestore.adapters.sb3 import callers
from episodestore.adapters.sb3.adding import Adding
from episodestore.adapters.sb3.arrays import ARRAYS, Observation, stock_array
from episodestore.adapters.sb3.checkpoints import Checkpoint
from episodestore.adapters.sb3.model_run import ModelRun
from episodestore.adapters.tensors import Value
from episodestore.aliases import Array, PathLike
from episodestore.arguments import whole_number
from episodestore.errors import SignatureError, UsageError
from episodestore.extras import require
from episodestore.fields.signature import resolve
from episodestore.io.folder import Folder
from episodestore.sampling.goals import Goals
from episodestore.sampling.index import Located
from episodestore.sampling.limits import check_batch
from episodestore.sampling.plan import Batch, RowSource
from episodestore.sampling.transition_spec import TransitionSpec

if TYPE_CHECKING:
    import torch
    from gymnasium import Space
    from stable_baselines3.common import buffers, type_aliases
    from stable_baselines3.common.vec_env import VecNormalize
else:
    buffers = require("stable_baselines3.common.buffers", "sb3")
    type_aliases = require("stable_baselines3.common.type_aliases", "sb3")
    torch = require("torch", "sb3")

# Only now, so that a missing extra is named as 'sb3'.
from episodestore.adapters.gymnasium.spaces import signature_of_spaces


class _NormalizedRewards:
    """Gives rewards as VecNormalize has them: it clips each one, so that must come before they are summed."""

    def __init__(self, rows: RowSource, env: "VecNormalize") -> None:
        self.signature = rows.signature
        self.row_mask = rows.row_mask
        self._rows = rows
        self._env = env

    def gather(self, name: str, rows: Array) -> Array:
        return self._env.normalize_reward(self._rows.gather(name, rows))


class ReplayBuffer(buffers.ReplayBuffer):
    """For `replay_buffer_class=`, with `replay_buffer_kwargs={"path": ...}`.

    It stands for the Dict and n-step buffers too. Samples have the stock ones' values, shapes and dtypes, with Box,
    Discrete and Dict observations, several envs, timeouts and `VecNormalize`. What differs:

    - Each observation is kept once, with each final one, so `optimize_memory_usage` changes nothing.
    - When full it drops whole episodes, so `size()` can be a little below `buffer_size`.
    - With one env, `.observations` and the other arrays are read-only copies of the steps held, oldest first. With
      several they are absent: read `es.open(path)`.

    **Runs.** A new model starts empty, in a run of its own, and leaves what is at `path` alone. Each run keeps its
    space until you delete its episodes or the folder.

    **Checkpoints.** Saving to `buffer.pkl` cuts the open episodes, and makes the store `buffer.pkl.zarr`, with hard
    links where the file system has them. Move, copy and delete the two together. A pickle that the model does not save
    to a file, or a `copy.deepcopy`, holds the steps itself. Loading gives exactly the saved steps, and never changes
    the checkpoint or a later run:

    | The model's `path` | The loaded buffer writes to |
    |---|---|
    | is missing or empty | `path`, as a linked copy of the checkpoint |
    | holds the run as it was saved, and no other model has it open | `path` |
    | holds anything else | a linked copy beside it: `dqn-2.zarr`, then `dqn-3.zarr` |

    Args:
        path: The store's folder.
        resume: Go on from the run that began last. If no model has marked a run there, as in a folder of demos or one
            of version 1.0.0, draw the whole folder as `es.ReplayBuffer` does.
        adopt: With `resume`, make the episodes that no buffer has marked part of the run, so that they are evicted too.
        n_steps: In place of the model's `n_steps=`. It works with any observation.
        gamma: By default the model's.
        codecs: By field, such as `{"obs": "lz4"}`.
    """

    _goals: Goals | None = None

    def __init__(
        self,
        buffer_size: int,
        observation_space: "Space[Any]",
        action_space: "Space[Any]",
        device: "torch.device | str" = "auto",
        n_envs: int = 1,
        optimize_memory_usage: bool = False,
        handle_timeout_termination: bool = True,
        *,
        path: PathLike | None = None,
        resume: bool = False,
        adopt: bool = False,
        n_steps: int = 1,
        gamma: float | None = None,
        codecs: Mapping[str, str] | None = None,
    ) -> None:
        if path is None:
            raise UsageError('this buffer needs a folder: pass replay_buffer_kwargs={"path": "replay.zarr"}')
        if not isinstance(adopt, bool):
            raise UsageError(f"adopt is True or False, got {adopt!r:.60}")
        if adopt and not resume:
            raise UsageError('"adopt" is for a buffer that goes on from its folder: pass "resume": True as well')
        if gamma is None:
            gamma = callers.model_gamma()
        # The stock ReplayBuffer's own constructor would allocate the ring.
        ring_size = max(buffer_size // n_envs, 1)
        buffers.BaseBuffer.__init__(self, ring_size, observation_space, action_space, device, n_envs)
        self.optimize_memory_usage = optimize_memory_usage
        self.handle_timeout_termination = handle_timeout_termination
        if optimize_memory_usage:  # Then `learn` marks the break in an episode here, which `add` finds by itself.
            self.dones = {}  # type: ignore[assignment]
        self.n_steps = n_steps
        self.gamma = 0.99 if gamma is None else gamma
        self._codecs = codecs
        fields = resolve(signature_of_spaces(observation_space, action_space, codecs))
        self._observations: list[Observation]
        if isinstance(self.obs_shape, dict):
            self._observations = [Observation(key, f"obs/{key}", shape) for key, shape in self.obs_shape.items()]
        else:
            self._observations = [Observation(None, "obs", self.obs_shape)]
        self._shapes = {name: (n_envs, *field.shape) for name, field in fields.items()}
        self._adding = Adding(n_envs)
        spec = TransitionSpec(fields, n_step=n_steps, gamma=self.gamma, goals=self._goals)
        capacity = whole_number(max(buffer_size, n_envs), "buffer_size", 1)
        self._run = ModelRun(Folder(path).path, spec, capacity, adopt=adopt)
        if resume:
            self._run.resume_latest()
            self._count_resumed_steps()

    @property
    def path(self) -> str:
        """The folder that it writes to."""
        return self._run.path

    def __getattr__(self, name: str) -> Any:
        """Give one of the stock buffer's arrays."""
        if name not in ARRAYS:
            raise AttributeError(f"{type(self).__name__} has no attribute {name!r}")
        if self.n_envs > 1:
            raise AttributeError(f"the steps of several envs make no array {name!r}; read es.open({self.path!r})")
        return stock_array(self._run.opened(), name, self._observations, self.action_dim)

    def __reduce__(self) -> tuple[Any, ...]:
        checkpoint = self._run.save(callers.pickle_being_saved())
        make = functools.partial(
            type(self),
            self._run.capacity,
            self.observation_space,
            self.action_space,
            "cpu",
            self.n_envs,
            self.optimize_memory_usage,
            self.handle_timeout_termination,
            path=checkpoint.home,
            **self._options(),
        )
        return make, (), dataclasses.asdict(checkpoint)

    def _options(self) -> dict[str, Any]:
        """Return the keyword arguments that make this buffer again, but for its path."""
        return {"n_steps": self.n_steps, "gamma": self.gamma, "codecs": self._codecs}

    def __setstate__(self, state: dict[str, Any] | str) -> None:
        """Take a checkpoint's steps, or, from a pickle of version 1.0.0, those at the path."""
        replaced = callers.replaced_buffer()
        replaced_run = None
        if isinstance(replaced, ReplayBuffer):
            replaced_run = replaced._run  # noqa: SLF001 (it is of this class)
        if isinstance(state, str):
            self._run.adopt = replaced_run is not None and replaced_run.adopt
            self._run.resume_whole_folder()
        else:
            self._run.load(Checkpoint(**state), callers.pickle_being_loaded(), replaced_run)
        self._count_resumed_steps()

    def size(self) -> int:
        """Return how many steps it holds for each env."""
        return self._run.opened().live.num_steps // self.n_envs

    def reset(self) -> None:
        """Empty the buffer. It deletes a run that it began; one that it went on from stays in the folder."""
        self._run.reset()
        super().reset()

    def close(self) -> None:
        """Store the open episodes now, rather than when the program exits."""
        self._run.close()

    def add(
        self, obs: Value, next_obs: Value, action: Array, reward: Array, done: Array, infos: list[dict[str, Any]]
    ) -> None:
        """Check and copy one step of each env."""
        handle = self._run.opened()
        shapes = self._shapes
        before = {}
        after = {}
        try:
            for key, name, _ in self._observations:
                before[name] = np.asarray(obs if key is None else obs[key]).reshape(shapes[name])
                after[name] = np.asarray(next_obs if key is None else next_obs[key]).reshape(shapes[name])
            actions = np.asarray(action).reshape(shapes["action"])
            rewards = np.asarray(reward).reshape(self.n_envs)
        except ValueError as error:
            raise SignatureError(
                f"this buffer takes steps of {self.n_envs} env(s), shaped {shapes}: {error}; for another number of "
                'envs, leave out load_replay_buffer, and pass "resume": True in replay_buffer_kwargs'
            ) from None
        ends = np.asarray(done).reshape(self.n_envs).nonzero()[0].tolist()
        timed_out = {env: self.handle_timeout_termination and infos[env].get("TimeLimit.truncated") for env in ends}
        with handle.lock:
            self._adding.add(handle, before, after, {"action": actions, "reward": rewards}, timed_out)
        self.pos = (self.pos + 1) % self.buffer_size
        self.full = self.full or self.pos == 0

    def sample(self, batch_size: int, env: "VecNormalize | None" = None) -> Any:
        """With one env, and until the buffer is full, a seed gives the very batches that the stock buffer draws."""
        batch = self._draw(batch_size, env)
        actions = batch["action"].reshape(batch_size, self.action_dim)
        values = {
            "observations": self._observed(batch, "", env),
            "actions": self._tensor(actions.astype(np.float32) if actions.dtype == np.float64 else actions),
            "next_observations": self._observed(batch, "next/", env),
            "dones": self._tensor(batch["terminated"].astype(np.float32)[:, None]),
            "rewards": self._tensor(batch["reward"][:, None]),
        }
        if self.n_steps > 1:
            values["discounts"] = self._tensor(self.gamma ** batch["sample/n_step"].astype(np.float32)[:, None])
        if isinstance(self.obs_shape, dict):
            return type_aliases.DictReplayBufferSamples(**values)
        return type_aliases.ReplayBufferSamples(**values)

    def _get_samples(self, batch_inds: Array, env: "VecNormalize | None" = None) -> NoReturn:
        raise UsageError("steps on disk have no ring positions; use sample, or es.open on the buffer's path")

    def _count_resumed_steps(self) -> None:
        size = self._run.resumed_steps // self.n_envs
        self.pos = size % self.buffer_size
        self.full = size >= self.buffer_size

    def _draw(self, batch_size: int, env: "VecNormalize | None") -> Batch:
        """Draw from NumPy's global generator, as the stock buffer does."""
        handle = self._run.opened()
        count = whole_number(batch_size, "batch_size", 1)
        reader = self._run.reader
        check_batch(count, reader.bytes_per_sample, "batch_size")
        with handle.lock:
            live = handle.usable()

            def choose() -> Located:
                return reader.anchors.at(np.random.randint(0, reader.count_valid(live, count), count))

            rewards = None if env is None else _NormalizedRewards(live.open.pending, env)
            luck = np.random.randint(0, 1 << 64, count, np.uint64) if self._goals else None
            return reader.read_chosen(live, choose, luck, rows=rewards).batch

    def _observed(self, batch: Batch, prefix: str, env: "VecNormalize | None") -> Value:
        count = len(batch["reward"])
        arrays: Value = {key: batch[prefix + name].reshape(count, *shape) for key, name, shape in self._observations}
        if not isinstance(self.obs_shape, dict):
            return self._tensor(arrays[None] if env is None else env.normalize_obs(arrays[None]))
        if env is not None:
            arrays = env.normalize_obs(arrays)
        return {key: self._tensor(array) for key, array in arrays.items()}

    def _tensor(self, array: Value) -> "torch.Tensor":
        tensor = torch.from_numpy(array)
        return tensor if self.device.type == "cpu" else tensor.to(self.device)
