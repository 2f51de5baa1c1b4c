"""Transitions and windows of small rows, on a warm cache, beside Stable-Baselines3, TorchRL and cpprb."""

import logging

import cpprb
import gymnasium
import numpy as np
import torch
from stable_baselines3.common.buffers import ReplayBuffer
from tensordict import TensorDict
from torchrl.data import LazyMemmapStorage, SliceSampler, TensorDictReplayBuffer
from torchrl.data import ReplayBuffer as TorchRLBuffer

import episodestore as es
from episodestore.arrays import gather
from episodestore.io import threads
from tools.bench.harness import duration, race, report, scratch, speedup

STEPS, LENGTH, BATCH, WINDOW = 1_000_000, 1000, 256, 16
KEYS = ("obs", "action", "next/obs", "reward", "discount")

rng = np.random.default_rng(0)
OBS, ACTION = rng.random((STEPS + 1, 17), np.float32), rng.random((STEPS, 6), np.float32)
REWARD, DONE = rng.random(STEPS, np.float32), np.arange(1, STEPS + 1) % LENGTH == 0


def store_of(path, length=LENGTH, repeats=1):
    with es.Writer(path) as writer:
        writer.extend(
            {
                "steps": {
                    "obs": OBS[at : at + length],
                    "action": ACTION[at : at + length],
                    "reward": REWARD[at : at + length],
                },
                "final": {"obs": OBS[at + length]},
                "terminated": True,
            }
            for _ in range(repeats)
            for at in range(0, STEPS, length)
        )
    return es.open(path)


def ours(samples, keys=KEYS, order="random"):
    for _ in es.Sampler(samples, 4096, order="sequential"):  # Warms the cache, as filling does for the peers.
        pass
    batches = es.Sampler(samples, BATCH, order=order).stream()

    def sample():
        batch = next(batches)
        return [torch.from_numpy(batch[key]) for key in keys]

    return sample


def on_one_thread(sample):
    def alone():
        count, threads.count = threads.count, 1
        sample()
        threads.count = count

    return alone


def sb3():
    buffer = ReplayBuffer(STEPS, gymnasium.spaces.Box(0, 1, (17,)), gymnasium.spaces.Box(0, 1, (6,)), device="cpu")
    buffer.observations[:, 0], buffer.next_observations[:, 0], buffer.actions[:, 0] = OBS[:-1], OBS[1:], ACTION
    buffer.rewards[:, 0], buffer.dones[:, 0], buffer.timeouts[:], buffer.full = REWARD, DONE, 0, True
    return lambda: buffer.sample(BATCH)


def torchrl(folder):
    buffer = TorchRLBuffer(storage=LazyMemmapStorage(STEPS, scratch_dir=folder), batch_size=BATCH)
    data = {"obs": OBS[:-1], "next_obs": OBS[1:], "action": ACTION, "reward": REWARD, "done": DONE}
    buffer.extend(TensorDict(data, [STEPS]))
    return buffer.sample


def cpprb_buffer():
    buffer = cpprb.ReplayBuffer(
        STEPS, {"obs": {"shape": 17}, "next_obs": {"shape": 17}, "act": {"shape": 6}, "rew": {}, "done": {}}
    )
    buffer.add(obs=OBS[:-1], next_obs=OBS[1:], act=ACTION, rew=REWARD, done=DONE)
    return lambda: [torch.from_numpy(values) for values in buffer.sample(BATCH).values()]


def torchrl_slices(folder):
    sampler = SliceSampler(slice_len=WINDOW, traj_key="episode", cache_values=True, truncated_key=None)
    storage = LazyMemmapStorage(STEPS, scratch_dir=folder)
    buffer = TensorDictReplayBuffer(storage=storage, sampler=sampler, batch_size=BATCH * WINDOW)
    buffer.extend(TensorDict({"obs": OBS[:-1], "action": ACTION, "episode": np.arange(STEPS) // LENGTH}, [STEPS]))
    return buffer.sample


def against_peers(store, folder, how):
    transitions = es.Transitions(store)
    times = race(
        {
            "episodestore": ours(transitions),
            "one thread": on_one_thread(ours(transitions)),
            "shuffled": ours(transitions, order="shuffle"),
            "Stable-Baselines3": sb3(),
            "TorchRL": torchrl(folder / "torchrl"),
            "cpprb": cpprb_buffer(),
            "by index": lambda: transitions[rng.integers(0, STEPS, BATCH)],
        }
    )
    for peer, target in (("Stable-Baselines3", 10), ("TorchRL", 5), ("cpprb", 2)):
        speedup(f"256 random transitions, {how}", times, peer, target)
    speedup(f"The same on one thread, {how}", times, "Stable-Baselines3", 6, ours="one thread")
    speedup(f"256 transitions of a shuffled epoch, {how}", times, "Stable-Baselines3", ours="shuffled")
    speedup(f"256 transitions by samples[indices], {how}", times, "cpprb", 2.5, ours="by index")

    windows = es.Windows(store, {"obs": range(WINDOW), "action": range(WINDOW)})
    keys = ("obs", "action", "mask/obs", "mask/action")
    times = race({"episodestore": ours(windows, keys), "TorchRL SliceSampler": torchrl_slices(folder / "slices")})
    speedup(f"256 windows of 16 steps, {how}", times, "TorchRL SliceSampler", 25)


def main():
    logging.getLogger("torchrl").setLevel(logging.WARNING)
    torch.set_num_threads(1)  # For gathers this small, the peers' best setting.
    with scratch() as folder:
        store = store_of(folder / "base")
        has_kernel = gather.HAS_KERNEL
        gather.HAS_KERNEL = False
        against_peers(store, folder / "numpy", "NumPy alone")
        gather.HAS_KERNEL = has_kernel
        if has_kernel:
            against_peers(store, folder / "kernel", "with the kernel")

        transitions = es.Transitions(store)
        larger = {
            "10 times the steps, in 10 shards": ours(es.Transitions(store_of(folder / "steps", repeats=10))),
            "100 times the episodes": ours(es.Transitions(store_of(folder / "episodes", LENGTH // 100))),
        }
        times = race({"base": ours(transitions)} | larger, seconds=0.3)
        for name in larger:
            detail = f"{duration(times[name])} against {duration(times['base'])}"
            report(f"Time for 256 transitions from {name}", times[name] / times["base"], at_most=1.5, detail=detail)


if __name__ == "__main__":
    main()
