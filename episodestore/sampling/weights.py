"""Drawing indices with replacement, by the shares of episodes or tasks."""

import functools
from collections.abc import Callable, Mapping
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike

from episodestore.aliases import Array
from episodestore.errors import NoSamplesError, UsageError
from episodestore.hashing import below, mix
from episodestore.wording import listing

Weights = str | Mapping[str, float] | ArrayLike | None
Draw = Callable[[Array], Array]


class Episodes(Protocol):
    """What a draw needs of a store: its tasks, and the "task" column of its table."""

    @property
    def tasks(self) -> list[str]: ...
    @property
    def episodes(self) -> Mapping[str, Array]: ...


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


def drawing(weights: Weights, store: Episodes, counts: Array) -> Draw:
    """Return the draw for episodes that have `counts` samples each, in index order."""
    if weights is None:
        return functools.partial(_uniform, int(counts.sum()))
    if isinstance(weights, Mapping) or (isinstance(weights, str) and weights == "task"):
        tasks = store.episodes["task"]
        totals = np.bincount(tasks, counts, len(store.tasks))
        by_task = _task_shares(weights, store.tasks, totals) if isinstance(weights, Mapping) else totals > 0
        by_episode = (by_task / np.maximum(totals, 1))[tasks] * counts
    elif isinstance(weights, str):
        if weights != "episode":
            raise UsageError(f"weights are 'episode', 'task', a dict by task or a number an episode, not {weights!r}")
        by_episode = np.ones(len(counts))
    else:
        by_episode = shares(weights, len(counts), "episode")
    if not (used := (by_episode > 0) & (counts > 0)).any():
        raise NoSamplesError("every episode that has a sample has the weight 0")
    edges = (by_episode[used] / by_episode[used].max()).cumsum()
    return functools.partial(_weighted, edges / edges[-1], (counts.cumsum() - counts)[used], counts[used])


def _task_shares(weights: Mapping[str, float], tasks: list[str], totals: Array) -> Array:
    if unknown := weights.keys() - set(tasks):
        raise UsageError(f"weights name the unknown tasks {listing(unknown)}; the tasks are {listing(tasks)}")
    if missing := [task for task, total in zip(tasks, totals) if total and task not in weights]:
        raise UsageError(f"weights lack the tasks {listing(missing)}; give 0 to leave one out")
    by_task = shares([weights.get(task, 0) for task in tasks], len(tasks), "task")
    if empty := [task for task, share, total in zip(tasks, by_task, totals) if share and not total]:
        raise NoSamplesError(f"the tasks {listing(empty)} have a weight but no valid sample; give them 0")
    return by_task


def _uniform(size: int, bits: Array) -> Array:
    return below(bits, size).astype(np.int64)


def _weighted(edges: Array, firsts: Array, counts: Array, bits: Array) -> Array:
    episodes = edges.searchsorted(below(bits, 1.0), "right")
    indices: Array = firsts[episodes] + below(mix(~bits), counts[episodes]).astype(np.int64)
    return indices
