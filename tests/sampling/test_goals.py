"""Goals in hindsight and returns, for stores and buffers. An observation is its episode's number and its step."""

import pickle

import numpy as np
import pytest

import episodestore as es
from episodestore.adapters.torch import loader

LENGTHS = (6, 9, 3)
SIGNATURE = {
    "obs/at": es.Field((2,), "float32"),
    "obs/goal": es.Field((2,), "float32"),
    "action": es.Field((), "float32"),
    "reward": es.Field((), "float32"),
}
OWN_GOAL = [-1, -1]
MANY = 40_000


def observed(episode, step):
    return {"obs/at": [episode, step], "obs/goal": OWN_GOAL}


def fill(buffer, lengths=LENGTHS):
    """The last episode terminates, with no final observation."""
    for episode, length in enumerate(lengths):
        for step in range(length):
            buffer.add(observed(episode, step) | {"action": 0, "reward": 10 + step})
        if episode == len(LENGTHS) - 1:
            buffer.end(terminated=True)
        else:
            buffer.end(final=observed(episode, length), truncated=True)


def last_of(episodes):
    return np.array(LENGTHS)[episodes] - (episodes == len(LENGTHS) - 1)


def distance(achieved, goal):
    return -np.abs(achieved - goal).sum(axis=-1)


@pytest.fixture
def store(path):
    with es.ReplayBuffer(path, SIGNATURE) as buffer:
        fill(buffer)
    return es.open(path)


@pytest.fixture(params=["store", "buffer"])
def draw(request, store, tmp_path):
    def batch(**options):
        if request.param == "store":
            return next(iter(es.Sampler(es.Transitions(store, **options), MANY, order="random")))
        with es.ReplayBuffer(tmp_path / "live", SIGNATURE, **options) as buffer:
            fill(buffer)
            return buffer.sample(MANY)

    return batch


def shares(values, bins):
    return np.bincount(np.asarray(values, int), minlength=bins) / len(values)


def test_future_goals_are_uniform_to_the_final_observation_and_the_rest_keep_theirs(draw):
    batch = draw(goals=es.Goals("obs/at", into="obs/goal", reward=distance))
    goals = batch["obs/goal"]
    assert np.array_equal(goals, batch["next/obs/goal"]) and not any("goal/" in key for key in batch)
    kept = goals[:, 0] == -1
    assert kept.mean() == pytest.approx(0.2, abs=0.01)
    assert np.array_equal(batch["reward"][kept], 10 + batch["sample/step"][kept])
    assert np.array_equal(batch["reward"][~kept], distance(batch["next/obs/at"], goals)[~kept])
    assert np.array_equal(goals[~kept, 0], batch["sample/episode_id"][~kept])
    from_step_two = ~kept & (batch["obs/at"] == [0, 2]).all(axis=1)
    assert shares(goals[from_step_two, 1], 7) == pytest.approx([0, 0, 0, 0.25, 0.25, 0.25, 0.25], abs=0.04)
    assert np.array_equal(batch["discount"] == 0, batch["terminated"])


def test_ogbenchs_mixture_of_goals(draw):
    """Its later step is min(step + geometric(1 - discount), last), and a random one is any valid step."""
    value = es.Goals("obs/at", into="value", future=0.5, random=0.3, current=0.2, geometric=0.6, terminal=True)
    batch = draw(goals=[value, es.Goals("obs/at", into="actor", future=0, random=1)])
    firsts = np.cumsum([0, *(length + 1 for length in LENGTHS)])
    valid = np.concatenate([first + np.arange(length) for first, length in zip(firsts, LENGTHS)])

    def numbers(key):
        return firsts[batch[key][:, 0].astype(int)] + batch[key][:, 1].astype(int)

    luck = np.random.default_rng(0)
    own = numbers("obs/at")
    lasts = firsts[batch["sample/episode_id"]] + last_of(batch["sample/episode_id"])
    choices = [np.minimum(own + luck.geometric(0.4, MANY), lasts), luck.choice(valid, MANY), own]
    expected = np.choose(luck.choice(3, MANY, p=[0.5, 0.3, 0.2]), choices)
    assert shares(numbers("value") - own + 20, 41) == pytest.approx(shares(expected - own + 20, 41), abs=0.01)
    assert shares(numbers("actor"), 21) == pytest.approx(shares(valid, 21), abs=0.01)
    is_reached = (numbers("value") == own) | (numbers("value") == numbers("next/obs/at"))
    assert np.array_equal(batch["discount"] == 0, is_reached | batch["terminated"])


@pytest.mark.parametrize("terminal", [False, True])
def test_sums_over_several_steps_match_a_plain_loop(draw, terminal):
    goals = es.Goals("obs/at", into="goal", future=1, reward=distance, terminal=terminal)
    batch = draw(goals=goals, n_step=3, gamma=0.5, frame_stack=2)
    assert batch["goal"].shape == batch["obs/at"].shape
    assert np.array_equal(batch["goal"][:, 0, 1], np.maximum(batch["goal"][:, 1, 1] - 1, 0))
    for place in range(300):
        episode, step, goal = (batch[key][place] for key in ("sample/episode_id", "sample/step", "goal"))
        total = 0
        discount = 0 if batch["terminated"][place] else 0.5 ** batch["sample/n_step"][place]
        for ahead in range(batch["sample/n_step"][place]):
            reward = distance(np.array([episode, min(step + ahead + 1, last_of(episode))]), goal[-1])
            total += 0.5**ahead * reward
            if terminal and reward == 0:
                discount = 0
                break
        assert (batch["reward"][place], batch["discount"][place]) == (total, discount)


