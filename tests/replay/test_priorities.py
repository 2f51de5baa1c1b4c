import collections

import numpy as np
import pytest

import episodestore as es
from episodestore.replay.sum_tree import SumTree
from tests.replay.model import SIGNATURE, assert_fair, drawn, play


def name_steps(pairs):
    ids, steps = np.array(list(pairs)).T
    return {"sample/episode_id": ids, "sample/step": steps}


def check(buffer, errors, alpha=0.7, beta=0.5):
    """Compare draws and weights with the formulas of Schaul et al., for errors by (episode id, step)."""
    chances = {pair: abs(error) ** alpha for pair, error in errors.items()}
    batches = [buffer.sample(500) for _ in range(40)]
    counts = collections.Counter(pair for batch in batches for pair in drawn(batch))
    assert set(counts) == set(errors)
    assert_fair([counts[pair] for pair in errors], list(chances.values()))
    for batch, power in ((batches[0], beta), (buffer.sample(99, beta=1), 1)):
        wanted = [(chances[pair] / min(chances.values())) ** -power for pair in drawn(batch)]
        np.testing.assert_allclose(batch["sample/weight"], wanted, rtol=1e-4)


@pytest.mark.usefixtures("grouped")
def test_priorities_follow_their_steps_through_growth_commits_and_eviction(path):
    buffer = es.ReplayBuffer(path, SIGNATURE, capacity=200, prioritized={"alpha": 0.7, "beta": 0.5})
    rng = np.random.default_rng(0)
    play(buffer, 0, 40)
    play(buffer, 1, 20, env=1, end=None)
    errors = {(name, step): 1 for name, count in ((0, 40), (1, 19)) for step in range(count)}
    check(buffer, errors)
    errors = {pair: rng.uniform(0.5, 5) * rng.choice([-1, 1]) for pair in errors} | {(0, 3): 0.2, (0, 4): 6}
    buffer.update_priorities(name_steps(errors), list(errors.values()))
    check(buffer, errors)

    play(buffer, 2, 15)
    play(buffer, 1, 80, first=20, env=1)
    play(buffer, 3, 70)
    errors = {pair: error for pair, error in errors.items() if pair[0]}
    errors = {(name, step): 6 for name, count in ((1, 80), (2, 15), (3, 70)) for step in range(count)} | errors
    stale = name_steps([(0, 3), (0, 39), (99, 0), (-5, 0), (2, 15), (2, -1), (3, 0)])
    buffer.update_priorities(stale, [1e6] * 6 + [2])
    play(buffer, 4, 3, end=None)
    check(buffer, errors | {(3, 0): 2, (4, 0): 6, (4, 1): 6})


@pytest.mark.parametrize("size", [5, 9000, 140_000])
def test_a_tree_of_any_depth_draws_in_proportion(size):
    rng, tree = np.random.default_rng(0), SumTree(np.ones(size), size)
    tree.set(np.arange(size), 0.0)
    leaves = np.unique([0, size - 1, *rng.integers(size, size=30), *range(min(size, 20))])
    tree.set(leaves, values := rng.uniform(1, 9, len(leaves)))
    counts = np.bincount(np.concatenate([tree.draw(100, rng) for _ in range(200)]), minlength=size)
    assert counts[leaves].sum() == 20_000 and tree.least() == values.min()
    assert_fair(counts[leaves], values)


def test_another_buffers_batch_is_refused(path, tmp_path):
    one, other = (es.ReplayBuffer(folder, SIGNATURE, prioritized=True) for folder in (path, tmp_path / "other"))
    for buffer in (one, other):
        play(buffer, 0, 3)
    with pytest.raises(ValueError, match="from another buffer"):
        other.update_priorities(one.sample(1), [9])


def test_any_part_of_a_batch_is_a_fair_draw(path):
    buffer = es.ReplayBuffer(path, SIGNATURE, prioritized=True)
    play(buffer, 0, 10)
    assert_fair(np.bincount([buffer.sample(10)["sample/step"][0] for _ in range(300)], minlength=10), np.ones(10))


@pytest.mark.parametrize("errors", [[1, np.nan], [1, np.inf], [1, 2, 3], ["a", "b"]])
@pytest.mark.parametrize("alpha", [0, 0.6])
def test_bad_errors_change_no_priority(path, errors, alpha):
    buffer = es.ReplayBuffer(path, SIGNATURE, prioritized={"alpha": alpha})
    play(buffer, 0, 2)
    with pytest.raises(es.EpisodeStoreError, match="error"):
        buffer.update_priorities(name_steps([(0, 0), (0, 1)]), errors)
    assert (buffer.sample(20)["sample/weight"] == 1).all()


def test_errors_may_be_a_tensor_as_a_loss_leaves_it(path):
    torch = pytest.importorskip("torch")
    buffer = es.ReplayBuffer(path, SIGNATURE, prioritized={"alpha": 1, "epsilon": 0})
    play(buffer, 0, 2)
    places = {key: torch.as_tensor(values) for key, values in name_steps([(0, 0), (0, 1)]).items()}
    buffer.update_priorities(places, torch.tensor([[1], [-4]], dtype=torch.bfloat16, requires_grad=True))
    batch = buffer.sample(50, beta=np.int64(1))
    assert set(zip(batch["sample/step"].tolist(), batch["sample/weight"].tolist())) == {(0, 1), (1, 0.25)}
