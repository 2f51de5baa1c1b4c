"""Small stores for the sampling tests."""

import numpy as np

import episodestore as es


def store_of(path, *episodes, **writer_options):
    """Return a store of episodes given as dicts of add_episode's arguments."""
    with es.Writer(path, **writer_options) as writer:
        writer.extend(episodes)
    return es.open(path)


def write(path, episodes, signature=None, tasks=None):
    """Return a store of episodes given as their steps alone."""
    tasks = tasks or [""] * len(episodes)
    return store_of(
        path, *({"steps": steps, "task": task} for steps, task in zip(episodes, tasks)), signature=signature
    )


def counting(path, lengths, tasks=None, **ending):
    """Return a store in which step t of episode e has the observation and action 100 e + t."""
    episodes = []
    for number, length in enumerate(lengths):
        values = 100 * number + np.arange(length)
        steps = {"obs": values, "action": values, "reward": np.zeros(length)}
        episodes.append({"steps": steps, "task": tasks[number] if tasks else None, **ending})
    return store_of(path, *episodes)


def everything(samples):
    return samples[np.arange(len(samples))]


def joined(batches, key="sample/index"):
    return np.concatenate([batch[key] for batch in batches]).tolist()
