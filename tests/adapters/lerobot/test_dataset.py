"""A store as LeRobot's dataset, against the real one on its own format."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest

import episodestore as es
from episodestore.adapters.lerobot.serving import items_at, served
from tests.codecs.pictures import pictures
from tests.formats.labelled import labelled
from tests.formats.lerobot.sets import run_lerobot
from tests.formats.lerobot.stores import LABELS, SIGNATURE, odd_pictures, written

COMPARE = f"""
import runpy
import episodestore as es
compare = runpy.run_path({str(Path(__file__).with_name("compare.py"))!r})["compare"]
"""


@pytest.fixture
def store(path):
    rng = np.random.default_rng(0)
    signature = SIGNATURE | {"obs/force": es.Field((2,), "float32", optional=True)}
    with es.Writer(path, signature, attrs={"fps": 20}) as writer:
        for seed, (length, labels) in enumerate(zip((5, 4, 3), LABELS)):
            steps = {
                name: pictures(length, field.shape, seed)
                if field.dtype == np.uint8
                else rng.uniform(0, 30000, (length, *field.shape)).astype(field.dtype)
                for name, field in signature.items()
                if seed != 1 or not field.optional
            }
            writer.add_episode(steps, **labels)
    return es.open(path)


def test_a_window_stays_within_its_episode_of_the_view(store):
    with served(store[::2], fps=None, state=()) as found:
        items = pickle.loads(pickle.dumps(items_at(found.root)))
    batch = items.read(np.array([4, 5]), {"action": [-1, 0, 1]})
    np.testing.assert_array_equal(batch["action"], [store[0]["action"][[3, 4, 4]], store[2]["action"][[0, 0, 1]]])
    assert batch["action_is_pad"].tolist() == [[False, False, True], [True, False, False]]
    assert batch["episode_index"].tolist() == [0, 1] and batch["next.done"].tolist() == [True, False]
    np.testing.assert_array_equal(batch["observation.images.front"][1], store[2]["obs/front"][0])
    assert not found.root.exists()


@pytest.mark.parametrize("names", [["action"], ["action/arm", "action/hand"]])
def test_a_step_without_an_action_counts_as_padding(path, names):
    signature = {"obs": es.Field((2,), "float32")} | dict.fromkeys(names, es.Field((2,), "float32", optional=True))
    with es.Writer(path, signature) as writer, writer.episode() as episode:
        for has_action in (False, True, False, True):
            episode.add({"obs": [1, 2]} | dict.fromkeys(names if has_action else [], (3, 4)))
    with served(es.open(path), fps=10, state=()) as found:
        batch = items_at(found.root).read(np.array([0, 2]), {"action": [0, 1, 2]})
    assert batch["action_is_pad"].tolist() == [[True, False, True], [True, False, True]]


def test_an_episodes_value_counts_on_each_of_its_steps(path):
    signature = {"action": es.Field((2,), "float32"), "goal": es.Field((2,), "float32", per_episode=True)}
    with es.Writer(path, signature) as writer:
        for length, goal in (1, 0), (3, 4):
            writer.add_episode({"action": np.ones((length, 2))}, values={"goal": [goal, goal]})
    with served(es.open(path), fps=10, state=()) as found:
        stats = json.loads((found.root / "meta/stats.json").read_text())["goal"]
    assert stats["mean"] == [3, 3] and stats["count"] == [4]
    np.testing.assert_allclose(stats["std"], np.std([0, 4, 4, 4]))


def test_other_data_has_another_id(store):
    def repo_id(view):
        with served(view, fps=None, state=()) as found:
            return found.repo_id

    size = {"obs/raw": (4, 2)}
    views = [store, store[1:], store.resize(size), store.resize(size, fit="crop")]
    assert len(set(map(repo_id, views))) == 4
    with es.Writer(store.path) as writer:
        writer.delete([0])
    assert repo_id(es.open(store.path, version=store.version)) == repo_id(store) != repo_id(store.refresh())


def test_items_of_every_kind_of_field_are_lerobots(store, tmp_path):
    odd = written(tmp_path / "odd.zarr", {name: case[0] for name, case in odd_pictures().items()})
    for name, view in {"set": store, "odd": odd}.items():
        es.export_dataset(view, tmp_path / name, format="lerobot")
    labelled(tmp_path / "labels.zarr")
    es.export_dataset(es.open(tmp_path / "labels.zarr"), tmp_path / "labels", format="lerobot")
    script = """
store = es.open("store.zarr")
offsets = {"action": range(-1, 4), "next.reward": [0]}
offsets |= {"observation.images.front": [-2, 0], "observation.images.raw": [0]}
compare(store, "set", offsets, return_uint8=True)
compare(store, "set", {"observation.images.front": [0]}, episodes=[2, 0], depth_output_unit="m")
compare(store, "set", {}, image_transforms=lambda pictures: pictures.flip(-1))
compare(es.open("odd.zarr"), "odd", {})
compare(es.open("labels.zarr"), "labels", {})
small = store[1:].resize({"obs/front": (32, 48), "obs/wrist": (8, 8)}, cache="cache")
es.export_dataset(small, "small", format="lerobot")  # Here, since each FFmpeg scales in its own way.
compare(small, "small", {})
"""
    run_lerobot(COMPARE + script, tmp_path)


def test_items_of_the_published_sets_are_lerobots(shared, tmp_path):
    """LeRobot reads only v3.0, so the two older sets are compared through an export."""
    run_lerobot("", tmp_path)
    sets = shared / "data/lerobot"
    for name in ("v20_gr00t_picknplace", "v21_unitree_g1_partial"):
        es.import_dataset(sets / name, tmp_path / f"{name}.zarr", settings={"episodes": "1-2"})
        es.export_dataset(es.open(tmp_path / f"{name}.zarr"), tmp_path / name, format="lerobot")
    es.import_dataset(sets / "v30_so101_wrist", tmp_path / "so101.zarr")
    script = f"""
def offsets(camera):
    return {{"action": range(16), "observation.state": [-1, 0], f"observation.images.{{camera}}": [-1, 0]}}
original = {str(sets / "v30_so101_wrist")!r}
compare(es.open("so101.zarr"), original, offsets("wrist"), is_original=True, return_uint8=True)
for name, camera in ("v20_gr00t_picknplace", "ego_view"), ("v21_unitree_g1_partial", "cam_high"):
    compare(es.open(name + ".zarr"), name, offsets(camera), return_uint8=True)
"""
    run_lerobot(COMPARE + script, tmp_path)
