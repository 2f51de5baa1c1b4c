"""Drawing from the sources of a mixture, each in its share."""

from collections.abc import Mapping, Sequence

import numpy as np

from episodestore.aliases import Array
from episodestore.errors import NoSamplesError, UsageError
from episodestore.hashing import GOLDEN, below, mix
from episodestore.sampling.samples.base import StoreSamples
from episodestore.sampling.weights import Draw, Weights, shares
from episodestore.wording import listing


def weights_by_source(weights: Weights, sources: Sequence[StoreSamples], known: list[str]) -> list[Weights]:
    """Cut a Sampler's weights into those of each source. `known` are the tasks of all."""
    if weights is None or isinstance(weights, str):
        return [weights] * len(sources)
    if not isinstance(weights, Mapping):
        ends = np.cumsum([len(source.store) for source in sources])
        return list(np.split(shares(weights, ends[-1], "episode of each source in turn"), ends[:-1]))
    if unknown := weights.keys() - set(known):
        raise UsageError(f"weights name the unknown tasks {listing(unknown)}; the tasks are {listing(known)}")
    held = [set(np.array(s.tasks, object)[s.store.episodes["task"][s._counts() > 0]]) for s in sources]
    if empty := [task for task, share in weights.items() if share and not any(task in tasks for tasks in held)]:
        raise NoSamplesError(f"the tasks {listing(empty)} have a weight but no valid sample; see explain()")
    return [{task: share for task, share in weights.items() if task in tasks} for tasks in held]


def draw_shares(edges: Array, firsts: Array, draws: list[Draw], bits: Array) -> Array:
    """Give each source its share of every batch, rounded up or down at random, in random places."""
    spare = mix(bits + GOLDEN)
    # One random shift for all edges keeps the total, and makes each count right on average.
    ends = np.floor(edges[:-1] * bits.shape[1] / edges[-1] + below(mix(spare[:, :1] + GOLDEN), 1.0))
    owners = (spare.argsort(axis=1)[..., None] >= ends[:, None]).sum(axis=2)
    indices = np.empty(bits.shape, np.int64)
    for number, draw in enumerate(draws):
        mine = owners == number
        indices[mine] = firsts[number] + draw(bits[mine][None])[0]
    return indices
