"""Which row has the action and the reward of each observation.

Most logs have a whole step on each row. Others have one more row in each episode, with no action: the reset before
the first step, or the final observation after the last.
"""

from typing import NamedTuple

import numpy as np

from episodestore.aliases import Array
from episodestore.errors import FormatError
from episodestore.formats.logs.plan import Plan
from episodestore.formats.logs.runs import Run, blanks

_READINGS = {
    "same": "each row is a whole step",
    "next": "a row's action and reward led to its observation",
    "next-reward": "only its reward did",
    "final": "an episode's last row is only its final observation",
}


class Pairing(NamedTuple):
    """`kind` is a key of `_READINGS`.

    If `cuts_at_bare_rows`, a row with no action is an episode's border. If `is_given`, the user chose the kind, and it
    holds for episodes whose rows all have actions too.
    """

    kind: str
    is_given: bool = False
    cuts_at_bare_rows: bool = False


class Edges:
    """Counts the runs whose first, last and other rows are bare (have no action) or lack a reward."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._runs = 0
        self.bare_rows = 0
        self.bare_inside = 0
        self._bare_first = 0
        self._bare_last = 0
        self._bare_edge_pairs = 0  # Runs with two bare rows together at their start or their end.
        self._bare_pairs = 0
        self._rewarded_first = 0
        self._rewarded_bare = 0
        self._blank_reward_first = 0
        self._blank_reward_on_steps = 0
        self._written_reward_on_bare = 0
        self._bare_unseen = 0  # Bare rows that have no observation either.
        self._example_line = 0

    def see(self, run: Run) -> None:
        if not self._plan.action_columns:
            return
        bare = blanks(run.values[name] for name in self._plan.action_columns)
        self.bare_rows += int(bare.sum())
        if len(run) < 2:
            return
        self._runs += 1
        self._bare_first += int(bare[0])
        self._bare_last += int(bare[-1])
        self.bare_inside += int(bare[1:-1].sum())
        self._bare_pairs += int((bare[1:] & bare[:-1]).sum())
        self._bare_edge_pairs += int(bare[:2].all() or bare[-2:].all())
        if not self._example_line and (bare[0] or bare[-1]):
            self._example_line = run.first_line if bare[0] else run.last_line
        if bare.any() and self._plan.observation_columns:
            unseen = blanks(run.values[name] for name in self._plan.observation_columns)
            self._bare_unseen += int((unseen & bare).sum())
        self._see_rewards(run, bare)

    def _see_rewards(self, run: Run, bare: Array) -> None:
        rewards = [run.values[name] for name in self._plan.groups.get("reward", ())]
        if not rewards:
            return
        blank = blanks(rewards)
        is_zero = np.zeros_like(blank) if self._plan.fields["reward"].shape else np.equal(rewards[0], 0)
        rewarded = ~blank & ~is_zero
        self._rewarded_first += int(rewarded[0])
        self._rewarded_bare += int((rewarded & bare).sum())
        self._blank_reward_first += int(blank[0])
        self._blank_reward_on_steps += int((blank & ~bare)[1:].sum())
        self._written_reward_on_bare += int((~blank & bare).sum())

    def pairing(self, given: str | None) -> Pairing:
        """Return the pairing that the runs show, or raise if they allow several."""
        may_cut = not self._plan.has_episode_labels and not self._plan.is_cut_as_asked
        if given:
            return Pairing(given, is_given=True, cuts_at_bare_rows=may_cut and given != "same")
        if self._plan.following or not self._runs:
            return Pairing("same")
        if not self._bare_first and not self._bare_last:
            return self._with_actions_at_both_ends()
        if self._bare_pairs and (self._bare_edge_pairs or max(self._bare_first, self._bare_last) < self._runs):
            return Pairing("same")  # Commands that come more slowly than the rows, or start later.
        are_borders = may_cut and "reward" in self._plan.groups and not self._rewarded_bare and not self._bare_pairs
        if self.bare_inside and not are_borders:
            raise self._question(f"line {self._example_line} has no action, nor do some rows within episodes")
        return Pairing(self._by_bare_end(), cuts_at_bare_rows=bool(self.bare_inside))

    def _with_actions_at_both_ends(self) -> Pairing:
        roles = self._plan.roles
        if self._blank_reward_first == self._runs and not self._blank_reward_on_steps:
            raise self._question("each episode's first row has an action but no reward")
        if "step_type" in roles or (roles.get("first") == "is_first" and roles.get("last") == "is_last"):
            raise self._question(
                "logs that mark first and last rows, as RLDS and Dreamer do, pair them in several ways"
            )
        return Pairing("same")

    def _by_bare_end(self) -> str:
        place = f"line {self._example_line} has no action"
        if self._bare_unseen:
            raise self._question(
                f"{place}, and some such rows have no observation either; remove those that are no steps"
            )
        if self._bare_first and self._bare_last:
            raise self._question(f"{place}, and both first and last rows lack one")
        if self._bare_first:
            if self._bare_first < self._runs:
                raise self._question(f"{place}, though other episodes start with one")
            if self._rewarded_bare:
                raise self._question(f"{place}, but such rows have rewards")
            return "next"
        if self._rewarded_bare and self._rewarded_first:
            raise self._question(f"{place}, and both first and last rows have rewards")
        starts_without_reward = self._blank_reward_first == self._runs and self._written_reward_on_bare
        return "next-reward" if self._rewarded_bare or starts_without_reward else "final"

    def _question(self, cause: str) -> FormatError:
        readings = "; ".join(f"--set pairing={kind} if {meaning}" for kind, meaning in _READINGS.items())
        return FormatError(f"{cause}. Give {readings}")
