"""A small labelled store, and what its labels are."""

import numpy as np

import episodestore as es

LENGTHS = (6, 8, 4)
#: By id. Episode 2 has no labels.
SUBTASKS = {0: [(1, 3, "grasp"), (3, 6, "lift")], 1: [(0, 2, "lift"), (3, 5, "grasp"), (6, 8, "lift")], 2: []}
SEGMENTS = [(id_, *segment) for id_, segments in SUBTASKS.items() for segment in segments]


def steps_of(id_, length):
    values = 100 * id_ + np.arange(length)
    said = np.array(["go", "go", "", *["stop"] * (length - 3)], object)
    return {"obs": values, "action": values, "reward": np.ones(length), "said": said}


def subtask_texts(id_):
    texts = [""] * LENGTHS[id_]
    for start, stop, label in SUBTASKS[id_]:
        texts[start:stop] = [label] * (stop - start)
    return texts


def unlabelled(path):
    """Step t of episode e has the observation and action 100 e + t."""
    with es.Writer(path) as writer:
        for id_, length in enumerate(LENGTHS):
            final = {"obs": 100 * id_ + length}
            about = {"task": "stack", "key": f"take {id_}", "attrs": {"odd": id_ % 2}}
            writer.add_episode(steps_of(id_, length), final=final, terminated=True, **about)
    return es.open(path)


def labelled(path):
    unlabelled(path)
    with es.Writer(path) as writer:
        for id_, start, stop, label in SEGMENTS:
            writer.annotate(id_, "subtask", start, stop, label)
    return es.open(path)


def spans(view):
    return [(one.id, one.first_step, one.first_step + len(one), one.task) for one in view]
