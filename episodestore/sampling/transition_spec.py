"""What a transition is."""

import functools
from collections.abc import Iterable
from typing import Any

import numpy as np

from episodestore.aliases import Array
from episodestore.arguments import whole_number
from episodestore.errors import NotFoundError, UsageError
from episodestore.fields.field import describe
from episodestore.fields.roles import action_names, reward_name
from episodestore.fields.signature import Signature
from episodestore.sampling.choices import PADS, chosen_fields
from episodestore.sampling.entries import Entry, entry_of
from episodestore.sampling.limits import steps_in_sample
from episodestore.sampling.plan import Anchors, Plan, Read, RowSource, window
from episodestore.wording import listing

_COMPUTED = ("reward", "discount", "terminated", "truncated")


class TransitionSpec:
    """What a transition is, apart from where its rows are kept. Its arguments are those of `Transitions`."""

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
    ) -> None:
        if not isinstance(gamma, int | float | np.integer | np.floating) or not 0 <= gamma <= 1:
            raise UsageError(f"gamma must be a plain number from 0 to 1, got {gamma!r}")
        if pad not in PADS:
            raise UsageError(f"pad must be one of {listing(PADS)}, got {pad!r}")
        self.signature = signature
        self.gamma = float(gamma)
        self.pad = pad
        self.reward = reward
        if reward == "reward" and reward not in signature:
            self.reward = reward_name(signature) or reward
        self.frame_stack = None if frame_stack is None else steps_in_sample(frame_stack, "frame_stack")
        self.horizon = None if action_horizon is None else steps_in_sample(action_horizon, "action_horizon")
        self.n_step = whole_number((self.horizon or 1) if n_step is None else n_step, "n_step", 1)
        # A dict of actions is stored as action/<name>.
        self.actions = [name for name in signature if action and f"{name}/".startswith(f"{action}/")]
        if action == "action" and not self.actions:
            self.actions = action_names(signature)
        if fields is None:
            self.fields = [name for name, f in signature.items() if f.observation or name in self.actions]
        else:
            # The reward comes as "reward". One that is also observed, such as obs/reward, comes as both.
            both = [name for name, field in signature.items() if field.observation and name not in _COMPUTED]
            self.fields = [name for name in chosen_fields(signature, fields) if name != self.reward or name in both]
        self._check(action if fields is None or self.horizon else None)
        self.settings: dict[str, Any] = {
            "n_step": self.n_step,
            "gamma": self.gamma,
            "frame_stack": self.frame_stack,
            "pad": pad,
        }
        self.settings |= {"action_horizon": self.horizon, "fields": self.fields, "action": action, "reward": reward}

    def _check(self, action: str | None) -> None:
        signature, reward = self.signature, self.reward
        if not (observed := [name for name, field in signature.items() if field.observation]):
            raise UsageError(
                f"Transitions needs an observation field, and there is none among {listing(signature)}; "
                "when writing, name one obs or obs/<name>, or declare it with observation=True; "
                "in this store, copy one under such a name with writer.add_field, since renaming keeps its kind"
            )
        if not set(observed) & set(self.fields):
            raise UsageError(
                f"Transitions needs an observation field, and fields= has none; add any of {listing(observed)}"
            )
        for kind, name, found in (("action", action, bool(self.actions)), ("reward", reward, reward in signature)):
            if name is not None and not found:
                remedy = f"pass {kind}=<its name>, or {kind}=None; the fields are {listing(signature)}"
                raise NotFoundError(f"there is no {kind} field {name!r}; {remedy}")
        if clashes := [name for name in self.fields if name in _COMPUTED]:
            raise UsageError(f"Transitions computes {listing(clashes)} itself; leave that field out, or rename it")
        if reward is not None:
            field = signature[reward]
            if field.shape not in ((), (1,)) or field.dtype.kind not in "biuf" or field.per_episode or field.ragged:
                raise UsageError(f"the reward must be one number a step, but {reward!r} is {describe(field)}")

    @functools.cached_property
    def entries(self) -> dict[str, Entry]:
        """What a transform is told of the keys."""
        entries = {}
        for name in self.fields:
            field = self.signature[name]
            is_chunk = name in self.actions and bool(self.horizon) and not field.per_episode
            is_stack = bool(field.observation and self.frame_stack)
            entries[name] = entry_of(
                field,
                leading=2 if is_chunk or is_stack else 1,
                pad=self.pad if is_chunk else None,
            )
            if field.observation:
                entries[f"next/{name}"] = entries[name]
        return entries

    def stops(self, length: Any, final: Any, terminated: Any) -> Any:
        """Return how many of an episode's steps have a next observation or end in termination."""
        return length - ~(final | terminated)

    def plan(self, at: Anchors, source: RowSource) -> Plan:
        step, length, final = at["step"], at["length"], at["final"]
        rows = at["start"] + step
        if self.n_step == 1:
            count, discount = np.ones(len(step), np.int64), np.full(len(step), self.gamma, np.float32)
        else:
            count = np.minimum(self.stops(length, final, at["terminated"]) - step, self.n_step)
            discount = (self.gamma ** np.arange(count.max(initial=0) + 1)).astype(np.float32).take(count)
        ended = step + count == length
        terminated = ended & at["terminated"]
        discount[terminated] = 0
        known = {} if self.reward is None else {"reward": self._returns(source, self.reward, rows, count)}
        known |= {"discount": discount, "terminated": terminated, "truncated": ended & at["truncated"]}
        known["sample/n_step"] = count
        next_rows = rows + count
        next_rows -= ended > final  # With no final observation, a termination repeats the last one.
        reads = {}
        for name in self.fields:
            field = self.signature[name]
            if field.per_episode:
                reads[name] = Read(name, at["slot"])
            elif name in self.actions and self.horizon:
                reads[name] = Read(name, *window(at, np.arange(self.horizon), False), zero=self.pad == "zero")
            elif field.observation:
                reads[name] = Read(name, self._stacked(at, rows))
                reads[f"next/{name}"] = Read(name, self._stacked(at, next_rows))
            else:
                reads[name] = Read(name, rows)
        return Plan(reads, known)

    def _stacked(self, at: Anchors, rows: Array) -> Array:
        if self.frame_stack is None:
            return rows
        return np.maximum(rows[:, None] + np.arange(1 - self.frame_stack, 1), at["start"][:, None])

    def _returns(self, source: RowSource, name: str, rows: Array, count: Array) -> Array:
        if self.n_step == 1:
            return source.gather(name, rows).reshape(-1).astype(np.float32, copy=False)
        ahead = np.arange(count.max(initial=1))
        held = np.minimum(ahead[:, None], count - 1)
        rewards = source.gather(name, rows + held).reshape(held.shape).astype(np.float64)
        rewards[held != ahead[:, None]] = 0
        # Summed row by row, so a sample's return does not depend on what else is in the batch.
        total = np.zeros(len(rows))
        for power, row in zip(self.gamma**ahead, rewards):
            total += power * row
        return total.astype(np.float32)
