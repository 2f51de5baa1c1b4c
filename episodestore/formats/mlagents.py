"""ML-Agents .demo files: a header, the agent's action spec, then one protobuf record a decision."""

import itertools
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, ClassVar

import numpy as np

from episodestore.aliases import Array
from episodestore.errors import FormatError, UsageError
from episodestore.fields.field import Field
from episodestore.formats.containers import image_files
from episodestore.formats.containers.protobuf import Message, varint
from episodestore.formats.importing.source import Episode, Lazy, Source, Unit, fingerprint, head

_SPEC_AT = 33
# Field numbers, from ML-Agents' .proto files.
_VERSION, _NAME, _STEPS = 1, 2, 3  # DemonstrationMetaProto
_OLD_SIZES, _OLD_NAMES, _OLD_CONTINUOUS, _BRAIN, _SPEC = 3, 5, 6, 7, 9  # BrainParametersProto
_NUM_CONTINUOUS, _BRANCHES, _NAMES = 1, 3, 4  # ActionSpecProto
_INFO, _ACTION = 1, 2  # AgentInfoActionPairProto
_REWARD, _DONE, _MAX_STEP, _MASK, _OBSERVATIONS, _GROUP_REWARD = 7, 8, 9, 11, 13, 15  # AgentInfoProto
_OLD_ACTIONS, _CONTINUOUS, _DISCRETE = 1, 6, 7  # AgentActionProto
_SHAPE, _COMPRESSION, _PNGS, _FLOATS, _MAPPING, _SENSOR = 1, 2, 3, 4, 5, 8  # ObservationProto


class MLAgents(Source):
    settings: ClassVar = {"action": "the record that has an observation's action: same (as in Unity's trainer) or next"}

    @classmethod
    def detect(cls, path: Path) -> bool:
        start = head(path, _SPEC_AT + 1)
        fits = len(start) > _SPEC_AT and 2 <= start[0] < _SPEC_AT and start[1:4] == b"\x08\x01\x12"
        return fits or (path.suffix.lower() == ".demo" and path.is_file())

    def units(self) -> list[Unit]:
        return [Unit(self.path.name, fingerprint(self.path))]

    def read(self, unit: Unit) -> Iterator[Episode]:
        if (pairing := self.options.settings.get("action", "same")) not in ("same", "next"):
            raise UsageError(f"--set action is same or next, got {pairing!r}")
        self.size, self.lag = self.path.stat().st_size, int(pairing == "next")
        with self.path.open("rb") as file:
            header = self._message(file)
            if header.integer(_VERSION) > 1:
                raise FormatError(f"the demo has version {header.integer(_VERSION)}; 0 and 1 can be read")
            file.seek(_SPEC_AT)
            brain = self._message(file)
            self._declare_actions(brain)
            if not self.lag:
                self.note("guessed", "actions are paired as Unity's trainer does, a step late; see --set action=next")
            attrs = {"demonstration": header.text(_NAME), "behavior": brain.text(_BRAIN)}
            # Unity writes the count on closing, and then a stray copy of the header at the file's end.
            count = header.integer(_STEPS)
            if not count:
                self.note("warning", "the recording was never closed, so it is read up to its last whole record")
            starts: list[int] = []
            for index in range(count) if count else itertools.count():
                start = file.tell()
                try:
                    record = self._message(file)
                except FormatError as error:
                    if count:
                        raise FormatError(f"record {index:,} of {count:,}: {error}") from None
                    break
                starts.append(start)
                if record.child(_INFO).integer(_DONE):
                    yield from self._episode(starts, attrs)
                    starts = []
            yield from self._episode(starts, attrs)

    def _message(self, file: IO[bytes]) -> Message:
        start = file.tell()
        size, skip = varint(memoryview(file.read(10)), 0)
        if not size or start + skip + size > self.size:
            raise FormatError(f"the file is cut short or damaged at byte {start:,}; get it again")
        file.seek(start + skip)
        return Message(file.read(size))

    def _records(self, starts: list[int]) -> Iterator[Message]:
        with self.path.open("rb") as file:
            for start in starts:
                file.seek(start)
                yield self._message(file)

    def _declare_actions(self, brain: Message) -> None:
        spec, sizes = brain.child(_SPEC), brain.integers(_OLD_SIZES).tolist()
        continuous, self.branches = spec.integer(_NUM_CONTINUOUS), spec.integers(_BRANCHES).tolist()
        if not continuous and not self.branches:
            continuous, self.branches = (sum(sizes), []) if brain.integer(_OLD_CONTINUOUS) else (0, sizes)
        if not (0 <= continuous < 1 << 16 and all(0 < size < 1 << 16 for size in self.branches)):
            raise FormatError("the action spec is damaged; get the file again")
        labels = [str(name, "utf-8", "replace") for name in spec.blobs(_NAMES) or brain.blobs(_OLD_NAMES)]
        self.actions = {}
        for kind, size, dtype in (("continuous", continuous, "float32"), ("discrete", len(self.branches), "int32")):
            if size:
                name = f"action/{kind}" if continuous and self.branches else "action"
                named = name == "action" and len(labels) == size and all(labels)
                self.fields[name] = Field((size,), dtype, names=labels if named else None)
                self.actions[name] = _CONTINUOUS if kind == "continuous" else _DISCRETE
        self.attrs = {"discrete_branches": self.branches} if self.branches else {}

    def _episode(self, starts: list[int], attrs: dict[str, Any]) -> Iterator[Episode]:
        """Yield the episode of these records. The last gives only its observation, reward and flags."""
        if len(starts) < 2:
            if starts:
                self.note("skipped", "a lone record, which has no next one and so makes no step")
            return
        rows = [self._numbers(record) for record in self._records(starts)]
        first, last = (record.child(_INFO) for record in self._records([starts[0], starts[-1]]))
        episode = Episode({}, attrs=dict(attrs))
        for name in rows[0]:
            skip = 1 if name.endswith("reward") else self.lag if name in self.actions else 0
            values = [row[name] for row in rows[skip : len(rows) - 1 + skip]]
            if name in self.fields and any(value.shape != self.fields[name].shape for value in values):
                raise FormatError(f"a record's {name!r} does not have the shape {self.fields[name].shape}")
            episode.steps[name] = np.array(values)
            if name.endswith("reward") and rows[0][name]:
                episode.attrs[f"first_{name}"] = float(rows[0][name])
                self.note("converted", f"a {name} that came before any action is the attr first_{name}")
        self.note("skipped", f"the action in each episode's {'first' if self.lag else 'last'} record")
        sensors, final = first.children(_OBSERVATIONS), {}
        if not sensors:
            raise FormatError("a record has no observations; if it is from before ML-Agents 0.12, record it again")
        labels = [re.sub(r"[^\w.-]+", "_", sensor.text(_SENSOR)) for sensor in sensors]
        for index, label in enumerate(labels):
            name = "obs" if len(labels) == 1 else f"obs/{label if label and labels.count(label) == 1 else index}"
            self.fields[name], final[name] = _observation(last, index)
            episode.steps[name] = self._observations(starts[:-1], index)
        episode.final = final
        if last.integer(_DONE):
            episode.ending = "truncated" if last.integer(_MAX_STEP) else "terminated"
        yield episode

    def _observations(self, starts: list[int], index: int) -> Lazy:
        return Lazy(len(starts), lambda: (_observation(r.child(_INFO), index)[1] for r in self._records(starts)))

    def _numbers(self, record: Message) -> dict[str, Any]:
        info, action = record.child(_INFO), record.child(_ACTION)
        row: dict[str, Any] = {"reward": info.real(_REWARD), "group_reward": info.real(_GROUP_REWARD)}
        for name, number in self.actions.items():
            if _CONTINUOUS in action or _DISCRETE in action:
                value = action.floats(number) if number == _CONTINUOUS else action.integers(number)
            else:
                value = action.floats(_OLD_ACTIONS)
            if number == _DISCRETE and not all(abs(x) < 1 << 31 and x == int(x) for x in value.tolist()):
                raise FormatError(f"a discrete action is {value.tolist()}, not whole numbers; get the file again")
            row[name] = value.astype(self.fields[name].dtype)
        if self.branches:
            # Unity marks the forbidden actions; in a store, True is what can be used.
            self.fields["action_mask"] = Field((sum(self.branches),), "bool")
            row["action_mask"] = info.integers(_MASK) == 0 if _MASK in info else np.ones(sum(self.branches), bool)
        return row


