import collections
import concurrent.futures
import inspect
import io

import numpy as np
import pytest
from PIL import Image

import episodestore as es
from episodestore.replay import cells
from tests.replay.model import SIGNATURE, assert_fair, drawn, expected, observation, play, step_of


@pytest.mark.usefixtures("grouped")
@pytest.mark.parametrize(
    ("options", "prioritized"),
    [
        ({"n_step": 1}, None),
        ({"n_step": 3, "frame_stack": 3}, True),
        ({"n_step": 2, "action_horizon": 5, "frame_stack": 2}, None),
    ],
    ids=str,
)
def test_every_draw_of_a_random_run_is_the_transition_that_a_slow_loop_gives(path, options, prioritized):
    rng, options = np.random.default_rng(0), options | {"gamma": 0.5}
    buffer = es.ReplayBuffer(path, SIGNATURE, capacity=700, prioritized=prioritized, **options)
    wait = max(options["n_step"], options.get("action_horizon", 1) - 1)
    playing, lengths, endings, finished, ids = {}, [], {}, [], {}
    for turn in range(1600):
        env = int(rng.integers(3))
        if env not in playing:
            playing[env] = len(lengths)
            lengths.append(0)
        name = playing[env]
        buffer.add(step_of(name, lengths[name]), env=env)
        lengths[name] += 1
        while sum(lengths[kept] for kept in [*finished, *playing.values()]) > 700:
            finished.pop(0)
        if rng.random() < 0.04 or lengths[name] == 100:
            endings[name] = str(rng.choice(["terminated", "truncated"]))
            id_ = buffer.end(final=observation(name, lengths[name]), env=env, **{endings[name]: True})
            assert ids.setdefault(name, id_) == id_
            finished.append(playing.pop(env))
        valid = {kept: lengths[kept] for kept in finished} | {n: max(0, lengths[n] - wait) for n in playing.values()}
        assert buffer.num_steps == sum(lengths[kept] for kept in valid)
        if turn % 5 == 0 and sum(valid.values()):
            assert buffer.num_valid == sum(valid.values())
            batch = buffer.sample(6)
            for row, (name, step) in enumerate(drawn(batch)):
                assert step < valid[name]
                assert ids.setdefault(name, batch["sample/episode_id"][row]) == batch["sample/episode_id"][row]
                wanted = expected(name, step, lengths[name], endings.get(name), **options)
                assert {key: batch[key][row].tolist() for key in wanted} == wanted
            if prioritized:
                buffer.update_priorities(batch, rng.normal(size=6))
    assert set(drawn(buffer.sample(40_000))) <= {(name, step) for name in valid for step in range(valid[name])}
    buffer.flush()
    store = es.open(path)
    assert store.num_steps <= 700 and not es.verify(path)
    for name in finished:
        assert store.by_id(ids[name])["obs"].tolist() == [[name, step] for step in range(lengths[name])]


def test_only_the_steps_so_far_are_drawn_and_all_envs_evenly(path):
    buffer = es.ReplayBuffer(path, SIGNATURE, capacity=100_000)
    for step in range(208):
        for env in range(4):
            buffer.add(step_of(env, step), env=env)
    assert (buffer.num_steps, buffer.num_valid, buffer.capacity) == (832, 828, 100_000)
    assert "832 steps, 828 valid, capacity 100,000" in repr(buffer)
    counts = collections.Counter(drawn(buffer.sample(50_000)))
    assert set(counts) == {(env, step) for env in range(4) for step in range(207)}
    assert_fair(list(counts.values()), np.ones(828))
    assert_fair(np.bincount(buffer.sample(50_000)["obs"][:, 0].astype(int)), np.ones(4))


@pytest.mark.usefixtures("grouped")
def test_a_full_buffer_draws_each_of_the_newest_steps_evenly(path):
    buffer = es.ReplayBuffer(path, SIGNATURE, capacity=400)
    lengths = [3, 41, 1, 17] * 10
    for name, length in enumerate(lengths):
        play(buffer, name, length)
    play(buffer, 40, 30, end=None)
    kept = [name for name in range(40) if sum(lengths[name:]) + 30 <= 400]
    counts = collections.Counter(drawn(buffer.sample(40_000)))
    assert set(counts) == {(n, step) for n in kept for step in range(lengths[n])} | {(40, step) for step in range(29)}
    assert_fair(list(counts.values()), np.ones(len(counts)))


