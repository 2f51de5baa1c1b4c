"""What a transition is: n-step returns, frame stacks and action chunks. Stores and the replay buffer share it."""

from collections.abc import Iterable, Sequence
from typing import NotRequired, TypedDict

import numpy as np
from numpy.typing import DTypeLike

from episodestore.aliases import Array
from episodestore.arguments import whole_number
from episodestore.errors import NotFoundError, UsageError
from episodestore.fields.field import describe, may_be_missing
from episodestore.fields.roles import action_names, reward_name
from episodestore.fields.signature import Signature
from episodestore.sampling.anchor_rule import AnchorRule
from episodestore.sampling.choices import PADS, check_choice, chosen_fields
from episodestore.sampling.entries import Entry, entry_of
from episodestore.sampling.goals import Goals
from episodestore.sampling.limits import steps_in_sample
from episodestore.sampling.offsets import rows_at
from episodestore.sampling.plan import Anchors, Chance, Plan, Read, RowSource
from episodestore.sampling.relabelling import Relabelling
from episodestore.sampling.returns import Returns
from episodestore.sampling.spec import SampleSpec
from episodestore.storage.step_labels import without_labels
from episodestore.wording import listing

#: Keys that are worked out, and so cannot be fields.
_COMPUTED = ("reward", "discount", "terminated", "truncated")


class TransitionSettings(TypedDict):
    """The keyword arguments that make a `TransitionSpec`, or `Transitions` like it."""

    n_step: int
    gamma: float
    frame_stack: int | None
    pad: str
    action_horizon: int | None
    fields: list[str]
    action: str | None
    reward: str | None
    goals: NotRequired[list[Goals]]
    returns: NotRequired[bool]


