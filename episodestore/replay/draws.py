"""Choosing steps of a buffer, and reading the transitions there."""

import dataclasses
from collections.abc import Callable

import numpy as np

from episodestore.aliases import Array
from episodestore.errors import NoSamplesError, StaleSnapshotError
from episodestore.fields.field import row_bytes
from episodestore.replay.pool import Pool
from episodestore.sampling.plan import Anchors, Batch, RowSource
from episodestore.sampling.transition_spec import TransitionSpec
from episodestore.sampling.weights import Weights, drawing


@dataclasses.dataclass
class _Episodes:
    """What a weighted draw needs of a store."""

    episodes: dict[str, Array]
    tasks: list[str]


def sample_bytes(rule: TransitionSpec) -> int:
    """Return about how much memory it takes to read one transition, with the numbers of its rows."""
    total = 128
    for name in rule.fields:
        field = rule.signature[name]
        if name in rule.actions and rule.horizon:
            rows = rule.horizon
        elif field.observation:
            rows = 2 * (rule.frame_stack or 1)
        else:
            rows = 1
        total += rows * (32 + row_bytes(field))
    return total


def enough(pool: Pool, count: int) -> int:
    """Return the number of valid steps, or raise if some are wanted and there are none."""
    if not (valid := pool.settle()) and count:
        wait = max(pool.lag, (pool.rule.horizon or 1) - 1)
        remedy = "add more, and test buffer.num_valid"
        if 2 * len(pool.open) * (wait + 1) > pool.capacity:
            remedy += f"; capacity={pool.capacity:,} may be too small for {len(pool.open):,} env(s)"
        raise NoSamplesError(
            f"the buffer has {pool.steps + pool.other_steps:,} steps and none can be drawn yet: a step of an open "
            f"episode waits for the {wait} after it; {remedy}"
        )
    return valid


def draw(pool: Pool, count: int, rng: np.random.Generator, weights: Weights = None) -> Anchors:
    valid = enough(pool, count)
    if pool.priorities and count:
        return pool.priorities.draw(pool.roster, count, rng)
    if weights is not None and count:
        episodes = pool.roster.episodes()
        indices = drawing(weights, _Episodes(episodes, pool.tasks), episodes["count"])
        return pool.roster.at_indices(indices(rng.bit_generator.random_raw(count)))
    return pool.roster.at_indices((rng.random(count) * valid).astype(np.int64))


def read(pool: Pool, choose: Callable[[], Anchors], rewards: RowSource | None = None) -> tuple[Batch, Anchors]:
    """Return the transitions at the places that `choose` gives, and those places."""
    try:
        return pool.rule.plan(at := choose(), rewards or pool.tray).read(pool.tray), at
    except StaleSnapshotError:  # Someone else has compacted the store, or evicted from it.
        pool.reload(always=True)
        return pool.rule.plan(at := choose(), rewards or pool.tray).read(pool.tray), at


def labelled(pool: Pool, choose: Callable[[], Anchors], beta: float | None = None) -> Batch:
    """Return the transitions along with the keys that say where they are from."""
    batch, at = read(pool, choose)
    batch["sample/index"], batch["sample/episode_id"] = pool.roster.indices(at), at["id"]
    batch["sample/step"], batch["sample/length"], batch["sample/task"] = at["step"], at["length"], at["task"]
    if pool.priorities:
        batch["sample/weight"] = pool.priorities.weights(at, beta)
    return batch
