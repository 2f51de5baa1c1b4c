"""Zero padding stays 0 through a Normalizer, and a repeated step is normalised like the step."""

import numpy as np
import pytest
import torch

import episodestore as es
from tests.sampling.build import everything, store_of

ACTIONS = np.float32([[50, 51], [52, 49], [48, 53], [51, 47]])
RESTING = np.float32([[50, 51], [52, 49], [48, 53], [0, 0]])
CHUNK = {"action": range(-1, 3)}


def recorded(path, actions):
    steps = {"obs": actions + 1, "action": actions, "reward": np.zeros(len(actions))}
    store = store_of(path, {"steps": steps, "terminated": True})
    stats = store.stats("action")
    return store, es.Normalizer({"action": stats}), stats


def expected(values, stats, real=True):
    return np.where(real, (values - stats.mean) / stats.std, 0)


ZERO_PADDED = {
    "windows": lambda store: es.Windows(store, CHUNK, pad="zero"),
    "transitions": lambda store: es.Transitions(store, action_horizon=3, pad="zero"),
    "sequences": lambda store: es.Sequences(store, 3),
    "mixture": lambda store: es.Mixture([es.Windows(store, {"action": range(n)}, pad="zero") for n in (2, 3)]),
}


@pytest.mark.parametrize("actions", [ACTIONS, RESTING])
@pytest.mark.parametrize("make", ZERO_PADDED.values(), ids=ZERO_PADDED)
def test_zero_padding_stays_zero(path, tmp_path, make, actions):
    store, normalizer, stats = recorded(path, actions)
    normalizer.save(tmp_path / "saved.json")
    samples = make(store)
    raw = everything(samples)
    real = raw.get("mask/action", raw.get("sample/mask"))[..., None]
    wanted = expected(raw["action"], stats, real)
    for transform in (normalizer, es.Normalizer.load(tmp_path / "saved.json"), lambda batch: normalizer({**batch})):
        samples.transform = transform
        np.testing.assert_allclose(everything(samples)["action"], wanted, atol=1e-6)
    np.testing.assert_allclose(normalizer.invert(everything(samples))["action"], raw["action"], atol=1e-4)


def test_it_stays_zero_outside_a_transform_too(path):
    store, normalizer, stats = recorded(path, ACTIONS)
    for samples in (es.Windows(store, CHUNK, pad="zero"), es.Sequences(store, 3)):
        for raw in (everything(samples), samples[-1]):
            wanted = expected(raw["action"], stats, raw.get("mask/action", raw.get("sample/mask"))[..., None])
            tensors = {key: torch.tensor(values) for key, values in raw.items()}
            np.testing.assert_allclose(normalizer(raw)["action"], wanted, atol=1e-5)
            np.testing.assert_allclose(normalizer(tensors)["action"], wanted, atol=1e-5)


def test_it_stays_zero_after_a_transform_that_moved_it(path):
    store, normalizer, _ = recorded(path, ACTIONS)
    samples = es.Windows(store, CHUNK, pad="zero", transform=lambda b: normalizer(b | {"action": b["action"] - 3}))
    batch = everything(samples)
    assert not batch["action"][~batch["mask/action"]].any()


@pytest.mark.parametrize("actions", [ACTIONS, RESTING])
def test_a_repeated_step_is_normalised_like_the_step_even_if_it_is_zeros(path, actions):
    store, normalizer, stats = recorded(path, actions)
    raw = everything(es.Windows(store, CHUNK))
    np.testing.assert_allclose(normalizer(raw)["action"], expected(raw["action"], stats), atol=1e-6)
    goals = everything(es.Windows(store, {"action": 9}, transform=normalizer))["action"]
    np.testing.assert_allclose(goals, expected(actions[[-1] * 4], stats), atol=1e-6)


@pytest.mark.parametrize("actions", [ACTIONS, RESTING])
def test_a_mixture_keeps_repeated_steps_apart_from_the_dimensions_that_it_adds(tmp_path, actions):
    wide, narrow = (recorded(tmp_path / str(width), actions[:, :width])[0] for width in (2, 1))
    mixture = es.Mixture([es.Windows(wide, CHUNK), es.Windows(narrow, CHUNK)])
    raw = everything(mixture)
    stats = mixture.stats("action")
    mixture.transform = es.Normalizer({"action": stats})
    wanted = expected(raw["action"], stats)
    wanted[4:, :, 1] = 0
    np.testing.assert_allclose(everything(mixture)["action"], wanted, atol=1e-6)


@pytest.mark.parametrize("offsets", [0, [0, 1, 2]])
def test_the_missing_rows_of_a_ragged_field_stay_zero(path, offsets):
    with es.Writer(path, {"points": es.Field((4, 2), "float32", ragged=True)}) as writer:
        writer.add_episode({"points": [ACTIONS[:1], ACTIONS[:3]]})
    store = es.open(path)
    stats = store.stats("points")
    raw = everything(es.Windows(store, {"points": offsets}))["points"]
    batch = everything(es.Windows(store, {"points": offsets}, transform=es.Normalizer({"points": stats})))
    np.testing.assert_allclose(batch["points"], expected(raw, stats, raw != 0), atol=1e-6)
