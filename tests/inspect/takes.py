"""Takes of a smooth arm, for the tests of scores, fixes and idle trims."""

import numpy as np

import episodestore as es

T = 100


def arm(seed, length=T):
    """Return T + 1 rows of four joints, on nearly the same path whatever the seed and the length."""
    luck = np.random.default_rng(seed)
    along = np.linspace(0, 1, length + 1)[:, None]
    return np.sin(along * [5, 4, 3, 6] + luck.uniform(0, 0.2, 4)) + np.array([0.5, -0.7, 1.0, 0.2])


def waiting(values, before=0, after=0):
    return np.concatenate([values[[0] * before], values, values[[-1] * after]])


def pictures(count, edge=32):
    wave = np.sin(
        np.arange(edge)[:, None, None] / 3 + np.arange(edge)[:, None] / 4 + np.arange(count)[:, None, None, None]
    )
    return (128 + wave * [100, 60, 30]).astype(np.uint8)


def take(state, observations=None, steps=None, **options):
    """Return an episode whose action is its state. Observations have a row more than the steps."""
    observations = {"obs/state": state} | (observations or {})
    steps = {name: values[:-1] for name, values in observations.items()} | {"action": state[:-1]} | (steps or {})
    return {"steps": steps, "final": {name: values[-1] for name, values in observations.items()}} | options


def stored(path, episodes, signature=None, **options):
    with es.Writer(path, signature, **options) as writer:
        writer.extend(episodes)
    return es.open(path)
