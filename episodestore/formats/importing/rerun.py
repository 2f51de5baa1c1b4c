"""A second run: where a stored episode is not what the source and the options give now."""

from typing import NamedTuple

import numpy as np

from episodestore.aliases import Array
from episodestore.codecs import codec_for
from episodestore.errors import SignatureError
from episodestore.fields.compare import FIT_ATTR
from episodestore.fields.field import Field, is_lossy, is_sequential, may_be_missing
from episodestore.fields.rates import rate_of, same_rate
from episodestore.fields.roles import is_picture
from episodestore.fields.signature import Signature
from episodestore.formats import interrupts
from episodestore.formats.importing.drafts import block_steps, blocks
from episodestore.formats.importing.labels import is_same_attr
from episodestore.formats.importing.past import Past
from episodestore.formats.source import Options, Source, SourceEpisode, Steps
from episodestore.storage.conform import conform_steps, pad
from episodestore.store.episode import Episode, portion_of, snapshot_of
from episodestore.store.store import Store
from episodestore.wording import listing, quoted, shell_word

_NEW_STORE = "import into a new store"


def unmet_labels(store: Store, id_: int, past: Past, options: Options) -> list[str]:
    """Return a sentence for each label that the user asked for and the stored episode lacks."""
    if not (options.task or options.ending or options.fps):
        return []
    stored = store.by_id(id_)
    path = shell_word(store.path)
    unmet = []
    if options.task and stored.task != options.task:
        unmet.append(f"--task: use `episodestore relabel {path} --set-task {quoted(options.task)}`")
    if options.ending and options.ending != _ending(stored) and len(stored) == past.first_length(id_):
        unmet.append(f"--ending: use `episodestore relabel {path} --set-ending {options.ending}`")
    rate = rate_of(store.attrs, stored.attrs) if options.fps else None
    if options.fps and not (rate and same_rate(rate, options.fps)):
        unmet.append(
            f"--fps: {_NEW_STORE}, or mend a wrong rate with `episodestore set-attrs {path} fps={options.fps:g}`"
        )
    return unmet


