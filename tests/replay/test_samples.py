"""Windows, sequences, transitions and mixtures over a buffer that goes on changing."""

import collections
import os
import pickle
import shutil

import numpy as np
import pytest

import episodestore as es
from tests.replay.model import SIGNATURE, Envs, assert_fair, drawn, observation, play, step_of

KINDS = {
    "sequences": lambda source: es.Sequences(source, 4, stride=3),
    "actions": lambda source: es.Sequences(source, 4, stride=1, fields=["action", "sample/task_text"]),
    "windows": lambda source: es.Windows(source, {"obs": [-1, 0, 2], "action": range(4)}, skip_first=1),
    "unpadded": lambda source: es.Windows(source, {"obs": [-2, 3], "action": 0}, pad="drop", skip_last=1),
    "transitions": lambda source: es.Transitions(source, n_step=2, action_horizon=3, returns=True),
}


def everything(samples):
    """Return each sample by its episode and step, without what depends on the others or on the episode's end."""
    batch = samples[:] if len(samples) else {"sample/step": []}
    left_out = {"sample/index", "sample/length", "sample/return", "mask/sample/return"}
    columns = {key: list(np.asarray(values).tolist()) for key, values in batch.items() if key not in left_out}
    rows = [dict(zip(columns, row)) for row in zip(*columns.values())]
    return {(row["sample/episode_id"], row["sample/step"]): row for row in rows}


@pytest.mark.usefixtures("grouped")
@pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)
def test_a_sample_is_from_the_start_what_the_store_gives_once_its_episode_has_ended(path, kind):
    envs = Envs(3, longest=45)
    seen = {}
    with es.ReplayBuffer(path, SIGNATURE) as buffer:
        samples = kind(buffer)
        assert len(samples) == 0
        for turn in range(90):
            buffer.add_batch(**envs.step(), task="go")
            if turn % 4 == 0:
                seen = everything(samples) | seen
        for env in range(3):
            play(buffer, envs.names[env], envs.steps[env] + 1, first=envs.steps[env], env=env)
        at_last = everything(samples)
    wanted = everything(kind(es.open(path)))
    assert at_last == wanted and len(seen) > len(wanted) / 2
    assert seen == {place: wanted[place] for place in seen}


def test_an_open_episode_gives_a_sample_as_soon_as_it_is_whole(path):
    buffer = es.ReplayBuffer(path, SIGNATURE)
    sets = [kind(buffer) for kind in KINDS.values()]
    counts = []
    for step in range(7):
        play(buffer, 0, step + 1, first=step, end=None)
        counts.append([len(samples) for samples in sets])
    assert np.transpose(counts).tolist() == [
        [0, 0, 0, 0, 1, 1, 1],
        [0, 0, 0, 1, 2, 3, 4],
        [0, 0, 0, 0, 1, 2, 3],
        [0, 0, 0, 0, 0, 1, 2],
        [0, 0, 1, 2, 3, 4, 5],
    ]


def check_across(batch, follower):
    obs = batch["obs"].astype(int)
    names, steps = obs[..., 0], obs[..., 1]
    assert (batch["sample/is_first"] == (steps == 0)).all() and batch["sample/mask"].all()
    assert (batch["next/obs"] - batch["obs"] == [0, 1]).all() and (batch["action"] == 1000 * names + steps).all()
    ends = (batch["sample/terminated"] | batch["sample/truncated"])[:, :-1]
    assert (ends == batch["sample/is_first"][:, 1:]).all() and (np.diff(steps)[~ends] == 1).all()
    assert [follower(name) for name in names[:, :-1][ends]] == names[:, 1:][ends].tolist()


@pytest.mark.usefixtures("grouped")
@pytest.mark.parametrize("prioritized", [False, True])
def test_blocks_across_episodes_follow_their_env(path, prioritized):
    envs = Envs(3, longest=6)
    buffer = es.ReplayBuffer(path, SIGNATURE, capacity=200, prioritized=prioritized)
    samples = es.Sequences(buffer, 10, stride=1, across_episodes=True)
    batches = es.Sampler(samples, 30).stream()
    for turn in range(100):
        buffer.add_batch(**envs.step())
        if 11 < turn < 60:
            assert 3 * (turn - 9) <= len(samples) <= 3 * (turn - 8)
        if turn > 11:
            check_across(next(batches), lambda name: envs.env_of.index(envs.env_of[name], name + 1))


