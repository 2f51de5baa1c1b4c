import json
import os
import time

import numpy as np
import pytest

from episodestore.errors import FormatError
from episodestore.formats.mlagents.reader import MLAgents
from episodestore.storage.names import CONTROL
from tests.formats.array_sets import imported
from tests.formats.reading import encoded, episodes, refusals, total
from tests.formats.rlds_builder import field, varint

EXAMPLES = "data/mlagents/unity_examples"
PIXELS = np.random.default_rng(0).integers(0, 256, (4, 5, 6), "uint8")


def sensor(name, shape, floats=None, pngs=(), mapping=()):
    data = field(2, 1) + field(3, b"".join(map(encoded, pngs))) if pngs else field(4, field(1, floats))
    return field(1, np.array(shape)) + data + field(5, np.array(mapping, int)) + field(8, name.encode())


def demo(file, flags, closed=True, camera=None):
    """Write a demo with both kinds of action. Record i has i everywhere; `flags` has (done, max_step)."""
    header = field(1, 1) + field(2, b"toy") + (field(3, len(flags)) if closed else b"")
    messages = [field(7, b"Brain") + field(9, field(1, 1) + field(2, 1) + field(3, np.array([9])))]
    for i, (done, max_step) in enumerate(flags):
        info = field(7, float(i)) + field(8, done) + field(9, max_step) + field(11, np.arange(9) == i)
        info += field(13, sensor("Vector", [1], np.array([float(i)])))
        info += field(13, camera or sensor("Camera", [3, 4, 5], pngs=[PIXELS[..., :3]]))
        messages.append(field(1, info) + field(2, field(6, np.array([i + 0.5])) + field(7, np.array([i]))))
    body = b"".join(varint(len(message)) + message for message in messages)
    file.write_bytes((varint(len(header)) + header).ljust(33, b"\0") + body + header * closed)
    return file


FLAGS = [(0, 0), (0, 0), (1, 0), (0, 0), (1, 1), (0, 0), (0, 0)]


@pytest.mark.parametrize("name", ["3DBall", "3DBallHard", "Basic", "GridWorld", "Pyramid"])
def test_steps_are_unitys_experiences_without_those_that_span_two_episodes(shared, path, name):
    file = shared / EXAMPLES / f"Expert{name}.demo"
    peer = json.loads((shared / "reference/mlagents.json").read_text())["demos"]["files"][file.name]
    store, _ = imported(file, path, settings={"action": "same"})
    false = peer["experiences_that_start_at_a_done_record"]
    true = [i for i in range(peer["num_experiences"]) if i not in false]
    assert store.num_steps == len(true)
    ends = np.cumsum([len(episode) for episode in store]) - 1
    assert [true[end] for end, e in zip(ends, store) if e.terminated] == peer["done_experiences"]
    rewards = total(store, "reward") + sum(episode.attrs.get("first_reward", 0) for episode in store)
    assert rewards == pytest.approx(peer["float64_reward_sum_of_all_records"], rel=1e-9)
    names = [name for name in store.signature if name.startswith("obs")]
    for index, name in enumerate(names):
        finals = sum(e.final[name].sum(dtype=float) for e in store if e.terminated)
        assert total(store, name) + finals == pytest.approx(peer["fields"][f"obs:{index}"]["float64_sum"], rel=1e-9)
    rows = {name: np.concatenate([episode[name] for episode in store]) for name in ("action", "reward")}
    for seen in (seen for seen in peer["excerpt"]["experiences"] if seen["i"] in true):
        step = true.index(seen["i"])
        assert rows["action"][step].tolist() == seen.get("continuous_action", seen.get("discrete_action"))
        assert rows["reward"][step] == seen["reward"]


def test_a_steps_action_is_the_one_that_moved_the_agent(shared):
    moves = set()
    for episode in episodes(MLAgents, shared / EXAMPLES / "ExpertGridWorld.demo"):
        blue = (np.argwhere(frame[..., 2] > frame[..., :2].max(2) + 0.2) for frame in episode.steps["obs"])
        places = np.array([pixels.mean(0) for pixels in blue])
        for action, move in zip(episode.steps["action"], np.diff(places, axis=0)):
            moves.add((int(action[0]), *np.sign(np.trunc(move / 4)).tolist()))
    assert len(moves) == len({action for action, *_ in moves}) == 4


