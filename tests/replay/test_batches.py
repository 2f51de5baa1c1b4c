"""`add_batch`: a step of many envs at once."""

import errno

import numpy as np
import pytest

import episodestore as es
from episodestore.io import files
from episodestore.replay import cells
from episodestore.store.store import selection_of
from tests.replay.model import SIGNATURE, Envs, drawn, expected, play, step_of


def stored(path):
    return [
        (e["obs"].tolist(), e["action"].tolist(), e.final and e.final["obs"].tolist(), e.terminated, e.truncated)
        for e in es.open(path)
    ]


def digests(path):
    return selection_of(es.open(path)).column("digest").tolist()


@pytest.mark.usefixtures("grouped")
@pytest.mark.parametrize(("capacity", "prioritized"), [(None, False), (1500, True)])
def test_every_draw_is_the_transition_that_a_slow_loop_gives(path, monkeypatch, capacity, prioritized):
    monkeypatch.setattr(cells, "_MEMORY_BYTES", 2000)
    options = {"n_step": 3, "gamma": 0.5, "frame_stack": 2}
    envs = Envs(7, longest=70)
    with es.ReplayBuffer(path, SIGNATURE, capacity=capacity, prioritized=prioritized, **options) as buffer:
        for turn in range(400):
            active = envs.rng.random(7) < 0.9
            buffer.add_batch(**envs.step(active), active=active)
            assert buffer.num_steps <= (capacity or np.inf)
            if turn % 10 == 9:
                batch = buffer.sample(20)
                for row, (name, step) in enumerate(drawn(batch)):
                    wanted = expected(name, step, envs.added(name), envs.ending(name), **options)
                    assert {key: batch[key][row].tolist() for key in wanted} == wanted
                if prioritized:
                    buffer.update_priorities(batch, envs.rng.normal(size=20))
    store = es.open(path)
    names = [int(episode["obs"][0, 0]) for episode in store]
    for name, episode in zip(names, store):
        assert episode["obs"].tolist() == [[name, step] for step in range(envs.added(name))]
    played = sum(map(envs.added, range(len(envs.lengths))))
    assert 1430 < store.num_steps <= 1500 if capacity else store.num_steps == played
    assert es.verify(path) == []


@pytest.mark.parametrize("capacity", [None, 40])
def test_it_stores_what_a_loop_over_the_envs_does(tmp_path, capacity):
    envs = Envs(3, longest=5 if capacity is None else 40)
    with (
        es.ReplayBuffer(tmp_path / "batched", SIGNATURE, capacity=capacity) as batched,
        es.ReplayBuffer(tmp_path / "looped", SIGNATURE) as looped,
    ):
        for _ in range(12):
            given = envs.step()
            batched.add_batch(**given)
            for env in range(3):
                looped.add({name: rows[env] for name, rows in given["steps"].items()}, env=env)
            for env in np.flatnonzero(given["terminated"] | given["truncated"]):
                flags = {name: given[name][env] for name in ("terminated", "truncated")}
                looped.end(final=given["final"][env], env=env, **flags)
    if capacity is None:
        assert stored(batched.path) == stored(looped.path)
        assert digests(batched.path) == digests(looped.path)
    else:  # Cuts lose no step, and each part leads to the next one's first.
        parts = stored(batched.path)
        steps = sorted(step for part in parts for step in part[0])
        assert steps == sorted(step for episode in stored(looped.path) for step in episode[0])
        assert len(parts) > 3 and all(part[2] in (None, [part[0][-1][0], part[0][-1][1] + 1]) for part in parts)


def test_thousands_of_episodes_that_end_together_are_one_commit(path):
    envs = Envs(3000, shortest=2, longest=2)
    with es.ReplayBuffer(path, SIGNATURE) as buffer:
        buffer.add_batch(**envs.step())
        before = es.open(path).version
        buffer.add_batch(**envs.step())
        store = es.open(path)
    assert (store.version, len(store)) == (before + 1, 3000)
    assert store[2999]["action"].tolist() == [2999000, 2999001] and es.verify(path) == []


