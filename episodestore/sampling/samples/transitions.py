"""Transitions for value learning: n-step returns, frame stacks and action chunks."""

import warnings
from collections.abc import Iterable

import numpy as np

from episodestore.aliases import Array
from episodestore.sampling.plan import Anchors, Plan
from episodestore.sampling.samples.base import StoreSamples
from episodestore.sampling.transforms import Transform
from episodestore.sampling.transition_spec import TransitionSpec
from episodestore.store.store import Store
from episodestore.wording import listing


class Transitions(StoreSamples):
    """Each observation field and its "next/<field>", the action, and as [B]: "reward", "discount",
    "terminated", "truncated" and "sample/n_step". The target of a value is reward + discount * V(next).

    "reward" sums the k <= `n_step` steps that are left, and "discount" is gamma**k, or 0 after termination.
    `frame_stack` gives observations as [B, F, ...], oldest first, repeating the first frame. `action_horizon`
    gives actions as [B, H, ...] with a mask, padded by `pad`; `n_step` defaults to it. `fields` gives only
    these fields. A step is valid if it has a next observation or ends in termination. A store without "reward"
    may have "next.reward", as LeRobot's do.
    """

    def __init__(
        self,
        store: Store,
        *,
        n_step: int | None = None,
        gamma: float = 0.99,
        frame_stack: int | None = None,
        action_horizon: int | None = None,
        pad: str = "edge",
        fields: Iterable[str] | None = None,
        action: str | None = "action",
        reward: str | None = "reward",
        transform: Transform | None = None,
    ) -> None:
        super().__init__(store, transform, {})
        rule = self._rule = TransitionSpec(
            self._signature,
            n_step=n_step,
            gamma=gamma,
            frame_stack=frame_stack,
            action_horizon=action_horizon,
            pad=pad,
            fields=fields,
            action=action,
            reward=reward,
        )
        self._settings, episodes = rule.settings, store.episodes
        stops = rule.stops(episodes["length"], episodes["has_final"], episodes["terminated"])
        self._narrow("the last step has no next observation and does not terminate", stop=stops)
        if rule.horizon and pad == "drop":
            stop = episodes["length"] - rule.horizon + 1
            self._narrow("the action chunk would need padding, and pad is 'drop'", stop=stop)
        self._set_index()
        if rule.reward is not None:
            self._warn_of_lost_rewards(rule.reward, np.flatnonzero(stops < episodes["length"]))

    def _warn_of_lost_rewards(self, reward: str, cut: Array) -> None:
        episodes = self.store.episodes
        last = self.store._snapshot.gather(reward, episodes["start"][cut] + episodes["length"][cut] - 1)
        if len(ids := episodes["id"][cut[last.reshape(-1) != 0]]):
            warnings.warn(
                f"the last step of {len(ids):,} episode(s) has a reward that Transitions leaves out, as it has no "
                f"next observation and does not terminate (ids {listing(ids.tolist(), 5)}); "
                "store these episodes with final=, or with terminated=True if they did",
                stacklevel=3,
            )

    def _plan(self, at: Anchors) -> Plan:
        return self._rule.plan(at, self.store._snapshot)