def test_a_converted_demos_action_is_the_one_that_tilted_the_agent(shared, path):
    store, _ = imported(shared / EXAMPLES / "Expert3DBall.demo", path)
    tilts = np.diff([*store[0]["obs"], store[0].final["obs"]], axis=0)[:, 0]
    assert np.corrcoef(tilts, store[0]["action"][:, 0])[0, 1] > 0.99
    assert total(store, "action") == pytest.approx(-2.79575750895, rel=1e-9)


def test_a_grey_camera_is_not_depth(tmp_path, path):
    camera = sensor("Camera", [16, 16, 1], pngs=[np.ones((16, 16, 3), "uint8")])
    store, _ = imported(demo(tmp_path / "toy.demo", FLAGS[:2], camera=camera), path)
    assert store.signature["obs/Camera"].kind == "image"


@pytest.mark.parametrize("closed", [True, False])
def test_new_style_actions_masks_and_endings(tmp_path, path, closed):
    store, notes = imported(demo(tmp_path / "toy.demo", FLAGS, closed), path)
    assert [episode["obs/Vector"].ravel().tolist() for episode in store] == [[0, 1], [3], [5]]
    assert [episode.final["obs/Vector"].item() for episode in store] == [2, 4, 6]
    assert [episode["reward"].tolist() for episode in store] == [[1, 2], [4], [6]]
    assert [(e.terminated, e.truncated) for e in store] == [(True, False), (False, True), (False, False)]
    assert store[0]["action/continuous"].tolist() == [[1.5], [2.5]] and store[1]["action/discrete"] == 4
    assert store[1]["action_mask"][0].tolist() == [i != 3 for i in range(9)]
    np.testing.assert_array_equal(store[0]["obs/Camera"][1], PIXELS[..., :3])
    assert store.signature["obs/Camera"].codec == "png" and ("never closed" in notes) != closed


@pytest.mark.parametrize(
    ("shape", "files", "mapping", "expected"),
    [
        ([4, 5, 4], 2, [0, 1, 2, 3, -1, -1], PIXELS[..., :4]),
        ([5, 4, 5], 2, [], PIXELS[..., :5]),
        ([4, 5, 1], 1, [], PIXELS[..., :3].mean(2, keepdims=True) / 255),
        ([2, 4, 5], 2, [0, 0, 0, 1, 1, 1], PIXELS.reshape(4, 5, 2, 3).mean(3) / 255),
    ],
)
def test_compressed_channels_follow_their_mapping(tmp_path, shape, files, mapping, expected):
    camera = sensor("Camera", shape, pngs=np.split(PIXELS, 2, 2)[:files], mapping=mapping)
    (episode,) = episodes(MLAgents, demo(tmp_path / "toy.demo", FLAGS[:2], camera=camera))
    np.testing.assert_allclose(episode.steps["obs/Camera"][0], expected, rtol=1e-6)


def test_a_cut_file_names_the_record(tmp_path):
    file = demo(tmp_path / "toy.demo", FLAGS)
    file.write_bytes(file.read_bytes()[:-50])
    with pytest.raises(FormatError, match=r"record 6 of 7: .*cut short"):
        episodes(MLAgents, file)


def test_damage_raises_only_format_errors(tmp_path):
    file = demo(tmp_path / "toy.demo", FLAGS[:3])
    assert refusals(MLAgents, file, file, 400) > 150


def test_a_header_may_be_empty_but_no_other_message(tmp_path, path):
    file = demo(tmp_path / "toy.demo", FLAGS, closed=False)
    file.write_bytes(bytes(33) + file.read_bytes()[33:])
    store, _ = imported(file, path)
    assert [episode["reward"].tolist() for episode in store] == [[1, 2], [4], [6]]
    file.write_bytes(bytes(100))
    with pytest.raises(FormatError, match="damaged at byte 33"):
        episodes(MLAgents, file)


def test_a_second_run_says_that_the_stored_steps_are_paired_otherwise(tmp_path, path):
    file = demo(tmp_path / "a.demo", FLAGS)
    imported(file, tmp_path / "same.zarr", settings={"action": "same"})
    imported(file, path)
    os.utime(tmp_path / "same.zarr" / CONTROL / "zarr.json", (time.time() + 1,) * 2)  # The file is clearly older.
    assert "the source now reads otherwise" in imported(file, tmp_path / "same.zarr")[1]
    assert "reads otherwise" not in imported(file, path)[1]
