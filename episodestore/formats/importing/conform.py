"""Fitting a format's episode to the user's options and to the store's signature."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from episodestore.errors import SignatureError, UsageError
from episodestore.fields.field import CODECS, Field, is_lossy, is_media, is_sequential
from episodestore.fields.roles import has_channels_first, kind_of, named_like_observation
from episodestore.fields.signature import Signature, with_codec
from episodestore.formats.containers import image_files
from episodestore.formats.importing.source import Lazy, Options, Source, SourceEpisode, matches
from episodestore.formats.pace import check_fps
from episodestore.wording import listing

ENDINGS = ("terminated", "truncated", "none")


def check_options(options: Options) -> None:
    if options.ending not in (None, *ENDINGS):
        raise UsageError(f"the ending must be one of {listing(ENDINGS)}, got {options.ending!r}")
    check_fps(options.fps)
    if options.relabel_fps and options.fps is None:
        raise UsageError("--relabel-fps says that the source's rate is wrong; give the right one with --fps")
    for codec, _, quality in (text.partition(":") for text in options.codecs.values()):
        if codec not in CODECS or not (quality.isdecimal() or not quality):
            raise UsageError(f"a codec is one of {listing(CODECS)}, or like 'jpeg:90'; got {codec!r}, {quality!r}")


def slip(options: Options) -> str | None:
    """Return what is wrong with the options' names, given the fields seen so far."""
    kept = [name for name in options.asked if options.wants(name)]
    for patterns, names, test in (
        ((*options.fields, *options.exclude), options.asked, matches),
        (options.codecs, kept, matches),
        (options.rename, kept, _within),
    ):
        for pattern in patterns:
            if not any(test(name, pattern) for name in names):
                return f"{pattern!r} matches no field; the fields are {listing(sorted(names), 40)}"
    return None if kept else "--fields and --exclude leave no field to import"


def conform(episode: SourceEpisode, source: Source) -> tuple[SourceEpisode, Signature]:
    """Return the episode as it is to be stored, and its fields."""
    options, signature = source.options, {}
    final = episode.final
    result = SourceEpisode({}, None, {}, options.task or episode.task, episode.ending, dict(episode.attrs))
    if options.ending:
        result.ending = None if options.ending == "none" else options.ending  # type: ignore[assignment]
    finals: dict[str, tuple[str, Callable[[Any], Any]]] = {}
    for name, values in (*episode.steps.items(), *episode.values.items()):
        if not options.wants(name):
            continue
        given = source.fields.get(name) or _infer(values, name in episode.values)
        if len(sizes := options.sizes.get(name, ())) > 1 and len(given.shape) == 1:
            source.note("converted", f"{name!r} is ragged, since its length differs between scenes")
            given = dataclasses.replace(given, shape=(max(sizes),), ragged=True)
        observation = given.observation
        if observation is None:
            in_final = isinstance(final, dict) and name in final
            observation = in_final or (named_like_observation(name) and not given.per_episode)
        field = _coded(name, given, observation, options.codec(name, given))
        _note_uncoded(name, given, source)
        if (new := _renamed(name, options)) in signature:
            raise UsageError(f"two fields would be named {new!r}; rename or exclude one")
        signature[new] = field
        convert: Callable[[Any], Any] = _same
        if (
            is_media(given)
            and not is_sequential(given)
            and (field.codec, field.quality) != (given.codec, given.quality)
        ):
            convert = functools.partial(_decoded, given)
        if is_lossy(field) and field.codec != given.codec:
            source.note("converted", f"{name!r} to {field.codec}, which is lossy, as asked")
        if name in episode.values:
            result.values[new] = convert(values)
        else:
            lazy = Lazy(len(values), functools.partial(map, convert, values))
            result.steps[new] = values if convert is _same else lazy
        if observation:
            finals[name] = new, convert
    if final is not None and finals:

        def converted() -> dict[str, Any]:
            known = final() if callable(final) else final
            return {new: convert(known[name]) for name, (new, convert) in finals.items()}

        result.final = converted
    return result, signature


def _infer(values: Any, per_episode: bool) -> Field:
    if per_episode or not isinstance(values, np.ndarray) or values.dtype == object:
        value = np.asarray(values if per_episode else next(iter(values)))
        return _field(value.shape, "str" if value.dtype.kind in "OUT" else value.dtype, per_episode=per_episode)
    return _field(values.shape[1:], values.dtype)


_field = functools.lru_cache(1024)(Field)


def _note_uncoded(name: str, field: Field, source: Source) -> None:
    """Report a camera that a glob's codec passed over."""
    asked = source.options.codec(name)
    if asked is None or asked == source.options.codec(name, field) or kind_of(field, name) != "image":
        return
    if has_channels_first(field):
        source.note("skipped", f"{asked} for {name!r}, whose channels come first; --codec zstd compresses it")
    elif field.dtype == np.uint8:
        source.note("skipped", f"{asked} for {name!r}, which is not RGB; --codec {name}={asked} asks for it by name")


def _coded(name: str, field: Field, observation: bool, codec: str | None) -> Field:
    try:
        asked = field if codec in (None, field.codec) else with_codec(name, field, str(codec))
    except SignatureError as error:
        raise UsageError(str(error)) from None
    return asked if asked.observation == observation else dataclasses.replace(asked, observation=observation)


def _renamed(name: str, options: Options) -> str:
    """Return a field's new name. Renaming a group renames the fields in it."""
    old = max((old for old in options.rename if _within(name, old)), key=len, default=None)
    return name if old is None else options.rename[old] + name[len(old) :]


def is_renamed_to(name: str, options: Options) -> bool:
    """Say whether a stored name is one that `rename` gives."""
    return any(_within(name, new) for new in options.rename.values())


def _within(name: str, group: str) -> bool:
    return f"{name}/".startswith(f"{group}/")


def _same(value: Any) -> Any:
    return value


def _decoded(field: Field, value: Any) -> Any:
    if not isinstance(value, bytes):
        return value
    pixels = image_files.decode(value, (*field.shape, 1)[2])
    return pixels if len(field.shape) == 3 else pixels[..., 0]
