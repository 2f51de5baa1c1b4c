"""ManiSkill's trajectories."""

import json

import numpy as np

import episodestore as es
from episodestore.formats.importing.driver import import_dataset
from tests.formats.array_sets import (
    imported,
    write_hdf5,
)


def test_maniskill_without_observations_and_with_a_missing_episode(tmp_path, path):
    traj = {"actions": np.ones((3, 2)), "env_states": np.arange(4.0)[:, None], "terminated": [False, True, True]}
    source = write_hdf5(tmp_path / "t.h5", {f"traj_0/{k}": v for k, v in traj.items()}, {"traj_0/obs": {}})
    listed = {"env_info": {"env_id": "PushCube-v1"}, "episodes": [{"episode_id": 0}, {"episode_id": 1}]}
    source.with_suffix(".json").write_text(json.dumps(listed))
    report = import_dataset(source, path, skip_bad=True)
    (episode,) = es.open(path)
    assert (len(episode), episode.terminated, episode.final["env_states"].tolist()) == (3, True, [3.0])
    assert [failure.episode for failure in report.failed] == ["traj_1"]


def test_maniskill_gives_its_rate_and_the_kinds_of_its_textures(tmp_path, path):
    textures = {"rgb": (3, "u1"), "depth": (1, "i2"), "segmentation": (1, "i2")}
    arrays = {f"traj_0/obs/sensor_data/top/{k}": np.ones((3, 4, 4, n), dtype) for k, (n, dtype) in textures.items()}
    source = write_hdf5(tmp_path / "t.h5", arrays | {"traj_0/actions": np.ones((2, 2))})
    info = {"env_info": {"env_kwargs": {"sim_config": {"control_freq": 25}}}, "episodes": [{"episode_id": 0}]}
    source.with_suffix(".json").write_text(json.dumps(info))
    store, _ = imported(source, path)
    assert [store.signature[f"obs/sensor_data/top/{name}"].kind for name in textures] == ["image", "depth", "labels"]
    assert store.attrs["fps"] == 25
