"""ML-Agents .demo files. An episode of N records has N - 1 steps, and the last record is its final observation."""

import functools
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import ClassVar

import numpy as np

from episodestore.aliases import Array
from episodestore.errors import UsageError
from episodestore.formats.containers.image_files import with_kind
from episodestore.formats.mlagents import records, sensors
from episodestore.formats.mlagents.actions import MASK, ActionSpec
from episodestore.formats.mlagents.records import HEADER_BYTES, records_at
from episodestore.formats.source import Lazy, Source, SourceEpisode, Unit, fingerprint, head

_REWARDS = ("reward", "group_reward")
#: After its size, a header has its version, 1, and then its name.
_HEADER_START = b"\x08\x01\x12"


class MLAgents(Source):
    """The `.demo` files of Unity's ML-Agents, from release 0.12 on.

    **Steps.** An episode ends at a `done` record, which is its final observation. It is terminated, or truncated with
    `max_step_reached`; the file's tail is neither. Unity records with each observation the action and reward that led
    to it, so a step takes them from the next record. In the demos that Unity converted from older releases, whose last
    record has no action, the actions are paired already. A reward in an episode's first record becomes the attr
    `first_reward`.

    **Fields.** A lone sensor is `obs`, and several are `obs/<name>`. An agent with both kinds of action gets
    `action/continuous` and `action/discrete`. In `action_mask`, True means allowed. Compressed cameras have their
    channels last, and are uint8, or float32 from 0 to 1 if grey.

    A recording that was never closed is read up to its last whole record.
    """

    settings: ClassVar = {
        "action": "the record that has an observation's action: next (as Unity records it) or same (as it trains)",
    }

    @classmethod
    def detect(cls, path: Path) -> bool:
        start = head(path, HEADER_BYTES + 1)
        has_header = len(start) > HEADER_BYTES and 2 <= start[0] < HEADER_BYTES and start[1:4] == _HEADER_START
        return has_header or (path.suffix.lower() == ".demo" and path.is_file())

    def units(self) -> list[Unit]:
        return [Unit(self.path.name, fingerprint(self.path))]

    def read(self, unit: Unit) -> Iterator[SourceEpisode]:
        demo = records.contents(self.path)
        spec = ActionSpec(demo.brain)
        self.fields.update(spec.fields)
        if spec.mask_field:
            self.fields[MASK] = spec.mask_field
        self.attrs = {"discrete_branches": spec.branches} if spec.branches else {}
        lag = self._action_lag(demo)
        if not demo.was_closed:
            self.note("warning", "the recording was never closed, so it is read up to its last whole record")
        for offsets in demo.episodes:
            if len(offsets) == 1:
                self.note("skipped", "a lone record, which has no next one and so makes no step")
                continue
            episode = SourceEpisode({}, attrs={"demonstration": demo.name, "behavior": records.text(demo.brain.name)})
            self._add_numbers(episode, offsets, spec, lag)
            self._add_observations(episode, offsets)
            yield episode
        if demo.damage:
            raise demo.damage

    def _action_lag(self, demo: records.Contents) -> int:
        """Return how many records after an observation the action that was taken from it comes.

        Unity records with each observation the action that led to it. In the demos that it converted from older
        releases it moved every action a record back, which left the last record with none.
        """
        pairing = self.options.settings.get("action")
        if pairing not in (None, "same", "next"):
            raise UsageError(f"--set action is same or next, got {pairing!r}")
        if pairing:
            return 1 if pairing == "next" else 0
        if demo.episodes:
            (last,) = records_at(self.path, demo.episodes[-1][-1:])
            if not last.action.ListFields():
                return 0
        self.note("converted", "a step has the action taken from its observation; Unity's trainer is --set action=same")
        return 1

    def _add_numbers(self, episode: SourceEpisode, offsets: list[int], spec: ActionSpec, lag: int) -> None:
        """Add the rewards, actions and masks. A record's reward is for the step before it."""
        steps = range(len(offsets) - 1)
        columns: dict[str, list[Array | np.float32]] = defaultdict(list)
        for index, record in enumerate(records_at(self.path, offsets)):
            for name in _REWARDS:
                columns[name].append(np.float32(getattr(record.info, name)))
            if index - lag in steps:
                for name in spec.fields:
                    columns[name].append(spec.values(name, record.action))
            if spec.branches and index in steps:
                columns[MASK].append(spec.allowed(record.info))
        for name in _REWARDS:
            before_any_action = columns[name].pop(0)
            if before_any_action:
                episode.attrs[f"first_{name}"] = float(before_any_action)
                self.note("converted", f"a {name} that came before any action is the attr first_{name}")
        for name in (*_REWARDS, *spec.fields, MASK):
            if name in columns:
                episode.steps[name] = np.array(columns[name])

    def _add_observations(self, episode: SourceEpisode, offsets: list[int]) -> None:
        """Add the observations, and the ending that the final one's record tells."""
        first, last = (record.info for record in records_at(self.path, [offsets[0], offsets[-1]]))
        final = {}
        for index, name in enumerate(sensors.field_names(first)):
            field, final[name] = sensors.observation(last, index)
            self.fields[name] = with_kind(field, name, "image" if sensors.is_camera(last, index) else None)
            episode.steps[name] = Lazy(len(offsets) - 1, functools.partial(self._observations, offsets[:-1], index))
        episode.final = final
        if last.done:
            episode.ending = "truncated" if last.max_step_reached else "terminated"

    def _observations(self, offsets: list[int], index: int) -> Iterator[Array | bytes]:
        for record in records_at(self.path, offsets):
            _, value = sensors.observation(record.info, index)
            yield value
