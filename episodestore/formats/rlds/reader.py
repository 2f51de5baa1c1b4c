"""RLDS and Open X-Embodiment datasets: TFRecord shards beside a features.json, one record an episode."""

import functools
import itertools
import json
import re
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any, ClassVar

import google_crc32c
import numpy as np

from episodestore.errors import FormatError, UsageError
from episodestore.fields.field import Field, row_bytes
from episodestore.formats.containers import image_files
from episodestore.formats.importing.source import Ending, Episode, Lazy, Source, Unit, natural
from episodestore.formats.rlds import tfds

# EnvLogger writes one shard after another, so their names have no count.
_SHARD = re.compile(r"[^-]+-(?P<split>.+)\.tfrecord-(?P<index>\d+)(-of-(?P<count>\d+))?")
_FLAGS = ("is_first", "is_last", "is_terminal")
_TASK = re.compile(r"(.*/)?((natural_)?language_instruction|instruction|task_description|task)")


class Rlds(Source):
    settings: ClassVar = {
        "last": "what a row marked is_last is: final (the final observation; the default) or step",
        "rows": "the most items that a step's sequence of varying length has; without it these are skipped",
    }

    @classmethod
    def detect(cls, path: Path) -> bool:
        return any(_shards(path))

    @functools.cached_property
    def folder(self) -> Path:
        return self.path if self.path.is_dir() else self.path.parent

    @functools.cached_property
    def features(self) -> list[tfds.Feature]:
        file = self.folder / "features.json"
        try:
            found = list(tfds.features(json.loads(file.read_bytes())))
        except FileNotFoundError:
            raise FormatError(f"{file} is missing, and only it gives the shapes; download it too") from None
        except (ValueError, KeyError, TypeError, AttributeError, SyntaxError, RecursionError) as error:
            raise FormatError(f"{file} does not describe TFDS features ({error!r}); get it again") from error
        if not any(map(_in_steps, found)):
            raise FormatError(f"{file} has no 'steps', so this is a TFDS dataset but not an RLDS one")
        return found

    @functools.cached_property
    def info(self) -> dict[str, Any]:
        file = self.folder / "dataset_info.json"
        try:
            return dict(json.loads(file.read_bytes())) if file.exists() else {}
        except (ValueError, TypeError) as error:
            raise FormatError(f"{file} is damaged ({error}); get it again, or remove it") from error

    def units(self) -> Iterator[Unit]:
        _ = self.features  # Fail once, not for each episode.
        lengths = {split.get("name"): split.get("shardLengths", []) for split in self.info.get("splits", [])}
        shards = list(_shards(self.path))
        totals = {split: len(counts) for split, counts in lengths.items()}
        totals |= {shard["split"]: int(shard["count"]) for shard in shards if shard["count"]}
        for split, total in totals.items() if self.path.is_dir() else ():
            if (have := sum(shard["split"] == split for shard in shards)) < total:
                self.note("warning", f"split {split!r} has {have} of its {total} shards; the rest are missing")
        for shard in shards:
            counts, index = lengths.get(shard["split"], []), int(shard["index"])
            known = index < len(counts) == int(shard["count"] or len(counts))
            yield from self._records(shard[0], int(counts[index]) if known else 0)

    def _records(self, name: str, expected: int) -> Iterator[Unit]:
        end = (self.folder / name).stat().st_size
        with (self.folder / name).open("rb", buffering=0) as file:
            for count in itertools.count():
                start = file.tell()
                if start == end and count >= expected:
                    return
                header = file.read(12)
                size = int.from_bytes(header[:8], "little")
                if header[8:] != _crc(header[:8]) or start + size + 16 > end:
                    yield Unit(f"{name}/{count}", "", (name, start, None))
                    return
                file.seek(size, 1)
                yield Unit(f"{name}/{count}", f"{size:x}{file.read(4).hex()}", (name, start + 12, size))

    def read(self, unit: Unit) -> list[Episode]:
        name, start, size = unit.where
        if size is None:
            raise FormatError(f"the shard is cut short or damaged from byte {start:,} on; download it again")
        with (self.folder / name).open("rb") as file:
            file.seek(start)
            data = file.read(size)
            if file.read(4) != _crc(data):
                raise FormatError("the record fails its checksum; download the shard again")
        self.attrs = {key: self.info[key] for key in ("name", "version", "citation") if key in self.info}
        episode = self._episode(tfds.Example(data))
        episode.attrs["split"] = next(_shards(self.folder / name))["split"]
        return [episode]

    def _episode(self, example: tfds.Example) -> Episode:
        episode, flags = Episode({}), {}
        plain = (f for f in self.features if _in_steps(f) and len(f.lengths) == 1 and example.has(f))
        counters = [f for f in plain if f.kind in ("tensor", "image") and (-1 not in f.shape or f.kind == "image")]
        if not counters:
            raise FormatError("the record has no steps; check that features.json belongs to these files")
        length = len(example.items(min(counters, key=lambda f: (f.kind == "image", sum(f.shape)))))
        for feature in self.features if length else ():
            name = _name(feature)
            if feature.kind not in ("tensor", "image") or len(feature.lengths) > 1 + _in_steps(feature):
                self.note("skipped", f"{name}: a {feature.kind} feature of this form is not read")
            elif not _in_steps(feature):
                self._metadata(episode, name, feature, example)
            elif name in _FLAGS:
                flags[name] = example.items(feature, length).reshape(length).astype(bool)
            elif not self.options.wants(name) and not _TASK.fullmatch(name):
                continue
            elif (column := self._column(name, feature, example, length)) is not None:
                if len(column) != length:
                    raise FormatError(f"{feature.key!r} has {len(column)} steps, and the others {length}")
                episode.steps[name] = column
        texts = {**{name: [value] for name, value in episode.attrs.items()}, **episode.steps}
        named = (texts[name] for name in sorted(texts, key=len, reverse=True) if _TASK.fullmatch(name))
        episode.task = next((text for column in named for text in column if isinstance(text, str) and text), None)
        episode.task = episode.task or _spelled(episode.steps.get("obs/instruction"))
        count = length - self._end(episode, flags, length) if length else 0
        episode.steps = {name: _head(column, count) for name, column in episode.steps.items()}
        return episode

    def _column(self, name: str, feature: tfds.Feature, example: tfds.Example, length: int) -> Any:
        nested = len(feature.lengths) > 1
        values = example.items(feature, None if nested else length)
        if nested:
            return self._sequences(name, feature, values, example.row_lengths(feature))
        if isinstance(values, list):
            kept = [image_files.keep(file, _channels(feature)) for file in values]
            if len({field for field, _ in kept}) > 1:
                raise FormatError(f"the images of {name!r} differ in size or format; use --exclude {name}")
            if kept:
                self.fields[name] = kept[0][0]
            return [value for _, value in kept]
        if feature.encoding != "none" and feature.shape[:1] == (-1,) and -1 not in feature.shape[1:]:
            if rows := self._rows():
                self.fields[name] = Field((rows, *feature.shape[1:]), feature.dtype, ragged=True)
                return values
            if len(set(map(len, values))) > 1:
                raise FormatError(f"{name!r} varies in length; give its largest with --set rows=N")
        for first in itertools.islice(values, 1):
            field = Field(np.shape(first), "str" if feature.dtype == "object" else feature.dtype)
            packed = isinstance(values, tfds.Packed) and row_bytes(field) > 4096
            self.fields[name] = Field(field.shape, field.dtype, codec="zstd") if packed else field
        return values

    def _rows(self) -> int:
        if not (rows := self.options.settings.get("rows", "0")).isdecimal():
            raise UsageError(f"--set rows takes a whole number, got {rows!r}")
        return int(rows)

    def _sequences(self, name: str, feature: tfds.Feature, values: Any, sizes: Any) -> Any:
        fixed, rows = feature.lengths[1], self._rows()
        if feature.kind == "image" or -1 in feature.shape or (fixed < 0 and not rows):
            remedy = "; give its largest length with --set rows=N" if -1 not in feature.shape else ""
            self.note("skipped", f"{name}: a sequence in each step{remedy * (feature.kind != 'image')}")
            return None
        if sizes.sum() != len(values) or (sizes < 0).any():
            raise FormatError(f"the lengths of {feature.key!r} do not match its values; get the file again")
        dtype = "str" if feature.dtype == "object" else feature.dtype
        self.fields[name] = Field((rows if fixed < 0 else fixed, *feature.shape), dtype, ragged=fixed < 0)
        flat = np.array(list(values), feature.dtype).reshape(len(values), *feature.shape)
        return np.split(flat, np.cumsum(sizes)[:-1])

    def _metadata(self, episode: Episode, name: str, feature: tfds.Feature, example: tfds.Example) -> None:
        if not example.has(feature):  # An optional feature.
            return
        if feature.kind == "image" and not self.options.wants(name):
            return
        values = list(example.items(feature, None if feature.lengths else 1))
        if feature.lengths and feature.kind == "image":
            self.note("skipped", f"{name}: a sequence of images outside the steps")
        elif feature.kind == "image" or (np.size(values) > 64 and _fixed(feature)):
            value = values[0]
            if isinstance(value, bytes):
                field, value = image_files.keep(value, _channels(feature))
            else:
                field = Field(value.shape, value.dtype)
            self.fields[name] = Field(field.shape, field.dtype, codec=field.codec, per_episode=True)
            episode.values[name] = value
        else:
            plain = [np.asarray(value).tolist() for value in values]
            episode.attrs[name] = plain if feature.lengths else plain[0]

    def _end(self, episode: Episode, flags: dict[str, Any], length: int) -> bool:
        """Set the ending, and say whether the last row holds only an observation, as RLDS marks it."""
        rule = self.options.settings.get("last", "final")
        if rule not in ("final", "step"):
            raise UsageError(f"--set last is final or step, got {rule!r}")
        for flag, marks in flags.items():
            if (np.flatnonzero(marks) != (0 if flag == "is_first" else length - 1)).any():
                episode.attrs[f"{flag}_steps"] = np.flatnonzero(marks).tolist()
                self.note("warning", f"{flag} is set inside an episode; see its attr {flag}_steps")
        ending: Ending = "terminated" if flags.get("is_terminal", [False])[-1] else "truncated"
        episode.ending = ending if "is_terminal" in flags else None
        if rule == "step" or not any(flags[flag][-1] for flag in _FLAGS[1:] if flag in flags):
            return False
        final, rest = {}, {}
        for name, column in episode.steps.items():
            last = column[-1]
            if name.split("/")[0] == "obs":
                final[name] = last
            elif name != "reward" and length > 1 and np.array_equal(last, column[-2]):
                continue
            elif isinstance(last, bytes) or np.size(last) > 64:
                self.note("skipped", f"{name} in the is_last row, which RLDS defines as invalid")
            elif np.any(np.asarray(last, bool)):
                rest[name] = np.asarray(last).tolist()
        episode.final = final or None
        if rest:
            episode.attrs["last_row"] = rest
            self.note(
                "warning",
                f"the is_last row has values for {', '.join(rest)}, which RLDS defines as invalid; they are "
                "in the attr last_row. If they are real, as in much of Open X, use --set last=step",
            )
        return True