def test_a_stacked_goal_field_has_the_goal_in_every_frame(draw):
    batch = draw(goals=es.Goals("obs/at", into="obs/goal", future=0, current=1), frame_stack=3)
    assert np.array_equal(batch["obs/goal"], batch["obs/at"][:, -1:].repeat(3, axis=1))


def test_goals_follow_the_seed_differ_by_epoch_and_survive_workers_and_mixtures(store):
    samples = es.Transitions(store, goals=es.Goals("obs/at", into="obs/goal", reward=distance))

    def goals(batches):
        return np.concatenate([np.asarray(batch["obs/goal"]) for batch in batches])

    for drawn in (samples, es.Mixture([samples, samples])):
        sampler = es.Sampler(drawn, 5, order="sequential")
        first = goals(sampler)
        assert not np.array_equal(first, goals(sampler))
        assert np.array_equal(first, goals(es.Sampler(pickle.loads(pickle.dumps(drawn)), 5, order="sequential")))
        assert np.array_equal(first, goals(loader(es.Sampler(drawn, 5, order="sequential"))))
    assert not np.array_equal(samples[:]["obs/goal"], samples[:]["obs/goal"])


def test_a_normalizer_and_statistics_take_a_new_key(store):
    samples = es.Transitions(store, goals=es.Goals("obs/at", into="goal", future=0, current=1))
    np.testing.assert_allclose(samples.stats("goal").mean, samples.stats("obs/at").mean)
    samples.transform = es.Normalizer(dict.fromkeys(["goal", "obs/at"], store.stats("obs/at")))
    batch = samples[:]
    assert np.array_equal(batch["next/goal"], batch["obs/at"]) and batch["goal"].min() < 0


def test_a_store_with_no_reward_gets_one_from_its_goals(path):
    with es.Writer(path) as writer:
        writer.add_episode({"obs": np.arange(5.0)[:, None], "action": np.zeros(5)})
    batch = es.Transitions(es.open(path), goals=es.Goals("obs", into="goal", future=1, reward=distance))[:]
    assert np.array_equal(batch["reward"], distance(batch["next/obs"], batch["goal"]))


def test_an_open_episode_gives_only_goals_that_it_has_and_no_return(path, tmp_path):
    def sample(where, **options):
        with es.ReplayBuffer(where, SIGNATURE, **options) as buffer:
            fill(buffer, LENGTHS[:1])
            for step in range(4):
                buffer.add(observed(1, step) | {"action": 0, "reward": 1})
            return buffer.sample(500)

    batch = sample(path, goals=es.Goals("obs/at", into="goal", future=1))
    assert set(batch["goal"][batch["sample/episode_id"] == 1, 1]) == {1, 2, 3}
    batch = sample(tmp_path / "other", returns=True)
    assert np.array_equal(batch["mask/sample/return"], batch["sample/episode_id"] == 0)
    assert not batch["sample/return"][~batch["mask/sample/return"]].any()


def expected_returns(batch, gamma):
    pairs = zip(batch["sample/step"], batch["sample/length"])
    return [sum(gamma**ahead * (10 + step + ahead) for ahead in range(length - step)) for step, length in pairs]


@pytest.mark.parametrize("gamma", [0, 0.9, 1])
def test_returns_run_to_the_episodes_end(draw, gamma):
    batch = {key: values[:300] for key, values in draw(returns=True, gamma=gamma, n_step=2).items()}
    assert batch["mask/sample/return"].all()
    np.testing.assert_allclose(batch["sample/return"], expected_returns(batch, gamma), rtol=1e-6)


def test_returns_stay_right_through_eviction_and_beside_demos(store, tmp_path):
    with es.ReplayBuffer(tmp_path / "live", SIGNATURE, capacity=40, returns=True, demos=store) as buffer:
        for length in [5, 9, 2, 7] * 6:
            fill(buffer, [length])
            batch = buffer.sample(32)
            np.testing.assert_allclose(batch["sample/return"], expected_returns(batch, 0.99), rtol=1e-6)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (lambda: {"goals": es.Goals("obs/at", into="goal")}, "no goal of its own"),
        (lambda: {"goals": es.Goals("obs/at", into="obs/goal", random=0.3)}, "more than 1"),
        (lambda: {"goals": es.Goals("action", into="obs/goal")}, "from an observation"),
        (lambda: {"goals": es.Goals("obs/at", into="action")}, "cannot hold"),
        (lambda: {"goals": es.Goals("obs/at", into="discount", future=1)}, "no place for a goal"),
        (lambda: {"goals": es.Goals("obs/at", into="obs/goal", geometric=1)}, "between 0 and 1"),
        (lambda: {"goals": es.Goals("obs/at", into="obs/goal"), "returns": True}, "choose one"),
        (lambda: {"goals": [es.Goals("obs/at", into=key, future=1, terminal=True) for key in "ab"]}, "only one"),
        (lambda: {"goals": es.Goals("obs/at", into="obs/goal", reward=lambda *_: 1.0)}, "axis=-1"),
        (lambda: {"goals": "obs/at"}, "takes es.Goals"),
        (lambda: {"returns": True, "reward": None}, "needs a reward"),
    ],
)
def test_what_cannot_be_meant_is_refused(store, options, message):
    with pytest.raises(ValueError, match=message):
        es.Transitions(store, **options())[:]
