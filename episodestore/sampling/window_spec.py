"""What a window is: for each key, a field's steps at fixed offsets from the anchor."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from episodestore.aliases import Array
from episodestore.arguments import whole_number
from episodestore.errors import UsageError
from episodestore.fields.field import describe
from episodestore.fields.signature import Signature, flatten, lookup
from episodestore.sampling.aligning import read_by_count
from episodestore.sampling.anchor_rule import AnchorRule
from episodestore.sampling.by_time import ByTime
from episodestore.sampling.choices import PADS, choices_by_key
from episodestore.sampling.episode_values import TASK_TEXT, is_episode_value
from episodestore.sampling.offsets import OffsetRows, rows_at
from episodestore.sampling.plan import Anchors, Chance, Plan, Read, RowSource
from episodestore.sampling.spec import SampleSpec
from episodestore.sampling.units import Readings, Seconds, whole_offsets
from episodestore.storage.selection import Selection
from episodestore.storage.step_labels import signature_with_labels


class Window(NamedTuple):
    """What one key reads."""

    field: str
    #: One offset, with no axis, or a flat array of them.
    offsets: Array
    #: What they count, if not steps.
    unit: Readings | Seconds | None
    #: Whether the offset is a plain 0, which needs no padding and has no mask.
    is_anchor: bool
    is_observation: bool
    is_per_episode: bool
    is_stream: bool
    #: Equal for windows that have the same rows, which are then worked out once.
    rows_key: tuple[int, bytes, bool]


class WindowSpec(SampleSpec):
    """A `SampleSpec` of windows. Its arguments are those of `Windows`.

    Attributes:
        windows: The keys that read fields and labels.
        episode_values: The other keys, and the name that each reads. A plan leaves them to the reader.
    """

    def __init__(
        self,
        selection: Selection,
        offsets: Mapping[str, object],
        *,
        pad: str | Mapping[str, str],
        skip_first: int,
        skip_last: int,
        anchors: str | None,
    ) -> None:
        if not isinstance(offsets, Mapping) or not offsets:
            raise UsageError(f"offsets must be a dict such as {{'action': range(16)}}, got {offsets!r:.60}")
        self._snapshot = selection.snapshot
        self._by_time = ByTime(selection)
        signature = signature_with_labels(self._snapshot)
        self.windows: dict[str, Window] = {}
        self.episode_values: dict[str, str] = {}
        for key, given in flatten(offsets).items():
            name, wanted = _name_and_offsets(key, given)
            if is_episode_value(signature, name):
                _check_episode_value(key, name, wanted)
                self.episode_values[key] = name
            else:
                self.windows[key] = _window(signature, key, name, wanted)
        if any(isinstance(window.unit, Seconds) and not window.is_stream for window in self.windows.values()):
            self._by_time.check_rates()
        self.fields = [window.field for window in self.windows.values()]
        flat_pad = flatten(pad) if isinstance(pad, Mapping) else pad
        keys = [*self.windows, *self.episode_values]
        self.pads = choices_by_key(flat_pad, keys, PADS, what="pad", keys_are="the entries are")
        self.skip_first = whole_number(skip_first, "skip_first")
        self.skip_last = whole_number(skip_last, "skip_last")
        of_fields = {key: (one.field, one.unit or one.offsets.tolist()) for key, one in self.windows.items()}
        self.settings: dict[str, object] = {
            "offsets": of_fields | {key: (name, 0) for key, name in self.episode_values.items()},
            "pad": self.pads,
            "skip_first": self.skip_first,
            "skip_last": self.skip_last,
            "anchors": anchors,
        }

    def anchor_rule(self) -> AnchorRule:
        """It holds if all offsets count steps."""
        windows = self.windows.values()
        unpadded = [window for key, window in self.windows.items() if self.pads[key] == "drop"]

        def stops(length: Array, final: Array, terminated: Array) -> Array:
            ends = [length + (final & one.is_observation) - one.offsets.max() for one in unpadded]
            return np.asarray(np.minimum.reduce([length - self.skip_last, *ends]))

        return AnchorRule(
            stops=stops,
            observations_ahead=max([0, *(int(one.offsets.max()) for one in windows if one.is_observation)]),
            steps_ahead=max([self.skip_last, *(int(one.offsets.max()) for one in windows if not one.is_observation)]),
            first=max([self.skip_first, *(-int(one.offsets.min()) for one in unpadded)]),
        )

    def plan(self, at: Anchors, source: RowSource, chance: Chance | None = None) -> Plan:
        reads = {}
        shared: dict[tuple[int, bytes, bool], OffsetRows] = {}
        for key, window in self.windows.items():
            if window.is_anchor:
                reads[key] = Read(window.field, at["slot"] if window.is_per_episode else at["start"] + at["step"])
                continue
            if window.unit is not None:
                reads[key] = self.read_in_unit(window, at)
                reads[key].zero = self.pads[key] == "zero"
                continue
            if window.rows_key not in shared:
                shared[window.rows_key] = rows_at(at, window.offsets, observation=window.is_observation)
            rows, real, broken = shared[window.rows_key]
            reads[key] = Read(window.field, rows, real, broken, zero=self.pads[key] == "zero")
        return Plan(reads, {})

    def read_in_unit(self, window: Window, at: Anchors) -> Read:
        """Return the read of a window whose offsets do not count steps."""
        name = window.field
        if isinstance(window.unit, Seconds):
            return self._by_time.read(
                name, at, window.unit, is_stream=window.is_stream, observation=window.is_observation
            )
        return read_by_count(name, self._snapshot.own(name), at, window.offsets)

    def spacing(self, key: str, rate: float | None) -> float | None:
        """Return the seconds between one value of a key's window and the next, on average, if that is known."""
        window = self.windows[key]
        spacing = float(np.ptp(window.offsets)) / max(1, window.offsets.size - 1)
        if window.unit is None:
            return spacing / rate if rate else None
        return spacing if isinstance(window.unit, Seconds) else None


