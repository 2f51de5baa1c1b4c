"""What a sequence is: a block of an episode's steps, padded with zeros or going on with the next episode's."""

from collections.abc import Iterable

import numpy as np

from episodestore.arguments import whole_number
from episodestore.errors import UsageError
from episodestore.fields.signature import Signature
from episodestore.sampling.anchor_rule import AnchorRule
from episodestore.sampling.choices import chosen_fields
from episodestore.sampling.index import Located
from episodestore.sampling.limits import steps_in_sample
from episodestore.sampling.offsets import rows_at
from episodestore.sampling.plan import Anchors, Chance, Plan, Read, RowSource
from episodestore.sampling.spec import SampleSpec


class SequenceSpec(SampleSpec):
    """A `SampleSpec` of sequences. Its arguments are those of `Sequences`."""

    def __init__(
        self,
        signature: Signature,
        length: int,
        *,
        stride: int | None,
        fields: Iterable[str] | None,
        initial: Iterable[str] | None,
        across_episodes: bool = False,
    ) -> None:
        if not isinstance(across_episodes, bool):
            raise UsageError(f"across_episodes is True or False, got {across_episodes!r:.60}")
        self.across_episodes = across_episodes
        self.signature = signature
        self.length = steps_in_sample(length, "length")
        self.stride = whole_number(length if stride is None else stride, "stride", 1)
        self.initial = chosen_fields(signature, () if initial is None else initial, "initial")
        self.fields = list(dict.fromkeys(chosen_fields(signature, fields) + self.initial))
        if not self.fields:
            raise UsageError("fields is empty; name at least one, or leave it out for all")
        self.settings: dict[str, object] = {
            "length": self.length,
            "stride": self.stride,
            "fields": self.fields,
            "initial": self.initial,
        }
        if across_episodes:
            self.settings["across_episodes"] = True

    def anchor_rule(self) -> AnchorRule:
        reads_next = any(self.signature[name].observation for name in self.fields if name not in self.initial)
        return AnchorRule(
            stops=lambda length, final, terminated: length,
            observations_ahead=self.length if reads_next else 0,
            steps_ahead=self.length - 1,
            stride=self.stride,
            across_episodes=self.across_episodes,
        )

    def plan(self, at: Anchors, source: RowSource, chance: Chance | None = None) -> Plan:
        if self.across_episodes:
            assert isinstance(at, Located)
            return self._plan_across(at.onward(self.length))
        offsets = np.arange(self.length)
        rows, real, broken = rows_at(at, offsets, observation=False)
        next_rows, next_real, next_broken = rows_at(at, offsets + 1, observation=True)
        reads = {}
        for name in self.fields:
            field = self.signature[name]
            if field.per_episode:
                reads[name] = Read(name, at["slot"])
            elif name in self.initial:
                reads[name] = Read(name, rows[:, 0])
            else:
                reads[name] = Read(name, rows, real, broken, zero=True, masked=False)
                if field.observation:
                    reads[f"next/{name}"] = Read(name, next_rows, next_real, next_broken, zero=True)
        is_last = (at["length"] - 1 - at["step"])[:, None] == offsets
        known = {
            "sample/mask": real,
            "sample/terminated": is_last & at["terminated"][:, None],
            "sample/truncated": is_last & at["truncated"][:, None],
        }
        return Plan(reads, known)

    def _plan_across(self, at: Located) -> Plan:
        """Here, `at` has each step of each block."""
        step = at["step"]
        rows = at["start"] + step
        is_last = step == at["length"] - 1
        has_next = ~is_last | at["final"]
        next_rows = rows + has_next
        reads = {}
        for name in self.fields:
            field = self.signature[name]
            own_rows = at["slot"] if field.per_episode else rows
            if name in self.initial:
                reads[name] = Read(name, own_rows[:, 0])
            else:
                reads[name] = Read(name, own_rows)
                if field.observation:
                    reads[f"next/{name}"] = Read(name, next_rows, has_next, zero=True)
        known = {
            "sample/mask": np.ones(step.shape, bool),
            "sample/is_first": (step == 0) & ~at["is_rest"],
            "sample/terminated": is_last & at["terminated"],
            "sample/truncated": is_last & at["truncated"] & ~at["cut"],
        }
        return Plan(reads, known)