@pytest.mark.usefixtures("grouped")
def test_a_cut_is_no_beginning_and_no_return_stops_at_one(path):
    envs = Envs(4, shortest=30, longest=30)
    with es.ReplayBuffer(path, SIGNATURE, capacity=130, returns=True, gamma=1) as buffer:
        blocks = es.Sequences(buffer, 8, stride=1, across_episodes=True)
        for _ in range(30):
            buffer.add_batch(**envs.step())
        check_across(blocks[:], follower=None)
        batches = [buffer.sample(500), es.Transitions(es.open(path), returns=True, gamma=1)[:]]
    for batch in batches:
        known = batch["mask/sample/return"]
        assert 0 < known.mean() < 1
        assert batch["sample/return"][known].tolist() == [sum(range(int(at) + 1, 31)) for at in batch["obs"][known, 1]]
    assert es.ReplayBuffer(path).num_steps == 120


def merged(source, target):
    es.merge([source], target)


def split(source, target):
    shutil.copytree(source, target)
    with es.Writer(target) as writer:
        for episode in es.open(target):
            if episode.truncated and len(episode) > 1:
                writer.split_episode(episode.id, 1)


def adopted(source, target):
    es.merge([source], target)
    es.ReplayBuffer(target, adopt=True).close()


@pytest.mark.parametrize("copy", [merged, split, adopted])
def test_a_part_that_was_cut_stays_one_in_every_copy(path, tmp_path, copy):
    with es.ReplayBuffer(path, SIGNATURE, capacity=100) as buffer:
        play(buffer, 0, 60)
    copy(path, tmp_path / "copy")
    es.merge([tmp_path / "copy"], tmp_path / "again")
    for folder in ("copy", "again"):
        batch = es.Transitions(es.open(tmp_path / folder), returns=True, gamma=1)[:]
        is_before_cut = batch["obs"][:, 1] < 51
        assert 0 < is_before_cut.mean() < 1
        assert np.array_equal(batch["mask/sample/return"], ~is_before_cut)


def links(store):
    """Return the first observation of each episode that continues another, and that one's final observation."""
    later = [episode for episode in store if "continues" in episode.attrs]
    firsts = [episode["obs"][0].tolist() for episode in later]
    return firsts, [store.by_id(episode.attrs["continues"]).final["obs"].tolist() for episode in later]


def test_a_merged_part_names_the_copy_of_the_part_before_it(path, tmp_path):
    with es.ReplayBuffer(path, SIGNATURE, capacity=100) as buffer:
        play(buffer, 0, 80)
    source = es.open(path)
    es.merge([source, source], tmp_path / "twice")
    es.merge([source, tmp_path / "twice"], tmp_path / "thrice")
    thrice = es.open(tmp_path / "thrice")
    firsts, finals = links(thrice)
    assert firsts == finals == 3 * links(source)[0] != []
    assert all(episode.attrs.get("continues", episode.id - 1) == episode.id - 1 for episode in thrice)


@pytest.mark.parametrize(("length", "left_out"), [(80, 1), (300, 0)], ids=["filtered", "evicted"])
def test_a_merged_part_names_nothing_if_the_part_before_it_stays_behind(path, tmp_path, length, left_out):
    with es.ReplayBuffer(path, SIGNATURE, capacity=100) as buffer:
        play(buffer, 0, length)
    source = es.open(path)
    ids = source.episodes["id"].tolist()[left_out:]
    assert "continues" in source.by_id(ids[0]).attrs
    es.merge([source.filter(ids=ids)], tmp_path / "copy")
    copy = es.open(tmp_path / "copy")
    assert [episode.attrs.get("continues") for episode in copy] == [None, *range(len(ids) - 1)]


def test_a_copy_of_a_copy_names_no_part_that_was_deleted(path, tmp_path):
    with es.ReplayBuffer(path, SIGNATURE, capacity=100) as buffer:
        play(buffer, 0, 80)
    es.merge([path], tmp_path / "copy")
    with es.Writer(tmp_path / "copy") as writer:
        writer.delete(0)
        writer.compact(keep_days=0)
    ids = es.merge([tmp_path / "copy"], tmp_path / "again")
    assert [episode.attrs.get("continues") for episode in es.open(tmp_path / "again")] == [None, *ids[:-1]]


