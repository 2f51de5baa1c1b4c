"""One source of a mixture, and its part of each batch."""

from collections.abc import Sequence

import numpy as np

from episodestore.aliases import Array, Dtype
from episodestore.errors import UsageError
from episodestore.fields.rates import has_own_times, rate_of
from episodestore.sampling.entries import fitted, mask_of
from episodestore.sampling.live import LiveReader
from episodestore.sampling.normalizer import Normalizer
from episodestore.sampling.plan import Batch
from episodestore.sampling.samples.base import StoreSamples, reader_of, spec_of
from episodestore.sampling.samples.mixing.alignment import Alignment, Move, Offer, check_rates, line_up
from episodestore.sampling.transforms import Traced, apply_traced
from episodestore.sampling.window_spec import WindowSpec

#: Each key's shape for one sample, and its dtype.
Layout = dict[str, tuple[tuple[int, ...], Dtype]]


class Source:
    """A source that has or may get samples. Its transform may change keys and shapes, so one sample is tried.

    Attributes:
        number: Its position among the mixture's sources.
        offers: What it gives under each key but the masks.
        moves: What brings its keys into line with the other sources'. The mixture fills it in.
    """

    def __init__(self, samples: StoreSamples, number: int) -> None:
        self.samples = samples
        self.number = number
        self.moves: dict[str, Move] = {}
        reader = reader_of(samples)
        one = reader.example() if isinstance(reader, LiveReader) else reader.read(np.zeros(1, np.int64))
        probe, passed_on = self._transformed(one, one["sample/index"], one["sample/task"])
        if samples.transform is None:
            passed_on = {key: key for key in probe}
        entries = reader.entries
        self._probe = probe
        self._layout = _layout_of(probe)
        self._entries = {key: entries.get(passed_on.get(key, key)) for key in probe}
        self.offers = {key: self._offer(key, passed_on.get(key)) for key in probe if not key.startswith("mask/")}

    def part(self, read: Batch, first_index: int, task_positions: Array) -> Batch:
        """Return a batch of its reader's after its transform, and lined up with the other sources.

        The mixture has its first sample at `first_index`, and its tasks at `task_positions`.
        """
        part = self._transformed(read, read["sample/index"] + first_index, task_positions[read["sample/task"]]).batch
        layout = _layout_of(part)
        if layout != self._layout:
            changed = min(key for key, _ in layout.items() ^ self._layout.items())
            raise UsageError(
                f"source {self.number} gives {changed!r} differently than when the Mixture was "
                "made; set its transform before that, and move what varies in shape to the Mixture's transform"
            )
        return self._moved(part) if self.moves else part

    def example(self) -> Batch:
        """Return a `part` of one sample, without reading again."""
        return self._moved(self._probe)

    def mask(self, part: Batch, key: str) -> Array | None:
        """Return the mask that covers a key of its part, or None if all is real."""
        entry = self._entries.get(key)
        return mask_of(part, key, entry.leading if entry else None)

    def _transformed(self, part: Batch, indices: Array, tasks: Array) -> Traced:
        reader = reader_of(self.samples)
        passed_on: dict[str, str] = {}
        if self.samples.transform is not None:
            transformed, passed_on = apply_traced(self.samples.transform, part, reader.entries)
            part = {key: _as_array(values) for key, values in transformed.items()}
            for key, values in part.items():
                if values.shape[:1] != indices.shape:
                    raise UsageError(f"the transform of source {self.number} must give {key!r} one row for each sample")
        part["sample/index"] = indices
        part["sample/source"] = np.full(len(indices), self.number)
        part["sample/task"] = tasks
        return Traced(part, passed_on)

    def _moved(self, part: Batch) -> Batch:
        moved = dict(part)
        for key, move in self.moves.items():
            mask = self.mask(part, key)
            moved[key], moved_mask = move(part[key], mask)
            if moved_mask is not None and moved_mask is not mask:
                moved[f"mask/{key}"] = moved_mask
        return moved

    def _offer(self, key: str, stored_key: str | None) -> Offer:
        """`stored_key` is the key's name before the transform, or None if the transform computed it."""
        values = self._probe[key]
        entry = fitted(self._entries[key], values, self.mask(self._probe, key))
        is_window = entry is self._entries[key] and entry.leading == 2 and values.shape[1] > 1
        return Offer(
            source=self.number,
            entry=entry,
            values=values,
            computed=stored_key is None,
            keeps_order=stored_key is not None or isinstance(self.samples.transform, Normalizer),
            seconds=self._seconds(stored_key or key) if is_window else None,
        )

    def _seconds(self, key: str) -> float | None:
        """Return the time from one step of a key's window to the next, if that is known."""
        store = self.samples.store
        rate = None if has_own_times(store.signature) else rate_of(store.attrs)
        spec = spec_of(self.samples)
        if isinstance(spec, WindowSpec):
            return spec.spacing(key, rate)
        return 1 / rate if rate else None


def _as_array(values: object) -> Array:
    array = np.asarray(values)
    is_text = array.dtype.kind in "UT"
    return array.astype(object) if is_text else array


def _layout_of(batch: Batch) -> Layout:
    return {key: (values.shape[1:], values.dtype) for key, values in batch.items()}


def line_up_all(sources: Sequence[Source], *, align: str | None, mix_fps: bool) -> dict[str, Alignment]:
    """Return how each key lines up, and tell each source what it must move for that."""
    offers: dict[str, list[Offer]] = {}
    for source in sources:
        for key, offer in source.offers.items():
            offers.setdefault(key, []).append(offer)
    if not mix_fps:
        check_rates(offers)
    alignments = {key: line_up(key, offered, align) for key, offered in offers.items()}
    for source in sources:
        for key, alignment in alignments.items():
            if source.number in alignment.moves:
                source.moves[key] = alignment.moves[source.number]
    return alignments
