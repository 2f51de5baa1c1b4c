"""Where the `field` commands get values: a constant, a .npy file, or the old values in other units."""

import contextlib
import dataclasses
from collections.abc import Callable

import click
import numpy as np

from episodestore.aliases import Array
from episodestore.cli.selecting import parse_ranges
from episodestore.errors import SignatureError, UsageError
from episodestore.fields.field import Field, describe, has_mask
from episodestore.inspect.attributes import typed_value
from episodestore.inspect.series import reading_times
from episodestore.sampling.plan import with_axes
from episodestore.storage.conform import conform_steps
from episodestore.storage.extent import portions_of
from episodestore.store.episode import Episode
from episodestore.store.store import Store, selection_of
from episodestore.wording import listing

#: How Python's JSON parser spells the numbers that are not finite.
_NOT_FINITE = {"nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"}

#: Gives an episode's rows: one for each step and any final observation, for each reading, or for the episode.
RowsOf = Callable[[Episode], Array]


def constant(text: str, *, is_text: bool) -> Array:
    value = text if is_text else typed_value(_NOT_FINITE.get(text, text))
    with contextlib.suppress(ValueError):  # A list whose rows differ in length.
        array = np.asarray(value)
        if not array.dtype.hasobject:
            return array
    raise UsageError(f"--value takes a number, a bool, text or a regular list of these, got {text:.60}")


def load(file: str) -> Array:
    try:
        return np.atleast_1d(np.asarray(np.lib.format.open_memmap(file, "r")))
    except Exception as error:  # NumPy's header parser raises errors of many kinds.
        raise UsageError(f"{file} is not a .npy file of numbers or text ({error}); write one with np.save") from None


def rows_by_episode(store: Store, name: str, field: Field, rows: Array, file: str | None) -> RowsOf:
    """Return a function that gives each episode its part of a file's rows, or with no file, repeats the one row."""
    episodes = selection_of(store)
    column = episodes.column
    if field.stream:
        unit = "reading"
        counts = portions_of(episodes.snapshot.signature, name, episodes.records.T).length
    elif field.per_episode:
        unit = "episode"
        counts = np.ones(len(store), np.int64)
    elif field.observation:
        unit = "step and final observation"
        counts = column("length") + column("final")
    else:
        unit = "step"
        counts = column("length")
    edges = np.cumsum([0, *counts])
    if not file:
        rows = np.broadcast_to(rows, (edges[-1], *rows.shape[1:]))
    if len(rows) != edges[-1]:
        remedy = (
            "give those of the chosen episodes" if name in store.signature else "see --per-episode and --no-observation"
        )
        raise SignatureError(
            f"{file} has {len(rows):,} rows, but {name!r} needs {edges[-1]:,}, one for each {unit}; {remedy}"
        )

    def own_rows(episode: Episode) -> Array:
        position = column("id").searchsorted(episode.id)
        return rows[edges[position] : edges[position + 1]]

    return own_rows


def as_values(name: str, field: Field, rows_of: RowsOf) -> Callable[[Episode], object]:
    """Return the function that an edit takes, to which a per-episode field gives its value and not a row of one."""
    if field.stream:
        return lambda episode: (reading_times(episode, name), rows_of(episode))
    return (lambda episode: rows_of(episode)[0, ...]) if field.per_episode else rows_of


