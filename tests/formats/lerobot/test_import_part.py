"""Part of a LeRobot dataset, by choice or by what was downloaded, and GR00T's names for dimensions."""

import json

import pytest

import episodestore as es
from tests.formats.array_sets import imported
from tests.formats.lerobot.sets import CAMERA, build, edit_info

POINTER = b"version https://git-lfs.github.com/spec/v1"


@pytest.mark.parametrize("version", ["v2.1", "v3.0"])
@pytest.mark.parametrize(
    ("folder", "left", "said"),
    [
        ("data", None, "episode 1: the data file is missing"),
        ("data", POINTER, "episode 1: the data file is only a Git LFS pointer; run `git lfs pull`"),
        ("videos", None, f"episode 1: the video of {CAMERA} is missing"),
        ("videos", POINTER, f"or leave the camera out with --exclude {CAMERA}"),
    ],
)
def test_what_is_there_is_imported_and_the_rest_follows(root, path, version, folder, left, said):
    file = next((build(root, version, per_file=1) / folder).rglob("*001.*"))
    content = file.read_bytes()
    file.write_bytes(left) if left else file.unlink()
    store, notes = imported(root, path)
    assert [len(episode) for episode in store] == [6, 4]
    assert said in notes
    file.write_bytes(content)
    assert [len(episode) for episode in imported(root, path)[0]] == [6, 4, 5]


def test_a_set_with_no_whole_episode_says_what_it_lacks(root, path):
    next(build(root, per_file=3, camera=None).glob("data/*/*")).unlink()
    with pytest.raises(es.FormatError, match="episodes 0-2: the data file is missing"):
        imported(root, path)


@pytest.mark.parametrize(("episodes", "lengths"), [("2, 0", [6, 4]), ("1-", [5, 4]), ("0-1", [6, 5]), ([1], [5])])
def test_episodes_are_chosen_by_number(root, path, episodes, lengths):
    store, _ = imported(build(root, camera=None), path, settings={"episodes": episodes})
    assert [len(episode) for episode in store] == lengths


@pytest.mark.parametrize("episodes", ["", "first", "2-1", "0,3"])
def test_a_wrong_choice_is_refused(root, path, episodes):
    with pytest.raises(ValueError, match=r"by their numbers|has no episode"):
        imported(build(root, camera=None), path, settings={"episodes": episodes})


@pytest.mark.parametrize(
    ("own", "parts", "names"),
    [
        (None, {"arm": {"start": 0, "end": 2}}, ("arm.0", "arm.1")),
        (["motor_0", "motor_1"], {"grip": {"start": 1, "end": 2}}, ("action.0", "grip")),
        (["pan", "tilt"], {"arm": {"start": 0, "end": 2}}, ("pan", "tilt")),
        (None, {"arm": {"start": 0, "end": 3}}, None),
        (None, {"arm": {"start": 0, "end": 2, "original_key": "other"}, "odd": 3}, None),
    ],
)
def test_modality_names_the_dimensions_that_have_no_better_names(root, path, own, parts, names):
    edit_info(build(root, "v2.0", (3,), camera=None), features={"action": {"shape": [2], "names": own}})
    (root / "meta/modality.json").write_text(json.dumps({"action": parts}))
    assert imported(root, path)[0].signature["action"].names == names


def test_the_published_sets(shared, path, tmp_path):
    sets = shared / "data/lerobot"
    store, notes = imported(sets / "v21_unitree_g1_partial", path, fields=["action"])
    assert len(store) == 2 and "episodes 0, 3-" in notes
    store, _ = imported(sets / "v20_gr00t_picknplace", tmp_path / "gr00t", fields=["observation.state"])
    assert store.signature["observation.state"].names[6:8] == ("left_arm.6", "left_hand.0")
