"""Drawing indices with replacement, by the shares of episodes or tasks."""

import functools
import hashlib
from collections.abc import Callable, Iterable, Mapping
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike

from episodestore.aliases import Array
from episodestore.errors import NoSamplesError, UsageError
from episodestore.hashing import below, mix
from episodestore.wording import listing

#: "episode", "task", a share for each task, a share for each episode, or None for the same share for each sample.
Weights = str | Mapping[str, float] | ArrayLike | None
#: Turns random uint64s, shaped [batches, batch size], into as many indices.
Draw = Callable[[Array], Array]


class Episodes(Protocol):
    """What a draw needs of a store: its tasks, and the "task" column of its table."""

    @property
    def tasks(self) -> list[str]: ...
    @property
    def episodes(self) -> Mapping[str, Array]: ...


def drawing(weights: Weights, store: Episodes, counts: Array) -> Draw:
    """Return the draw for episodes that have `counts` samples each, in index order."""
    if weights is None:
        return functools.partial(_uniform, int(counts.sum()))
    by_episode = _episode_shares(weights, store, counts)
    used = (by_episode > 0) & (counts > 0)
    if not used.any():
        raise NoSamplesError("every episode that has a sample has the weight 0")
    edges = (by_episode[used] / by_episode[used].max()).cumsum()  # Scaled first, so that the sum cannot overflow.
    firsts = counts.cumsum() - counts
    return functools.partial(_weighted, edges / edges[-1], firsts[used], counts[used])


def shares(values: ArrayLike, count: int, what: str) -> Array:
    """Return `count` weights as floats, or raise unless they are finite, not negative and not all zero."""
    try:
        weights = np.array(values, np.float64)
    except (TypeError, ValueError):
        raise UsageError(f"weights must be numbers, one for each {what}; got {values!r:.60}") from None
    if weights.shape != (count,):
        raise UsageError(f"weights need one number for each {what}, {count} in all; got the shape {weights.shape}")
    if not (np.isfinite(weights).all() and (weights >= 0).all() and weights.any()):
        raise UsageError("weights must be finite, not negative, and not all zero")
    return weights


def check_known_tasks(named: Iterable[str], tasks: list[str]) -> None:
    unknown = set(named) - set(tasks)
    if unknown:
        raise UsageError(f"weights name the unknown tasks {listing(unknown)}; the tasks are {listing(tasks)}")


def weights_label(weights: Weights) -> str | None:
    """Return what stands for these weights in a saved sampler state."""
    if weights is None or isinstance(weights, str):
        return weights
    if isinstance(weights, Mapping):
        content = repr(sorted((task, float(share)) for task, share in weights.items())).encode()
    else:
        content = np.asarray(weights, np.float64).tobytes()
    return hashlib.blake2b(content, digest_size=8).hexdigest()


def _episode_shares(weights: str | Mapping[str, float] | ArrayLike, store: Episodes, counts: Array) -> Array:
    if not isinstance(weights, str | Mapping):
        return shares(weights, len(counts), "episode")
    if weights == "episode":
        return np.ones(len(counts))
    if isinstance(weights, str) and weights != "task":
        raise UsageError(f"weights are 'episode', 'task', a dict by task or a number an episode, not {weights!r}")
    episode_tasks = store.episodes["task"]
    task_counts = np.bincount(episode_tasks, counts, len(store.tasks))
    by_task = _task_shares(weights, store.tasks, task_counts) if isinstance(weights, Mapping) else task_counts > 0
    by_sample_of_task = by_task / np.maximum(task_counts, 1)
    return np.asarray(by_sample_of_task[episode_tasks] * counts)


def _task_shares(weights: Mapping[str, float], tasks: list[str], task_counts: Array) -> Array:
    check_known_tasks(weights, tasks)
    missing = [task for task, count in zip(tasks, task_counts) if count and task not in weights]
    if missing:
        raise UsageError(f"weights lack the tasks {listing(missing)}; give 0 to leave one out")
    by_task = shares([weights.get(task, 0) for task in tasks], len(tasks), "task")
    empty = [task for task, share, count in zip(tasks, by_task, task_counts) if share and not count]
    if empty:
        raise NoSamplesError(f"the tasks {listing(empty)} have a weight but no valid sample; give them 0")
    return by_task


def _uniform(size: int, bits: Array) -> Array:
    return below(bits, size).astype(np.int64)


def _weighted(edges: Array, firsts: Array, counts: Array, bits: Array) -> Array:
    """Draw an episode by where a fraction falls among `edges`, then one of its samples by other bits."""
    episodes = edges.searchsorted(below(bits, 1.0), "right")
    within = below(mix(~bits), counts[episodes]).astype(np.int64)
    indices: Array = firsts[episodes] + within
    return indices