def test_adopting_finds_the_cuts_that_only_their_links_show(path, tmp_path):
    """So a buffer of 1.0.0 left them. The last episode is truncated, and was not cut."""
    with es.Writer(path, SIGNATURE) as writer:
        for attrs in ({}, {"continues": 0}):
            steps = {key: [value] for key, value in step_of(0, 0).items()}
            writer.add_episode(steps, final=observation(0, 1), attrs=attrs, truncated=True)
    es.ReplayBuffer(path, adopt=True).close()
    es.merge([path, path], tmp_path / "copy")
    copy = es.open(tmp_path / "copy")
    assert es.Transitions(copy, returns=True)[:]["mask/sample/return"].tolist() == [False, True, False, True]
    assert [episode.attrs.get("continues") for episode in copy] == [None, 0, None, 2]


def test_a_merge_leaves_a_users_own_attr_of_that_name_alone(path, tmp_path):
    with es.Writer(path) as writer:
        for value in (True, 0, "yes"):
            writer.add_episode({"obs": np.zeros(2)}, attrs={"continues": value}, truncated=True)
    es.merge([path, path], tmp_path / "copy")
    assert [episode.attrs["continues"] for episode in es.open(tmp_path / "copy")] == 2 * [True, 0, "yes"]


def test_blocks_across_a_stores_episodes_go_by_id_and_are_all_whole(path):
    with es.ReplayBuffer(path, SIGNATURE | {"goal": es.Field((), "int8", per_episode=True)}) as buffer:
        for name, length in enumerate([3, 1, 1, 6, 2]):
            buffer.add({"obs": [name, 0], "action": 1000 * name, "reward": 0}, values={"goal": name})
            play(buffer, name, length, first=1)
    samples = es.Sequences(es.open(path), 5, stride=1, across_episodes=True)
    batch = pickle.loads(pickle.dumps(samples))[:]
    check_across(batch, lambda name: name + 1)
    assert len(samples) == 9 and "4 left out: the block would run past the last episode" in samples.explain()
    assert (batch["goal"] == batch["obs"][..., 0]).all()
    with pytest.raises(ValueError, match="across_episodes is True or False"):
        es.Sequences(es.open(path), across_episodes="no")


@pytest.mark.usefixtures("grouped")
def test_blocks_are_drawn_by_the_priority_of_their_first_step(path):
    buffer = es.ReplayBuffer(path, SIGNATURE, prioritized={"alpha": 1, "beta": 1, "epsilon": 0})
    samples = es.Sequences(buffer, 4)
    play(buffer, 0, 6)
    play(buffer, 1, 9, end=None)
    buffer.update_priorities(samples[:], [1, 2, 3, 4])
    play(buffer, 1, 41, first=9, end=None)
    batch = next(iter(es.Sampler(samples, 20_000)))
    places = list(zip(batch["sample/episode_id"].tolist(), batch["sample/step"].tolist()))
    priorities = {(0, 0): 1, (0, 4): 2, (1, 0): 3} | {(1, step): 4 for step in range(4, 40, 4)}
    counts = collections.Counter(places)
    assert counts.keys() == priorities.keys()
    assert_fair([counts[place] for place in priorities], list(priorities.values()))
    assert np.allclose(batch["sample/weight"], [1 / priorities[place] for place in places])


