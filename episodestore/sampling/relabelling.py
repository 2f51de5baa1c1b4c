"""Putting the goals that `Goals` describes into a batch of transitions."""

import functools
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from episodestore.aliases import Array
from episodestore.errors import UsageError
from episodestore.fields.field import describe, may_be_missing
from episodestore.fields.signature import Signature, lookup
from episodestore.sampling.goals import Goals
from episodestore.sampling.plan import Anchors, Batch, Chance, Plan, Read, RowSource, with_axes

#: Each goal draws its share, its later step and its step from anywhere.
_DRAWS = 3


class Relabelling:
    """The `goals` of transitions that have this `gamma` and `frame_stack`."""

    def __init__(self, signature: Signature, goals: object, *, gamma: float, frame_stack: int | None) -> None:
        listed = list(goals) if isinstance(goals, list | tuple) else [goals]
        self.goals = [_checked(signature, one) for one in listed]
        if len({one.into for one in self.goals}) < len(self.goals):
            raise UsageError("several Goals have the same into=; give each a key of its own")
        if sum(one.reward is not None or one.terminal for one in self.goals) > 1:
            raise UsageError("a transition has one reward and one discount, so only one Goals may set them")
        #: The fields whose stored values some samples keep.
        self.kept_fields = [one.into for one in self.goals if one.into in signature]
        self._signature = signature
        self._gamma = gamma
        self._frame_stack = frame_stack

    @property
    def gives_all_rewards(self) -> bool:
        return any(one.reward is not None and one.is_for_all for one in self.goals)

    def check_rewards(self, *, are_stored: bool) -> None:
        if not are_stored and not self.gives_all_rewards and any(one.reward is not None for one in self.goals):
            raise UsageError("samples that keep their goal have no reward to keep; let the shares of Goals sum to 1")

    def new_keys(self) -> Iterable[tuple[str, str]]:
        """Yield each key that the goals add, and the key that it is like."""
        for one in self.goals:
            like = one.into if one.into in self._signature else one.field
            yield one.into, like
            yield f"next/{one.into}", like

    def add_to(self, plan: Plan, at: Anchors, source: RowSource, chance: Chance) -> None:
        """Have the plan read the goals too, and put them in their places."""
        for number, goals in enumerate(self.goals):
            starts, steps, is_given = _drawn(goals, at, chance, first_draw=number * _DRAWS)
            rows = starts + steps
            is_own_step = rows == at["start"] + at["step"]
            if self._frame_stack is not None and goals.into not in self._signature:
                rows = np.maximum(rows[:, None] + np.arange(1 - self._frame_stack, 1), starts[:, None])
            plan.reads[_key_of(goals)] = Read(goals.field, rows)
            plan.afterwards.append(functools.partial(self._place, goals, at, source, is_given, is_own_step))

    def _place(
        self, goals: Goals, at: Anchors, source: RowSource, is_given: Array, is_own_step: Array, batch: Batch
    ) -> None:
        found = batch.pop(_key_of(goals))
        is_stack = found.ndim > 1 + len(self._signature[goals.field].shape)
        if goals.reward is not None or goals.terminal:
            places = is_given.nonzero()[0]
            newest = found[places, -1] if is_stack else found[places]
            self._rescore(goals, batch, _Given(places, newest, is_own_step[places]), at, source)
        if goals.into not in self._signature:
            batch[goals.into] = found
            batch[f"next/{goals.into}"] = found.copy()
            return
        if f"next/{goals.into}" not in batch:
            batch[f"next/{goals.into}"] = batch[goals.into].copy()
        for key in (goals.into, f"next/{goals.into}"):
            values = batch[key]
            for_each_frame = found if values.ndim == found.ndim else found[:, None]
            np.copyto(values, for_each_frame, where=with_axes(is_given, values.ndim))

    def _rescore(self, goals: Goals, batch: Batch, given: "_Given", at: Anchors, source: RowSource) -> None:
        """Set the rewards and discounts of the samples that were given a goal."""
        places = given.places
        counts = batch["sample/n_step"][places]
        firsts = (at["start"] + at["step"])[places]
        lasts = (at["start"] + at["length"] - 1 + at["final"])[places]
        totals = np.zeros(len(places))
        is_reached = given.is_own_step & goals.terminal
        going = np.arange(len(places))
        ahead = 0
        while len(going):
            achieved = source.gather(goals.field, np.minimum(firsts[going] + ahead + 1, lasts[going]))
            wanted = given.goals[going]
            if goals.terminal:
                is_reached[going] |= (achieved == wanted).reshape(len(going), -1).all(axis=1)
            if goals.reward is not None:
                totals[going] += self._gamma**ahead * _rewards(goals.reward(achieved, wanted), len(going))
            ahead += 1
            going = going[(counts[going] > ahead) & ~is_reached[going]]
        if goals.reward is not None:
            batch.setdefault("reward", np.zeros(len(batch["discount"]), np.float32))[places] = totals
            if "mask/reward" in batch:
                batch["mask/reward"][places] = True
        batch["discount"][places[is_reached]] = 0