@dataclasses.dataclass(frozen=True)
class Part:
    """The entries of a field that an update changes: these places on its last axis, or with None, all."""

    name: str
    field: Field
    dims: list[int] | None

    @classmethod
    def chosen(cls, name: str, field: Field, text: str | None) -> "Part":
        """Read --dims, such as "0-5" or "shoulder,elbow"."""
        if text is None:
            return cls(name=name, field=field, dims=None)
        if not field.shape:
            raise UsageError(f"{name!r} is one value, and has no dimensions; leave out --dims")
        dims = [dim for word in text.split(",") for dim in _dims(name, field, word.strip())]
        if len(set(dims)) < len(dims):
            raise UsageError(f"--dims names a dimension twice in {text!r:.60}")
        return cls(name=name, field=field, dims=dims)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.field.shape if self.dims is None else (*self.field.shape[:-1], len(self.dims))

    def spread(self, option: str, value: Array) -> Array:
        """Return an option's value for each of the entries."""
        try:
            return np.broadcast_to(value, self.shape)
        except ValueError:
            raise UsageError(
                f"{option} must be one value, or shaped {list(self.shape)} for {self.name!r}, got {list(value.shape)}"
            ) from None

    def whole_rows(self, episode: Episode) -> Array:
        return self._read(episode, self.name)

    def real(self, episode: Episode) -> Array:
        """Return flags that broadcast against the whole rows, and are False for what is missing or padding."""
        if not has_mask(self.field):
            return np.array(True)
        return with_axes(self._read(episode, f"mask/{self.name}"), 1 + len(self.field.shape))

    def _read(self, episode: Episode, key: str) -> Array:
        if self.field.stream:
            return episode.readings(key)[1]
        values = np.asarray(episode.with_final(key))
        return values[np.newaxis] if self.field.per_episode else values

    def rows(self, episode: Episode) -> Array:
        return self.whole_rows(episode) if self.dims is None else self.whole_rows(episode)[..., self.dims]

    def replaced(self, episode: Episode, rows: Array) -> Array:
        """Return the field's whole rows with these in the part. The rest never passes through another dtype."""
        old = self.whole_rows(episode)
        if not len(old):
            return old
        if has_mask(self.field) and rows.shape == (len(old), *self.shape):
            rows = self._blanked(episode, rows, old.shape)
        entries = Field(self.shape, self.field.dtype)
        checked = np.asarray(conform_steps(self.name, entries, rows, f"episode {episode.id}"))
        if self.dims is None:
            return checked
        whole = old.copy()
        whole[..., self.dims] = checked
        return whole

    def _blanked(self, episode: Episode, rows: Array, whole_shape: tuple[int, ...]) -> Array:
        """What is not real stays blank: a converted zero is no change, and may not even fit the dtype."""
        real = np.broadcast_to(self.real(episode), whole_shape)
        blanked = rows.copy()
        blanked[~(real if self.dims is None else real[..., self.dims])] = "" if rows.dtype.kind in "OU" else 0
        return blanked


def _dims(name: str, field: Field, word: str) -> range:
    names = list(field.names or ())
    size = field.shape[-1]
    if word in names:
        return range(names.index(word), names.index(word) + 1)
    with contextlib.suppress(click.BadParameter):
        low, high = parse_ranges(word)[0]
        high = size - 1 if word.endswith("-") else high
        if low <= high < size and not word.startswith("-"):  # -1 would be taken for the last.
            return range(low, high + 1)
    known = f", or the names {listing(names)}" if names else ""
    raise UsageError(f"--dims of {name!r} takes numbers and ranges from 0 to {size - 1}{known}; got {word!r:.60}")


def factors(option: str, text: str) -> Array:
    """Read --scale or --offset: one number, or a list of them."""
    with contextlib.suppress(ValueError):
        array = np.asarray(typed_value(text))
        if array.dtype.kind not in "iuf":
            array = np.asarray(float(text))  # Such as .5, which is no JSON.
        if np.isfinite(array).all():
            return array
    raise UsageError(f"{option} takes a finite number, or a list such as [1,-1,1]; got {text:.60}")


def converted(part: Part, scale: Array, offset: Array) -> RowsOf:
    """Return a function that gives an episode's old rows times `scale`, plus `offset`."""
    dtype = part.field.dtype
    scale = part.spread("--scale", scale)
    offset = part.spread("--offset", offset)
    if dtype.kind in "fc":
        return lambda episode: part.rows(episode).astype(np.result_type(dtype, np.float64)) * scale + offset
    if dtype.kind not in "iu" or (scale % 1).any() or (offset % 1).any():
        raise UsageError(
            f"{part.name!r} is {describe(part.field)}, which cannot hold the converted values; "
            "add a field of floats with `episodestore field add` or Writer.add_field"
        )
    if dtype.itemsize < 8:
        return lambda episode: part.rows(episode).astype(np.float64) * scale + offset
    exactly = np.frompyfunc(int, 1, 1)  # A float would round a clock in nanoseconds.

    def whole_numbers(episode: Episode) -> Array:
        result = np.asarray(exactly(part.rows(episode)) * exactly(scale) + exactly(offset), object)
        if result.size and not np.iinfo(dtype).min <= result.min() <= result.max() <= np.iinfo(dtype).max:
            raise SignatureError(f"episode {episode.id}: {part.name!r} would leave the range of {dtype.name}")
        return result.astype(dtype)

    return whole_numbers
