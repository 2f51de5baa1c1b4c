"""Faults that users met in other stores, cut down to small inputs, and the arguments that are refused."""

import collections
import json
import pickle
import shutil

import numpy as np
import pytest

import episodestore as es
from episodestore.store.store import selection_of
from tests.sampling.build import counting, everything, store_of

T, F = True, False


def test_ragged_chunks_come_padded_with_a_mask_of_their_rows(path):
    chunks = [np.full((rows, 8), 7, "float32") for rows in (20, 20, 3, 0)]
    signature = {"plan": es.Field((20, 8), "float32", ragged=True)}
    batch = everything(es.Windows(store_of(path, {"steps": {"plan": chunks}}, signature=signature), {"plan": 0}))
    assert batch["plan"].shape == (4, 20, 8)
    assert batch["mask/plan"].sum(axis=1).tolist() == [20, 20, 3, 0]
    assert (batch["plan"] == 7 * batch["mask/plan"][..., None]).all()


def test_the_last_block_is_padded_never_empty_and_has_its_first_memory(path):
    store = store_of(path, *({"steps": {"obs": np.arange(n), "memory": np.arange(n) + 0.5}} for n in (10, 9)))
    batch = everything(es.Sequences(store, length=3, initial=["memory"]))
    assert batch["obs"].tolist() == [[0, 1, 2], [3, 4, 5], [6, 7, 8], [9, 0, 0], [0, 1, 2], [3, 4, 5], [6, 7, 8]]
    assert batch["sample/mask"].tolist() == [[T, T, T]] * 3 + [[T, F, F]] + [[T, T, T]] * 3
    assert batch["memory"].tolist() == [0.5, 3.5, 6.5, 9.5, 0.5, 3.5, 6.5]


@pytest.mark.parametrize(("pad", "actions"), [("edge", [2, 3, 3, 3]), ("zero", [2, 3, 0, 0])])
def test_a_chunk_past_the_end_is_padded_and_masked(path, pad, actions):
    sample = es.Windows(store_of(path, {"steps": {"action": [1, 2, 3]}}), {"action": range(4)}, pad=pad)[1]
    assert (sample["action"].tolist(), sample["mask/action"].tolist()) == (actions, [T, T, F, F])


def test_explain_names_the_episode_that_is_too_short(path):
    samples = es.Windows(counting(path, [3, 1, 4]), {"action": range(3)}, pad="drop")
    assert len(samples) == 3
    assert "3 of 8 steps are valid" in samples.explain()
    assert "from episode 1: too short" in samples.explain()


def test_a_view_of_the_last_episode_reads_only_its_rows(path):
    store = store_of(path, *({"steps": {"x": x}} for x in ([0, 1], [10, 11, 12], [20, 21])))
    batch = everything(es.Windows(store.filter(ids=[2]), {"x": [0, 1]}))
    assert (batch["x"].tolist(), batch["mask/x"].tolist()) == ([[20, 21], [21, 21]], [[T, T], [T, F]])


@pytest.mark.parametrize(("ending", "discount"), [("truncated", 0.5), ("terminated", 0)])
def test_the_last_transition_leads_to_the_final_observation(path, ending, discount):
    first = {"steps": {"obs": [0, 1], "action": [0, 0], "reward": [1, 2]}, "final": {"obs": 2}, ending: True}
    store = store_of(path, first, {"steps": {"obs": [100], "action": [0], "reward": [0]}})
    last = es.Transitions(store, gamma=0.5)[1]
    assert (last["obs"], last["next/obs"], last["discount"], last[ending]) == (1, 2, discount, True)
    short = es.Transitions(store, n_step=3, gamma=0.5)[0]
    assert (short["reward"], short["discount"], short["next/obs"]) == (2, discount / 2, 2)
    assert (short["reward"].dtype, short["discount"].dtype, short["sample/n_step"]) == ("float32", "float32", 2)


def test_actions_are_sampled_without_touching_a_camera(path):
    steps = {"obs/camera": np.ones((40, 32, 32, 3), "uint8"), "action": np.arange(40.0)}
    store_of(path, {"steps": steps})
    shutil.rmtree(path / "steps/obs")
    batches = list(es.Sampler(es.Windows(es.open(path), {"action": range(16)}), 8, order="sequential"))
    assert batches[0]["action"][1].tolist() == list(range(1, 17))