class TransitionSpec(SampleSpec):
    """A `SampleSpec` of transitions. Its arguments are those of `Transitions`.

    Attributes:
        fields: The fields that a batch holds as they are stored.
        actions: The signature's fields that are actions.
        reward: The field that is summed into "reward", or None.
        horizon: The length of an action chunk, or None for single actions.
        relabelling: What adds the goals to a plan, or None.
    """

    def __init__(
        self,
        signature: Signature,
        *,
        n_step: int | None = None,
        gamma: float = 0.99,
        frame_stack: int | None = None,
        action_horizon: int | None = None,
        pad: str = "edge",
        fields: Iterable[str] | None = None,
        action: str | None = "action",
        reward: str | None = "reward",
        goals: Goals | Sequence[Goals] | None = None,
        returns: bool = False,
    ) -> None:
        if not isinstance(gamma, int | float | np.integer | np.floating) or not 0 <= gamma <= 1:
            raise UsageError(f"gamma must be a plain number from 0 to 1, got {gamma!r}")
        check_choice(pad, PADS, "pad")
        self.signature = signature
        self.gamma = float(gamma)
        self.pad = pad
        self.frame_stack = None if frame_stack is None else steps_in_sample(frame_stack, "frame_stack")
        self.horizon = None if action_horizon is None else steps_in_sample(action_horizon, "action_horizon")
        if n_step is None:
            n_step = self.horizon or 1
        self.n_step = whole_number(n_step, "n_step", 1)
        self.reward = _reward_field(without_labels(signature), reward)
        self.relabelling = Relabelling(signature, goals, gamma=gamma, frame_stack=self.frame_stack) if goals else None
        self.takes_luck = self.relabelling is not None
        if self.relabelling and self.relabelling.gives_all_rewards and self.reward not in signature:
            self.reward = None
        self.actions = _action_fields(without_labels(signature), action)
        self.fields = self._fields_to_read(fields)
        if self.relabelling:
            self.fields = list(dict.fromkeys(self.fields + self.relabelling.kept_fields))

        self._check_observations()
        needs_action = fields is None or self.horizon is not None
        if needs_action and action is not None and not self.actions:
            raise _no_such_field(signature, "action", action)
        self._check_reward()
        self._may_lack_reward = self.reward is not None and may_be_missing(signature[self.reward])
        self.settings: TransitionSettings = TransitionSettings(
            n_step=self.n_step,
            gamma=self.gamma,
            frame_stack=self.frame_stack,
            pad=pad,
            action_horizon=self.horizon,
            fields=self.fields,
            action=action,
            reward=reward,
        )
        if self.relabelling:
            self._check_goals(self.relabelling)
            self.settings["goals"] = self.relabelling.goals
        self._returns_to_end: Returns | None = None
        if returns:
            self._check_returns()
            self.settings["returns"] = True
            self.forget_rows()

    def forget_rows(self) -> None:
        if "returns" in self.settings and self.reward is not None:
            self._returns_to_end = Returns(self.reward, self.gamma)

    def anchor_rule(self, wait: int | None = None) -> AnchorRule:
        """In an open episode, a step waits for its `n_step` next observations, or for only `wait` of them."""
        ahead = (self.horizon or 1) - 1

        def stops(length: Array, final: Array, terminated: Array) -> Array:
            stops = self.stops(length, final, terminated)
            return np.minimum(stops, length - ahead) if self.pad == "drop" else stops

        return AnchorRule(stops=stops, observations_ahead=wait or self.n_step, steps_ahead=ahead)

    def stops(self, length: Array, final: Array, terminated: Array) -> Array:
        """Return how many of each episode's steps have a next observation or end in termination."""
        loses_last_step = ~(final | terminated)
        stops: Array = length - loses_last_step
        return stops

    def plan(self, at: Anchors, source: RowSource, chance: Chance | None = None) -> Plan:
        step = at["step"]
        length = at["length"]
        rows = at["start"] + step

        # Each transition spans `count` steps: `n_step`, or as many as its episode has left.
        if self.n_step == 1:
            count = _filled(len(step), 1, np.int64)
            discount = _filled(len(step), self.gamma, np.float32)
        else:
            count = np.minimum(self.stops(length, at["final"], at["terminated"]) - step, self.n_step)
            powers = self.gamma ** np.arange(count.max(initial=0) + 1)
            discount = powers.astype(np.float32).take(count)
        next_rows = rows + count
        terminated = np.zeros(len(step), bool)
        truncated = np.zeros(len(step), bool)
        ended = (step + count == length).nonzero()[0]
        if len(ended):
            terminated[ended] = at["terminated"][ended]
            truncated[ended] = at["truncated"][ended]
            discount[ended] *= ~terminated[ended]
            next_rows[ended] -= ~at["final"][ended]  # With no final one, a termination repeats the last observation.

        known = {}
        if self.reward is not None:
            known["reward"] = self._returns(source, self.reward, rows, count)
            if self._may_lack_reward:
                summed = rows[:, None] + np.minimum(np.arange(count.max(initial=1)), count[:, None] - 1)
                known["mask/reward"] = np.asarray(source.row_mask(self.reward, summed).reshape(summed.shape).all(1))
        known["discount"] = discount
        known["terminated"] = terminated
        known["truncated"] = truncated
        known["sample/n_step"] = count
        if self._returns_to_end is not None:
            known["sample/return"] = self._returns_to_end.at(at, source)
            known["mask/sample/return"] = ~(at["open"] | at["cut"])
        plan = Plan(self._reads(at, rows, next_rows), known)
        if self.relabelling and chance:
            self.relabelling.add_to(plan, at, source, chance)
        return plan

    def computed_entries(self) -> dict[str, Entry]:
        entries = {}
        for key, like in self.relabelling.new_keys() if self.relabelling else ():
            field = self.signature[like]
            is_stack = field.observation and self.frame_stack is not None
            entries[key] = entry_of(field, leading=2 if is_stack else 1, pad=None)
        return entries

    def _reads(self, at: Anchors, rows: Array, next_rows: Array) -> dict[str, Read]:
        stack = rows
        next_stack = next_rows
        if self.frame_stack is not None:
            back = np.arange(1 - self.frame_stack, 1)
            first = at["start"][:, None]
            stack = np.maximum(rows[:, None] + back, first)
            next_stack = np.maximum(next_rows[:, None] + back, first)
        reads = {}
        for name in self.fields:
            field = self.signature[name]
            if field.per_episode:
                reads[name] = Read(name, at["slot"])
            elif self.horizon is not None and name in self.actions:
                chunk, real, broken = rows_at(at, np.arange(self.horizon), observation=False)
                reads[name] = Read(name, chunk, real, broken, zero=self.pad == "zero")
            elif field.observation:
                reads[name] = Read(name, stack)
                reads[f"next/{name}"] = Read(name, next_stack)
            else:
                reads[name] = Read(name, rows)
        return reads

    def _returns(self, source: RowSource, name: str, rows: Array, count: Array) -> Array:
        """Return the discounted sum of `count` rewards from each of `rows` on."""
        if self.n_step == 1:
            return source.gather(name, rows).reshape(-1).astype(np.float32, copy=False)
        ahead = np.arange(count.max(initial=1))
        held = np.minimum(ahead[:, None], count - 1)
        rewards = source.gather(name, rows + held).reshape(held.shape).astype(np.float64)
        rewards[held != ahead[:, None]] = 0
        # Summed step by step, so a sample's return does not depend on what else is in the batch.
        total = np.zeros(len(rows))
        for power, rewards_of_step in zip(self.gamma**ahead, rewards):
            total += power * rewards_of_step
        return total.astype(np.float32)

    def _fields_to_read(self, given: Iterable[str] | None) -> list[str]:
        if given is None:
            return [name for name, field in self.signature.items() if field.observation or name in self.actions]
        names = chosen_fields(self.signature, given)
        if self.reward is not None and self.reward in names:
            # The reward comes as "reward". One that is also observed, such as obs/reward, comes as both.
            comes_as_both = self.signature[self.reward].observation and self.reward not in _COMPUTED
            if not comes_as_both:
                names.remove(self.reward)
        return names

    def _check_observations(self) -> None:
        observed = [name for name, field in self.signature.items() if field.observation]
        if not observed:
            raise UsageError(
                f"Transitions needs an observation field, and there is none among {listing(self.signature)}; "
                "when writing, name one obs or obs/<name>, or declare it with observation=True; "
                "in this store, copy one under such a name with writer.add_field, since renaming keeps its kind"
            )
        if not set(observed) & set(self.fields):
            raise UsageError(
                f"Transitions needs an observation field, and fields= has none; add any of {listing(observed)}"
            )

    def _check_returns(self) -> None:
        if self.relabelling:
            raise UsageError("returns=True sums the stored rewards, which do not hold for other goals; choose one")
        if self.reward is None or self._may_lack_reward:
            raise UsageError("returns=True needs a reward at every step; name its field with reward=")

    def _check_goals(self, relabelling: Relabelling) -> None:
        relabelling.check_rewards(are_stored=self.reward is not None)
        for goals in relabelling.goals:
            if goals.into in _COMPUTED or goals.into in self.actions or goals.into == self.reward:
                raise UsageError(f"a transition's {goals.into!r} is no place for a goal; give another into=")

    def _check_reward(self) -> None:
        """Check the reward's field, and that no field takes the place of a key that is computed."""
        if self.reward is not None and self.reward not in self.signature:
            raise _no_such_field(self.signature, "reward", self.reward)
        clashes = [name for name in self.fields if name in _COMPUTED]
        if clashes:
            raise UsageError(f"Transitions computes {listing(clashes)} itself; leave that field out, or rename it")
        if self.reward is None:
            return
        field = self.signature[self.reward]
        if field.shape not in ((), (1,)) or field.dtype.kind not in "biuf" or field.per_episode or field.ragged:
            raise UsageError(f"the reward must be one number a step, but {self.reward!r} is {describe(field)}")


def _filled(count: int, value: float, dtype: DTypeLike) -> Array:
    """Return what `np.full` does, in a third of its time."""
    values = np.empty(count, dtype)
    values.fill(value)
    return values


def _reward_field(signature: Signature, given: str | None) -> str | None:
    if given == "reward" and given not in signature:
        return reward_name(signature) or given
    return given


def _action_fields(signature: Signature, given: str | None) -> list[str]:
    if not given:
        return []
    # A dict of actions is stored as action/<name>.
    names = [name for name in signature if name == given or name.startswith(f"{given}/")]
    if given == "action" and not names:
        return action_names(signature)
    return names


def _no_such_field(signature: Signature, role: str, name: str) -> NotFoundError:
    remedy = f"pass {role}=<its name>, or {role}=None; the fields are {listing(signature)}"
    return NotFoundError(f"there is no {role} field {name!r}; {remedy}")
