"""The replay buffer against Stable-Baselines3's, cpprb's and TorchRL's: speed when full, and memory with images."""

import concurrent.futures
import itertools
import multiprocessing
import os
import statistics
import time

import cpprb
import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common import buffers
from stable_baselines3.common.envs import BitFlippingEnv
from stable_baselines3.common.vec_env import DummyVecEnv
from tensordict import TensorDict
from torchrl import data as rl

import episodestore as es
from episodestore.adapters import sb3
from tools.bench import harness

STEPS, BATCH = 1_000_000, 256
STATE, ACTION = spaces.Box(-9, 9, (17,)), spaces.Box(-1, 1, (6,))  # HalfCheetah's.
SIGNATURE = {"obs": es.Field((17,), "float32"), "action": es.Field((6,), "float32"), "reward": es.Field((), "float32")}


def filled(path, length):
    """Return the path of a store that is as a buffer of STEPS would have left it, once that adopts it."""
    rng = np.random.default_rng(0)
    steps = {name: rng.random((length, *field.shape), np.float32) for name, field in SIGNATURE.items()}
    with es.Writer(path, SIGNATURE, shard_steps=STEPS // 8) as writer:
        writer.extend([{"steps": steps, "final": steps["obs"][0], "truncated": True}] * (STEPS // length))
    return path


def transitions(observations, length):
    """Return the arguments of Stable-Baselines3's `add` for one episode."""
    action, reward = np.zeros((1, *ACTION.shape), np.float32), np.ones(1, np.float32)
    pairs, ends = itertools.pairwise(itertools.cycle(observations)), np.arange(length) == length - 1
    return [(*pair, action, reward, end[None], [{"TimeLimit.truncated": end}]) for end, pair in zip(ends, pairs)]


def add_and_sample(folder, length):
    episode = transitions(np.random.default_rng(0).random((length + 1, 1, 17), np.float32), length)
    stock = buffers.ReplayBuffer(STEPS, STATE, ACTION, "cpu")
    for array in (
        stock.observations,
        stock.next_observations,
        stock.actions,
        stock.rewards,
        stock.dones,
        stock.timeouts,
    ):
        array[:] = 1  # Pages that were never written would all be the same page of zeros.
    stock.full = True
    path = filled(folder / f"drop-in-{length}", length)
    drop_in = sb3.ReplayBuffer(STEPS, STATE, ACTION, "cpu", path=path, resume=True, adopt=True)
    own = es.ReplayBuffer(filled(folder / f"own-{length}", length), capacity=STEPS, adopt=True)

    def stepper(buffer):
        steps = itertools.cycle(episode)
        return lambda: (buffer.add(*next(steps)), buffer.sample(BATCH))

    def step_own(steps=itertools.cycle(episode)):  # noqa: B008
        obs, after, action, reward, done, _ = next(steps)
        own.add({"obs": obs[0], "action": action[0], "reward": reward[0]})
        if done[0]:
            own.end(final=after[0], truncated=True)
        own.sample(BATCH)

    for obs, after, action, reward, done, infos in episode * (30_000 // length):  # As in a run that is under way.
        drop_in.add(obs, after, action, reward, done, infos)
        own.add({"obs": obs[0], "action": action[0], "reward": reward[0]})
        if done[0]:
            own.end(final=after[0], truncated=True)
    contenders = {"Stable-Baselines3": stepper(stock), "drop-in": stepper(drop_in), "own": step_own}
    times = harness.race(contenders, rounds=11, seconds=0.6)  # Long enough to pay for commits and evictions.
    for ours, name in (("drop-in", "sb3.ReplayBuffer"), ("own", "es.ReplayBuffer")):
        work = f"add + sample(256), 1M steps, episodes of {length:,}, {name}"
        harness.speedup(work, times, "Stable-Baselines3", at_least=1.5 if ours == "drop-in" else None, ours=ours)
    drop_in.close()
    own.close()


def prioritized(folder):
    rng = np.random.default_rng(0)
    ours = es.ReplayBuffer(filled(folder / "prioritized", 1000), capacity=STEPS, adopt=True, prioritized=True)
    shapes = {"obs": {"shape": 17}, "act": {"shape": 6}, "rew": {}, "next_obs": {"shape": 17}, "done": {}}
    peer = cpprb.PrioritizedReplayBuffer(STEPS, shapes, alpha=0.6)
    peer.add(**{name: rng.random((STEPS, spec.get("shape", 1)), np.float32) for name, spec in shapes.items()})
    errors = itertools.cycle(rng.exponential(size=(1000, BATCH)).astype(np.float32))
    contenders = {
        "episodestore": lambda: ours.update_priorities(ours.sample(BATCH), next(errors)),
        "cpprb": lambda: peer.update_priorities(peer.sample(BATCH, beta=0.4)["indexes"], next(errors)),
    }
    times = harness.race(contenders, rounds=11, seconds=0.3)
    harness.speedup("prioritized sample(256) + update, 1M steps", times, "cpprb", at_least=1)


def hindsight(folder):
    """100,000 steps of bit flipping, in episodes of 50. Both buffers call the env's own `compute_reward`."""
    env = DummyVecEnv([lambda: BitFlippingEnv(20, continuous=True, max_steps=50)] * 10)
    arguments = (100_000, env.observation_space, env.action_space)
    options = {"env": env, "device": "cpu", "n_envs": env.num_envs}
    stock = HerReplayBuffer(*arguments, **options)
    ours = sb3.HerReplayBuffer(*arguments, **options, path=folder / "hindsight")
    rng = np.random.default_rng(0)
    obs = env.reset()
    for _ in range(100_000 // env.num_envs):
        action = rng.uniform(-1, 1, (env.num_envs, 20)).astype(np.float32)
        after, reward, done, infos = env.step(action)
        ends = [info.get("terminal_observation") for info in infos]
        final = {key: np.array([end[key] if end else row for end, row in zip(ends, after[key])]) for key in after}
        for buffer in (stock, ours):
            buffer.add(obs, final, action, reward, done, infos)
        obs = after
    times = harness.race({"episodestore": lambda: ours.sample(BATCH), "HerReplayBuffer": lambda: stock.sample(BATCH)})
    harness.speedup("256 relabelled samples, 100,000 steps", times, "HerReplayBuffer", at_least=5)
    ours.close()


def many_envs(folder, envs=4096, capacity=2_000_000, steps=500):
    """Each takes a turn of `steps` steps once it is full. Ours ends its turn with a commit, and the file with a sync.

    The file gets each step's bytes with a write and an fsync, and starts over at the capacity.
    """
    rng = np.random.default_rng(0)
    shapes = {"obs": (48,), "action": (12,), "reward": ()}
    rows = {name: rng.random((envs, *shape), np.float32) for name, shape in shapes.items()}
    left = rng.integers(1, 200, envs)
    ends = []
    for _ in range(steps):  # Episodes of 150 to 250 steps.
        left -= 1
        ends.append(left == 0)
        left[ends[-1]] = rng.integers(150, 251, ends[-1].sum())
    ours = es.ReplayBuffer(
        folder / "envs", {name: es.Field(s, "float32") for name, s in shapes.items()}, capacity=capacity
    )
    stock = buffers.ReplayBuffer(capacity, spaces.Box(0, 1, (48,)), spaces.Box(0, 1, (12,)), "cpu", envs)
    infos = [{}] * envs
    peer = rl.ReplayBuffer(storage=rl.LazyTensorStorage(capacity))
    tensors = {name: torch.from_numpy(values) for name, values in rows.items()}
    payload = b"".join(values.tobytes() for values in rows.values())
    file = os.open(folder / "plain", os.O_WRONLY | os.O_CREAT)

    def plain(_):
        os.write(file, payload)
        os.fsync(file)

    def extend(done):
        after = {"obs": tensors["obs"], "done": torch.from_numpy(done)[:, None]}
        peer.extend(TensorDict(tensors | {"next": after}, [envs]))

    adders = {
        "episodestore": (lambda done: ours.add_batch(rows, truncated=done, final=rows["obs"]), ours.flush),
        "write and fsync": (plain, lambda: (os.ftruncate(file, 0), os.lseek(file, 0, 0))),
        "Stable-Baselines3": (
            lambda done: stock.add(rows["obs"], rows["obs"], rows["action"], rows["reward"], done, infos),
            int,
        ),
        "TorchRL": (extend, int),
    }
    sustained = {name: [] for name in adders}
    calls = {name: [] for name in adders}
    for turn in range(7):
        for name, (add, finish) in adders.items():
            marks = [time.perf_counter()]
            for done in ends:
                add(done)
                marks.append(time.perf_counter())
            finish()
            if turn > 1:  # The first two fill the buffers.
                sustained[name].append((time.perf_counter() - marks[0]) / steps)
                calls[name] += np.diff(marks).tolist()
    times = {name: statistics.median(found) for name, found in sustained.items()}
    harness.speedup(f"add_batch of {envs:,} envs, sustained", times, "write and fsync", at_least=0.5)
    medians = {name: statistics.median(found) for name, found in calls.items()}
    for name in ("Stable-Baselines3", "TorchRL"):
        harness.speedup("the median call", medians, name)
    harness.report("the call at the 99th percentile", 1e3 * np.quantile(calls["episodestore"], 0.99), unit=" ms")
    ours.close()
    os.close(file)


def sequences(folder, capacity=100_000, length=500):
    """One env adds a step, and 16 sequences of 64 are drawn, as tensors. Each buffer keeps and gives a frame once."""
    frames = np.random.default_rng(0).integers(256, size=(length, 64, 64, 3), dtype=np.uint8)
    action = np.zeros(6, np.float32)
    ours = es.ReplayBuffer(folder / "frames", SIGNATURE | {"obs": es.Field((64, 64, 3), "uint8")}, capacity=capacity)
    windows = es.Windows(ours, dict.fromkeys(SIGNATURE, range(64)), pad="drop")
    batches = es.Sampler(windows, 16).stream()
    sampler = rl.SliceSampler(num_slices=16, traj_key="episode")
    peer = rl.TensorDictReplayBuffer(storage=rl.LazyTensorStorage(capacity), sampler=sampler, batch_size=16 * 64)

    def add_ours(number):
        ours.add({"obs": frames[number % length], "action": action, "reward": 0.0})
        if number % length == length - 1:
            ours.end(terminated=True)

    def add_peer(numbers):
        rows = {
            "obs": frames[numbers % length],
            "action": np.tile(action, (len(numbers), 1)),
            "episode": numbers // length,
        }
        peer.extend(TensorDict(rows | {"reward": np.zeros(len(numbers), np.float32)}, [len(numbers)]))

    for first in range(0, capacity + 10 * length, length):
        add_peer(np.arange(first, first + length))
        for number in range(length):
            add_ours(number)

    def step_ours(numbers=itertools.count()):  # noqa: B008
        add_ours(next(numbers))
        return {key: torch.from_numpy(values) for key, values in next(batches).items()}

    def step_peer(numbers=itertools.count(capacity + 10 * length)):  # noqa: B008
        add_peer(np.array([next(numbers)]))
        return peer.sample()

    times = harness.race({"episodestore": step_ours, "SliceSampler": step_peer}, seconds=0.6)
    harness.speedup("add + 16 sequences of 64 frames of 64x64, 100,000 steps", times, "SliceSampler", at_least=3)
    ours.close()


def image_memory(path):
    """Return the most private memory that 200,000 frames add to this process. No path means the stock buffer."""
    space = spaces.Box(0, 255, (1, 84, 84), np.uint8)
    episode = transitions(np.random.default_rng(0).integers(256, size=(16, 1, *space.shape), dtype=np.uint8), 1000)
    before, most = harness.memory_mb(), 0
    kind, options = (sb3.ReplayBuffer, {"path": path}) if path else (buffers.ReplayBuffer, {})
    buffer = kind(200_000, space, ACTION, "cpu", **options)
    for step, arguments in enumerate(episode * 200):
        buffer.add(*arguments)
        if step % 333 == 0:
            buffer.sample(32)
            most = max(most, harness.memory_mb() - before)
    assert buffer.size() == 200_000
    return most


def memory(folder):
    context = multiprocessing.get_context("spawn")
    with concurrent.futures.ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
        ours, stock = pool.map(image_memory, [folder / "images", None])
    detail = f"{ours:.0f} MB against {stock:.0f} MB; {harness.folder_bytes(folder / 'images') / 1e6:.0f} MB on disk"
    work = "private memory, 200,000 frames of 84x84: share of Stable-Baselines3's"
    harness.report(work, 100 * ours / stock, at_most=10, unit="%", detail=detail)


def main():
    with harness.scratch() as folder:
        add_and_sample(folder, 1000)
        add_and_sample(folder, 20)
        prioritized(folder)
        hindsight(folder)
        many_envs(folder)
        sequences(folder)
        memory(folder)


if __name__ == "__main__":
    main()