def _name_and_offsets(key: str, given: object) -> tuple[str, object]:
    """Read a value of `offsets=`: the offsets of the field `key`, or a pair of field and offsets."""
    if isinstance(given, tuple | list) and len(given) == 2 and isinstance(given[0], str):
        return given[0], given[1]
    return key, given


def _check_key(key: str) -> None:
    if key.startswith(("mask/", "sample/")):
        raise UsageError(f"{key!r}: batches use the names that start with mask/ and sample/; rename the entry")


def _check_episode_value(key: str, name: str, given: object) -> None:
    if not key == name == TASK_TEXT:
        _check_key(key)
    if isinstance(given, Readings | Seconds) or whole_offsets(given, repr(key)).tolist() != 0:
        raise UsageError(f"{name!r} has one value an episode, so its offset can only be a plain 0")


def _window(signature: Signature, key: str, name: str, given: object) -> Window:
    field = lookup(signature, name)
    unit = given if isinstance(given, Readings | Seconds) else None
    offsets = whole_offsets(given, repr(key)) if unit is None else unit.offsets
    _check_key(key)
    is_anchor = unit is None and offsets.ndim == 0 and int(offsets) == 0
    if field.per_episode and not is_anchor:
        raise UsageError(f"{name!r} has one value an episode, so its offset can only be a plain 0")
    if isinstance(unit, Readings) and not field.stream:
        raise UsageError(f"{name!r} is no stream, so it has no readings to count; give plain offsets, or Seconds")
    if isinstance(unit, Seconds) and unit.interpolate and (field.dtype.kind != "f" or field.ragged):
        raise UsageError(f"only floats of a fixed shape can be interpolated, and {name!r} is {describe(field)}")
    return Window(
        field=name,
        offsets=offsets,
        unit=unit,
        is_anchor=is_anchor,
        is_observation=bool(field.observation),
        is_per_episode=field.per_episode,
        is_stream=field.stream,
        rows_key=(offsets.ndim, offsets.tobytes(), bool(field.observation)),
    )
