"""Reading a ring in RoboBase's two forms of batch: transitions, and sequential windows."""

from collections.abc import Iterable

import numpy as np

from episodestore.replay.ring.view import Places, RingView
from episodestore.sampling.plan import Batch
from episodestore.sampling.transition_spec import TransitionSpec

#: The field that holds `truncated`, which RoboBase keeps even beside `terminal`.
TRUNCATION = "truncation"
#: The ring has one store.
_SOURCE = 0


def transitions_at(spec: TransitionSpec, view: RingView, places: Places) -> Batch:
    transitions = view.transitions(spec, places)
    batch = {}
    for name, field in spec.signature.items():
        if field.observation:
            batch[f"{name}_tp1"] = transitions[f"next/{name}"]
        if name != TRUNCATION:
            batch[name] = transitions[name]
    summed = transitions["sample/n_step"]
    ids = view.episodes["id"][places.episodes]
    batch["terminal"] = transitions["terminated"].astype(np.int8)
    batch["mask/action"] = transitions["mask/action"]
    batch["truncated"] = view.store(_SOURCE).take(TRUNCATION, ids, places.steps + summed - 1)
    batch["discount"] = spec.gamma**summed
    batch["indices"] = view.indices(places)
    return batch


def windows_to(spec: TransitionSpec, view: RingView, ends: Places, length: int, extras: Iterable[str]) -> Batch:
    """Row r has observation r, and all else from the step before it."""
    episodes, rows = view.windows(ends, length)
    store = view.store(_SOURCE)
    ids = view.episodes["id"][episodes]
    batch = {"is_first": (rows == 0).astype(np.int8)}
    for name, field in spec.signature.items():
        if field.observation:
            values = store.take(name, ids, rows)
        else:
            values = store.take(name, ids, np.maximum(rows - 1, 0))
            values[rows == 0] = 0
        batch["truncated" if name == TRUNCATION else name] = values
    for name in extras:
        batch[name] = batch[name][:, -1]
    batch["action"] = batch["action"][:, :, None]
    batch["indices"] = view.indices_beyond(ends)
    return batch
