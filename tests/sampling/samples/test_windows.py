"""Windows: padding, masks, and diffusion_policy's results."""

import json
import shutil

import numpy as np
import pytest

import episodestore as es
from episodestore.store.store import selection_of
from tests.sampling.build import counting, everything, store_of

T = True
F = False


def test_ragged_chunks_come_padded_with_a_mask_of_their_rows(path):
    chunks = [np.full((rows, 8), 7, "float32") for rows in (20, 20, 3, 0)]
    signature = {"plan": es.Field((20, 8), "float32", ragged=True)}
    batch = everything(es.Windows(store_of(path, {"steps": {"plan": chunks}}, signature=signature), {"plan": 0}))
    assert batch["plan"].shape == (4, 20, 8)
    assert batch["mask/plan"].sum(axis=1).tolist() == [20, 20, 3, 0]
    assert (batch["plan"] == 7 * batch["mask/plan"][..., None]).all()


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


def test_actions_are_sampled_without_touching_a_camera(path):
    steps = {"obs/camera": np.ones((40, 32, 32, 3), "uint8"), "action": np.arange(40.0)}
    store_of(path, {"steps": steps})
    shutil.rmtree(path / "steps/obs")
    batches = list(es.Sampler(es.Windows(es.open(path), {"action": range(16)}), 8, order="sequential"))
    assert batches[0]["action"][1].tolist() == list(range(1, 17))


def test_a_frame_that_windows_share_is_decoded_once(path, monkeypatch):
    signature = {"obs": es.Field((4,), "int64", codec="zstd")}
    store = store_of(path, {"steps": {"obs": np.arange(24).reshape(6, 4)}}, signature=signature)
    codec = type(selection_of(store).snapshot.field("obs").layout.codec)
    decoded = []
    decode = codec.decode
    monkeypatch.setattr(codec, "decode", lambda self, chunk, out: decoded.append(decode(self, chunk, out)))
    batch = everything(es.Windows(store, {"obs": [-1, 0], "goal": ("obs", 2)}))
    assert len(decoded) == 6
    assert batch["goal"][:, 0].tolist() == [8, 12, 16, 20, 20, 20]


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
