"""Drop-ins for RoboBase's replay buffers. They need PyTorch (extra: `torch`).

For priorities, change the import in your method's module too: RoboBase calls `set_priority` only if the buffer is an
instance of the class imported there.

Genima wraps its demo env in `ActionSequence`, so `add` gets chunks where RoboBase expects single actions. Either load
the demos without that wrapper, which gives a sequence from every step, or pass `action_chunks=True`. In place of its
`EpochReplayBuffer`, give parts of `np.random.permutation(len(buffer))` to `sample(indices=)`.
"""

from episodestore.adapters.robobase.prioritized import PrioritizedReplayBuffer
from episodestore.adapters.robobase.uniform import UniformReplayBuffer

__all__ = ["PrioritizedReplayBuffer", "UniformReplayBuffer"]