class Comparison(NamedTuple):
    """The store's episode `id`, and the same episode as it is read now, with its fields."""

    store: Store
    past: Past
    id: int
    episode: SourceEpisode
    fields: Signature
    source: Source

    def unmet_fields(self) -> list[str]:
        """Return a sentence for each way in which the stored episode was not read as the user now asks."""
        options = self.source.options
        stored = self.store.signature
        unmet = []
        missing = [name for name in self.fields if self._lacks(name)]
        if any(map(options.renames_to, missing)):
            unmet.append("--rename: use `episodestore field rename`")
        elif missing and options.fields:
            unmet.append(f"--fields: the store lacks {listing(missing)}; {_NEW_STORE}")
        elif missing:
            text = f"{listing(missing, 100)}, which the stored episodes lack; for those, {_NEW_STORE}"
            self.source.note("skipped", text)
        asked = {codec.partition(":")[0] for codec in options.codecs.values()}
        coded = [name for name, field in self.fields.items() if field.codec in asked and name in stored]
        if any(self.fields[name].codec != stored[name].codec for name in coded):
            unmet.append(f"--codec: use `episodestore merge --codec`, or {_NEW_STORE}")
        sized = [name for name, field in self.fields.items() if name in stored and is_picture(field, name)]
        fits = {self.store.attrs.get(FIT_ATTR + name) for name in sized if FIT_ATTR + name in self.source.attrs}
        has_other_size = any(self.fields[name].shape != stored[name].shape for name in sized)
        if options.resize and (has_other_size or fits - {None, options.fit}):
            unmet.append(f"--resize and --fit: use `episodestore merge --resize`, or {_NEW_STORE}")
        if options.settings and self._was_read_otherwise():
            unmet.append(f"--set: {_NEW_STORE}")
        return unmet

    def note_other_reading(self) -> None:
        """Warn if the stored episode was read in another way, as by an earlier release or under other settings."""
        if not self.source.options.settings and self._was_read_otherwise():
            text = f"the stored episodes stay as they are, but the source now reads otherwise; for that, {_NEW_STORE}"
            self.source.note("warning", text)

    def check_values(self) -> None:
        """Raise if the stored episode holds other values than the source. One that was edited since is let be."""
        changed = self._changed_field() if self._is_as_long() else None
        if changed and self.past.may_be_edited(self.id, self.fields):
            self.source.note("warning", f"an episode that was edited keeps its {changed!r}, which is not the source's")
        elif changed:
            raise SignatureError(
                f"it is stored as episode {self.id}, but with other values of {changed!r}; to take the source's, run "
                f"`episodestore delete {shell_word(self.store.path)} --ids {self.id}` and import again, "
                f"or to keep both, {_NEW_STORE}"
            )

    def note_labels(self) -> None:
        """Warn of another task, ending, attr or label. It is no error: the user may have relabelled the episode."""
        stored = self.store.by_id(self.id)
        attrs = stored.attrs
        others = [name for name, value in self.episode.attrs.items() if not is_same_attr(value, attrs.get(name))]
        if (self.episode.task or "") != stored.task:
            others.append("task")
        if self._is_as_long():  # Else a cut has moved the labels, and may have taken the ending.
            if (self.episode.ending or "none") != _ending(stored):
                others.append("ending")
            for name, segments in self.episode.segments.items():
                if name not in stored.labels or stored.segments(name) != segments:
                    others.append(f"labels {name!r}")
        if others:
            text = f"a stored episode keeps its {listing(others)}, though the source now has another"
            self.source.note("warning", text)

    def _lacks(self, name: str) -> bool:
        """Say whether the episode was stored without a field, which the store may have got from another source."""
        field = self.store.signature.get(name)
        return field is None or (may_be_missing(field) and not portion_of(self.store.by_id(self.id), name).length)

    def _is_as_long(self) -> bool:
        return len(self.store.by_id(self.id)) == self.episode.length

    def _was_read_otherwise(self) -> bool:
        if self.past.first_length(self.id) != self.episode.length:
            # A bag that was stored without times has no steps before its last command was first heard.
            lacks_entries = any(field.optional == "entries" for field in self.fields.values())
            return not (lacks_entries and self.store.by_id(self.id).times_ns is None)
        is_as_it_came = self._is_as_long() and not self.past.may_be_edited(self.id, self.fields)
        return is_as_it_came and self._changed_field() is not None

    def _changed_field(self) -> str | None:
        columns = self.episode.steps | {name: [value] for name, value in self.episode.values.items()}
        columns |= {name: stream.values for name, stream in self.episode.streams.items()}
        overridden = self.store.by_id(self.id).labels
        for name, steps in columns.items():
            if name not in overridden and not self._lacks(name) and self._differs(name, steps):
                return name
        return None

    def _differs(self, name: str, steps: Steps) -> bool:
        """Say whether a field's stored values differ, if they can be compared exactly."""
        given = self.fields[name]
        field = self.store.signature[name]
        if is_sequential(field) or field.stream != given.stream or not (field.ragged or field.shape == given.shape):
            return False
        if field.stream and self._has_other_times(name):
            return True
        has_same_codec = (field.codec, field.quality) == (given.codec, given.quality)
        for start, values in blocks(steps, block_steps(self.fields, [name])):
            interrupts.check()
            is_stored_as_given = isinstance(values[0], bytes) and has_same_codec
            if is_lossy(field) and not is_stored_as_given:
                return False
            stored = self._stored_values(name, np.arange(start, start + len(values)))
            if not np.array_equal(stored, _as_read(name, field, values), equal_nan=field.dtype.kind in "fc"):
                return True
        return False

    def _has_other_times(self, name: str) -> bool:
        stored = self.store.by_id(self.id)
        portion = portion_of(stored, name)
        times = snapshot_of(stored).own(name).times.read(portion.start, portion.stop)
        return not np.array_equal(times, self.episode.streams[name].times_ns)

    def _stored_values(self, name: str, numbers: Array) -> Array:
        """Return these steps of a field, or these readings of a stream."""
        if not self.fields[name].stream:
            return self.store.take(name, self.id, numbers)
        stored = self.store.by_id(self.id)
        return snapshot_of(stored).own(name).take(portion_of(stored, name).start + numbers)


def _ending(episode: Episode) -> str:
    if episode.terminated:
        return "terminated"
    return "truncated" if episode.truncated else "none"


def _as_read(name: str, field: Field, values: Steps) -> Array:
    """Return these steps as the store would give them back."""
    if isinstance(values, np.ma.MaskedArray):
        values = values.filled(0)
    conformed = conform_steps(name, field, values, "it")
    if isinstance(conformed, np.ndarray):
        return conformed
    blank = np.zeros((0, *field.shape[1:]) if field.ragged else field.shape, field.dtype)
    checked = [blank if value is None else value for value in conformed]
    if field.ragged:
        padded, _ = pad(field, [np.asarray(value) for value in checked])
        return padded
    return np.stack([_decoded(field, value) if isinstance(value, bytes) else value for value in checked])


def _decoded(field: Field, file: bytes) -> Array:
    codec = codec_for(field)
    pixels = np.empty(field.shape, field.dtype)
    codec.decode(codec.encode(file), pixels)
    return pixels