def _shards(path: Path) -> Iterator[re.Match[str]]:
    names = sorted((file.name for file in path.iterdir()), key=natural) if path.is_dir() else [path.name]
    return filter(None, map(_SHARD.fullmatch, names))


def _spelled(codes: Any) -> str | None:
    """Return Language Table's instruction, which is UTF-8 in 512 integers."""
    if not isinstance(codes, np.ndarray) or codes.shape[1:] != (512,) or codes.dtype != np.int32:
        return None
    text = codes[0].astype(np.uint8).tobytes().rstrip(b"\0").decode(errors="replace")
    return text if text and text.isprintable() and codes[0].max() < 256 else None


def _crc(data: bytes) -> bytes:
    crc = google_crc32c.value(data)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def _in_steps(feature: tfds.Feature) -> bool:
    return feature.key.startswith("steps/") and bool(feature.lengths)


def _fixed(feature: tfds.Feature) -> bool:
    return not feature.lengths and -1 not in feature.shape and feature.dtype != "object"


def _channels(feature: tfds.Feature) -> int | None:
    return feature.shape[2] if len(feature.shape) == 3 and feature.shape[2] > 0 else None


def _name(feature: tfds.Feature) -> str:
    if _in_steps(feature):
        return re.sub(r"^observation(?=/|$)", "obs", feature.key.removeprefix("steps/"))
    name = feature.key.removeprefix("episode_metadata/")
    return f"episode_metadata/{name}" if name == "split" else name


def _head(column: Any, count: int) -> Any:
    packed = isinstance(column, tfds.Packed)
    return Lazy(count, lambda: map(column.decode, range(count))) if packed else column[:count]