def test_nothing_to_sample_is_an_error_that_says_why(tmp_path):
    short = es.Windows(counting(tmp_path / "a", [2, 3]), {"action": range(8)}, pad="drop")
    for use in (lambda: es.Sampler(short, 4), lambda: short[0], lambda: short[[]]):
        with pytest.raises(es.NoSamplesError, match="episodes 0, 1: too short"):
            use()
    with pytest.raises(es.NoSamplesError, match="is empty"):
        es.Sampler(es.Windows(store_of(tmp_path / "b", signature={"x": es.Field((), "int8")}), {"x": 0}), 4)
    with pytest.raises(es.NoSamplesError, match="is empty"):
        es.Transitions(store_of(tmp_path / "c"))


def test_a_reward_that_transitions_leave_out_is_warned_of(path):
    store = store_of(path, {"steps": {"obs": [0, 1], "action": [0, 0], "reward": [0, 1]}, "truncated": True})
    with pytest.warns(UserWarning, match="reward that Transitions leaves out"):
        assert len(es.Transitions(store)) == 1


def test_an_infinite_reward_stays_in_its_own_sums(path):
    steps = {"obs": [0, 1, 2], "action": [0, 0, 0], "reward": [1, 1, -np.inf]}
    samples = es.Transitions(store_of(path, {"steps": steps, "terminated": True}), n_step=2, gamma=1)
    assert everything(samples)["reward"].tolist() == [2, -np.inf, -np.inf]


def test_a_dict_of_actions_and_no_reward_make_transitions(path):
    steps = {"obs": [0, 1], "action": {"arm": [1, 2], "hand": [3, 4]}, "actions_left": [0, 0]}
    sample = es.Transitions(store_of(path, {"steps": steps}), reward=None, action_horizon=2)[0]
    assert (sample["action/arm"].tolist(), sample["action/hand"].tolist()) == ([1, 2], [3, 4])
    assert not {"reward", "actions_left"} & sample.keys()


def test_a_batch_is_the_callers_own(path):
    samples = es.Windows(counting(path, [5, 5]), {"obs": [0, 1], "action": [0, 1], "again": ("obs", [0, 1])})
    indices = np.array([1, 1, 4])
    batch = samples[indices]
    arrays = [indices, *batch.values()]
    assert not any(np.shares_memory(a, b) for at, a in enumerate(arrays) for b in arrays[:at])
    batch["obs"][:] = -1
    assert samples[1]["obs"].tolist() == [1, 2]


def test_the_transform_sees_batches_even_for_one_sample(path):
    def relative(batch):
        return batch | {"action": batch["action"] - batch["obs"][:, None]}

    samples = es.Windows(counting(path, [3, 3]), {"obs": 0, "action": [0, 1]}, transform=relative)
    assert samples[3]["action"].tolist() == [0, 1]
    assert next(iter(es.Sampler(samples, 2, order="sequential")))["action"].tolist() == [[0, 1], [0, 1]]


def test_a_frame_that_windows_share_is_decoded_once(path, monkeypatch):
    signature = {"obs": es.Field((4,), "int64", codec="zstd")}
    store = store_of(path, {"steps": {"obs": np.arange(24).reshape(6, 4)}}, signature=signature)
    codec, decoded = type(selection_of(store).snapshot.field("obs").layout.codec), []
    decode = codec.decode
    monkeypatch.setattr(codec, "decode", lambda self, chunk, out: decoded.append(decode(self, chunk, out)))
    batch = everything(es.Windows(store, {"obs": [-1, 0], "goal": ("obs", 2)}))
    assert len(decoded) == 6
    assert batch["goal"][:, 0].tolist() == [8, 12, 16, 20, 20, 20]


