"""Drawing indices with replacement, by the shares of episodes or tasks, or by a weight for each sample."""

import dataclasses
import functools
import hashlib
import math
import numbers
from collections.abc import Callable, Iterable, Mapping
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike

from episodestore.aliases import Array
from episodestore.errors import NoSamplesError, UsageError
from episodestore.hashing import below, mix
from episodestore.wording import listing


@dataclasses.dataclass(frozen=True)
class ByField:
    """A Sampler's `weights`: each sample is drawn in proportion to a field's value at its anchor.

    The Sampler reads the field once, and keeps 8 bytes for each sample. A sample of weight 0 never comes.

    Args:
        name: A field with one number or bool a step, or an episode. The samples need not read it.
        missing: The weight where an optional field or a stream has no value. By default that is an error.
    """

    name: str
    missing: float | None = dataclasses.field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        if not isinstance(self.name, str):
            raise UsageError(f"ByField takes the name of a field, got {self.name!r:.60}")
        if self.missing is not None and not (isinstance(self.missing, numbers.Real) and 0 <= self.missing < math.inf):
            raise UsageError(f"missing is a weight, so it must be finite and not negative; got {self.missing!r:.60}")


#: "episode", "task", a share for each task, a share for each episode, a field, or None for equal samples.
Weights = str | Mapping[str, float] | ArrayLike | ByField | None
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
    if isinstance(weights, ByField):
        raise UsageError("ByField is for a Sampler; here, weights are by episode or by task")
    by_episode = _episode_shares(weights, store, counts)
    used = (by_episode > 0) & (counts > 0)
    if not used.any():
        raise NoSamplesError("every episode that has a sample has the weight 0")
    edges = (by_episode[used] / by_episode[used].max()).cumsum()  # Scaled first, so that the sum cannot overflow.
    firsts = counts.cumsum() - counts
    return functools.partial(_weighted, edges / edges[-1], firsts[used], counts[used])


def drawing_by_sample(weights: Array, by: ByField) -> Draw:
    """Return the draw by a weight for each sample. It takes over the array."""
    if not weights.any():
        raise NoSamplesError(f"{by.name!r} gives every sample the weight 0")
    weights /= weights.max()  # So that the sum cannot overflow.
    edges = weights.cumsum(out=weights)
    edges /= edges[-1]
    return functools.partial(_among, edges)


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
    if isinstance(weights, ByField):  # The data's fingerprint covers the field's values.
        return f"by {weights.name}" if weights.missing is None else f"by {weights.name}, or {float(weights.missing)}"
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
        raise UsageError(
            f"weights are 'episode', 'task', a dict by task or a number an episode, not {weights!r}; "
            f"for a field's values, give es.ByField({weights!r})"
        )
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


def _among(edges: Array, bits: Array) -> Array:
    """Draw a position by where a fraction falls among `edges`."""
    return np.asarray(edges.searchsorted(below(bits, 1.0), "right"))


def _weighted(edges: Array, firsts: Array, counts: Array, bits: Array) -> Array:
    """Draw an episode by `edges`, then one of its samples by other bits."""
    episodes = _among(edges, bits)
    within = below(mix(~bits), counts[episodes]).astype(np.int64)
    indices: Array = firsts[episodes] + within
    return indices