def test_tensors_are_copied_and_rows_that_are_not_read_may_hold_anything(path):
    torch = pytest.importorskip("torch")
    obs = torch.tensor([[1.0, 0], [2, 0], [3, 0]], requires_grad=True)
    steps = {"obs": obs, "action": torch.tensor([1, 2, 0.5]), "reward": torch.ones(3, dtype=torch.bfloat16)}
    final = torch.tensor([[1, 1], [1e300, 0], [1e300, 0]], dtype=torch.float64)
    with es.ReplayBuffer(path, SIGNATURE) as buffer:
        buffer.add_batch(steps, terminated=torch.tensor([1, 0, 1]), final=final, active=torch.tensor([1, 1, 0]).bool())
        obs.data += 5
        buffer.add(step_of(2, 1), env=1)
    assert stored(path) == [([[1, 0]], [1], [1, 1], True, False), ([[2, 0], [2, 1]], [2, 2001], None, False, False)]


def test_tasks_attrs_and_values_are_one_for_all_or_one_for_each(path):
    signature = SIGNATURE | {
        "goal": es.Field((2,), "float32", per_episode=True),
        "level": es.Field((), "str", per_episode=True),
    }
    envs = Envs(2, shortest=1, longest=1)
    with es.ReplayBuffer(path, signature) as buffer:
        buffer.add_batch(**envs.step(), task="a", attrs={"by": "me"}, values={"goal": [1, 2], "level": "x"})
        each = {"goal": np.array([[3, 4], [5, 6]]), "level": ["y", "z"]}
        buffer.add_batch(**envs.step(), task=["b", "a"], attrs=[None, {"n": 1}], values=each)
        buffer.add_batch(**envs.step(), attrs={"won": np.array([True, False]), "n": 2}, values=each)
    assert [(e.task, e.attrs, e["goal"].tolist(), e["level"]) for e in es.open(path)] == [
        ("a", {"by": "me"}, [1, 2], "x"),
        ("a", {"by": "me"}, [1, 2], "x"),
        ("b", {}, [3, 4], "y"),
        ("a", {"n": 1}, [5, 6], "z"),
        ("", {"won": True, "n": 2}, [3, 4], "y"),
        ("", {"won": False, "n": 2}, [5, 6], "z"),
    ]


@pytest.mark.parametrize("codec", ["png", "video"])
def test_every_kind_of_field_is_stored_as_a_writer_stores_it(tmp_path, codec):
    signature = {
        "obs/image": es.Field((16, 16, 3), "uint8", codec=codec),
        "obs/points": es.Field((3, 2), "float32", ragged=True),
        "obs/words": es.Field((), "str"),
        "action": es.Field((2,), "int16", codec="zstd"),
        "reward": es.Field((), "float32"),
    }

    def observed(env, step):
        return {
            "image": np.full((16, 16, 3), 40 * step + env, np.uint8),
            "points": np.ones((env, 2)),
            "words": "w" * step,
        }

    with es.ReplayBuffer(tmp_path / "buffer", signature) as buffer, es.Writer(tmp_path / "writer", signature) as writer:
        takes = [writer.episode() for _ in range(3)]
        for step in range(3):
            rows = [observed(env, step) for env in range(3)]
            columns = {key: [row[key] for row in rows] for key in rows[0]}
            finals = [observed(0, 3), None, observed(2, 3)]
            steps = {"obs": columns, "action": np.full((3, 2), step), "reward": np.ones(3)}
            buffer.add_batch(steps, truncated=step == 2, final=finals)
            for take, row in zip(takes, rows):
                take.add({"obs": row, "action": [step, step], "reward": 1})
        for take, final in zip(takes, finals):
            take.end(final=final, truncated=True)
    ours, theirs = (es.Sequences(es.open(target.path), 3)[:] for target in (buffer, writer))
    for key, values in theirs.items():
        assert (
            np.abs(ours[key].astype(int) - values).max() <= 2 if "image" in key else np.array_equal(ours[key], values)
        )
    assert codec == "video" or digests(buffer.path) == digests(writer.path)  # A video's packets differ from run to run.
    assert es.verify(buffer.path) == []


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"action": np.array([1, 2.5, 3])}, "env 1: the step: 'action' .* cannot hold"),
        ({"action": np.zeros(2, int)}, "'action' must have a row for each of the 3 envs, got 2"),
        ({"obs": np.zeros((3, 3))}, r"env 0: the step: 'obs' must be float32\[2\]"),
        ({"obs": [[0, 0], [0, 0], [0]]}, r"env 2: the step: 'obs' must be float32\[2\]"),
        ({"reward": 1.0}, "'reward' must have a row for each env"),
        ({"extra": np.zeros(3)}, "unknown field 'extra'"),
        ({"final": np.array([[1e300, 0], [0, 0], [1e300, 0]])}, "env 2: final: 'obs' .* cannot hold"),
        ({"final": np.zeros((1, 2))}, "final: 'obs' must have a row for each of the 3 envs"),
        ({"final": [None, None, [1, 2, 3]]}, "env 2: final: 'obs' must be"),
        ({"terminated": [0, 2, 0]}, "env 1: terminated must be a bool"),
        ({"truncated": np.ones(4, bool)}, "truncated must be a bool for each of the 3 envs"),
        ({"active": "yes"}, "active must be a bool for each"),
        ({"task": ["a", 5, "c"]}, "env 1: task must be text"),
        ({"attrs": [{}, {}, {1: 2}]}, "env 2: attrs must be a dict"),
    ],
)
def test_a_fault_is_named_and_leaves_the_buffer_as_it_was(path, change, message):
    steps = {"obs": np.zeros((3, 2)), "action": np.arange(3), "reward": np.zeros(3)}
    others = {"terminated": [False, False, True], "final": np.ones((3, 2))}
    with es.ReplayBuffer(path, SIGNATURE) as buffer:
        play(buffer, 7, 2, end=None)
        is_field = change.keys() <= {"obs", "action", "reward", "extra"}
        with pytest.raises(es.SignatureError, match=message):
            buffer.add_batch(steps | change if is_field else steps, **(others if is_field else others | change))
        assert (buffer.num_steps, buffer.num_valid, buffer.tasks) == (2, 1, [""])
        buffer.add_batch(steps, **others)
    assert [episode[1] for episode in stored(path)] == [[7000, 7001, 0], [1], [2]]


