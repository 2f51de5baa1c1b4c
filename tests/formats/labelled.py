"""A store with labels of every sort, for the tests of exports."""

import numpy as np

import episodestore as es


def labelled(path):
    """Return three episodes, of which the first two are one take that was labelled, trimmed and split."""
    with es.Writer(path, attrs={"fps": 30}) as writer:
        _add_take(writer, 14)
        writer.annotate(0, "subtask", 0, 3, "reach")
        writer.annotate(0, "subtask", 5, 9, "größer")
        writer.annotate(0, "subtask", 9, 12, "reach")
        writer.annotate(0, "hand/left", 8, 14, "open")
        writer.annotate(0, "note", 2, 4, "slipped")
        writer.trim(0, 1, 14)
        writer.split_episode(0, [6])
        _add_take(writer, 5)
    return es.open(path)


def _add_take(writer, length):
    states = np.arange(2 * length + 2, dtype=np.float32).reshape(-1, 2)
    steps = {"obs/state": states[:-1], "action": -states[1:], "note": ["as recorded"] * length}
    writer.add_episode(steps, final={"obs/state": states[-1]}, task="pour", terminated=True)


#: Each episode's segments, worked out by hand.
SEGMENTS = {
    "subtask": [[(0, 2, "reach"), (4, 6, "größer")], [(0, 2, "größer"), (2, 5, "reach")], []],
    "hand/left": [[], [(1, 7, "open")], []],
}
NOTES = ["as recorded"] + ["slipped"] * 2 + ["as recorded"] * 15
SUBTASKS = ["reach"] * 2 + [""] * 2 + ["größer"] * 4 + ["reach"] * 3 + [""] * 7


def segments(store):
    """Return the segments of the labels that override no field."""
    names = [name for name in store.labels if name not in store.signature]
    return {name: [episode.segments(name) for episode in store] for name in names}
