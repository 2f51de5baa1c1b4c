"""What a sequence is: a block of an episode's steps, padded with zeros, for recurrent models."""

from collections.abc import Iterable

import numpy as np

from episodestore.arguments import whole_number
from episodestore.errors import UsageError
from episodestore.fields.signature import Signature
from episodestore.sampling.choices import chosen_fields
from episodestore.sampling.limits import steps_in_sample
from episodestore.sampling.offsets import rows_at
from episodestore.sampling.plan import Anchors, Plan, Read, RowSource


class SequenceSpec:
    """A `SampleSpec` of sequences. Its arguments are those of `Sequences`."""

    def __init__(
        self,
        signature: Signature,
        length: int,
        *,
        stride: int | None,
        fields: Iterable[str] | None,
        initial: Iterable[str] | None,
    ) -> None:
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

    def plan(self, at: Anchors, source: RowSource) -> Plan:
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
