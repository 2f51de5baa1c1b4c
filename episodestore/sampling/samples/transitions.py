"""The public `Transitions`: samples for value learning."""

import warnings
from collections.abc import Iterable, Sequence

import numpy as np

from episodestore.aliases import Array
from episodestore.sampling.episode_values import parted
from episodestore.sampling.goals import Goals
from episodestore.sampling.live import Buffer
from episodestore.sampling.samples.base import StoreSamples
from episodestore.sampling.transforms import Transform
from episodestore.sampling.transition_spec import TransitionSpec
from episodestore.sampling.valid_steps import ValidSteps
from episodestore.storage.selection import Selection
from episodestore.storage.step_labels import signature_with_labels
from episodestore.store.store import Store, episodes_or_segments
from episodestore.wording import listing


class Transitions(StoreSamples):
    """Transitions over *k* steps: `n_step`, or as many as the episode has left.

    The target of a value is `reward + discount * V(next)`.

    | Key | Value |
    |---|---|
    | each observation field, and `next/<field>` | At the anchor, and *k* steps later. |
    | the action | At the anchor. |
    | `reward` | The discounted sum over the *k* steps. |
    | `discount` | `gamma**k`, or 0 if the episode terminated within them. A truncated episode bootstraps. |
    | `terminated`, `truncated` | Whether the episode ended so at the last of them. |
    | `sample/n_step` | *k* |

    A step is valid if it has a next observation or ends in termination. So in an episode with no final observation:

    - if it terminated, the last step is valid, and its `next/` repeats the last observation;
    - otherwise the last step is left out, with a warning if it has a reward, and sums stop at the last observation.

    Args:
        store: A store, a view or a `ReplayBuffer`.
        n_step: The most steps that a transition spans; by default `action_horizon`, or 1. It has no limit.
        gamma: The discount of one step, from 0 to 1.
        frame_stack: Gives observations as `[B, F, ...]`, oldest first, repeating the episode's first frame.
        action_horizon: Gives actions as `[B, H, ...]`, with a mask.
        pad: What an action chunk holds past the episode's end: `"edge"`, `"zero"` or `"drop"`, as in `Windows`.
        fields: The only fields and labels to read, so include the action. By default the observations and the action.
            It may also name `"sample/task_text"` and `"attrs/<name>"`.
        action: The action's field, or None if there is none. Fields named `<action>/<name>` all count, and by
            default `action.<name>` too.
        reward: The reward's field, or None if there is none. A store with no `reward` may have `next.reward`, as
            one from LeRobot does.
        goals: `Goals`, or a list of them, to relabel the samples in hindsight.
        returns: Add `sample/return`, the discounted sum of the rewards from the anchor to the episode's end. Its
            `mask/sample/return` is False in a replay buffer's open episodes, and in parts that it has cut off one. It
            does not go with `goals`.
        transform: A function from batch to batch.
    """

    def __init__(
        self,
        store: Store | Buffer,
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
        transform: Transform | None = None,
    ) -> None:
        super().__init__(store, transform)
        selection = episodes_or_segments(self.store)
        signature = signature_with_labels(selection.snapshot)
        fields, values = parted(signature, fields)
        spec = TransitionSpec(
            signature,
            n_step=n_step,
            gamma=gamma,
            frame_stack=frame_stack,
            action_horizon=action_horizon,
            pad=pad,
            fields=fields,
            action=action,
            reward=reward,
            goals=goals,
            returns=returns,
        )
        if isinstance(store, Buffer):
            self._open_live(store, spec, spec.anchor_rule(), {name: name for name in values})
            return
        episodes = Store(selection.whole).episodes
        length = episodes["length"]
        stops = spec.stops(length, episodes["has_final"], episodes["terminated"])
        valid = ValidSteps(selection)
        valid.narrow("the last step has no next observation and does not terminate", stop=stops)
        if spec.horizon is not None and pad == "drop":
            valid.narrow("the action chunk would need padding, and pad is 'drop'", stop=length - spec.horizon + 1)
        settings = {**spec.settings, "fields": spec.fields + values}
        self._open(spec, valid.index(), valid, {name: name for name in values}, settings)
        if spec.reward is not None:
            ends = selection.first_steps + selection.column("length")
            _warn_of_lost_rewards(selection.whole, spec.reward, np.flatnonzero(stops < ends))


def _warn_of_lost_rewards(selection: Selection, reward: str, cut: Array) -> None:
    """Warn if any of the episodes at the positions `cut`, whose last step is left out, has a reward there."""
    last_rows = selection.rows(reward, cut, selection.column("length")[cut] - 1)
    rewards = selection.snapshot.gather(reward, last_rows).reshape(-1)
    ids = selection.column("id")[cut[rewards != 0]]
    if len(ids):
        warnings.warn(
            f"the last step of {len(ids):,} episode(s) has a reward that Transitions leaves out, as it has no "
            f"next observation and does not terminate (ids {listing(ids.tolist(), 5)}); "
            "store these episodes with final=, or with terminated=True if they did",
            stacklevel=3,
        )