def test_an_open_episode_is_drawn_once_a_target_is_whole(path):
    buffer = es.ReplayBuffer(path, SIGNATURE, n_step=3)
    play(buffer, 0, 3, end=None)
    with pytest.raises(es.NoSamplesError, match="3 steps and none can be drawn yet"):
        buffer.sample(4)
    play(buffer, 0, 4, first=3, end=None)
    assert set(drawn(buffer.sample(20))) == {(0, 0)}
    buffer.end(truncated=True)  # With no final observation, the last step leads nowhere.
    assert set(drawn(buffer.sample(100))) == {(0, 0), (0, 1), (0, 2)}


@pytest.mark.usefixtures("grouped")
@pytest.mark.parametrize("envs", [1, 5])
def test_an_endless_episode_is_cut_into_truncated_parts_that_lose_no_transition(path, envs):
    buffer = es.ReplayBuffer(path, SIGNATURE, capacity=300, n_step=2, gamma=1, prioritized=envs > 1)
    for step in range(700 // envs):
        for env in range(envs):
            buffer.add(step_of(env, step), env=env)
            assert min(step * envs, 149) < buffer.num_steps <= 300
    batch = buffer.sample(10_000)
    assert (batch["next/obs"] - batch["obs"] == np.outer(batch["sample/n_step"], [0, 1])).all()
    assert (batch["discount"] == 1).all() and batch["truncated"][batch["sample/n_step"] == 1].all()
    for env in range(envs):
        steps = sorted({step for name, step in drawn(batch) if name == env})
        assert steps == list(range(steps[0], steps[-1] + 1)) and steps[-1] >= 700 // envs - 3
    buffer.flush()
    for episode in (store := es.open(path)):
        assert episode.truncated and episode.final["obs"][1] == episode["obs"][-1, 1] + 1
        if episode.attrs.get("continues") in store.episodes["id"]:
            assert store.by_id(episode.attrs["continues"]).final["obs"].tolist() == episode["obs"][0].tolist()


@pytest.mark.usefixtures("grouped")
def test_disk_use_stays_near_the_capacity(path):
    signature = SIGNATURE | {"obs": es.Field((1024,), "uint8"), "goal": es.Field((4096,), "uint8", per_episode=True)}
    buffer, sizes = es.ReplayBuffer(path, signature, capacity=1024), []
    step = {"obs": np.ones(1024, np.uint8), "action": 0, "reward": 0.0}
    for episode in range(400):
        for _ in range(16):
            buffer.add(step, values={"goal": np.ones(4096, np.uint8)})
        buffer.end(terminated=True, attrs={"note": "x" * 1000})
        if episode % 20 == 19:
            buffer.flush()
            sizes.append(sum(file.stat().st_blocks * 512 for file in path.rglob("*") if file.is_file()))
    assert max(sizes) < 1.75 * (1024 * 1036 + 64 * 5096)
    assert max(sizes[10:]) < 1.1 * max(sizes[:10])
    assert es.open(path).num_steps == 1024 and not es.verify(path)


@pytest.mark.parametrize("spilled", [False, True])
@pytest.mark.usefixtures("grouped")
def test_every_kind_of_field_is_drawn_as_the_store_gives_it(path, monkeypatch, spilled):
    if spilled:
        monkeypatch.setattr(cells, "_MEMORY_BYTES", 200)
    signature = {
        "obs/image": es.Field((6, 6, 3), "uint8", codec="png"),
        "obs/points": es.Field((4, 2), "float16", ragged=True),
        "obs/words": es.Field((), "str"),
        "obs/packed": es.Field((5,), "int16", codec="zstd"),
        "action": es.Field((2,), "float64"),
        "reward": es.Field((1,), "float32"),
        "names": es.Field((2,), "str"),
        "nothing": es.Field((0,), "float32"),
        "goal": es.Field((3,), "int32", per_episode=True, ragged=True),
        "prompt": es.Field((), "str", per_episode=True),
    }
    options = {"fields": list(signature), "n_step": 2, "frame_stack": 2, "action_horizon": 2, "pad": "zero"}
    rng, buffer = np.random.default_rng(0), es.ReplayBuffer(path, signature, capacity=200, **options)

    def observe(step):
        image, encoded = rng.integers(256, size=(6, 6, 3), dtype=np.uint8), io.BytesIO()
        Image.fromarray(image).save(encoded, "png")
        shown = {"image": encoded.getvalue() if step % 2 else image, "points": rng.random((step % 5, 2))}
        return {"obs": shown | {"words": f"schön {step}", "packed": rng.integers(99, size=5)}}

    batches = []
    for episode in range(5):
        for step in range(35 if episode == 1 else 7):
            rest = {"action": rng.random(2), "reward": [step], "names": ["a", "b" * step], "nothing": []}
            values = {"goal": range(episode % 4), "prompt": f"p{episode}"}
            buffer.add(observe(step) | rest, task=f"task {episode % 2}", values=values)
        batches.append(buffer.sample(40))
        buffer.end(final=observe(3), terminated=True)
    batches.append(buffer.sample(200))
    buffer.close()
    samples = es.Transitions(store := es.open(path), **options)
    assert buffer.tasks == store.tasks
    for batch in batches:
        wanted = samples[batch["sample/index"]]
        assert {key: (v.dtype, v.tolist()) for key, v in batch.items()} == {
            key: (v.dtype, v.tolist()) for key, v in wanted.items()
        }


def test_video_frames_are_drawn_while_open_and_encoded_at_the_end(path):
    signature = SIGNATURE | {"obs": es.Field((32, 32, 3), "uint8", codec="video")}
    frames = np.arange(0, 200, 20, dtype=np.uint8)[:, None, None, None] * np.ones((32, 32, 3), np.uint8)
    with es.ReplayBuffer(path, signature) as buffer:
        for frame in frames[:-1]:
            buffer.add({"obs": frame, "action": 0, "reward": 0})
        batch = buffer.sample(9)
        assert (batch["obs"] == frames[batch["sample/step"]]).all()
        buffer.end(final=frames[-1], truncated=True)
    batch = es.ReplayBuffer(path).sample(30)
    assert np.abs(batch["next/obs"].astype(int) - frames[batch["sample/step"] + 1]).max() < 6


def test_dropped_padding_leaves_only_whole_chunks(path):
    buffer = es.ReplayBuffer(path, SIGNATURE, action_horizon=4, n_step=1, pad="drop")
    play(buffer, 0, 2)
    play(buffer, 1, 5)
    play(buffer, 2, 4, end=None)
    assert set(drawn(batch := buffer.sample(200))) == {(1, 0), (1, 1), (2, 0)} and batch["mask/action"].all()


def test_demos_fill_their_share_of_every_batch_and_are_left_alone(path, tmp_path):
    with es.ReplayBuffer(tmp_path / "demos", SIGNATURE) as demos:
        play(demos, 7, 50, task="shown")
    options = {"n_step": 2, "gamma": 0.5}
    buffer = es.ReplayBuffer(path, SIGNATURE, demos=tmp_path / "demos", demo_share=0.25, prioritized=True, **options)
    play(buffer, 0, 5, task="tried")
    for _ in range(5):
        batch = buffer.sample(64)
        assert batch["sample/source"].sum() == 16 and 0 < batch["sample/source"][:32].sum() < 16
        for row, (name, step) in enumerate(drawn(batch)):
            assert (name, buffer.tasks[batch["sample/task"][row]]) == [(0, "tried"), (7, "shown")][name == 7]
            wanted = expected(name, step, 50 if name else 5, "truncated", **options)
            assert {key: batch[key][row].tolist() for key in wanted} == wanted
        buffer.update_priorities(batch, np.where(batch["sample/source"], 1000, 1))
    assert np.allclose(buffer.sample(64)["sample/weight"], 1, atol=1e-5) and len(es.open(tmp_path / "demos")) == 1
    with pytest.raises(es.SignatureError, match=r"the buffer.*'obs' is stored as Field\(\(3,\)"):
        es.ReplayBuffer(tmp_path / "other", SIGNATURE | {"obs": es.Field((3,), "float32")}, demos=tmp_path / "demos")


def test_an_edited_store_that_is_adopted_is_evicted_oldest_first(path):
    with es.Writer(path, SIGNATURE) as writer:
        for name in range(5):
            steps = [step_of(name, step) for step in range(10)]
            writer.add_episode(
                {key: [step[key] for step in steps] for key in SIGNATURE}, key=str(name), terminated=True
            )
        writer.delete(2)
        writer.trim(1, 4)
        writer.relabel(0, task="first")
    with pytest.raises(ValueError, match="has 36 steps, so capacity=30 would delete some"):
        es.ReplayBuffer(path, capacity=30, adopt=True)
    es.ReplayBuffer(path, capacity=1).close()  # The refusal has marked nothing.
    es.ReplayBuffer(path, capacity=None, adopt=True).close()
    buffer = es.ReplayBuffer(path, capacity=40)
    assert {step for name, step in drawn(buffer.sample(999)) if name == 1} == set(range(4, 10))
    assert play(buffer, 5, 12) == 5
    assert {name for name, _ in drawn(buffer.sample(999))} == {1, 3, 4, 5}
    assert es.open(path).episodes["id"].tolist() == [1, 3, 4, 5] and not es.verify(path)


def test_demos_with_their_entries_in_another_order_are_refused(path, tmp_path):
    def named(*names):
        return SIGNATURE | {"obs": es.Field((2,), "float32", names=names)}

    with es.ReplayBuffer(tmp_path / "demos", named("b", "a")) as demos:
        play(demos, 7, 5)
    with pytest.raises(es.SignatureError, match=r"demos.*'a', 'b'.*'b', 'a'"):
        es.ReplayBuffer(path, named("a", "b"), demos=demos.path)
    assert not path.exists()
    for number, signature in enumerate([named("b", "a"), named("x", "y"), SIGNATURE]):
        buffer = es.ReplayBuffer(tmp_path / str(number), signature, demos=demos.path, demo_share=1)
        assert {name for name, _ in drawn(buffer.sample(4))} == {7}


@pytest.mark.parametrize(("of_store", "of_episode"), [({"fps": 15}, None), ({"fps": 20}, {"fps": 15})])
def test_demos_at_another_rate_are_refused_unless_rates_may_mix(path, tmp_path, of_store, of_episode):
    es.Writer(path, SIGNATURE, attrs={"fps": 20}).close()
    es.Writer(tmp_path / "demos", SIGNATURE, attrs=of_store).close()
    with es.ReplayBuffer(tmp_path / "demos") as demos:
        play(demos, 7, 5, attrs=of_episode)
    with pytest.raises(es.SignatureError, match=r"has 20 fps, but demos= brings 15 fps.*mix_fps=True"):
        es.ReplayBuffer(path, demos=demos.path)
    buffer = es.ReplayBuffer(path, demos=demos.path, demo_share=1, mix_fps=True)
    assert {name for name, _ in drawn(buffer.sample(4))} == {7}


@pytest.mark.parametrize("shape", [(), (2,)])
def test_times_that_narrowing_would_make_equal_are_refused(path, shape):
    def step(time):
        return step_of(0, 0) | {"time": np.full(shape, time) if shape else time}

    with es.ReplayBuffer(path, SIGNATURE | {"time": es.Field(shape, "float32")}) as buffer:
        buffer.add(step(1.8e9))
        buffer.add(step(1.8e9 + 0.02), env=1)
        with pytest.raises(es.SignatureError, match=r"env 0, step 1: .*'time'.*declare it float64"):
            buffer.add(step(1.8e9 + 0.02))
        for time in (0.1, 1.8e9 + 0.04, 1e20, 1e20, 0.3):
            buffer.add(step(time))
    assert [len(episode) for episode in es.open(path)] == [6, 1]


def test_a_tensor_that_the_env_changes_in_place_keeps_each_steps_values(path):
    torch = pytest.importorskip("torch")
    shown = torch.zeros(2)
    reward = torch.zeros(())
    with es.ReplayBuffer(path, SIGNATURE | {"goal": es.Field((2,), "float32", per_episode=True)}) as buffer:
        for _ in range(3):
            buffer.add({"obs": shown, "action": 0, "reward": reward}, values={"goal": shown})
            shown += 1
            reward += 2
        buffer.end(final=shown, truncated=True)
        shown += 1
    (episode,) = es.open(path)
    assert episode["obs"][:, 0].tolist() == [0, 1, 2] and episode["reward"].tolist() == [0, 2, 4]
    assert episode.final["obs"].tolist() == [3, 3] and episode["goal"].tolist() == [0, 0]


def test_an_absurd_size_works_or_is_refused_by_name(path):
    with es.ReplayBuffer(path, SIGNATURE, capacity=10**12, n_step=10**9, gamma=1, prioritized=True) as buffer:
        play(buffer, 0, 2)
        assert set(buffer.sample(50)["reward"].tolist()) == {2, 3}
        with pytest.raises(ValueError, match="batch_size: a batch of 100,000,000,000 samples"):
            buffer.sample(10**11)


def test_the_reward_of_a_lerobot_signature_is_found(path):
    signature = {"observation.state": SIGNATURE["obs"], "action": SIGNATURE["action"]}
    with es.ReplayBuffer(path, signature | {"next.reward": es.Field((1,), "float32")}) as buffer:
        buffer.add({"observation.state": [0, 0], "action": 0, "next.reward": [7]})
        buffer.end(terminated=True)
        assert buffer.sample(2)["reward"].tolist() == [7, 7]


def test_a_normalizer_keeps_the_padding_of_a_chunk_zero(path):
    with es.ReplayBuffer(path, SIGNATURE | {"action": es.Field((), "float32")}) as buffer:
        play(buffer, 1, 3)
    normalizer = es.Normalizer({"action": es.open(path).stats("action")})
    batch = es.ReplayBuffer(path, action_horizon=3, pad="zero", transform=normalizer).sample(50)
    assert set(batch["action"][~batch["mask/action"]].tolist()) == {0} and 1 < batch["action"].max() < 2


def test_weights_give_each_task_or_episode_its_share(path):
    buffer = es.ReplayBuffer(path, SIGNATURE)
    play(buffer, 0, 50, task="a")
    play(buffer, 1, 10, task="a")
    for step in range(40):
        buffer.add(step_of(2, step), task="b")
    for weights, shares in [("task", [5, 1, 6]), ("episode", [1, 1, 1]), ({"a": 6, "b": 1}, [5, 1, 1])]:
        assert_fair(np.bincount(buffer.sample(6000, weights=weights)["obs"][:, 0].astype(int)), shares)


def test_a_seed_fixes_the_draws_and_the_caller_owns_its_arrays(tmp_path):
    batches = []
    for name in "ab":
        buffer = es.ReplayBuffer(tmp_path / name, SIGNATURE, seed=3, transform=lambda batch: batch | {"extra": 1})
        for step in range(9):
            buffer.add(given := step_of(1, step))
            given["obs"][:] = -1
        for values in buffer.sample(30).values():
            values *= False
        batches.append(buffer.sample(30))
    assert drawn(batches[0]) == drawn(batches[1]) and {name for name, _ in drawn(batches[0])} == {1}
    assert batches[0]["extra"] == 1


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"obs": np.zeros((20, 2), np.float32)}, r"env 'left', step 2: .*'obs' must be float32\[2\].*single steps"),
        ({"action": 2.5}, "int64 cannot hold"),
        ({"action": 2**63}, "int64 cannot hold"),
        ({"reward": 1e300}, "float32 cannot hold"),
        ({"extra": 1}, "unknown field 'extra'"),
    ],
)
def test_a_refused_step_leaves_the_episode_as_it_was(path, change, message):
    buffer = es.ReplayBuffer(path, SIGNATURE)
    play(buffer, 0, 2, env="left", end=None)
    with pytest.raises(es.SignatureError, match=message):
        buffer.add(step_of(0, 2) | change, env="left")
    with pytest.raises(es.SignatureError, match="final: 'obs' must be"):
        buffer.end(final=np.zeros(3), env="left")
    play(buffer, 0, 4, first=2, env="left")
    assert es.open(path)[0]["action"].tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize(
    "options",
    [
        {"capacity": 0},
        {"prioritized": {"alfa": 1}},
        {"n_step": 0},
        {"frame_stack": 10**9},
        {"action_horizon": 10**9},
        {"adopt": "no"},
        {"commit_within": -1},
        {"seed": None},
        {"demos": "no such store"},
    ],
)
def test_bad_arguments_make_no_store(path, tmp_path, options):
    for folder in (path, tmp_path):
        with pytest.raises(es.EpisodeStoreError):
            es.ReplayBuffer(folder, SIGNATURE, **options)
    assert not list(tmp_path.iterdir())


