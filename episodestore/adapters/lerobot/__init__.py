"""LeRobot's dataset class and trainer on a store, with no export. It needs the `lerobot` extra, and so Python 3.12.

- `items.py`: the store's steps under LeRobot's names, as an export would have them;
- `serving.py`: the meta folder through which LeRobot finds those;
- `reader.py`: the storage backend that LeRobot loads, which makes tensors of them;
- `arguments.py`: what is refused among the trainer's arguments, and what is added;
- `training.py`: `dataset` and `train`.
"""

from episodestore.adapters.lerobot.training import dataset, train

__all__ = ["dataset", "train"]
