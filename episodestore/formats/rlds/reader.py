"""RLDS and Open X-Embodiment datasets: TFRecord shards beside a features.json, one record an episode."""

import functools
import json
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import ClassVar

import numpy as np

from episodestore.aliases import Array, Json
from episodestore.errors import FormatError, UsageError
from episodestore.formats.importing.source import Episode, Source, Unit
from episodestore.formats.rlds import columns, last_row
from episodestore.formats.rlds.columns import Column
from episodestore.formats.rlds.example import Example
from episodestore.formats.rlds.features import UNKNOWN, Feature, read_features
from episodestore.formats.rlds.shards import Record, Shard, read_record, records, shards_at
from episodestore.formats.rlds.tasks import may_be_task, task_of


class Rlds(Source):
    settings: ClassVar = {
        "last": "what a row marked is_last is: final (the final observation; the default) or step",
        "rows": "the most items that a step's sequence of varying length has; without it these are skipped",
    }

    @classmethod
    def detect(cls, path: Path) -> bool:
        return any(shards_at(path))

    @functools.cached_property
    def _folder(self) -> Path:
        return self.path if self.path.is_dir() else self.path.parent

    @functools.cached_property
    def _features(self) -> list[Feature]:
        return read_features(self._folder / "features.json")

    @functools.cached_property
    def _info(self) -> dict[str, Json]:
        file = self._folder / "dataset_info.json"
        try:
            return dict(json.loads(file.read_bytes())) if file.exists() else {}
        except (ValueError, TypeError) as error:
            raise FormatError(f"{file} is damaged ({error}); get it again, or remove it") from error

    @functools.cached_property
    def _shard_lengths(self) -> dict[str, list[Json]]:
        """The number of records in each shard of each split, as dataset_info.json states it."""
        return {split.get("name"): split.get("shardLengths", []) for split in self._info.get("splits", [])}

    def units(self) -> Iterator[Unit]:
        _ = self._features  # Fail once, not for each episode.
        shards = list(shards_at(self.path))
        if self.path.is_dir():
            self._note_missing(shards)
        for shard in shards:
            for index, record in enumerate(records(self._folder, shard, self._expected_records(shard))):
                digest = "" if record.size is None else f"{record.size:x}{record.checksum.hex()}"
                yield Unit(f"{shard.name}/{index}", digest, record)

    def _note_missing(self, shards: Sequence[Shard]) -> None:
        totals = {split: len(lengths) for split, lengths in self._shard_lengths.items()}
        totals |= {shard.split: shard.count_in_split for shard in shards if shard.count_in_split}
        present = Counter(shard.split for shard in shards)
        for split, total in totals.items():
            if present[split] < total:
                self.note(
                    "warning", f"split {split!r} has {present[split]} of its {total} shards; the rest are missing"
                )

    def _expected_records(self, shard: Shard) -> int:
        lengths = self._shard_lengths.get(shard.split, [])
        describes_it = shard.number < len(lengths) and shard.count_in_split in (None, len(lengths))
        return int(lengths[shard.number]) if describes_it else 0

    def read(self, unit: Unit) -> list[Episode]:
        record: Record = unit.where
        example = Example(read_record(self._folder, record))
        self.attrs = {key: self._info[key] for key in ("name", "version", "citation") if key in self._info}
        length = columns.count_rows(self._features, example)
        episode = self._episode(example, length) if length else Episode({})
        episode.attrs["split"] = record.shard.split
        return [episode]

    def _episode(self, example: Example, length: int) -> Episode:
        episode = Episode({})
        flags: dict[str, Array] = {}
        steps: dict[str, Column] = {}
        for feature in self._features:
            name = feature.name
            if not columns.is_readable(feature):
                self._leave_out(feature)
            elif not feature.in_steps:
                self._add_metadata(episode, feature, example)
            elif name in last_row.FLAGS:
                flags[name] = np.asarray(example.items(feature, length), bool).reshape(length)
            elif self.options.wants(name) or may_be_task(name):
                if feature.is_nested and columns.varies_in_length(feature) and not self._room(feature):
                    self.note("skipped", f"{name}: a sequence in each step; give its largest length with --set rows=N")
                    continue
                steps[name] = columns.step_column(feature, example, length, self._room(feature))
                self.fields[name] = steps[name].field
        episode.task = task_of(steps, episode.attrs)
        episode.ending = last_row.ending(flags)
        for flag, rows in last_row.misplaced(flags).items():
            episode.attrs[f"{flag}_steps"] = rows
            self.note("warning", f"{flag} is set inside an episode; see its attr {flag}_steps")
        if self._last_rule != "step" and last_row.is_marked(flags):
            self._set_final(episode, steps)
            length -= 1
        episode.steps = {name: column.first(length) for name, column in steps.items()}
        return episode

    def _leave_out(self, feature: Feature) -> None:
        self.note("skipped", f"{feature.name}: a {feature.kind} feature of this form is not read")

    def _room(self, feature: Feature) -> int | None:
        """Return the most rows of a value that is to be ragged."""
        return self._rows_given if columns.varies_in_length(feature) else None

    @functools.cached_property
    def _rows_given(self) -> int | None:
        text = self.options.settings.get("rows", "0")
        if not text.isdecimal():
            raise UsageError(f"--set rows takes a whole number, got {text!r}")
        return int(text) or None

    def _add_metadata(self, episode: Episode, feature: Feature, example: Example) -> None:
        """Keep a feature from outside the steps: as an attr, or as a per-episode field if it is large."""
        name = feature.name
        if not example.has(feature):  # It is optional.
            return
        if feature.kind == "image" and not self.options.wants(name):
            return
        values = list(example.items(feature, None if feature.lengths else 1))
        if not feature.lengths and not values:
            raise FormatError(f"{feature.key!r} has no value; check that features.json belongs to these files")
        is_fixed_array = not feature.lengths and UNKNOWN not in feature.shape and feature.dtype != "object"
        if feature.kind == "image" or (is_fixed_array and np.size(values[0]) > last_row.MOST_ATTR_ENTRIES):
            self.fields[name], episode.values[name] = columns.per_episode(feature, values[0])
        else:
            plain = [np.asarray(value).tolist() for value in values]
            episode.attrs[name] = plain if feature.lengths else plain[0]

    @functools.cached_property
    def _last_rule(self) -> str | None:
        rule = self.options.settings.get("last")
        if rule not in (None, "final", "step"):
            raise UsageError(f"--set last is final or step, got {rule!r}")
        return rule

    def _set_final(self, episode: Episode, steps: dict[str, Column]) -> None:
        """Make the last row the final observation, and keep what else it holds in an attr."""
        final = {name: column.rows[-1] for name, column in steps.items() if last_row.is_observation(name)}
        episode.final = final or None
        extras = last_row.extras(steps)
        kept = last_row.as_attr(extras)
        for name in extras:
            if name not in kept:
                self.note("skipped", f"{name} in the is_last row, which RLDS defines as invalid")
        if kept:
            episode.attrs["last_row"] = kept
            self.note("converted", f"the is_last row's {', '.join(kept)} to the attr last_row; see --set last=step")