def test_it_takes_the_arguments_of_transitions_and_no_others(path):
    ours, theirs = (inspect.signature(kind).parameters for kind in (es.ReplayBuffer, es.Transitions))
    assert all(ours[name] == theirs[name] for name in theirs.keys() - {"store"})
    with pytest.raises(TypeError, match=r"ReplayBuffer.*'n_steps'"):
        es.ReplayBuffer(path, SIGNATURE, n_steps=3)
    buffer = es.ReplayBuffer(path, SIGNATURE, fields=iter(["obs"]))
    play(buffer, 0, 2)
    assert buffer.sample(1).keys() & {"obs", "action"} == {"obs"}


def test_discarding_drops_an_open_episode_and_closing_keeps_it(path):
    with es.ReplayBuffer(path, SIGNATURE, prioritized=True) as buffer:
        play(buffer, 0, 6, env=0, end=None)
        play(buffer, 1, 4, env=1, end=None)
        assert buffer.num_valid == 8
        buffer.discard(env=0)
        assert buffer.end(env=0) is None and buffer.num_steps == 4
        assert {name for name, _ in drawn(buffer.sample(99))} == {1}
    (episode,) = es.open(path)
    assert (len(episode), episode.terminated, episode.truncated, episode.final) == (4, False, False, None)
    with pytest.raises(ValueError, match="is closed"):
        buffer.add(step_of(0, 0))