def test_a_mixture_takes_an_empty_buffer_and_hands_back_its_priorities(path, tmp_path):
    with es.ReplayBuffer(tmp_path / "demos", SIGNATURE) as demos:
        play(demos, 7, 10, task="shown")
    buffer = es.ReplayBuffer(path, SIGNATURE, prioritized={"alpha": 1})
    other = es.ReplayBuffer(tmp_path / "other", SIGNATURE, prioritized={"alpha": 1})
    sources = [es.Transitions(source) for source in (es.open(demos.path), buffer, other)]
    mixture = es.Mixture(sources, [2, 1, 1])
    sampler = es.Sampler(mixture, 400)
    with pytest.raises(es.NoSamplesError, match="source 1 has a weight but no samples"):
        next(iter(sampler))
    play(buffer, 1, 10, task="tried")
    play(other, 2, 10, task="shown")
    batch = next(iter(sampler))
    assert np.bincount(batch["sample/source"]).tolist() == [200, 100, 100] and len(mixture) == 30
    assert mixture.tasks == ["shown", "tried"] and (batch["sample/task"] == (batch["obs"][:, 0] == 1)).all()
    assert (batch["sample/weight"] == 1).all() and (mixture[batch["sample/index"]]["obs"] == batch["obs"]).all()

    buffer.update_priorities(batch, np.where(batch["sample/source"] == 1, batch["sample/step"] == 3, 100))
    batch = next(iter(sampler))
    assert {step for name, step in drawn(batch) if name == 1} == {3}
    assert len({step for name, step in drawn(batch) if name == 2}) == 10
    assert (batch["sample/weight"][batch["sample/source"] != 1] == 1).all()
    with pytest.raises(ValueError, match="needs its sample/buffer"):
        buffer.update_priorities({key: batch[key] for key in batch if key != "sample/buffer"}, np.ones(400))


def test_a_mixture_with_no_weights_follows_the_sizes(path, tmp_path):
    with es.ReplayBuffer(tmp_path / "demos", SIGNATURE) as demos:
        play(demos, 7, 10)
    buffer = es.ReplayBuffer(path, SIGNATURE)
    batches = es.Sampler(es.Mixture([es.Sequences(source, 2) for source in (buffer, es.open(demos.path))]), 40).stream()
    assert next(batches)["sample/source"].sum() == 40
    play(buffer, 0, 30)
    assert next(batches)["sample/source"].sum() == 10


@pytest.mark.parametrize("context", ["fork", pytest.param("spawn", marks=pytest.mark.thorough)])
@pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")
def test_workers_see_new_steps_and_priorities(path, context):
    multiprocessing = pytest.importorskip("torch.multiprocessing")
    from episodestore.adapters.torch import loader

    if context not in multiprocessing.get_all_start_methods():
        pytest.skip(f"no {context}")
    signature = SIGNATURE | {"obs": es.Field((2,), "float32", codec="zstd")}
    buffer = es.ReplayBuffer(path, signature, capacity=64, prioritized={"alpha": 1})
    play(buffer, 0, 8)
    sampler = es.Sampler(es.Mixture([es.Sequences(buffer, 2, stride=1)]), 64)
    batches = iter(loader(sampler, num_workers=1, prefetch_factor=2, multiprocessing_context=context))

    def soon():
        *_, batch = (next(batches) for _ in range(3))
        obs = batch["obs"].numpy()
        assert (batch["next/obs"].numpy() - obs)[batch["sample/mask"].numpy()].tolist().count([0, 1]) >= 64
        return batch, {tuple(pair) for pair in obs[:, 0].astype(int).tolist()}

    assert {name for name, _ in soon()[1]} == {0}
    play(buffer, 1, 30)
    play(buffer, 2, 30)
    play(buffer, 3, 12, end=None)
    assert {name for name, _ in soon()[1]} == {2, 3}
    everything = sampler.samples[:]
    buffer.update_priorities(everything, (everything["sample/episode_id"] == 3) & (everything["sample/step"] == 5))
    assert soon()[1] == {(3, 5)}


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")
def test_a_batch_that_is_evicted_on_its_way_to_a_worker_is_drawn_again(path):
    torch = pytest.importorskip("torch")
    from episodestore.adapters.torch import loader

    buffer = es.ReplayBuffer(path, SIGNATURE | {"obs": es.Field((2,), "float32", codec="zstd")}, capacity=64)
    for name in range(2):
        play(buffer, name, 30)
    evicted = torch.multiprocessing.get_context("fork").Event()
    sampler = es.Sampler(es.Transitions(buffer), 32)
    made = loader(sampler, num_workers=1, multiprocessing_context="fork", worker_init_fn=lambda _: evicted.wait())
    draw = sampler.samples._reader.draw

    def draw_and_evict(*arguments, **options):
        result = draw(*arguments, **options)
        for name in () if evicted.is_set() else range(2, 6):
            play(buffer, name, 30)
        evicted.set()
        return result

    sampler.samples._reader.draw = draw_and_evict
    assert set(next(iter(made))["obs"][:, 0].tolist()) == {4, 5}


