"""The rate and the attrs that an imported episode gets from its dataset and from the user."""

import contextlib
import json

import numpy as np

from episodestore.aliases import Attrs
from episodestore.errors import UsageError
from episodestore.fields.rates import has_own_times, rate_of, same_rate
from episodestore.fields.signature import Signature
from episodestore.formats.containers.columns import plain
from episodestore.formats.importing.drafts import blocks
from episodestore.formats.pace import MEASURED_STEPS, clock_name, fits_measured, measured_rate, plain_rate
from episodestore.formats.source import Source, SourceEpisode
from episodestore.storage.labels import SEGMENTS_KEY

_MAX_REPEATED_ATTR = 1 << 16


def settle_rate(episode: SourceEpisode, fields: Signature, source: Source) -> float | None:
    """Return the episode's rate. Raise if the user's contradicts the source, unless it is given as a correction."""
    stated = rate_of({"fps": plain(source.attrs.get("fps"))}, {"fps": plain(episode.attrs.get("fps"))})
    fps = source.options.fps
    if fps is None:
        return stated
    if not source.resamples and not source.options.relabel_fps:
        found = stated or _measured(episode, fields, near=fps)
        agree = fits_measured if has_own_times(fields) else same_rate
        if found and not agree(found, fps):
            raise UsageError(
                f"{source.path} has {found:.4g} fps, and its steps are not resampled, so --fps {fps:g} would only "
                f"mislabel them; leave --fps out. If {found:.4g} is wrong, add --relabel-fps (relabel_fps=True)"
            )
    if "fps" in episode.attrs:
        episode.attrs["fps"] = plain_rate(fps)
    return fps


def _measured(episode: SourceEpisode, fields: Signature, near: float) -> float | None:
    clock = clock_name(fields)
    if clock is None:
        return None
    _, times = next(blocks(episode.steps[clock], MEASURED_STEPS))
    return measured_rate(np.asarray(times), near)


def dataset_attrs(source: Source, rate: float | None) -> Attrs:
    """Return the dataset's attrs, with `fps` as a number: the user's, else its own, else the episode's `rate`."""
    fps = source.options.fps or rate_of({"fps": plain(source.attrs.get("fps"))}) or rate
    return without_reserved(source.attrs, source) | ({"fps": plain_rate(fps)} if fps else {})


def without_reserved(attrs: Attrs, source: Source) -> Attrs:
    """Return the attrs, with another name for one that has the name under which a store keeps labels."""
    if SEGMENTS_KEY not in attrs:
        return attrs
    renamed = f"source/{SEGMENTS_KEY}"
    source.note("converted", f"the attr {SEGMENTS_KEY!r} to {renamed!r}, since that name is the store's own")
    return {renamed if name == SEGMENTS_KEY else name: value for name, value in attrs.items()}


def own_attrs(attrs: Attrs, stored: Attrs, source: Source) -> Attrs:
    """Return the dataset's attrs that the store, made from another dataset, does not have."""
    own = {}
    for name, value in attrs.items():
        if name in stored and is_same_attr(value, stored[name]):
            continue
        if len(json.dumps(plain(value))) > _MAX_REPEATED_ATTR:
            source.note("skipped", f"the dataset's {name!r}, which differs from the store's and is large")
        else:
            source.note("converted", f"the dataset's {name!r} to an episode attr: it differs from the store's")
            own[name] = value
    return own


def is_same_attr(value: object, stored: object) -> bool:
    with contextlib.suppress(ValueError):  # An array has no truth value.
        if value == stored:
            return True
    return json.dumps(plain(value), sort_keys=True) == json.dumps(stored, sort_keys=True)
