"""A store as other formats see it: observations, actions, a reward, and everything else."""

import dataclasses
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from episodestore.aliases import Array
from episodestore.errors import UsageError
from episodestore.fields import roles
from episodestore.fields.field import Field, is_text, row_bytes
from episodestore.formats.exporting.target import Target, blocks
from episodestore.formats.exporting.vectors import join, joined_field
from episodestore.wording import listing


class Outline:
    """The store's fields by role. `observations` maps each to its name without obs/ or the like.

    A ragged field is two: its padded blocks, and `<name>_length`.
    """

    def __init__(self, target: Target, *, needs_action: bool = True) -> None:
        self.target, self.fields = target, dict(target.store.signature)
        self._counted = {f"{name}_length": name for name, field in self.fields.items() if field.ragged}
        for counter, name in self._counted.items():
            if counter in self.fields:
                raise UsageError(f"{counter!r} is needed for the lengths of ragged {name!r}; rename the field")
            field = self.fields[name]
            self.fields[counter] = Field((), "int64", observation=field.observation, per_episode=field.per_episode)
            target.note("converted", f"ragged {name!r} to blocks padded with zeros, with their lengths in {counter!r}")
        self._joined: dict[str, Sequence[str]] = {}
        self._turned: dict[str, Field] = {}  # Pictures that are written with their channels last, as stored.
        steps = [name for name, field in self.fields.items() if not field.per_episode]
        marked = [name for name in steps if self.fields[name].observation]
        seen = [name for name in marked if roles.named_like_observation(name)] or marked
        self.observations = {name: re.sub(r"^(obs|observations?)([/.]|$)", "", name) for name in seen}
        unseen = {name: self.fields[name] for name in steps if name not in seen}
        self.actions = ["action"] if "action" in unseen else roles.action_names(unseen)
        self.reward = roles.reward_name(unseen)
        if self.reward:
            self.fields[self.reward] = Field((), self.fields[self.reward].dtype)
        self.others = [name for name in unseen if name not in (*self.actions, self.reward)]
        self.values = [name for name in self.fields if name not in steps]
        table = target.store.episodes
        self.with_final = set(table["id"][table["has_final"]].tolist())
        if needs_action and not self.actions:
            raise UsageError(f"this format needs a field named 'action'; the store has {listing(self.fields)}")

    def need_observations(self) -> None:
        if not self.observations:
            raise UsageError(
                f"this format needs an observation field; the store has {listing(self.fields)}. Put one under "
                "obs/ with `episodestore field rename STORE NAME obs/NAME`"
            )

    def need_reward(self) -> None:
        """Allow zeros for the rewards only where no field may be meant as them."""
        if self.reward:
            return
        for name in self.others:
            if re.fullmatch(r"r|(.*[/._])?(rews?|rewards?)([/.].*)?", name, re.IGNORECASE):
                raise UsageError(
                    f"this format needs one number a step named 'reward', and the store has {name!r}; if that is it, "
                    f"run `episodestore field rename STORE {name} reward`, or else add a field 'reward'"
                )
        self.target.note("warning", "the store has no reward, so `rewards` is all zeros")

    def join(self, name: str, parts: Sequence[str]) -> None:
        """Add a field that is read as these, flattened, side by side."""
        self.fields[name] = joined_field({part: self.fields[part] for part in parts})
        self._joined[name] = parts
        self.target.note(
            "converted", f"{listing(parts, 100)} to one vector of {self.fields[name].dtype}, in this order"
        )

    def join_actions(self) -> None:
        """Make the actions one field, "action". Text stays apart."""
        if self.actions in ([], ["action"]):
            return
        parts = [name for name in self.actions if not is_text(self.fields[name])]
        if not parts:
            raise UsageError(f"this format's actions are numbers, and {listing(self.actions)} hold text")
        self.others += [name for name in self.actions if name not in parts]
        self.join("action", parts)
        self.actions = ["action"]

    def widen_lone_action(self) -> None:
        """Give an action of one number an axis, for the trainers that read its width."""
        if "action" in self.actions and not self.fields["action"].shape:
            self.fields["action"] = dataclasses.replace(self.fields["action"], shape=(1,))

    def put_channels_last(self, *, flat_too: bool) -> None:
        """Write pictures as (height, width, channels); with `flat_too`, even those with no channel axis."""
        for name, field in dict(self.fields).items():
            needs_axis = flat_too and len(field.shape) == 2
            if roles.is_picture(field) and (needs_axis or roles.has_channels_first(field)):
                self._turned[name] = field
                self.fields[name] = Field(roles.picture_shape(field), field.dtype, observation=field.observation)
                self.target.note("converted", f"{name!r} to {self.fields[name].shape}, with its channels last")

    def attrs(self, paths: Mapping[str, str]) -> dict[str, Any]:
        """Return the dataset's attrs. `dimension_names` is JSON text with the names of each array's entries."""
        attrs = self.target.attrs
        attrs.pop("dimension_names", None)  # Those of an earlier export, which was imported.
        names = {path: self.fields[name].names for name, path in paths.items() if self.fields[name].names}
        return attrs | ({"dimension_names": json.dumps(names)} if names else {})

    def blocks(self, episode: Any, name: str, steps: Array) -> Iterator[tuple[slice, Array]]:
        """Yield a field's values at these steps a few at a time, each with its place among them."""
        for block in blocks(len(steps), row_bytes(self.fields[self._counted.get(name, name)])):
            yield slice(block.start, block.stop), self.take(episode, name, steps[block.start : block.stop])

    def take(self, episode: Any, name: str, steps: Array) -> Array:
        """Return a field's values at these steps, as `fields` describes them."""
        if name in self._joined:
            parts = {part: self.take(episode, part, steps) for part in self._joined[name]}
            return join(parts, self.fields[name], episode)
        values: Array
        if name in self._counted:
            values = self.target.store.take(f"mask/{self._counted[name]}", episode.id, steps).sum(axis=-1)
        else:
            values = self.target.store.take(name, episode.id, steps)
        if name in self._turned:
            values = roles.channels_last(self._turned[name], values)
        return values.reshape(len(values), *self.fields[name].shape)

    def value(self, episode: Any, name: str, step: int = 0) -> Any:
        return self.take(episode, name, np.array([step]))[0]

    def copy(self, episode: Any, name: str, steps: Array, into: Any, offset: int = 0) -> None:
        for place, values in self.blocks(episode, name, steps):
            if values.dtype == object and any("\0" in text for text in values.flat):
                raise UsageError(f"episode {episode.id}: {name!r} has a NUL, which HDF5 text cannot; drop the field")
            into[offset + place.start : offset + place.stop] = values

    def metadata(self, episode: Any) -> dict[str, Any]:
        """Return an episode's attrs, per-episode values and task."""
        if self.values:
            self.target.note("converted", f"per-episode {listing(self.values)} to attrs")
        task = {"task": episode.task} if episode.task else {}
        return {**episode.attrs, **{name: self.value(episode, name) for name in self.values}, **task}

    def note_attrs_lost(self, episode: Any) -> None:
        if episode.attrs.keys() - {"fps"}:
            self.target.note("skipped", "attrs: the format has no place for them")

    def ended(self, episode: Any) -> bool:
        """Say whether the episode is written as terminated, and not as truncated."""
        if not episode.terminated and not episode.truncated:
            self.target.note("converted", "an episode with no ending to a truncated one")
        return bool(episode.terminated)


def distinct(paths: Mapping[str, str], taken: Iterable[str] = ()) -> Mapping[str, str]:
    """Return the map from field to place, or raise if one place would be, or lie inside, another."""
    owners = dict.fromkeys(taken, "the format itself")
    for name, path in paths.items():
        for other, owner in owners.items():
            if f"{path}/".startswith(f"{other}/") or other.startswith(f"{path}/"):
                raise UsageError(f"{name!r} would be written to {path!r}, which {owner} needs; rename the field")
        owners[path] = repr(name)
    return paths
