"""Drop-ins for the `rvt` branch of NVlabs/YARR: replay buffers with a store in each task's folder, and their loaders.

In RVT, import `UniformReplayBuffer` from here in `utils/dataset.py`, and `PyTorchReplayBuffer` in
`utils/get_dataset.py`. `fill_replay` stays as it is. They need PyTorch (extra: `torch`).

```python
elements = [yarr.ObservationElement("state", (4,), np.float32)]
replay = yarr.UniformReplayBuffer(batch_size=3, action_shape=(8,), observation_elements=elements, disk_saving=True)
replay.add("close_jar", "replay/close_jar", np.zeros(8), 1.0, True, False, state=np.zeros(4))
replay.add_final("close_jar", "replay/close_jar", state=np.zeros(4))
batch = next(iter(yarr.PyTorchReplayBuffer(replay, num_workers=0).dataset()))
```
"""

from episodestore.adapters.yarr.buffers import PrioritizedReplayBuffer, UniformReplayBuffer
from episodestore.adapters.yarr.elements import ObservationElement, ReplayElement
from episodestore.adapters.yarr.loaders import PyTorchReplayBuffer

__all__ = [
    "ObservationElement",
    "PrioritizedReplayBuffer",
    "PyTorchReplayBuffer",
    "ReplayElement",
    "UniformReplayBuffer",
]
