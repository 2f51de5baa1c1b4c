"""Run by LeRobot's own interpreter: a store's items must be those of a LeRobot dataset."""

import numpy as np
import torch
from lerobot.datasets.lerobot_dataset import LeRobotDataset

from episodestore.adapters.lerobot import dataset


def compare(store, root, offsets, *, is_original=False, **options):
    """Compare the first, the last and some other items of each episode. `offsets` are in steps."""
    fps = LeRobotDataset("local/theirs", root=root).fps
    options["delta_timestamps"] = {key: [step / fps for step in steps] for key, steps in offsets.items()}
    theirs = LeRobotDataset("local/theirs", root=root, **options)
    ours = dataset(store, **options)
    assert (len(ours), ours.num_episodes, ours.fps) == (len(theirs), theirs.num_episodes, fps)
    assert ours.absolute_to_relative_idx == theirs.absolute_to_relative_idx
    compare_meta(ours.meta, theirs.meta)
    compare_stats(ours.meta, theirs.meta, is_original)
    starts = np.flatnonzero(theirs.hf_dataset.data.column("frame_index").to_numpy() == 0)
    indices = [*starts.tolist(), *(starts - 1).tolist(), *range(1, len(theirs), 1 + len(theirs) // 5)]
    for index, item in zip(indices, ours.__getitems__(indices), strict=True):
        compare_item(item, theirs[index])
    compare_item(ours[0], theirs[0])


def compare_item(ours, theirs):
    assert ours.keys() == theirs.keys(), ours.keys() ^ theirs.keys()
    for key, value in theirs.items():
        if not torch.is_tensor(value):
            assert ours[key] == value, (key, ours[key], value)
            continue
        assert (ours[key].dtype, ours[key].shape) == (value.dtype, value.shape), key
        gap = (ours[key].double() - value.double()).abs().max()
        assert gap == 0, (key, gap)


def compare_meta(ours, theirs):
    forms = [{key: (one["dtype"], one["shape"]) for key, one in meta.features.items()} for meta in (ours, theirs)]
    assert forms[0] == forms[1], forms
    assert ours.tasks["task_index"].to_dict() == theirs.tasks["task_index"].to_dict()
    for column in ("tasks", "length", "dataset_from_index", "dataset_to_index"):
        assert list(ours.episodes[column]) == list(theirs.episodes[column]), column


def compare_stats(ours, theirs, is_original):
    """LeRobot's own quantiles are means of each episode's, and it measures cameras on another sample of frames."""
    for key in theirs.stats.keys() - {"timestamp", "frame_index", "episode_index", "index", "task_index"}:
        labels, within = list(theirs.stats[key]), 0
        if is_original and key in theirs.camera_keys:
            labels, within = ["min", "max", "mean"], 0.02  # The SO-101 set records a std of under 1e-4, not about 0.1.
        elif is_original:
            labels, within = (
                ["min", "max", "mean", "count"],
                1e-4,
            )  # Its vectors are constant, and their std is rounding.
        for label in labels:
            np.testing.assert_allclose(ours.stats[key][label], theirs.stats[key][label], 0, within, err_msg=key + label)