@pytest.mark.parametrize(
    ("make", "kind", "message"),
    [
        (lambda s: es.Windows(s, {"acton": 0}), KeyError, "no field 'acton'; the fields are 'obs'"),
        (lambda s: es.Windows(s, {"action": []}), ValueError, "offsets of 'action'"),
        (lambda s: es.Windows(s, {"action": [0.1]}), ValueError, "whole numbers"),
        (lambda s: es.Windows(s, {"action": "obs"}), ValueError, "whole numbers"),
        (lambda s: es.Windows(s, ["action"]), ValueError, "must be a dict"),
        (lambda s: es.Windows(s, {"mask/a": ("obs", 1)}), ValueError, "rename the entry"),
        (lambda s: es.Windows(s, {"obs": 0}, pad="wrap"), ValueError, "pad must be"),
        (lambda s: es.Windows(s, {"obs": 0}, pad={"action": "zero"}), ValueError, "pad names 'action'"),
        (lambda s: es.Windows(s, {"obs": 0}, skip_last=-1), ValueError, "skip_last"),
        (lambda s: es.Windows(s, {"obs": 0}, anchors="action"), ValueError, "one bool a step"),
        (lambda s: es.Windows(s.path, {"obs": 0}), ValueError, "es.open"),
        (lambda s: es.Windows(s, {"obs": 0})[3], IndexError, "no index 3 among 3"),
        (lambda s: es.Windows(s, {"obs": 0})[[0, -4]], IndexError, "no index -4"),
        (lambda s: es.Windows(s, {"obs": 0})[[True, False, True]], ValueError, "whole numbers"),
        (lambda s: es.Windows(s, {"obs": 0}, transform=lambda batch: None)[0], ValueError, "returned None"),
        (lambda s: es.Transitions(s, fields=["action"]), ValueError, "needs an observation field"),
        (lambda s: es.Transitions(s, fields=["obs", "discount"]), ValueError, "computes 'discount' itself"),
        (lambda s: es.Transitions(s, fields="obs"), ValueError, "list of names"),
        (lambda s: es.Transitions(s, reward="r"), KeyError, "reward=None"),
        (lambda s: es.Transitions(s, action="a"), KeyError, "action=None"),
        (lambda s: es.Transitions(s, n_step=0), ValueError, "n_step"),
        (lambda s: es.Transitions(s, gamma=1.1), ValueError, "gamma"),
        (lambda s: es.Sequences(s, length=0), ValueError, "length"),
        (lambda s: es.Sequences(s, initial=["memory"]), KeyError, "memory"),
    ],
)
def test_a_bad_argument_is_refused_with_its_remedy(path, make, kind, message):
    store = store_of(path, {"steps": dict.fromkeys(["obs", "action", "reward", "discount"], (0, 0, 0))})
    with pytest.raises(es.EpisodeStoreError, match=message) as caught:
        make(store)
    assert isinstance(caught.value, kind)


def like_diffusion_policy(store, sequence_length, pad_before, pad_after):
    offsets = range(-pad_before, sequence_length - pad_before)
    skip_last = sequence_length - 1 - pad_before - pad_after
    return es.Windows(store, dict.fromkeys(store.signature, offsets), skip_last=skip_last)


def test_windows_equal_diffusion_policys_on_small_episodes(shared, tmp_path):
    reference = json.loads((shared / "reference/diffusion_policy.json").read_text())
    stores = {
        name: store_of(tmp_path / name, *({"steps": {k: e[k] for k in ("obs", "action")}} for e in reference[name]))
        for name in ("episodes", "episodes_with_long")
    }
    for case in reference["cases"]:
        batch = everything(like_diffusion_policy(stores[case["input"]], **case["constructor"]))
        assert {name: batch[name].tolist() for name in case["result"]} == {
            name: array["values"] for name, array in case["result"].items()
        }
        real = [list(range(first, stop)) for *_, first, stop in case["sampler_indices"]["values"]]
        assert [np.flatnonzero(mask).tolist() for mask in batch["mask/action"]] == real
    (fault,) = reference["peer_faults"]
    assert len(like_diffusion_policy(stores[fault["input"]], **fault["constructor"])) == 0


def test_windows_equal_diffusion_policys_on_pusht(shared, path):
    reference = json.loads((shared / "reference/diffusion_policy.json").read_text())["pusht"]
    es.import_dataset(shared / "data/zarr/pusht_cchi_lowdim/pusht_cchi_v7_replay.zarr", path)
    store = es.open(path)
    samples = like_diffusion_policy(store, **reference["constructor"])
    assert (len(store), store.num_steps, len(samples)) == (206, 25_650, 24_208)
    batch = {key.removeprefix("obs/"): values for key, values in everything(samples).items()}
    for name, total in reference["float64_sum_over_all_samples"].items():
        assert batch[name].sum(dtype="float64") == pytest.approx(total, rel=1e-9)
    for sample in reference["samples"]:
        for name, array in sample["result"].items():
            assert batch[name][sample["index"]].tolist() == array["values"]


class Labelled(es.Windows):
    def __init__(self, store, label):
        super().__init__(store, {"obs": [0, 1]})
        self.label = label


