"""Applying the user's options to an episode as its reader gave it."""

import dataclasses
import functools
from typing import NamedTuple

import numpy as np

from episodestore.aliases import Array
from episodestore.codecs.resizing import Resizing
from episodestore.errors import SignatureError, UsageError
from episodestore.fields.field import Field, is_lossy, is_media, is_sequential, may_be_missing
from episodestore.fields.roles import has_channels_first, kind_of, named_like_observation
from episodestore.fields.signature import Signature, with_codec
from episodestore.formats.containers import image_files
from episodestore.formats.importing.segments import wanted_segments
from episodestore.formats.source import Ending, Lazy, Source, SourceEpisode, Steps, Value

_ENDINGS: dict[str | None, Ending] = {"terminated": "terminated", "truncated": "truncated", "none": None}
# Each episode has the same few fields, and making one checks it.
_cached_field = functools.lru_cache(1024)(Field)


class _Conversion(NamedTuple):
    """One field as its reader gives it, and its name and form in the store."""

    given: Field
    name: str
    stored: Field
    resizing: Resizing | None

    @property
    def decodes(self) -> bool:
        """Whether the reader's picture files must become pixels, to be encoded otherwise."""
        if not is_media(self.given) or is_sequential(self.given):
            return False
        has_other_codec = (self.stored.codec, self.stored.quality) != (self.given.codec, self.given.quality)
        return has_other_codec or self.resizing is not None

    def value(self, value: Value) -> Value:
        if isinstance(value, bytes) and self.decodes:
            value = self._decoded(value)
        if self.resizing is None or value is None:
            return value
        picture = np.asarray(value)
        if picture.shape != self.given.shape:
            raise SignatureError(f"{self.name!r} has pictures of {self.given.shape}, and then one of {picture.shape}")
        return self.resizing.of(picture)

    def _decoded(self, file: bytes) -> Array:
        if len(self.given.shape) == 3:
            return image_files.decode(file, self.given.shape[2])
        return image_files.decode(file, 1)[..., 0]

    def steps(self, steps: Steps) -> Steps:
        return Lazy(len(steps), lambda: map(self.value, steps)) if self.decodes or self.resizing else steps


def conform(episode: SourceEpisode, source: Source) -> tuple[SourceEpisode, Signature]:
    """Return the episode as it is to be stored, and its fields."""
    options = source.options
    result = SourceEpisode(
        steps={},
        task=options.task or episode.task,
        ending=_ENDINGS.get(options.ending, episode.ending),
        attrs=dict(episode.attrs),
        segments=wanted_segments(episode, source),
        times_ns=episode.times_ns,
        final_time_ns=episode.final_time_ns,
    )
    signature: Signature = {}
    observations = {}
    readings = {name: stream.values for name, stream in episode.streams.items()}
    for name, values in (*episode.steps.items(), *readings.items(), *episode.values.items()):
        if not options.wants(name):
            continue
        conversion = _conversion(name, values, episode, source)
        if conversion.name in signature:
            raise UsageError(f"two fields would be named {conversion.name!r}; rename or exclude one")
        signature[conversion.name] = conversion.stored
        if name in episode.values:
            result.values[conversion.name] = conversion.value(values)
        elif name in episode.streams:
            result.streams[conversion.name] = episode.streams[name]._replace(values=conversion.steps(values))
        else:
            result.steps[conversion.name] = conversion.steps(values)
        if conversion.stored.observation:
            observations[name] = conversion
    if episode.final is not None and observations:
        result.final = functools.partial(_converted_final, episode, observations)
    return result, signature


def final_of(episode: SourceEpisode) -> dict[str, Value] | None:
    """Return the final observation. Call it once the steps are read."""
    return episode.final() if callable(episode.final) else episode.final


def _converted_final(episode: SourceEpisode, observations: dict[str, _Conversion]) -> dict[str, Value]:
    final = final_of(episode) or {}
    converted = {}
    for name, conversion in observations.items():
        if name in final or not may_be_missing(conversion.given):
            converted[conversion.name] = conversion.value(final[name])
    return converted


def _conversion(name: str, values: Steps, episode: SourceEpisode, source: Source) -> _Conversion:
    given = source.fields.get(name) or _inferred(values, per_episode=name in episode.values)
    if name in episode.streams and not given.stream:
        given = dataclasses.replace(given, stream=True)
    sizes = source.options.sizes.get(name, ())
    if len(sizes) > 1 and len(given.shape) == 1:
        source.note("converted", f"{name!r} is ragged, since its length differs between scenes")
        given = dataclasses.replace(given, shape=(max(sizes),), ragged=True)
    resizing = _resizing(name, given, source)
    stored = _with_asked_codec(name, resizing.field if resizing else given, source)
    if given.observation is None:
        is_in_final = isinstance(episode.final, dict) and name in episode.final
        is_named_so = named_like_observation(name) and not given.per_episode
        stored = dataclasses.replace(stored, observation=is_in_final or is_named_so)
    return _Conversion(given=given, name=source.options.renamed(name), stored=stored, resizing=resizing)


def _resizing(name: str, field: Field, source: Source) -> Resizing | None:
    try:
        resizing = source.options.resizing(name, field)
    except SignatureError as error:
        raise UsageError(str(error)) from None
    if resizing:
        source.attrs |= resizing.attrs(source.options.renamed(name))
        height, width = resizing.size
        source.note("converted", f"{name!r} to {height}x{width} ({resizing.fit}), as asked")
    return resizing


def _inferred(values: Steps, *, per_episode: bool) -> Field:
    if not per_episode and isinstance(values, np.ndarray) and values.dtype != object:
        return _cached_field(values.shape[1:], values.dtype)
    value = np.asarray(values if per_episode else next(iter(values)))
    is_text = value.dtype.kind in "OUT"
    return _cached_field(value.shape, "str" if is_text else value.dtype, per_episode=per_episode)


def _with_asked_codec(name: str, field: Field, source: Source) -> Field:
    codec = source.options.codec(name, field)
    _note_passed_over(name, field, codec, source)
    if codec is None or codec == field.codec:
        return field
    try:
        coded = with_codec(name, field, codec)
    except SignatureError as error:
        raise UsageError(str(error)) from None
    if is_lossy(coded) and coded.codec != field.codec:
        source.note("converted", f"{name!r} to {coded.codec}, which is lossy, as asked")
    return coded


def _note_passed_over(name: str, field: Field, codec: str | None, source: Source) -> None:
    """Report a camera that a glob's codec does not suit."""
    asked = source.options.codec(name)
    if asked == codec or kind_of(field, name) != "image":
        return
    if has_channels_first(field):
        source.note("skipped", f"{asked} for {name!r}, whose channels come first; --codec zstd compresses it")
    elif field.dtype == np.uint8:
        source.note("skipped", f"{asked} for {name!r}, which is not RGB; --codec {name}={asked} asks for it by name")
