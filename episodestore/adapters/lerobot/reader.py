"""The storage backend that `lerobot.datasets.storage` loads. Its items are those of LeRobot's own reader."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
import torch

from episodestore.adapters.lerobot.serving import items_at
from episodestore.aliases import Array
from episodestore.errors import NotFoundError, OutOfRangeError
from episodestore.extras import require
from episodestore.io import threads
from episodestore.wording import listing

Item = dict[str, Any]
Metadata = Any  # lerobot.datasets.LeRobotDatasetMetadata

_BaseDatasetReader: Any = require("lerobot.datasets.dataset_reader", "lerobot").BaseDatasetReader
_features = require("lerobot.datasets.feature_utils", "lerobot")
_utils = require("lerobot.datasets.utils", "lerobot")
_video = require("lerobot.datasets.video_utils", "lerobot")


class StoreReader(_BaseDatasetReader):  # type: ignore[misc]
    """LeRobot gives the arguments. The rest of them are for the Hub and for its own decoders."""

    def __init__(
        self,
        *,
        meta: Metadata,
        root: str | Path,
        episodes: list[int] | None,
        delta_timestamps: dict[str, list[float]] | None,
        image_transforms: Callable[[torch.Tensor], torch.Tensor] | None,
        tolerance_s: float,
        return_uint8: bool,
        depth_output_unit: str,
        **_: object,
    ) -> None:
        self._items = items_at(root)
        self.episodes: list[int] | None = _utils.resolve_episode_indices(episodes, meta.total_episodes)
        self.set_image_transforms(image_transforms)
        self._return_uint8 = return_uint8
        self._depth_unit = depth_output_unit
        self._stored_depth_units = _video.image_depth_units(meta)
        self._depth_keys = meta.depth_keys
        self._tasks = list(meta.tasks.index)
        self._process = os.getpid()
        for key in (delta_timestamps or {}).keys() - meta.features.keys():
            raise NotFoundError(f"delta_timestamps has {key!r}, but the features are {listing(meta.features, 40)}")
        _features.check_delta_timestamps(delta_timestamps or {}, meta.fps, tolerance_s)
        self.delta_indices: dict[str, list[int]] = _features.get_delta_indices(delta_timestamps or {}, meta.fps)
        borders = self._items.columns.borders
        chosen = np.arange(meta.total_episodes) if self.episodes is None else np.unique(self.episodes).astype(np.int64)
        #: The chosen episodes' first rows, and their first indices, which count only their own steps.
        self._first_rows = borders[chosen]
        self._first_indices = np.insert(np.diff(borders)[chosen].cumsum(), 0, 0)

    @property
    def num_frames(self) -> int:
        return int(self._first_indices[-1])

    @property
    def num_episodes(self) -> int:
        return len(self._first_rows)

    @property
    def absolute_to_relative_idx(self) -> dict[int, int] | None:
        if self.episodes is None:
            return None
        return {row: index for index, row in enumerate(self._rows(np.arange(self.num_frames)).tolist())}

    def get_item(self, idx: int) -> Item:
        return self.get_items([idx])[0]

    def get_items(self, indices: Sequence[int]) -> list[Item]:
        if not len(indices):
            return []
        self._share_cores()
        rows = self._rows(np.array([int(index) for index in indices]))
        batch = self._items.read(rows, self.delta_indices)
        columns = {key: self._by_item(key, values) for key, values in batch.items()}
        items = [dict(zip(columns, values)) for values in zip(*columns.values())]
        for item, row in zip(items, rows.tolist()):
            item.update(self._items.language(row))
            _video.apply_rgb_transforms(item, self._image_transforms, list(self._items.cameras), self._depth_keys)
            _video.convert_image_depth_units(item, self._stored_depth_units, self._depth_unit)
            item["task"] = self._tasks[int(item["task_index"])]
        return items

    def _rows(self, indices: Array) -> Array:
        outside = (indices < -self.num_frames) | (indices >= self.num_frames)
        if outside.any():
            raise OutOfRangeError(f"there is no index {indices[outside][0]} among {self.num_frames:,} frames")
        indices = indices % max(1, self.num_frames)
        chosen = self._first_indices.searchsorted(indices, side="right") - 1
        return np.asarray(self._first_rows[chosen] + indices - self._first_indices[chosen])

    def _by_item(self, key: str, values: Array) -> Sequence[object]:
        """LeRobot's numbers pass through Python's on their way to a tensor, and so have torch's default types."""
        if key in self._items.cameras:
            return self._pictures(key, values).unbind()
        if values.dtype == object:
            return list(values.tolist())
        dtype = {"f": torch.get_default_dtype(), "b": torch.bool}.get(values.dtype.kind, torch.int64)
        return torch.tensor(values, dtype=dtype).unbind()

    def _pictures(self, key: str, values: Array) -> torch.Tensor:
        """Only video comes as uint8 when that is asked for, and only video loses an axis of one offset."""
        is_video = self._items.cameras[key].is_video
        pictures = torch.from_numpy(np.require(values, requirements="W")).movedim(-1, -3)
        if is_video and pictures.ndim == 5:
            pictures = pictures.squeeze(1)
        if pictures.dtype != torch.uint8:
            return pictures.float()
        return pictures if is_video and self._return_uint8 else pictures.float().div_(255)

    def _share_cores(self) -> None:
        worker = torch.utils.data.get_worker_info()
        if worker is not None and self._process != os.getpid():
            self._process = os.getpid()
            threads.limit(threads.count // (worker.num_workers * int(os.environ.get("LOCAL_WORLD_SIZE", 1))))


DATASET_READER = StoreReader


def localize_root(*_: object, **__: object) -> NoReturn:
    """LeRobot asks each backend about any URL that it is given as a root."""
    raise FileNotFoundError("give a store's URL to `episodestore lerobot-train`, not as a root")