class _Given(NamedTuple):
    """The places in a batch that get a goal, their goals, and which of those is from the sample's own step."""

    places: Array
    goals: Array
    is_own_step: Array


def _key_of(goals: Goals) -> str:
    """Return the key under which a plan reads these goals. It does not stay in the batch."""
    return f"sample/goal/{goals.into}"


def _drawn(goals: Goals, at: Anchors, chance: Chance, first_draw: int) -> tuple[Array, Array, Array]:
    """Return the first row of each goal's episode, its step there, and which samples get theirs."""
    share = chance.uniform(first_draw)
    later = goals.later_steps(at["step"], at["length"] - 1 + at["final"], chance.uniform(first_draw + 1))
    steps = np.where(share < goals.future, later, at["step"])
    starts = at["start"]
    if goals.random:
        elsewhere = chance.locate((chance.uniform(first_draw + 2) * chance.size).astype(np.int64))
        is_random = (goals.future <= share) & (share < goals.future + goals.random)
        steps = np.where(is_random, elsewhere["step"], steps)
        starts = np.where(is_random, elsewhere["start"], starts)
    return starts, steps, (share < goals.future + goals.random + goals.current) | goals.is_for_all


def _rewards(result: object, count: int) -> Array:
    rewards = np.asarray(result, np.float64)
    if rewards.shape not in ((count,), (count, 1)):
        raise UsageError(
            f"the reward function of Goals got {count} rows, and gave the shape {rewards.shape}; "
            "it must give a number for each row, as with axis=-1"
        )
    return rewards.reshape(count)


def _checked(signature: Signature, goals: object) -> Goals:
    if not isinstance(goals, Goals):
        raise UsageError(f"goals= takes es.Goals, or a list of them, got {goals!r:.60}")
    achieved = lookup(signature, goals.field)
    if not achieved.observation or achieved.ragged or may_be_missing(achieved):
        raise UsageError(f"goals come from an observation that is whole at every step, and {goals.field!r} is none")
    desired = signature.get(goals.into)
    if desired is None:
        if goals.into.startswith(("mask/", "next/", "sample/")):
            raise UsageError(f"batches use the names that start with mask/, next/ and sample/; got {goals.into!r}")
        if not goals.is_for_all:
            raise UsageError(
                f"into={goals.into!r} is no field, so a sample has no goal of its own to keep; "
                "name a field, or let future, random and current sum to 1"
            )
    elif desired.ragged or may_be_missing(desired):
        raise UsageError(f"goals go into a field that is whole at every step, and {goals.into!r} is none")
    elif desired.shape != achieved.shape or not np.can_cast(achieved.dtype, desired.dtype, "same_kind"):
        raise UsageError(f"{goals.into!r} is {describe(desired)}, which cannot hold a goal of {describe(achieved)}")
    return goals
