"""The public `Windows`: for each field, the steps at fixed offsets from an anchor."""

from collections.abc import Mapping

import numpy as np

from episodestore.aliases import Array
from episodestore.sampling.live import Buffer, only_for_stores
from episodestore.sampling.samples.base import StoreSamples
from episodestore.sampling.store_reader import anchor_columns
from episodestore.sampling.transforms import Transform
from episodestore.sampling.units import Readings, Seconds
from episodestore.sampling.valid_steps import ValidSteps
from episodestore.sampling.window_spec import Window, WindowSpec
from episodestore.storage.selection import Selection
from episodestore.store.store import Store, episodes_or_segments


class Windows(StoreSamples):
    """For each field, the steps at fixed offsets from an anchor. Every step is an anchor, unless it is left out.

    Every entry but a plain 0 has `mask/<entry>`, which is True for real data. An observation field's final
    observation is real data, and is its edge.

    diffusion_policy's `SequenceSampler(horizon, pad_before, pad_after)` is the offsets
    `range(-pad_before, horizon - pad_before)` with `skip_last = horizon - 1 - pad_before - pad_after`.

    Args:
        store: A store, a view or a `ReplayBuffer`.
        offsets: Maps each field to steps relative to the anchor. A sequence gives `[B, len, ...]`, and an int
            `[B, ...]`. `{"goal": (field, offsets)}` reads a field under another name. Labels read as a text field.
            Plain offsets count steps, for a stream too; `Readings` counts its readings, and `Seconds` time.
            `"sample/task_text": 0` gives the task as text, and `"attrs/<name>": 0` an attr of the episode.
        pad: What lies outside the episode; one for all entries, or a dict by entry. `"edge"` repeats the nearest
            real step, `"zero"` gives zeros or `""`, and `"drop"` leaves out the anchors that would need padding.
        skip_first: Steps at each episode's start that are no anchors. They can still be read.
        skip_last: The same at each episode's end.
        anchors: The name of a bool field, such as keyframes. Only the steps where it is True are anchors. The index
            then takes memory for each stretch of them.
        transform: A function from batch to batch.
    """

    def __init__(
        self,
        store: Store | Buffer,
        offsets: Mapping[str, object],
        *,
        pad: str | Mapping[str, str] = "edge",
        skip_first: int = 0,
        skip_last: int = 0,
        anchors: str | None = None,
        transform: Transform | None = None,
    ) -> None:
        super().__init__(store, transform)
        selection = episodes_or_segments(self.store)
        spec = WindowSpec(selection, offsets, pad=pad, skip_first=skip_first, skip_last=skip_last, anchors=anchors)
        if isinstance(store, Buffer):
            if anchors is not None or any(window.unit for window in spec.windows.values()):
                raise only_for_stores("Seconds" if anchors is None else "anchors=")
            self._open_live(store, spec, spec.anchor_rule(), spec.episode_values)
            return
        valid = _valid_steps(selection, spec)
        index = valid.index() if anchors is None else valid.index_of_marked(anchors)
        self._open(spec, index, valid, spec.episode_values, spec.settings)


def _valid_steps(selection: Selection, spec: WindowSpec) -> ValidSteps:
    length = selection.whole.column("length")
    valid = ValidSteps(selection)
    valid.narrow(f"skip_first={spec.skip_first}", first=spec.skip_first)
    valid.narrow(f"skip_last={spec.skip_last}", stop=length - spec.skip_last)
    for key, window in spec.windows.items():
        if spec.pads[key] != "drop":
            continue
        reason = f"{key!r} would need padding, and pad is 'drop'"
        if window.unit is None:
            rows = length + selection.whole.column("final") if window.is_observation else length
            valid.narrow(reason, first=-window.offsets.min(), stop=rows - window.offsets.max())
        elif len(selection):
            first, stop = _unpadded_steps(selection, spec, window)
            valid.narrow(reason, first=first, stop=stop)
    return valid


def _unpadded_steps(selection: Selection, spec: WindowSpec, window: Window) -> tuple[Array, Array]:
    """Return each episode's first step at which a window in `Readings` or `Seconds` has no padding, and their stop."""
    columns = anchor_columns(selection)

    def first_step_at_which(offset: float, *, is_real: bool) -> Array:
        """An offset into the past only ever turns real as the steps go on, and one into the future turns padding."""
        unit: Readings | Seconds
        if isinstance(window.unit, Seconds):
            unit = Seconds(offset, interpolate=window.unit.interpolate)
        else:
            unit = Readings(int(offset))
        single = window._replace(unit=unit, offsets=unit.offsets)
        low = np.zeros(len(selection), np.int64)
        high = columns["length"]
        while (low < high).any():
            middle = np.minimum((low + high) // 2, columns["length"] - 1)
            is_so = spec.read_in_unit(single, columns | {"step": middle}).real == is_real
            high = np.where(is_so, np.minimum(middle, high), high)
            low = np.where(is_so, low, np.minimum(middle + 1, high))
        return low

    earliest = window.offsets.min()
    latest = window.offsets.max()
    first = first_step_at_which(earliest, is_real=True) if earliest <= 0 else np.zeros(len(selection), np.int64)
    return first, first_step_at_which(latest, is_real=False) if latest > 0 else columns["length"]
