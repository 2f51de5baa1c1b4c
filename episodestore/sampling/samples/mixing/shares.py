"""Drawing from the sources of a mixture: each in its share, or all together by a Sampler's weights."""

import contextlib
import functools
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from episodestore.aliases import Array
from episodestore.errors import NoSamplesError, NotFoundError, UsageError
from episodestore.hashing import GOLDEN, below, mix
from episodestore.sampling.samples.base import StoreSamples, reader_of, store_reader_of
from episodestore.sampling.weights import ByField, Draw, Weights, check_known_tasks, drawing, drawing_by_sample, shares
from episodestore.wording import listing


class UnitedTasks:
    """The tasks of all sources, where equal names are one. To a draw, it is one store of all their episodes.

    Attributes:
        positions: For each source, where its tasks are among `tasks`.
    """

    def __init__(self, sets: Sequence[StoreSamples]) -> None:
        self._sets = sets
        self.tasks = list(dict.fromkeys(task for samples in sets for task in samples.tasks))
        position_of = {task: position for position, task in enumerate(self.tasks)}
        self.positions = [np.array([position_of[task] for task in samples.tasks], np.int64) for samples in sets]

    @property
    def episodes(self) -> dict[str, Array]:
        tasks = [positions[samples.store.episodes["task"]] for samples, positions in zip(self._sets, self.positions)]
        return {"task": np.concatenate(tasks)}


def of_sources(weights: ArrayLike | None, sizes: Array) -> Array:
    """Return each source's share, by its weight or else its size, scaled so that the largest is 1."""
    relative = sizes / max(1, int(sizes.sum())) if weights is None else shares(weights, len(sizes), "source")
    return np.asarray(relative / (relative.max() or 1))


def drawing_across(sets: Sequence[StoreSamples], weights: Weights, tasks: UnitedTasks) -> Draw:
    """Return the draw by weights that apply over all sources together."""
    if isinstance(weights, ByField):
        parts = []
        for number, samples in enumerate(sets):
            if len(samples):
                with _naming_source(number):
                    parts.append(store_reader_of(samples).sample_weights(weights))
        return drawing_by_sample(np.concatenate(parts), weights)
    counts = np.concatenate([store_reader_of(samples).episode_counts() for samples in sets])
    return drawing(weights, tasks, counts)


def drawing_within(sets: Sequence[StoreSamples], weights: list[Weights], source_shares: Array, firsts: Array) -> Draw:
    """Return the draw that gives each source its share, and draws within it by its own `weights`."""
    used = np.flatnonzero(source_shares)
    draws = []
    for number in used.tolist():
        samples = sets[number]
        if not len(samples):
            raise NoSamplesError(f"source {number} has a weight but no samples: {samples.explain()}")
        with _naming_source(number):
            draws.append(reader_of(samples).drawing(weights[number]))
    return functools.partial(_draw_shares, source_shares[used].cumsum(), firsts[used], draws)


def weights_by_source(sets: Sequence[StoreSamples], weights: Weights, tasks: UnitedTasks) -> list[Weights]:
    """Cut a Sampler's weights into those of each source."""
    if weights is None or isinstance(weights, str | ByField):
        return [weights] * len(sets)
    if not isinstance(weights, Mapping):
        ends = np.cumsum([len(samples.store) for samples in sets])
        by_episode = shares(weights, ends[-1], "episode of each source in turn")
        return list(np.split(by_episode, ends[:-1]))
    check_known_tasks(weights, tasks.tasks)
    sampled = [_tasks_with_samples(samples) for samples in sets]
    sampled_anywhere = set().union(*sampled)
    empty = [task for task, share in weights.items() if share and task not in sampled_anywhere]
    if empty:
        raise NoSamplesError(f"the tasks {listing(empty)} have a weight but no valid sample; see explain()")
    return [{task: share for task, share in weights.items() if task in own} for own in sampled]


@contextlib.contextmanager
def _naming_source(number: int) -> Iterator[None]:
    try:
        yield
    except (UsageError, NoSamplesError, NotFoundError) as error:
        raise type(error)(f"source {number}: {error}") from None


def _tasks_with_samples(samples: StoreSamples) -> set[str]:
    has_samples = store_reader_of(samples).episode_counts() > 0
    positions = np.unique(samples.store.episodes["task"][has_samples])
    tasks = samples.tasks
    return {tasks[position] for position in positions.tolist()}


def owners(edges: Array, bits: Array) -> Array:
    """Give each source its share of every batch, rounded up or down at random, in random places.

    `edges` are the running sums of the shares. The result has a source's position for each of `bits`.
    """
    batch_size = bits.shape[1]
    spare_bits = mix(bits + GOLDEN)
    # One random shift for all edges keeps the total, and makes each count right on average.
    shift = below(mix(spare_bits[:, :1] + GOLDEN), 1.0)
    ends = np.floor(edges[:-1] * batch_size / edges[-1] + shift)
    shuffled_places = spare_bits.argsort(axis=1)
    positions: Array = (shuffled_places[..., None] >= ends[:, None]).sum(axis=2)
    return positions


def _draw_shares(edges: Array, firsts: Array, draws: list[Draw], bits: Array) -> Array:
    sources = owners(edges, bits)
    indices = np.empty(bits.shape, np.int64)
    for number, draw in enumerate(draws):
        is_its = sources == number
        indices[is_its] = firsts[number] + draw(bits[is_its][None])[0]
    return indices
