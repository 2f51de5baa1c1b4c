"""Choosing steps of a live buffer, and reading the transitions there."""

import dataclasses
from collections.abc import Callable

import numpy as np

from episodestore.aliases import Array
from episodestore.errors import NoSamplesError, StaleSnapshotError
from episodestore.fields.field import row_bytes
from episodestore.replay.live import LiveBuffer
from episodestore.sampling.plan import Anchors, Batch, RowSource
from episodestore.sampling.relabelling import Chance
from episodestore.sampling.transition_spec import TransitionSpec
from episodestore.sampling.weights import Weights, drawing


@dataclasses.dataclass
class _Episodes:
    """What a weighted draw needs of a store."""

    episodes: dict[str, Array]
    tasks: list[str]


def sample_bytes(spec: TransitionSpec) -> int:
    """Return about how much memory it takes to read one transition, with the numbers of its rows."""
    total = 128
    for name in spec.fields:
        field = spec.signature[name]
        if name in spec.actions and spec.horizon:
            rows = spec.horizon
        elif field.observation:
            rows = 2 * (spec.frame_stack or 1)
        else:
            rows = 1
        total += rows * (32 + row_bytes(field))
    return total


def count_valid(live: LiveBuffer, wanted: int) -> int:
    """Return the number of valid steps, or raise if some are wanted and there are none."""
    valid = live.update_index()
    if valid or not wanted:
        return valid
    wait = max(live.lag, (live.spec.horizon or 1) - 1)
    remedy = "add more, and test buffer.num_valid"
    if 2 * len(live.open) * (wait + 1) > live.capacity:
        remedy += f"; capacity={live.capacity:,} may be too small for {len(live.open):,} env(s)"
    raise NoSamplesError(
        f"the buffer has {live.num_steps:,} steps and none can be drawn yet: a step of an open "
        f"episode waits for the {wait} after it; {remedy}"
    )


def draw(live: LiveBuffer, count: int, rng: np.random.Generator, weights: Weights = None) -> Anchors:
    """Choose steps with replacement: by priority if the buffer has them, or else by `weights`."""
    valid = count_valid(live, count)
    index = live.index
    if live.priorities and count:
        leaves = live.priorities.tree.draw(count, rng)
        return index.anchors_at_leaves(leaves, rng.permutation(count))  # A part of a batch must be a fair draw too.
    if weights is not None and count:
        episodes = index.episodes()
        indices_from = drawing(weights, _Episodes(episodes, list(live.commits.tasks)), episodes["count"])
        return index.anchors_at(indices_from(rng.bit_generator.random_raw(count)))
    return index.anchors_at((rng.random(count) * valid).astype(np.int64))


def read(
    live: LiveBuffer, choose: Callable[[], Anchors], rewards: RowSource | None = None, luck: Array | None = None
) -> tuple[Batch, Anchors]:
    """Return the transitions at the anchors that `choose` gives, and those anchors. It may be asked twice.

    Goals need `luck`: 64 random bits for each sample.
    """

    def attempt() -> tuple[Batch, Anchors]:
        anchors = choose()
        plan = live.spec.plan(anchors, rewards or live.pending)
        if live.spec.relabelling and luck is not None:
            chance = Chance(luck, live.update_index(), live.index.anchors_at)
            live.spec.relabelling.add_to(plan, anchors, live.pending, chance)
        return plan.read(live.pending), anchors

    try:
        return attempt()
    except StaleSnapshotError:  # Someone else has compacted the store, or evicted from it.
        live.reload(always=True)
        return attempt()


def read_labelled(
    live: LiveBuffer, choose: Callable[[], Anchors], beta: float | None = None, luck: Array | None = None
) -> Batch:
    """Return the transitions along with the keys that say where they are from."""
    batch, anchors = read(live, choose, luck=luck)
    batch["sample/index"] = live.index.indices_of(anchors)
    batch["sample/episode_id"] = anchors["id"]
    batch["sample/step"] = anchors["step"]
    batch["sample/length"] = anchors["length"]
    batch["sample/task"] = anchors["task"]
    if live.priorities:
        batch["sample/weight"] = live.priorities.weights(anchors["leaf"] + anchors["step"], beta)
    return batch