def test_times_that_narrowing_would_make_equal_are_refused(path):
    def steps(times):
        return Envs(2).step()["steps"] | {"time": np.array(times)}

    with es.ReplayBuffer(path, SIGNATURE | {"time": es.Field((), "float32")}) as buffer:
        buffer.add_batch(steps([1.8e9, 1.8e9]), terminated=[True, False])
        with pytest.raises(es.SignatureError, match=r"env 1: 'time'.*declare it float64"):
            buffer.add_batch(steps([1.8e9 + 0.02, 1.8e9 + 0.02]))
        assert buffer.num_steps == 2


@pytest.mark.parametrize("failing", ["steps", "_store"], ids=["before the commit", "after it"])
def test_a_batch_that_the_disk_refused_can_be_added_again(path, monkeypatch, failing):
    envs = Envs(4, shortest=2, longest=3, seed=3)
    sync = files.sync

    def refuse(file):
        if file.endswith(failing) or (failing == "steps" and "steps" in file):
            raise OSError(errno.ENOSPC, "No space left on device")
        sync(file)

    with es.ReplayBuffer(path, SIGNATURE) as buffer:
        buffer.add_batch(**envs.step())
        given = envs.step()
        with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
            patch.setattr(files, "sync", refuse)
            buffer.add_batch(**given)
        assert buffer.num_steps == 4
        buffer.add_batch(**given)
    found = sorted(episode[0] for episode in stored(path))
    assert found == [[[name, step] for step in range(envs.added(name))] for name in range(len(found))]
    assert es.open(path).num_steps == 8


def test_a_store_with_times_or_a_new_optional_field_takes_a_buffers_episodes(path):
    with es.Writer(path, SIGNATURE) as writer:
        writer.add_episode({"obs": [[9, 0]], "action": [0], "reward": [0]}, times_ns=[5], terminated=True)
    with es.ReplayBuffer(path) as buffer:
        es.Writer(path, SIGNATURE | {"force": es.Field((), "float32", optional=True)}).close()
        buffer.add_batch(**Envs(2, longest=1).step())
    assert [episode[0] for episode in stored(path)] == [[[9, 0]], [[0, 0]], [[1, 0]]] and es.verify(path) == []