def test_a_subclass_pickles_with_what_it_added(path):
    copy = pickle.loads(pickle.dumps(Labelled(counting(path, [3]), "mine")))
    assert (type(copy), copy.label, copy[1]["obs"].tolist()) == (Labelled, "mine", [1, 2])


def test_one_sample_keeps_the_structure_that_a_transform_gives(path):
    samples = es.Windows(counting(path, [3]), {"obs": 0}, transform=lambda b: ({"x": b["obs"], "scale": 2}, b["obs"]))
    assert samples[2] == ({"x": 2, "scale": 2}, 2)


def test_padding_stays_masked_when_a_transform_drops_the_mask_or_renames_the_key(path):
    store = store_of(path, {"steps": {"state": [10, 20], "action": [11, 22]}})
    offsets = {"state": 0, "action": range(2)}
    samples = es.Windows(store, offsets, transform=lambda b: {"action": b["action"] - b["state"][:, None]})
    stats, samples.transform = samples.stats("action"), None
    assert (stats.count, stats.mean, stats.quantile(0.5)) == (3, 5, 2)

    def rename(batch):
        batch["target"] = batch.pop("action")
        return batch

    mixture = es.Mixture(
        [es.Windows(store, offsets, transform=rename), es.Windows(store, {"target": ("action", [0, 1])})]
    )
    assert everything(mixture)["mask/target"].tolist() == [[T, T], [T, F]] * 2
    assert "mask/action" not in mixture[0]


@pytest.mark.parametrize("shard_steps", [4096, None])
@pytest.mark.parametrize("pad", ["edge", "zero"])
def test_windows_copied_as_runs_are_right_at_every_edge_of_episodes_and_shards(path, shard_steps, pad):
    episodes = np.split(np.arange(1, 9001, dtype="int32"), [5000, 5002, 8192])
    store = store_of(path, *({"steps": {"x": np.stack([x, -x], 1)}} for x in episodes), shard_steps=shard_steps)
    padded = [np.pad(x, (3, 4), "edge" if pad == "edge" else "constant") for x in episodes]
    expected = np.concatenate([np.lib.stride_tricks.sliding_window_view(x, 8) for x in padded])
    batch = everything(es.Windows(store, {"x": range(-3, 5)}, pad=pad))
    assert (batch["x"] == np.stack([expected, -expected], -1)).all()
    assert batch["x"].flags.c_contiguous and batch["x"].flags.writeable


Pair = collections.namedtuple("Pair", "inputs target")


@pytest.mark.parametrize(
    "transform",
    [
        lambda b: {"obs": {"a": b["obs"], "b": -b["obs"]}, "scale": 2},
        lambda b: ({"a": b["obs"]}, b["sample/step"], {}),
        lambda b: Pair({"a": b["obs"]}, b["sample/step"]),
        lambda b: b["obs"],
    ],
)
def test_a_plain_dataloader_gets_the_samples_of_a_transform_that_nests(path, transform):
    samples = es.Windows(counting(path, [3, 2]), {"obs": 0}, transform=transform)
    expected = [transform(es.Windows(samples.store, {"obs": 0})[index]) for index in (4, 0, 2)]
    assert samples.__getitems__([4, 0, 2]) == [samples[index] for index in (4, 0, 2)] == expected
    assert type(samples[0]) is type(expected[0])


def test_a_transforms_value_without_a_row_a_sample_is_not_taken_apart(path):
    samples = es.Windows(counting(path, [5]), {"obs": 0}, transform=lambda b: b | {"limits": np.ones(2)})
    for read in (lambda: samples[0], lambda: samples.__getitems__([0, 1, 2])):
        with pytest.raises(es.EpisodeStoreError, match="one row a sample"):
            read()


def test_an_observed_reward_is_in_the_batches_of_a_worker_too(path):
    episode = {"steps": {"obs/state": [0, 1], "obs/reward": [5.0, 6.0], "action": [0, 0]}, "terminated": True}
    samples = es.Transitions(store_of(path, episode), reward="obs/reward")
    here, there = everything(samples), everything(pickle.loads(pickle.dumps(samples)))
    assert list(here) == list(there)
    assert there["obs/reward"].tolist() == there["reward"].tolist() == [5, 6]
    with pytest.raises(es.EpisodeStoreError, match="fields= has none; add any of 'obs/state'"):
        es.Transitions(samples.store, reward="obs/reward", fields=["action"])
