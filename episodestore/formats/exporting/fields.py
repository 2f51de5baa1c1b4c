"""A store as other formats see it: observations, actions, a reward, and everything else."""

import dataclasses
import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

import numpy as np

from episodestore.aliases import Array, Attrs
from episodestore.errors import UsageError
from episodestore.fields import roles
from episodestore.fields.field import Field, is_text, row_bytes
from episodestore.formats.containers.labels import LABEL
from episodestore.formats.exporting.presence import masked_fields, note_masked, placed, presence_field
from episodestore.formats.exporting.target import Target, blocks
from episodestore.formats.exporting.vectors import join, joined_field
from episodestore.storage.step_labels import LABEL_FIELD
from episodestore.store.episode import Episode
from episodestore.wording import listing

#: Labels are read under their name after this, which no field's name starts with.
_LABEL_PREFIX = "sample/labels/"


class ExportFields:
    """The store's fields by role. An exporter first reshapes them to suit its format, and then reads them.

    Attributes:
        signature: Each field as it is read. A ragged one is two: its padded blocks, and `<name>_length`.
        observations: Each observation's name, to that name without `obs/` or the like.
        actions: The fields that make up the action.
        reward: The field of the reward, if there is one.
        others: The fields of the steps that have none of these roles.
        values: The per-episode fields.
        labels: The names of the labels that override no field. `place_labels` has them written.
        presence: For each field that is masked somewhere, the name of its flags, which are among `others` or `values`.
        with_final: The ids of the episodes that have a final observation.
    """

    def __init__(self, target: Target) -> None:
        self.target = target
        self.signature = dict(target.store.signature)
        self._counted: dict[str, str] = {}  # For each field of lengths, its ragged field.
        self._joined: dict[str, Sequence[str]] = {}  # For each vector, its parts.
        self._turned: dict[str, Field] = {}  # The pictures that get their channels last, as they are stored.
        self._add_lengths()

        steps = {name: field for name, field in self.signature.items() if not field.per_episode}
        marked = [name for name, field in steps.items() if field.observation]
        observed = [name for name in marked if roles.named_like_observation(name)] or marked
        rest = {name: field for name, field in steps.items() if name not in observed}
        self.observations = {name: roles.short_observation_name(name) for name in observed}
        self.actions = ["action"] if "action" in rest else roles.action_names(rest)
        self.reward = roles.reward_name(rest)
        self.others = [name for name in rest if name not in (*self.actions, self.reward)]
        self.values = [name for name in self.signature if name not in steps]
        self.presence = {name: f"present/{name}" for name in masked_fields(target)}
        self._flagged = {flags: name for name, flags in self.presence.items()}
        self._add_presence()
        self.labels = [name for name in target.store.labels if name not in target.store.signature]
        self.signature |= {_LABEL_PREFIX + name: LABEL_FIELD for name in self.labels}
        if self.reward:  # It may be stored as a vector of one.
            self.signature[self.reward] = Field((), self.signature[self.reward].dtype)

        table = target.store.episodes
        self.with_final: set[int] = set(table["id"][table["has_final"]].tolist())

    def _add_lengths(self) -> None:
        for name, field in self.target.store.signature.items():
            if not field.ragged:
                continue
            lengths = f"{name}_length"
            if lengths in self.signature:
                raise UsageError(f"{lengths!r} is needed for the lengths of ragged {name!r}; rename the field")
            self.signature[lengths] = Field((), "int64", observation=field.observation, per_episode=field.per_episode)
            self._counted[lengths] = name
            text = f"ragged {name!r} to blocks padded with zeros, with their lengths in {lengths!r}"
            self.target.note("converted", text)

    def _add_presence(self) -> None:
        for name, flags in self.presence.items():
            if flags in self.signature:
                raise UsageError(f"{flags!r} is needed to say where {name!r} is missing; rename the field")
            field = presence_field(self.signature[name])
            self.signature[flags] = field
            (self.values if field.per_episode else self.others).append(flags)
            note_masked(self.target, name, flags)

    def is_presence(self, name: str) -> bool:
        return name in self._flagged

    def presence_of(self, names: Iterable[str]) -> list[str]:
        """Return the flags of those of these fields that have some. A joined vector has those of its parts."""
        parts = [part for name in names for part in self._joined.get(name, [name])]
        return [self.presence[part] for part in parts if part in self.presence]

    def need_action_and_observation(self) -> None:
        if not self.actions:
            raise UsageError(f"this format needs a field named 'action'; the store has {listing(self.signature)}")
        if not self.observations:
            raise UsageError(
                f"this format needs an observation field; the store has {listing(self.signature)}. Put one under "
                "obs/ with `episodestore field rename STORE NAME obs/NAME`"
            )

    def need_reward(self) -> None:
        """Allow zeros for the rewards only where no field may be meant as them."""
        if self.reward:
            return
        for name in self.others:
            if roles.named_like_reward(name):
                raise UsageError(
                    f"this format needs one number a step named 'reward', and the store has {name!r}; if that is it, "
                    f"run `episodestore field rename STORE {name} reward`, or else add a field 'reward'"
                )
        self.target.note("warning", "the store has no reward, so `rewards` is all zeros")

    def join(self, name: str, parts: Sequence[str]) -> None:
        """Add a field that is read as these, flattened, side by side."""
        vector = joined_field({part: self.signature[part] for part in parts})
        self.signature[name] = vector
        self._joined[name] = parts
        self.target.note("converted", f"{listing(parts, 100)} to one vector of {vector.dtype}, in this order")

    def join_actions(self) -> None:
        """Make the actions one field, "action". Text stays apart."""
        if self.actions in ([], ["action"]):
            return
        parts = [name for name in self.actions if not is_text(self.signature[name])]
        if not parts:
            raise UsageError(f"this format's actions are numbers, and {listing(self.actions)} hold text")
        self.others += [name for name in self.actions if name not in parts]
        self.join("action", parts)
        self.actions = ["action"]

    def widen_lone_action(self) -> None:
        """Give an action of one number an axis, for the trainers that read its width."""
        if "action" in self.actions and not self.signature["action"].shape:
            self.signature["action"] = dataclasses.replace(self.signature["action"], shape=(1,))

    def put_channels_last(self, *, flat_too: bool) -> None:
        """Make pictures (height, width, channels); with `flat_too`, even those with no channel axis."""
        for name, field in dict(self.signature).items():
            needs_axis = flat_too and len(field.shape) == 2
            if roles.is_picture(field) and (needs_axis or roles.has_channels_first(field)):
                turned = Field(roles.picture_shape(field), field.dtype, observation=field.observation)
                self._turned[name] = field
                self.signature[name] = turned
                self.target.note("converted", f"{name!r} to {turned.shape}, with its channels last")

    def place_labels(self, paths: dict[str, str], path_of: Callable[[str], str], taken: Iterable[str]) -> None:
        """Add the labels to the fields' `paths`, each where a text field of its name would be, if that is free."""
        taken = list(taken)
        for name in self.labels:
            spelled = name
            while any(_overlap(path_of(spelled), other) for other in (*paths.values(), *taken)):
                spelled = f"label_{spelled}"
            paths[_LABEL_PREFIX + name] = path_of(spelled)
            self.target.note("converted", f"the labels {name!r} to {path_of(spelled)!r}, a text for each step")

    def marks(self, name: str) -> Attrs:
        """Return the attributes by which an import tells an array of labels from a field."""
        return {LABEL: name.removeprefix(_LABEL_PREFIX)} if name.startswith(_LABEL_PREFIX) else {}

    def take(self, episode: Episode, name: str, steps: Array) -> Array:
        """Return a field's values at these steps, as `signature` describes them."""
        field = self.signature[name]
        if name in self._joined:
            parts = {part: self.take(episode, part, steps) for part in self._joined[name]}
            return join(parts, field, episode)
        values: Array
        if name.startswith(_LABEL_PREFIX):
            values = self.target.store.take(name.removeprefix(_LABEL_PREFIX), episode.id, steps)
        elif name in self._flagged:
            values = placed(episode, self._flagged[name], steps).present
        elif name in self._counted:
            values = self.target.store.take(f"mask/{self._counted[name]}", episode.id, steps).sum(axis=-1)
        else:
            values = self.target.store.take(name, episode.id, steps)
        if name in self._turned:
            values = roles.channels_last(self._turned[name], values)
        return values.reshape(len(values), *field.shape)

    def blocks(self, episode: Episode, name: str, steps: Array) -> Iterator[Array]:
        """Yield what `take` returns, in pieces that fit in memory."""
        widest = self.signature[self._counted.get(name, name)]  # Lengths are counted from a mask of the whole field.
        for block in blocks(len(steps), row_bytes(widest)):
            yield self.take(episode, name, steps[block.start : block.stop])

    def value(self, episode: Episode, name: str, step: int = 0) -> object:
        return self.take(episode, name, np.array([step]))[0]

    def dataset_attrs(self, paths: Mapping[str, str]) -> Attrs:
        """Return the store's attrs, with `dimension_names`: JSON text with the names of each array's entries."""
        attrs = self.target.attrs
        attrs.pop("dimension_names", None)  # Those of an earlier export, which was imported.
        names = {path: self.signature[name].names for name, path in paths.items() if self.signature[name].names}
        if names:
            attrs["dimension_names"] = json.dumps(names)
        return attrs

    def episode_attrs(self, episode: Episode) -> Attrs:
        """Return an episode's attrs, with its per-episode values and its task."""
        if self.values:
            self.target.note("converted", f"per-episode {listing(self.values)} to attrs")
        attrs = episode.attrs | {name: self.value(episode, name) for name in self.values}
        if episode.task:
            attrs["task"] = episode.task
        return attrs


def info_path(name: str) -> str:
    """Return where Gymnasium's formats keep a field that they have no name for."""
    return name if name.startswith("infos/") else f"infos/{name}"


def check_distinct(paths: Mapping[str, str], taken: Iterable[str] = ()) -> None:
    """Raise if one field's path would be, or lie inside, another's, or one that is `taken` by the format."""
    owners = dict.fromkeys(taken, "the format itself")
    for name, path in paths.items():
        for other, owner in owners.items():
            if _overlap(path, other):
                raise UsageError(f"{name!r} would be written to {path!r}, which {owner} needs; rename the field")
        owners[path] = repr(name)


def _overlap(path: str, other: str) -> bool:
    return f"{path}/".startswith(f"{other}/") or other.startswith(f"{path}/")
