"""RVT's `get_dataset` and `fill_replay`, with our buffer and loader and with YARR's."""

import contextlib
import itertools

import numpy as np
import pytest
import torch
from rvt.utils import dataset, get_dataset

from episodestore.adapters import yarr
from tools.callers.rvt.demos import write_demo

#: For each task, the length of each demo and the frame of its grasp.
DEMOS = {"close_jar": [(14, 5), (13, 11)], "open_drawer": [(8, 3), (23, 12)]}
#: Each step as task, demo, frame and target. RVT starts at every tenth frame and goes through the keyframes after it.
STEPS = [
    (task, number, frame, target)
    for task, demos in DEMOS.items()
    for number, (length, grasp) in enumerate(demos)
    for start in range(0, length - 1, 10)
    for frame, target in itertools.pairwise([start, *([grasp] if start < grasp < length - 2 else []), length - 1])
]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rlbench")
    rng = np.random.default_rng(0)
    for task, demos in DEMOS.items():
        for number, (length, grasp) in enumerate(demos):
            episode = folder / "train" / task / "all_variations/episodes" / f"episode{number}"
            write_demo(episode, task.replace("_", " the "), length, grasp, rng)
    (folder / "val").symlink_to(folder / "train")
    return folder


def loaders(data, folder, *, ours=True, workers=2, batch_size=5, refresh=False):
    """Return RVT's loaders for training and for evaluation."""
    with pytest.MonkeyPatch.context() as patch:
        if ours:
            patch.setattr(dataset, "UniformReplayBuffer", yarr.UniformReplayBuffer)
            patch.setattr(get_dataset, "PyTorchReplayBuffer", yarr.PyTorchReplayBuffer)
        patch.setattr(torch.cuda, "device", contextlib.nullcontext)  # RVT empties a GPU's cache, whatever the device.
        return get_dataset.get_dataset(
            list(DEMOS),
            BATCH_SIZE_TRAIN=batch_size,
            BATCH_SIZE_TEST=batch_size,
            TRAIN_REPLAY_STORAGE_DIR=folder / "train",
            TEST_REPLAY_STORAGE_DIR=folder / "val",
            DATA_FOLDER=data,
            NUM_TRAIN=2,
            NUM_VAL=2,
            refresh_replay=refresh,
            device="cpu",
            num_workers=workers,
            only_train=False,
            sample_distribution_mode="task_uniform",
        )


def steps_of(batches):
    keys = ("episode_idx", "sample_frame", "next_keypoint_frame")
    return [step for batch in batches for step in zip(batch["tasks"], *(batch[key].tolist() for key in keys))]


def test_workers_evaluate_each_step_once_and_end_after_a_fill_a_second_start_and_a_refresh(data, tmp_path):
    for refresh in (False, False, True):
        _, evaluation = loaders(data, tmp_path, refresh=refresh)
        assert len(STEPS) % 5, "the last batch should be short"
        assert steps_of(evaluation) == STEPS


def test_workers_draw_every_step_for_training_with_its_goal(data, tmp_path):
    torch.manual_seed(0)
    training, _ = loaders(data, tmp_path)
    batches = list(itertools.islice(training, 30))
    assert set(steps_of(batches)) == set(STEPS)
    for batch in batches:
        assert [goal.replace(" the ", "_") for goal in batch["lang_goal"][:, 0, 0]] == batch["tasks"]


def test_batches_and_the_files_that_rvt_writes_are_as_with_yarr(data, tmp_path):
    _, ours = loaders(data, tmp_path / "ours", workers=0, batch_size=1)
    _, stock = loaders(data, tmp_path / "stock", workers=0, batch_size=1, ours=False)
    compared = 0
    for batch, expected in zip(ours, itertools.islice(stock, len(stock))):
        assert batch.keys() == expected.keys()
        for key, values in expected.items():
            assert type(batch[key]) is type(values), key
            np.testing.assert_array_equal(batch[key], values, key, strict=True)
        compared += 1
    assert compared == len(STEPS)
    for task in DEMOS:
        written = [np.load(tmp_path / kind / "val" / task / "replay_info.npy") for kind in ("ours", "stock")]
        np.testing.assert_array_equal(*written, strict=True)
