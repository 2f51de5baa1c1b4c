"""Padding of lanes other than blank rows at their ends: a number such as -1, the last row again, or rows in front."""

from typing import NamedTuple

import numpy as np

from episodestore.aliases import Array
from episodestore.formats.containers.columns import is_blank

NAMES = ("constant", "repeated", "leading")


class Filler(NamedTuple):
    """One way in which lanes look padded, and where each lane's steps then start and stop."""

    meaning: str
    starts: Array
    stops: Array


def fillers_in(seen: Array, actions: Array) -> dict[str, Filler]:
    """Return the fillers that these [lane, step, value] arrays may have. `seen` may have a final step more."""
    lanes, steps, _ = actions.shape
    spare = seen.shape[1] - steps
    starts = np.zeros(lanes, np.int64)
    found = {}

    last = np.concatenate([seen[:, -1], actions[:, -1]], axis=1)
    values = last[(last == last[:, :1]).all(axis=1) & (last[:, 0] != 0), 0]
    if len(values) and seen.shape[2] > 1:
        stops = np.maximum(0, steps - _run((seen == values[0]).all(axis=2)[:, ::-1]))
        found["constant"] = Filler(f"rows of {values[0]:g} at an episode's end are padding", starts, stops)

    copies = _run((seen == seen[:, -1:]).all(axis=2)[:, ::-1]) - 1
    copied_actions = _run((actions == actions[:, -1:]).all(axis=2)[:, ::-1]) - 1
    copies = np.where(is_blank(seen[:, -1]) | (copied_actions < copies - spare), 0, copies)
    if not found and copies.min() == 0 and 1 < copies.max() < steps - 1:
        found["repeated"] = Filler("copies of an episode's last row are padding", starts, steps - copies)

    blanks = _run(is_blank(seen[:, :steps], leading=2) & is_blank(actions, leading=2))
    partly = blanks[blanks < steps]
    if len(partly) and partly.max() > max(1, partly.min()):
        meaning = "rows of zeros or NaN at an episode's start are padding"
        found["leading"] = Filler(meaning, blanks, np.full(lanes, steps))
    return found


def _run(is_set: Array) -> Array:
    """Return how many values at the start of each line are set."""
    return np.asarray(np.logical_and.accumulate(is_set, axis=1).sum(axis=1))
