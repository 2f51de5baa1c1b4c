"""Every layout gives the same episodes with no flags."""

import os
import pickle

import numpy as np
import pytest

import episodestore as es
from episodestore.formats.arrays.reader import Arrays
from episodestore.formats.importing.conform import final_of
from episodestore.formats.importing.discovery import discover, reader_of
from episodestore.formats.report import Report
from tests.formats import reading
from tests.formats.array_sets import answers, endings, imported, lengths, rows
from tests.formats.arrays import layouts
from tests.formats.arrays.layouts import ACTIONS, LAYOUTS, LENGTHS, NOW, REWARDS, SEEN, USUAL, episodes, flat, save


def read(source):
    report = Report()
    datasets = discover([source], None, source.with_name("store"), report)
    assert not report.failed
    return [episode for dataset in datasets for episode in reading.episodes(reader_of(dataset.format), dataset.path)]


def check(found, has_final=False):
    assert [episode.length for episode in found] == LENGTHS
    for episode, seen, actions, rewards in zip(found, SEEN, ACTIONS, REWARDS):
        name = "obs" if "obs" in episode.steps else "obs/state"
        assert np.array_equal(episode.steps[name], seen[:-1])
        assert np.array_equal(episode.steps["action"], actions)
        assert np.array_equal(episode.steps.get("reward", rewards), rewards)
        assert episode.steps.keys() <= {name, "action", "reward", "not_done", "episode"}
        assert np.array_equal(final_of(episode)[name], seen[-1]) if has_final else episode.final is None


@pytest.mark.parametrize("name", LAYOUTS)
def test_a_layout_needs_no_flags(tmp_path, name):
    check(read(save(tmp_path / name, LAYOUTS[name])), has_final="final" in name)


@pytest.mark.parametrize("saved_as", ["zip", "legacy", "pickle"])
def test_tensors_are_read_without_torch(tmp_path, saved_as):
    torch = pytest.importorskip("torch")
    whole = torch.tensor(np.concatenate(ACTIONS).T.copy()).T  # Each episode's is a view with an offset and strides.
    content = [
        {"states": torch.tensor(seen), "actions": actions, "half": torch.tensor([1.5, -2], dtype=torch.bfloat16)}
        for seen, actions in zip(SEEN, whole.split(LENGTHS))
    ]
    source = tmp_path / "demos.pt"
    torch.save(content, source, _use_new_zipfile_serialization=saved_as == "zip")
    if saved_as == "pickle":
        source.write_bytes(pickle.dumps(content))
    found = read(source)
    check(found, has_final=True)
    assert found[0].attrs == {"half": [1.5, -2]}


@pytest.mark.parametrize("compress", [0, 3])
def test_joblib_keeps_arrays_outside_its_pickle(tmp_path, compress):
    pytest.importorskip("joblib").dump(episodes(**USUAL), tmp_path / "demos.joblib", compress=compress)
    check(read(tmp_path / "demos.joblib"))


@pytest.mark.parametrize("storage", ["python", "pyarrow"])
def test_a_pickled_table_is_read_without_pandas(tmp_path, storage):
    pandas = pytest.importorskip("pandas")
    with pandas.option_context("mode.string_storage", storage):
        steps = [step | {"task": "lift"} for step in layouts.chained(layouts.STEPS)]
        pandas.DataFrame(steps).to_pickle(tmp_path / "a.pkl")
    found = read(tmp_path / "a.pkl")
    assert {(episode.task, *episode.steps.pop("task")[:1]) for episode in found} == {("lift", "lift")}
    check(found)


def test_unmarked_episodes_of_one_length_are_cut_where_the_observations_jump(tmp_path):
    rng = np.random.default_rng(0)
    seen = rng.normal(size=(6, 1, 4)) * 50 + rng.normal(size=(6, 40, 4)).cumsum(axis=1)
    tree = {"states": seen.reshape(-1, 4), "actions": rng.normal(size=(240, 2))}
    assert [episode.length for episode in read(save(tmp_path / "a.pkl", tree))] == [40] * 6
    tree["states"] = rng.normal(size=(240, 4)).cumsum(axis=0)
    assert [episode.length for episode in read(save(tmp_path / "b.pkl", tree))] == [240]


def test_the_last_transitions_of_a_sampled_buffer_keep_their_endings(tmp_path):
    steps = [(s, a, r, n, index > 4) for index, (s, a, r, n) in enumerate(layouts.chained(layouts.tuples("sarn"))[::4])]
    assert [episode.ending for episode in read(save(tmp_path / "a.pkl", steps))].count("terminated") == 3


def test_the_dapg_pickle(shared, path):
    store, _ = imported(shared / "data/pickle/dapg_door", path)
    assert (len(store), sum(lengths(store))) == (25, 6729)
    sums = [rows(store, name).sum() for name in ("action", "reward", "obs")]
    assert sums == pytest.approx([-18649.2624738, 19852.5163134, 53513.3361554])
    assert len(store[0].attrs["init_state_dict/qpos"]) == 30


