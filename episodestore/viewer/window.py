"""What a model would get at one step: a sample of the real `Windows`, laid out for the page."""

import math

import numpy as np

from episodestore.aliases import Array, Json
from episodestore.errors import MissingExtraError, NotFoundError, UsageError
from episodestore.fields.field import row_bytes
from episodestore.fields.roles import action_names, is_picture
from episodestore.fields.signature import Signature, lookup
from episodestore.inspect.offsets import Offsets, by_field, parse_offsets
from episodestore.inspect.series import label
from episodestore.sampling.aligning import lead_to_own_rows
from episodestore.sampling.plan import Read
from episodestore.sampling.samples.base import store_reader_of
from episodestore.sampling.samples.windows import Windows
from episodestore.sampling.units import Readings, Seconds
from episodestore.storage.own_rows import NO_ROW
from episodestore.storage.times import SECOND
from episodestore.store.episode import Episode, snapshot_of
from episodestore.store.store import Store, selection_of
from episodestore.viewer.frames import Frames
from episodestore.viewer.steps import times_of_steps
from episodestore.viewer.text import entry_texts, words

_MOST_OFFSETS = 256
_MOST_DIMENSIONS = 128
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
        offsets = _offsets(snapshot_of(episode).fields, typed)
        windows = Windows(Store(selection_of(episode)), offsets, pad=pad)
        index = step - _first_anchor(windows)
        if not 0 <= index < len(windows):
            reason = "The final observation is no anchor" if step == len(episode) else "This step gives no sample"
            return {"note": f"{reason}.\n{windows.explain()}"}
        values = windows[index]
        reads = _reads(episode, windows, index)
    except (UsageError, NotFoundError, MissingExtraError) as error:
        return {"error": str(error)}
    entries = []
    for name, read in reads.items():
        entry = _placing(episode, step, offsets[name], read)
        entries.append(entry | _content(episode, name, values[name], values[f"mask/{name}"], frames))
    return {"entries": entries}


def _offsets(signature: Signature, typed: str) -> Offsets:
    offsets = by_field(parse_offsets(words(typed), most=_MOST_OFFSETS), signature)
    if not offsets:
        raise UsageError("give a window, such as action=0..15, or -1..1 for every field")
    size = sum(row_bytes(lookup(signature, name)) * len(_listed(given)) for name, given in offsets.items())
    if size > _MOST_BYTES:
        raise UsageError(f"the viewer shows samples of at most {_MOST_BYTES >> 20} MiB; give the cameras fewer offsets")
    return offsets


def _listed(offsets: list[int] | Readings | Seconds) -> list[float]:
    return list(offsets if isinstance(offsets, list) else offsets.offsets.tolist())


def _reads(episode: Episode, windows: Windows, index: int) -> dict[str, Read]:
    """Return where a sample's values come from. Unlike its masks, that tells padding from what is missing."""
    reader = store_reader_of(windows)
    anchors = reader.locate(np.array([index]))
    plan = reader.spec.plan(anchors, snapshot_of(episode))
    lead_to_own_rows(plan, anchors, snapshot_of(episode))
    return plan.reads


def _first_anchor(windows: Windows) -> int:
    """Return the step of the first sample. One episode's samples are at consecutive steps from there."""
    if not len(windows):
        return 0
    return int(store_reader_of(windows).locate(np.zeros(1, np.int64))["step"][0])


def _placing(episode: Episode, step: int, offsets: list[int] | Readings | Seconds, read: Read) -> dict[str, Json]:
    """For each offset, `real` says whether it is no padding, and `missing` whether it, or each entry, is masked anyway.

    Offsets that are not steps have a `unit`, and the `seconds` from the anchor that they cover.
    """
    listed = _listed(offsets)
    real = np.ones(len(listed), bool) if read.real is None else read.real[0]
    entry: dict[str, Json] = {"name": read.field, "offsets": listed, "real": real.tolist()}
    if read.present is not None:
        missing = ~read.present[0].reshape(len(listed), -1) & real[:, None]
        entry["missing"] = missing[:, :_MOST_DIMENSIONS].tolist()
    if isinstance(offsets, Seconds):
        entry |= {"unit": "seconds", "seconds": listed}
    elif isinstance(offsets, Readings):
        entry |= {"unit": "readings", "seconds": _seconds_of_readings(episode, step, read)}
    return entry


def _seconds_of_readings(episode: Episode, step: int, read: Read) -> list[float]:
    rows = read.rows[read.rows != NO_ROW]
    step_times = times_of_steps(episode)
    if step_times is None or not len(rows):
        return []
    times = snapshot_of(episode).own(read.field).times.take(rows)
    return list(((times - step_times[step]) / SECOND).tolist())


def _content(episode: Episode, name: str, values: Array, mask: Array, frames: Frames) -> dict[str, Json]:
    """Lay out one field's values, as `pictures` or `cells` for each offset."""
    field = snapshot_of(episode).signature[name]
    shape = ", ".join(map(str, values.shape))
    entry: dict[str, Json] = {"type": f"{field.dtype.name}[{shape}]"}
    if field.ragged:
        entry["labels"] = ["real rows"]
        entry["cells"] = [[str(count)] for count in mask.sum(axis=1).tolist()]
        return entry
    if name in frames.kinds:
        entry["pictures"] = [frames.of(frame, episode, name, small=True).url for frame in values]
        return entry
    size = math.prod(field.shape)
    entry["labels"] = [label(field, dimension) for dimension in range(min(size, _MOST_DIMENSIONS))]
    entry["cells"] = [entry_texts(values[at, ...], _MOST_DIMENSIONS) for at in range(len(values))]
    entry["more"] = size > _MOST_DIMENSIONS
    entry["fractions"] = field.dtype.kind == "f"
    return entry