def _observation(info: Message, index: int) -> tuple[Field, Any]:
    if index >= len(info.blobs(_OBSERVATIONS)):
        raise FormatError(f"a record lacks observation {index}; get the file again")
    sensor = Message(info.blobs(_OBSERVATIONS)[index])
    shape = tuple(sensor.integers(_SHAPE).tolist())
    if sensor.integer(_COMPRESSION):
        return _picture(bytes(sensor.blob(_PNGS)), shape, sensor.integers(_MAPPING))
    values = sensor.child(_FLOATS).floats(1)
    if len(values) != math.prod(shape) or min(shape, default=0) < 0 or len(shape) > 8:
        raise FormatError(f"observation {index} has {len(values):,} values for the shape {shape}")
    return Field(shape, "float32", codec="zstd" if len(shape) == 3 else None), values.reshape(shape)


def _picture(data: bytes, shape: tuple[int, ...], mapping: Array) -> tuple[Field, Any]:
    """Return a camera's field and value, channels last. Each three channels are one PNG, back to back."""
    field, value = image_files.keep(data)
    size = field.shape[:2]
    if len(shape) != 3 or size not in (shape[:2], shape[1:]):
        raise FormatError(f"an observation of shape {shape} holds an image of {size}")
    files = [image_files.PNG + part for part in data.split(image_files.PNG)[1:]] or [data]
    # ML-Agents 3 declares the channels first, and earlier releases last.
    channels = shape[2] if size == shape[:2] else shape[0]
    if not len(mapping):
        mapping = np.zeros(3, int) if channels == 1 else np.arange(min(channels, 4 * len(files)))
    if len(files) == 1 and mapping.tolist() == list(range(field.shape[2])):
        return field, value
    planes = np.concatenate([image_files.decode(file, 3) for file in files], axis=2)
    groups = [np.flatnonzero(mapping == channel) for channel in range(min(channels, len(mapping)))]
    if len(mapping) > planes.shape[2] or not 0 < channels == len(groups) or not all(map(len, groups)):
        raise FormatError(f"the images of an observation do not make its {channels} channels")
    if max(map(len, groups)) == 1:
        pixels = planes[..., np.concatenate(groups)]
    else:  # Grey is the mean of three channels, which uint8 would round.
        pixels = np.stack([planes[..., group].mean(2, dtype=np.float32) / 255 for group in groups], axis=2)
    return Field(pixels.shape, pixels.dtype, codec="zstd"), pixels
