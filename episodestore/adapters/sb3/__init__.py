"""Stable-Baselines3's replay buffers, on disk, for DQN, SAC, TD3 and DDPG (extra: `sb3`)."""

from collections.abc import Callable

from episodestore.adapters.sb3.buffer import ReplayBuffer
from episodestore.adapters.sb3.her import HerReplayBuffer

__all__ = ["HerReplayBuffer", "ReplayBuffer"]

# Pickles and saved models that users keep name the classes and the function below, as attributes of this module.
ReplayBuffer.__module__ = __name__
HerReplayBuffer.__module__ = __name__


def _reopen(make: Callable[..., ReplayBuffer], path: str) -> ReplayBuffer:
    """Load a pickle of version 1.0.0, whose state is only the path of its folder."""
    buffer = make(path=path)
    buffer.__setstate__(path)
    return buffer
