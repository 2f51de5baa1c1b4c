"""`demo_to_buffer`: a .demo file, imported, and put in ML-Agents' terms as a behavior spec and a buffer."""

from types import SimpleNamespace
from typing import Any

import numpy as np

from episodestore import opening
from episodestore.adapters.mlagents.buffer import AgentBuffer, experiences_of
from episodestore.adapters.mlagents.fields import BufferException
from episodestore.adapters.mlagents.trajectories import Columns
from episodestore.aliases import Array, PathLike
from episodestore.formats.importing.driver import import_dataset
from episodestore.io.scratch import Scratch
from episodestore.store.episode import Episode
from episodestore.store.store import Store

BehaviorSpec = Any  # mlagents_envs.base_env.BehaviorSpec, or an object with its shapes and action sizes


def demo_to_buffer(
    file_path: PathLike, sequence_length: int, expected_behavior_spec: BehaviorSpec | None = None
) -> tuple[BehaviorSpec, AgentBuffer]:
    """Load demos for GAIL or behavioural cloning (extras: `protobuf`, and `images` for cameras).

    The steps are those of Unity's trainer, without its pairs that span two episodes, and `prev_action` is zero at each
    episode's start. To keep a demo as a store, import it.

    Args:
        file_path: A .demo file, or a folder of them.
        sequence_length: The trainer's.
        expected_behavior_spec: The policy's. Pictures are channels last, unless it has them first.

    Returns:
        The demos' behavior spec, and a temporary buffer of their steps. The spec has only
            `observation_specs[i].shape`, and in `action_spec`, `continuous_size` and `discrete_branches`.

    Raises:
        BufferException: The demos have other shapes or action sizes than the expected spec.
    """
    scratch = Scratch()
    buffer = AgentBuffer(sequence_length=sequence_length)
    import_dataset([file_path], scratch.path, format="mlagents", settings={"action": "same"})  # Unity's own pairing.
    store = opening.open(scratch.path)
    layout = _DemoLayout(store, expected_behavior_spec)
    spec = layout.behavior_spec()
    if expected_behavior_spec is not None and _sizes(expected_behavior_spec) != _sizes(spec):
        raise BufferException(f"{file_path} has {_sizes(spec)}, but the policy {_sizes(expected_behavior_spec)}")
    experiences = experiences_of(buffer)
    for episode in store:
        experiences.add(layout.columns(episode), terminated=episode.terminated, truncated=episode.truncated)
    return spec, buffer


class _DemoLayout:
    """Which of an imported demo's fields are which of ML-Agents'. `expected` is the policy's spec, if known."""

    def __init__(self, store: Store, expected: BehaviorSpec | None) -> None:
        self._store = store
        #: The shape that the policy takes, for each of the store's observations.
        self._shapes = {name: field.shape for name, field in store.signature.items() if field.observation}
        #: The pictures that it takes with their channels first.
        self._channels_first: set[str] = set()
        sensors = () if expected is None else expected.observation_specs
        for name, sensor in zip(list(self._shapes), sensors):
            if _has_channels_moved(self._shapes[name], tuple(sensor.shape)):
                self._shapes[name] = tuple(sensor.shape)
                self._channels_first.add(name)
        #: The store's action fields, by ML-Agents' keys.
        self._actions: dict[str, str] = {}
        for name, field in store.signature.items():
            if name.split("/")[0] == "action":
                key = "continuous_action" if field.dtype.kind == "f" else "discrete_action"
                self._actions[key] = name

    def behavior_spec(self) -> BehaviorSpec:
        continuous = self._actions.get("continuous_action")
        action_spec = SimpleNamespace(
            continuous_size=self._store.signature[continuous].shape[0] if continuous else 0,
            discrete_branches=tuple(self._store.attrs.get("discrete_branches", ())),
        )
        sensors = [SimpleNamespace(shape=shape) for shape in self._shapes.values()]
        return SimpleNamespace(observation_specs=sensors, action_spec=action_spec)

    def columns(self, episode: Episode) -> Columns:
        columns: dict[str, Array] = {key: episode[name] for key, name in self._actions.items()}
        remembered = "discrete_action" if "discrete_action" in columns else "continuous_action"
        actions = columns[remembered].astype(np.float32)
        columns["prev_action"] = np.concatenate([np.zeros_like(actions[:1]), actions[:-1]])
        columns["done"] = np.zeros(len(episode), bool)
        columns["done"][-1] = episode.terminated or episode.truncated
        columns["environment_rewards"] = episode["reward"]
        for sensor, name in enumerate(self._shapes):
            columns[f"obs:{sensor}"] = self._observations(episode, name)
        return dict(columns)

    def _observations(self, episode: Episode, name: str) -> Array:
        """Return them as a policy takes them: pictures are floats from 0 to 1."""
        values: Array = episode[name]
        if name in self._channels_first:
            values = np.moveaxis(values, 3, 1)
        return values / np.float32(255) if values.dtype == np.uint8 else values


def _has_channels_moved(stored: tuple[int, ...], expected: tuple[int, ...]) -> bool:
    if len(stored) != 3 or stored == expected:
        return False
    height, width, channels = stored
    return expected == (channels, height, width)


def _sizes(spec: BehaviorSpec) -> str:
    """Describe what must agree between a demo's behavior spec and a policy's."""
    shapes = [tuple(sensor.shape) for sensor in spec.observation_specs]
    actions = spec.action_spec
    branches = [int(branch) for branch in actions.discrete_branches]
    return f"observations {shapes}, {actions.continuous_size} continuous actions, branches {branches}"
