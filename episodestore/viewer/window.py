"""What a model would get at one step: a sample of the real `Windows`, laid out for the page."""

import math
import re
from typing import Any

import numpy as np

from episodestore.errors import MissingExtraError, NotFoundError, UsageError
from episodestore.fields.field import row_bytes
from episodestore.fields.roles import action_names, is_picture
from episodestore.fields.signature import Signature, lookup
from episodestore.inspect.series import label
from episodestore.sampling.samples.base import reader_of
from episodestore.sampling.samples.windows import Windows
from episodestore.storage import table
from episodestore.store.episode import Episode
from episodestore.store.store import Store
from episodestore.viewer.frames import Frames
from episodestore.viewer.listing import words
from episodestore.viewer.player import steps_of, texts

_MOST_OFFSETS, _MOST_BYTES, _MOST_DIMENSIONS = 256, 256 << 20, 8


def suggestion(signature: Signature) -> str:
    """Return a window to start from: two observations, and a chunk of actions."""
    observed = [name for name, field in signature.items() if field.observation]
    pictures_first = sorted(observed, key=lambda name: not is_picture(signature[name]))
    entries = dict.fromkeys(pictures_first[:1], "-1..0") | dict.fromkeys(action_names(signature)[:1], "0..15")
    return (
        " ".join(f'"{name}={span}"' if " " in name else f"{name}={span}" for name, span in entries.items()) or "-1..1"
    )


def _offsets(signature: Signature, text: str) -> dict[str, list[int]]:
    """Parse words of the form [FIELD=]OFFSETS, as `episodestore samples --window` takes them."""
    every, named = {}, {}
    for word in words(text):
        name, _, parts = word.rpartition("=")
        steps: list[int] = []
        for part in parts.split(","):
            found = re.fullmatch(r"(-?\d{1,9})(?:\.\.(-?\d{1,9}))?", part)
            if not found or not (span := range(int(found[1]), int(found[2] or found[1]) + 1)):
                raise UsageError(
                    f"expected offsets such as action=0..15 (both ends count) or -4,-2,0, got {word!r:.60}"
                )
            if len(steps) + len(span) > _MOST_OFFSETS:
                raise UsageError(f"the viewer shows at most {_MOST_OFFSETS} offsets of a field; shorten {word!r:.60}")
            steps += span
        if name:
            named[name] = steps
        else:
            every = {name: steps for name, field in signature.items() if not field.per_episode}
    offsets = every | named
    if not offsets:
        raise UsageError("give a window, such as action=0..15, or -1..1 for every field")
    if sum(row_bytes(lookup(signature, name)) * len(steps) for name, steps in offsets.items()) > _MOST_BYTES:
        raise UsageError(f"the viewer shows samples of at most {_MOST_BYTES >> 20} MiB; give the cameras fewer offsets")
    return offsets


def sample(episode: Episode, step: int, text: str, pad: str, frames: Frames) -> dict[str, Any]:
    """Return the sample's `entries`, or a `note` on why the step has none, or the `error` in the window."""
    signature = episode._snapshot.signature
    position = episode._snapshot.records[:, table.ID].searchsorted(episode.id)
    try:
        offsets = _offsets(signature, text)
        windows = Windows(Store(episode._snapshot, np.array([position])), offsets, pad=pad)
        first = int(reader_of(windows).locate(np.zeros(1, np.int64))["step"][0]) if len(windows) else 0
        if not 0 <= step - first < len(windows):
            reason = "The final observation is no anchor" if step == len(episode) else "This step gives no sample"
            return {"note": f"{reason}.\n{windows.explain()}"}
        values = windows[step - first]
    except (UsageError, NotFoundError, MissingExtraError) as error:
        return {"error": str(error)}
    entries = []
    for name, steps in offsets.items():
        field, mask = signature[name], values[f"mask/{name}"]
        shape = ", ".join(map(str, values[name].shape))
        entry: dict[str, Any] = {"name": name, "type": f"{field.dtype.name}[{shape}]", "offsets": steps}
        if name in frames.kinds:
            entry["pictures"] = [frames.of(frame, episode, name, small=True).url for frame in values[name]]
        elif field.ragged:
            entry |= {"labels": ["real rows"], "cells": [[str(count)] for count in mask.sum(axis=1).tolist()]}
            # A step with no rows has the mask of padding, so the mask cannot tell the two apart.
            mask = np.array([0 <= step + offset < steps_of(episode, field) for offset in steps])
        else:
            size = math.prod(field.shape)
            entry["labels"] = [label(field, at) for at in range(min(size, _MOST_DIMENSIONS))]
            entry["cells"] = [texts(values[name][at, ...], _MOST_DIMENSIONS) for at in range(len(steps))]
            entry |= {"more": size > _MOST_DIMENSIONS, "fractions": field.dtype.kind == "f"}
        entries.append(entry | {"real": mask.tolist()})
    return {"entries": entries}