def test_a_seed_fixes_the_batches_and_a_state_resumes_them(path):
    buffer = es.ReplayBuffer(path, SIGNATURE)
    play(buffer, 0, 50, task="a")
    play(buffer, 1, 5, task="b")
    one, other = (es.Sampler(es.Transitions(buffer), 600, seed=4, weights="task") for _ in range(2))
    batches = iter(one)
    assert_fair(np.bincount(next(batches)["sample/task"]), [1, 1])
    other.load_state_dict(one.state_dict())
    assert drawn(next(iter(other))) == drawn(next(batches)) != drawn(next(batches)) and len(one) == 1000


@pytest.mark.parametrize(
    "make",
    [
        lambda buffer: es.Sampler(es.Sequences(buffer), order="shuffle"),
        lambda buffer: es.Windows(buffer, {"obs": 0}, anchors="flag"),
        lambda buffer: es.Windows(buffer, {"obs": 0, "attrs/success": 0}),
        lambda buffer: es.Windows(buffer, {"obs": es.Seconds([0, 1])}),
    ],
)
def test_what_only_a_store_has_is_refused_with_the_way_to_one(path, make):
    es.Writer(path, SIGNATURE, attrs={"fps": 10}).close()
    with pytest.raises(ValueError, match=r"needs a store.*es.open\(buffer.path\)"):
        make(es.ReplayBuffer(path))


@pytest.mark.usefixtures("grouped")
@pytest.mark.parametrize("stats_of", [lambda buffer: buffer, lambda buffer: es.Windows(buffer, {"obs": 0})])
def test_quantiles_are_of_the_steps_that_the_other_statistics_are_of(path, stats_of):
    with es.ReplayBuffer(path, SIGNATURE, capacity=200) as buffer:
        play(buffer, 0, 10)
        play(buffer, 1, 5, end=None)
        values = es.Windows(buffer, {"obs": 0})[:]["obs"]
        stats = stats_of(buffer).stats("obs")
        play(buffer, 1, 40, first=5)
        play(buffer, 9, 60)
        wanted = [0.1, 0.5, 0.99]
        np.testing.assert_allclose(stats.quantile(wanted), np.quantile(values, wanted, axis=0), rtol=1e-6)


def test_quantiles_of_steps_that_were_evicted_are_refused(path):
    with es.ReplayBuffer(path, SIGNATURE, capacity=50) as buffer:
        play(buffer, 0, 20)
        play(buffer, 1, 20)
        stats = buffer.stats("obs")
        play(buffer, 2, 20)
        with pytest.raises(es.StaleSnapshotError, match=r"call buffer\.stats again"):
            stats.quantile(0.5)


def test_a_buffers_statistics_can_be_pickled_with_the_quantiles_that_were_read(path):
    with es.ReplayBuffer(path, SIGNATURE) as buffer:
        play(buffer, 3, 11)
        stats = buffer.stats("obs")
        early = pickle.loads(pickle.dumps(stats))
        stats.quantile(0.5)
        late = pickle.loads(pickle.dumps(stats))
    assert early.mean.tolist() == late.quantile(0.5).tolist() == [3, 5]
    with pytest.raises(ValueError, match="ask the original"):
        early.quantile(0.5)


@pytest.mark.usefixtures("grouped")
def test_statistics_are_those_of_the_steps_that_are_held(path, monkeypatch):
    monkeypatch.setattr("episodestore.replay.running_stats._GROUP_BYTES", 600)
    envs = Envs(3, longest=40)
    buffer = es.ReplayBuffer(path, SIGNATURE, capacity=220)
    held = es.Windows(buffer, {"obs": 0})
    with pytest.raises(es.NoSamplesError):
        buffer.stats("obs")
    for turn in range(150):
        buffer.add_batch(**envs.step())
        if turn == 50:
            buffer.discard(env=1)
        values = held[:]["obs"].astype(float)
        stats = buffer.stats("obs")
        assert stats.count == buffer.num_steps == len(values)
        found = [stats.mean, stats.std, stats.min, stats.max]
        np.testing.assert_allclose(found, [values.mean(0), values.std(0), values.min(0), values.max(0)], atol=1e-9)
    assert (stats.quantile(0.5) == np.median(values, axis=0)).all()
    assert np.abs(es.Normalizer({"obs": stats})(held[:])["obs"].mean(0)).max() < 1e-5
