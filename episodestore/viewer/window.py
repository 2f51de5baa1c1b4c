"""What a model would get at one step: a sample of the real `Windows`, laid out for the page."""

import math
from collections.abc import Mapping

import numpy as np

from episodestore.aliases import Array, Json
from episodestore.errors import MissingExtraError, NotFoundError, UsageError
from episodestore.fields.field import row_bytes
from episodestore.fields.roles import action_names, is_picture
from episodestore.fields.signature import Signature, lookup
from episodestore.inspect.offsets import Offsets, by_field, parse_offsets
from episodestore.inspect.series import label
from episodestore.sampling.samples.base import reader_of
from episodestore.sampling.samples.windows import Windows
from episodestore.store.episode import Episode, snapshot_of
from episodestore.store.store import Store, selection_of
from episodestore.viewer.frames import Frames
from episodestore.viewer.steps import steps_of
from episodestore.viewer.text import entry_texts, words

_MOST_OFFSETS = 256
_MOST_DIMENSIONS = 8
_MOST_BYTES = 256 << 20


def suggestion(signature: Signature) -> str:
    """Return a window to start from, as a person would type it: two observations, and a chunk of actions."""
    observed = [name for name, field in signature.items() if field.observation]
    pictures_first = sorted(observed, key=lambda name: not is_picture(signature[name]))
    spans = dict.fromkeys(pictures_first[:1], "-1..0") | dict.fromkeys(action_names(signature)[:1], "0..15")
    typed = [f'"{name}={span}"' if " " in name else f"{name}={span}" for name, span in spans.items()]
    return " ".join(typed) or "-1..1"


def sample(episode: Episode, step: int, typed: str, pad: str, frames: Frames) -> dict[str, Json]:
    """Return the sample's `entries`, or a `note` on why the step has none, or the `error` in the typed window."""
    try:
        offsets = _offsets(snapshot_of(episode).signature, typed)
        windows = Windows(Store(selection_of(episode)), offsets, pad=pad)
        index = step - _first_anchor(windows)
        if not 0 <= index < len(windows):
            reason = "The final observation is no anchor" if step == len(episode) else "This step gives no sample"
            return {"note": f"{reason}.\n{windows.explain()}"}
        values = windows[index]
    except (UsageError, NotFoundError, MissingExtraError) as error:
        return {"error": str(error)}
    return {"entries": [_entry(episode, step, name, offsets[name], values, frames) for name in offsets]}


def _offsets(signature: Signature, typed: str) -> Offsets:
    offsets = by_field(parse_offsets(words(typed), most=_MOST_OFFSETS), signature)
    if not offsets:
        raise UsageError("give a window, such as action=0..15, or -1..1 for every field")
    size = sum(row_bytes(lookup(signature, name)) * len(steps) for name, steps in offsets.items())
    if size > _MOST_BYTES:
        raise UsageError(f"the viewer shows samples of at most {_MOST_BYTES >> 20} MiB; give the cameras fewer offsets")
    return offsets


def _first_anchor(windows: Windows) -> int:
    """Return the step of the first sample. One episode's samples are at consecutive steps from there."""
    if not len(windows):
        return 0
    return int(reader_of(windows).locate(np.zeros(1, np.int64))["step"][0])


def _entry(
    episode: Episode, step: int, name: str, offsets: list[int], sampled: Mapping[str, Array], frames: Frames
) -> dict[str, Json]:
    """Lay out one field. For each offset, `real` says whether it is no padding, and `pictures` or `cells` show it."""
    field = snapshot_of(episode).signature[name]
    values = sampled[name]
    mask = sampled[f"mask/{name}"]
    shape = ", ".join(map(str, values.shape))
    entry: dict[str, Json] = {"name": name, "type": f"{field.dtype.name}[{shape}]", "offsets": offsets}
    if field.ragged:
        # A step with no rows has the mask of padding, so the mask cannot tell the two apart.
        entry["real"] = [0 <= step + offset < steps_of(episode, field) for offset in offsets]
        entry["labels"] = ["real rows"]
        entry["cells"] = [[str(count)] for count in mask.sum(axis=1).tolist()]
        return entry
    entry["real"] = mask.tolist()
    if name in frames.kinds:
        entry["pictures"] = [frames.of(frame, episode, name, small=True).url for frame in values]
        return entry
    size = math.prod(field.shape)
    entry["labels"] = [label(field, dimension) for dimension in range(min(size, _MOST_DIMENSIONS))]
    entry["cells"] = [entry_texts(values[at, ...], _MOST_DIMENSIONS) for at in range(len(offsets))]
    entry["more"] = size > _MOST_DIMENSIONS
    entry["fractions"] = field.dtype.kind == "f"
    return entry