def test_no_code_in_a_file_is_run(tmp_path, path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    store, notes = imported(save(tmp_path / "a.pkl", {"demos": episodes(**USUAL), "env": Trap()}), path)
    assert lengths(store) == LENGTHS and "skipped: 'env'" in notes
    with pytest.raises(es.FormatError, match="could run code"):
        es.import_dataset(save(tmp_path / "b.pkl", Trap()), path)
    assert not (tmp_path / "ran").exists()


def test_a_pickle_that_repeats_itself_is_refused(tmp_path):
    nest = [np.zeros(10_000)]
    for _ in range(25):
        nest = [nest, nest]
    with pytest.raises(es.FormatError, match="far more data"):
        reading.episodes(Arrays, save(tmp_path / "a.pkl", {"actions": nest}))


def test_what_lies_beside_the_steps_is_kept(tmp_path, path):
    goal = np.full((64, 64, 3), 7, np.uint8)
    told = [item | {"goal": goal, "terminal": True, "instruction": "lift"} for item in episodes(**USUAL)]
    tree = {"fps": 20, "train": told[:2], "test": told[2:], "weights": np.ones((99, 99))}
    store, notes = imported(save(tmp_path / "a.pkl", tree), path)
    assert sorted((len(episode), episode.attrs["split"]) for episode in store) == [
        (9, "train"),
        (10, "test"),
        (12, "train"),
    ]
    assert (store.attrs["fps"], store[0].task, endings(store)) == (20, "lift", ["terminated"] * 3)
    assert np.array_equal(store[0]["goal"], goal)
    assert "skipped: 'weights' (99, 99)" in notes
    assert es.import_dataset(tmp_path / "a.pkl", path).existing == 3


def test_a_flag_that_stays_set_after_success_cuts_no_episode(tmp_path):
    demos = [item | {"dones": np.arange(len(item["actions"])) >= 8} for item in episodes(**USUAL)]
    found = read(save(tmp_path / "a.pkl", demos))
    check(found)
    assert [episode.ending for episode in found] == ["terminated"] * 3
    assert found[2].attrs["dones_steps"] == [8, 9]


def test_sensors_and_arms_are_named_for_their_roles(tmp_path):
    arm = {"qpos": NOW[0], "action": ACTIONS[0]}
    (episode,) = read(save(tmp_path / "a.pkl", {"left": arm, "right": arm, "image": np.zeros((9, 3, 8, 8), "u1")}))
    assert sorted(episode.steps) == ["action/left", "action/right", "obs/image", "obs/left/qpos", "obs/right/qpos"]


def test_steps_of_several_environments_are_not_taken_for_episodes(tmp_path, path):
    seen, actions = (np.stack([array[:9] for array in arrays], axis=1) for arrays in (SEEN, ACTIONS))
    source = save(tmp_path / "a.pkl", layouts.rows({"obs": seen, "action": actions}))
    stores = answers(source, path, "from item to item")
    assert lengths(stores["items=episodes"]) == [3] * 9
    assert np.array_equal(stores["items=steps"][1]["action"], ACTIONS[1][:9])


def test_an_observation_beside_a_previous_one_is_asked_about(tmp_path, path):
    stores = answers(save(tmp_path / "a.pkl", episodes(prev_obs="s", action="a", obs="n")), path, "taken from")
    assert [np.array_equal(store[0]["obs"], NOW[0]) for store in stores.values()] == [True, False]
    check(read(save(tmp_path / "b.pkl", episodes(old_obs="s", action="a", next_obs="n"))), has_final=True)


def test_a_tuple_with_two_possible_rewards_is_asked_about(tmp_path, path):
    steps = [(s, a, r - 9, r, d) for s, a, r, d in layouts.chained(layouts.tuples("sard"))]
    stores = answers(save(tmp_path / "a.pkl", steps), path, "its tuples have no names")
    assert np.array_equal(rows(stores["columns=0:obs,1:action,3:reward,4:done"], "reward"), np.concatenate(REWARDS))


def test_arrays_with_no_known_name_are_listed_and_can_be_named(tmp_path, path):
    source = save(tmp_path / "a.npz", flat(X="s", y="a", done="d"))
    stores = answers(source, path, r"it holds X \(31, 4\), y \(31, 2\)")
    store = stores["columns=y:action,X:obs"]
    assert lengths(store) == LENGTHS and np.array_equal(rows(store, "action"), np.concatenate(ACTIONS))


def test_the_entries_of_one_array_can_be_named(tmp_path, path):
    source = save(tmp_path / "a.pkl", {"runs": [np.hstack(pair) for pair in zip(NOW, ACTIONS)], "other": np.eye(3)})
    settings = {"root": "runs", "columns": "data[:4]:obs,data[4]:action,data[5]:action"}
    check(reading.episodes(Arrays, source, settings=settings))


def test_a_damaged_file_of_a_series_is_no_neighbour(tmp_path, path):
    source = save(tmp_path / "in", {f"ep{index}.json": item for index, item in enumerate(episodes(**USUAL))})
    (source / "ep1.json").write_bytes((source / "ep1.json").read_bytes()[:-9])
    with pytest.raises(es.FormatError, match=r"ep1\.json"):
        es.import_dataset(source, path)
    assert es.import_dataset(source, path, skip_bad=True).episodes == 2


def test_results_beside_a_dataset_are_not_imported_with_it(tmp_path):
    check(read(save(tmp_path / "in", {"a.h5": LAYOUTS["groups.h5"], "eval.pkl": layouts.STEPS})))