@pytest.mark.usefixtures("grouped")
def test_a_thread_can_sample_while_another_adds(path):
    buffer = es.ReplayBuffer(path, SIGNATURE, capacity=1000)
    play(buffer, 0, 20)
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        adding = pool.submit(lambda: [play(buffer, name, 40) for name in range(1, 40)])
        while not adding.done():
            batch = buffer.sample(64)
            assert (batch["next/obs"] - batch["obs"] == [0, 1]).all()
    assert adding.result() == list(range(1, 40))


@pytest.mark.parametrize("kind", ["numpy", "torch"])
def test_an_env_is_named_by_its_number_whatever_holds_it(path, kind):
    array = pytest.importorskip(kind).asarray
    buffer = es.ReplayBuffer(path, SIGNATURE)
    for step in range(3):
        for env in range(3):
            buffer.add(step_of(env, step), env=array(env))
    buffer.discard(env=array(2))
    assert [buffer.end(env=env, terminated=True) for env in (array([0]), 1, 2)] == [0, 1, None]
    assert [episode["action"].tolist() for episode in es.open(path)] == [[0, 1, 2], [1000, 1001, 1002]]
    for env in (array([0, 1]), [0]):
        with pytest.raises(es.EpisodeStoreError, match="env names one env"):
            buffer.add(step_of(0, 0), env=env)


