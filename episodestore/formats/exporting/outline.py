"""A store as other formats see it: observations, actions, a reward, and everything else."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from episodestore.aliases import Array
from episodestore.errors import UsageError
from episodestore.fields.field import Field, row_bytes
from episodestore.fields.roles import named_like_observation
from episodestore.formats.containers.columns import under
from episodestore.formats.exporting.target import Target, blocks
from episodestore.wording import listing


class Closed(NamedTuple):
    """An episode in which every step has a next observation: `length` steps, then row `last`."""

    episode: Any
    length: int
    last: int
    terminated: bool

    @property
    def observed(self) -> Array:
        return np.append(np.arange(self.length), self.last)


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
        steps = [name for name, field in self.fields.items() if not field.per_episode]
        marked = [name for name in steps if self.fields[name].observation]
        seen = [name for name in marked if named_like_observation(name)] or marked
        self.observations = {name: re.sub(r"^(obs|observations?)([/.]|$)", "", name) for name in seen}
        self.actions = [name for name in steps if under(name, "action") and name not in seen]
        rewards = (name for name in ("reward", "next.reward") if name in steps and name not in seen)
        self.reward = next(rewards, None)
        self.others = [name for name in steps if name not in (*seen, *self.actions, self.reward)]
        self.values = [name for name in self.fields if name not in steps]
        table = target.store.episodes
        self.with_final = set(table["id"][table["has_final"]].tolist())
        if needs_action and not self.actions:
            raise UsageError(f"this format needs a field named 'action'; the store has {listing(self.fields)}")
        if any(field.names for field in self.fields.values()):
            target.note("skipped", "the names of dimensions: the format has no place for them")

    def need_observations(self) -> None:
        if not self.observations:
            raise UsageError(f"this format needs an observation field; the store has {listing(self.fields)}")

    def blocks(self, episode: Any, name: str, steps: Array) -> Iterator[tuple[slice, Array]]:
        """Yield a field's values at these steps a few at a time, each with its place among them."""
        for block in blocks(len(steps), row_bytes(self.fields[self._counted.get(name, name)])):
            yield slice(block.start, block.stop), self._take(episode, name, steps[block])

    def _take(self, episode: Any, name: str, steps: Any) -> Any:
        if name in self._counted:
            return self.target.store.take(f"mask/{self._counted[name]}", episode.id, steps).sum(axis=-1)
        return self.target.store.take(name, episode.id, steps)

    def copy(self, episode: Any, name: str, steps: Array, into: Any, offset: int = 0) -> None:
        for place, values in self.blocks(episode, name, steps):
            if values.dtype == object and any("\0" in text for text in values.flat):
                raise UsageError(f"episode {episode.id}: {name!r} has a NUL, which HDF5 text cannot; drop the field")
            into[offset + place.start : offset + place.stop] = values.reshape(len(values), *into.shape[1:])

    def metadata(self, episode: Any) -> dict[str, Any]:
        """Return an episode's attrs, per-episode values and task."""
        if self.values:
            self.target.note("converted", f"per-episode {listing(self.values)} to attrs")
        task = {"task": episode.task} if episode.task else {}
        return {**episode.attrs, **{name: self._take(episode, name, [0])[0] for name in self.values}, **task}

    def note_metadata_lost(self, episode: Any, *, task: bool = True) -> None:
        lost = {"attrs": episode.attrs, "per-episode fields": self.values, "tasks": task and episode.task}
        for what in (what for what, value in lost.items() if value):
            self.target.note("skipped", f"{what}: the format has no place for them")

    def close(self, episode: Any, *, needs_next: bool = True) -> Closed:
        """Return the episode ended by a termination or a timeout, with no next observation made up.

        After a termination the next observation is never used, so there alone the last one is repeated.
        """
        length, note = len(episode), self.target.note
        if not episode.terminated and not episode.truncated:
            note("converted", "an episode with no ending to a truncated one")
        if episode.id in self.with_final or not needs_next:
            return Closed(episode, length, length, episode.terminated)
        if episode.terminated:
            note("converted", "a terminated episode has no final observation, so its last one is repeated")
            return Closed(episode, length, length - 1, True)
        note("skipped", "the last action and reward of an episode that has no observation after them")
        return Closed(episode, length - 1, length - 1, False)


def distinct(paths: Mapping[str, str], taken: Iterable[str] = ()) -> Mapping[str, str]:
    """Return the map from field to place, or raise if one place would be, or lie inside, another."""
    owners = dict.fromkeys(taken, "the format itself")
    for name, path in paths.items():
        for other, owner in owners.items():
            if f"{path}/".startswith(f"{other}/") or other.startswith(f"{path}/"):
                raise UsageError(f"{name!r} would be written to {path!r}, which {owner} needs; rename the field")
        owners[path] = repr(name)
    return paths
