"""Replay buffers saved by the real Stable-Baselines3."""

import numpy as np
import pytest

from tests.formats.array_sets import endings, imported, transitions

buffers = pytest.importorskip("stable_baselines3.common.buffers")
saving = pytest.importorskip("stable_baselines3.common.save_util")
spaces = pytest.importorskip("gymnasium.spaces")

BOX = spaces.Box(-2, 2, (1,))


def filled(path, steps, nested=False, **options):
    """Save a buffer of 2 x 10 rows. Environment 0 terminates every 3 steps, and 1 times out every 4."""
    kind, space = (buffers.DictReplayBuffer, spaces.Dict(x=BOX)) if nested else (buffers.ReplayBuffer, BOX)
    buffer = kind(20, space, BOX, "cpu", n_envs=2, **options)
    for t in range(steps):
        seen, done = np.float32([[t], [100 + t]]), np.array([t % 3 == 2, t % 4 == 3])
        both = [{"x": x} if nested else x for x in (seen, seen + np.where(done, 0.5, 1)[:, None])]
        buffer.add(*both, -seen, seen[:, 0], done, [{}, {"TimeLimit.truncated": done[1]}])
    saving.save_to_pkl(path, buffer)
    return buffer


@pytest.mark.parametrize(("steps", "nested"), [(7, False), (14, False), (14, True)])
def test_transitions_equal_the_buffers_own(tmp_path, path, steps, nested):
    buffer = filled(tmp_path / "buffer.pkl", steps, nested)
    store, notes = imported(tmp_path / "buffer.pkl", path)
    batch, name = transitions(store), "obs/x" if nested else "obs"
    order = np.argsort(buffer.rewards[: buffer.size()].ravel())
    following = buffer.next_observations["x"] if nested else buffer.next_observations
    assert np.array_equal(batch["reward"], buffer.rewards.ravel()[order])
    assert np.array_equal(batch["action"].ravel(), buffer.actions.ravel()[order])
    assert np.array_equal(batch[f"next/{name}"].ravel(), following.ravel()[order])
    assert np.array_equal(batch["terminated"], (buffer.dones * (1 - buffer.timeouts)).ravel()[order])
    assert store.attrs["action_high"] == [2] and "scale them to [-1, 1]" in notes


def test_a_memory_saving_buffer_gives_no_overwritten_observation(tmp_path, path):
    filled(tmp_path / "buffer.pkl", 14, optimize_memory_usage=True, handle_timeout_termination=False)
    store, _ = imported(tmp_path / "buffer.pkl", path)
    assert [episode["obs"].ravel().tolist() for episode in store][:4] == [[5], [6, 7, 8], [9, 10, 11], [12, 13]]
    assert [episode.final and episode.final["obs"].item() for episode in store][:4] == [None, None, None, 14]
    assert endings(store)[:4] == ["terminated"] * 3 + [None]


def test_a_buffer_without_timeouts_takes_the_time_limit(tmp_path, path):
    filled(tmp_path / "buffer.pkl", 8, handle_timeout_termination=False)
    store, _ = imported(tmp_path / "buffer.pkl", path, settings={"max_steps": "4"})
    assert endings(store) == ["terminated", "terminated", None, "truncated", "truncated"]