def test_a_seed_may_have_64_bits(tmp_path):
    draws = []
    for name, seed in enumerate([2**64 - 1, np.uint64(2**64 - 1), 2**63 - 1]):
        buffer = es.ReplayBuffer(tmp_path / str(name), SIGNATURE, seed=seed)
        play(buffer, 0, 20)
        draws.append(drawn(buffer.sample(30)))
    assert draws[0] == draws[1] != draws[2]


def test_a_new_folder_asks_for_a_signature(path):
    with pytest.raises(es.EpisodeStoreError, match="give a signature"):
        es.ReplayBuffer(path)
    assert not path.exists()


def test_a_capacity_too_small_for_the_envs_is_named(path):
    buffer = es.ReplayBuffer(path, SIGNATURE, capacity=10)
    for env in range(10):
        buffer.add(step_of(env, 0), env=env)
    with pytest.raises(es.NoSamplesError, match="capacity=10 may be too small for 10 env"):
        buffer.sample(1)
    with pytest.raises(ValueError, match="capacity=10 has no room for env 10 beside 10 open"):
        buffer.add(step_of(10, 0), env=10)
    buffer.close()
    assert es.open(path).num_steps == 10


@pytest.mark.usefixtures("grouped")
def test_envs_that_nearly_fill_the_capacity_do_not_exceed_it(path):
    buffer = es.ReplayBuffer(path, SIGNATURE, capacity=32)
    for step in range(2):
        for env in range(31):
            buffer.add(step_of(env, step), env=env)
            assert buffer.num_steps <= 32
    assert set(drawn(buffer.sample(20))) == {(30, 0)}
