"""RLDS and Open X-Embodiment datasets: TFRecord shards beside a features.json, one record an episode."""

import functools
import json
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import ClassVar

import numpy as np

from episodestore.aliases import Json
from episodestore.errors import FormatError, UsageError
from episodestore.formats.rlds import columns, last_row, survey
from episodestore.formats.rlds.columns import Column
from episodestore.formats.rlds.example import Example
from episodestore.formats.rlds.features import UNKNOWN, Feature, read_features
from episodestore.formats.rlds.shards import Record, Shard, read_record, records, shards_at
from episodestore.formats.rlds.tasks import may_be_task, task_of
from episodestore.formats.source import Source, SourceEpisode, Unit

_MOST_ROWS = 10**6


class Rlds(Source):
    """RLDS, Open X-Embodiment and EnvLogger: TFRecord shards beside a `features.json`. A record is an episode.

    **Fields.** `observation/<name>` becomes `obs/<name>`. JPEG and PNG images are stored as they are, and values of
    varying length are ragged. Episode metadata becomes attrs, or per-episode fields if it is large, and the shard's
    split the attr `split`.

    **The last row,** if it is marked `is_last` or `is_terminal`, is the final observation, and its other values go to
    the attr `last_row`. But many Open X datasets put a real action and their only reward there, so that row is a step
    wherever it, or that of one of the dataset's first records, holds either. An episode is terminated if its last
    `is_terminal` is set, truncated if that is not, and neither in a dataset without that flag.

    Each record is read whole, and its checksum is verified. A partial download imports the shards that it has. Audio,
    video and nested sequences of images cannot be read; as an observation or an action they stop the import until you
    `--exclude` them.
    """

    settings: ClassVar = {
        "last": "what a row marked is_last is: step, or final (the final observation); by default its values decide",
        "rows": "the most rows that a value of varying length has; by default a pass over the dataset finds it",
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
        self._refuse_unreadable()
        self._measure()
        shards = list(shards_at(self.path))
        if self.path.is_dir():
            self._note_missing(shards)
        for shard in shards:
            for index, record in enumerate(records(self._folder, shard, self._expected_records(shard))):
                digest = "" if record.size is None else f"{record.size:x}{record.checksum.hex()}"
                yield Unit(f"{shard.name}/{index}", digest, record)

    def _refuse_unreadable(self) -> None:
        for feature in self._features:
            name = feature.name
            is_essential = feature.in_steps and (last_row.is_observation(name) or name.startswith(("action", "reward")))
            if is_essential and not columns.is_readable(feature) and self.options.wants(name):
                raise FormatError(f"{_why_unread(feature)}; import the rest with --exclude {name}")

    def _measure(self) -> None:
        """Add the lengths of the values that vary to those of the import's other datasets."""
        if self._rows_given:
            return
        in_steps = (feature for feature in self._features if feature.in_steps and columns.is_readable(feature))
        varying = [feature for feature in in_steps if columns.varies_in_length(feature) and self._wants(feature)]
        for name, lengths in survey.value_lengths(self._folder, varying).items():
            self.options.sizes.setdefault(name, set()).update(lengths)

    def _wants(self, feature: Feature) -> bool:
        return self.options.wants(feature.name) or may_be_task(feature.name)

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

    def read(self, unit: Unit) -> list[SourceEpisode]:
        record: Record = unit.where
        example = Example(read_record(self._folder, record))
        self.attrs = {key: self._info[key] for key in ("name", "version", "citation") if key in self._info}
        length = columns.count_rows(self._features, example)
        episode = self._episode(example, length) if length else SourceEpisode({})
        episode.attrs["split"] = record.shard.split
        return [episode]

    def _episode(self, example: Example, length: int) -> SourceEpisode:
        episode = SourceEpisode({})
        steps: dict[str, Column] = {}
        for feature in self._features:
            if not columns.is_readable(feature):
                self.note("skipped", _why_unread(feature))
            elif not feature.in_steps:
                self._add_metadata(episode, feature, example)
            elif feature.name not in last_row.FLAGS and self._wants(feature):
                steps[feature.name] = columns.step_column(feature, example, length, self._room(feature))
                self.fields[feature.name] = steps[feature.name].field
        episode.task = task_of(steps, episode.attrs)
        flags = last_row.read_flags(self._features, example, length)
        episode.ending = last_row.ending(flags)
        for flag, rows in last_row.misplaced(flags).items():
            episode.attrs[f"{flag}_steps"] = rows
            self.note("warning", f"{flag} is set inside an episode; see its attr {flag}_steps")
        if last_row.is_marked(flags) and not self._last_is_step(example, length, steps):
            self._set_final(episode, steps)
            length -= 1
        episode.steps = {name: column.first(length) for name, column in steps.items()}
        return episode

    def _room(self, feature: Feature) -> int | None:
        """Return the most rows of a value that is to be ragged."""
        if not columns.varies_in_length(feature):
            return None
        if self._rows_given:
            return self._rows_given
        if feature.name not in self.options.sizes:
            self._measure()
        lengths = self.options.sizes[feature.name]
        return max([1, *lengths]) if feature.is_nested or len(lengths) > 1 else None

    @functools.cached_property
    def _rows_given(self) -> int | None:
        text = self.options.settings.get("rows", "0")
        if not text.isdecimal() or int(text) > _MOST_ROWS:
            raise UsageError(f"--set rows takes a whole number up to {_MOST_ROWS:,}, got {text!r}")
        return int(text) or None

    def _add_metadata(self, episode: SourceEpisode, feature: Feature, example: Example) -> None:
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

    def _last_is_step(self, example: Example, length: int, steps: dict[str, Column]) -> bool:
        """Say whether a row that is marked is_last is a step, as it must be if it holds what nothing else can keep."""
        rule = self.options.settings.get("last")
        if rule not in (None, "final", "step"):
            raise UsageError(f"--set last is final or step, got {rule!r}")
        if rule:
            return rule == "step"
        is_real = last_row.has_action_or_reward(self._features, example, length) or self._last_rows_are_steps
        if not is_real:
            extras = last_row.extras(steps)
            is_real = len(last_row.as_attr(extras)) < len(extras)
        if is_real:
            self.note("converted", "the is_last row is a step, since it holds more than an observation")
        return is_real

    @functools.cached_property
    def _last_rows_are_steps(self) -> bool:
        return survey.last_rows_are_steps(self._folder, self._features)

    def _set_final(self, episode: SourceEpisode, steps: dict[str, Column]) -> None:
        """Make the last row the final observation, and keep what else it holds in an attr."""
        final = {name: column.rows[-1] for name, column in steps.items() if last_row.is_observation(name)}
        episode.final = final or None
        extras = last_row.extras(steps)
        kept = last_row.as_attr(extras)
        for name in extras:
            if name not in kept:
                self.note("skipped", f"{name} in the is_last row, as --set last=final asks")
        if kept:
            episode.attrs["last_row"] = kept
            self.note("converted", f"the is_last row's {', '.join(kept)} to the attr last_row")


def _why_unread(feature: Feature) -> str:
    form = f"sequence of {feature.kind}s" if feature.kind in ("tensor", "image") else f"feature of type {feature.kind}"
    return f"{feature.name}: such a {form} cannot be read"
