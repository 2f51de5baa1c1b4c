"""What a store holds, as plain values, and what an undo must make of it."""

import numpy as np

import episodestore as es

LABEL = "part"
#: Flat frames this far apart are told apart after lossy coding.
SHADE = 16
ABSENT = object()


def value(field, mark):
    if field.dtype.kind == "U":
        return "ß" * (mark % 3) + str(mark)
    if field.codec == "video":
        return (mark % 14 + 1) * SHADE
    return np.full((mark % 4,) if field.ragged else field.shape, mark).tolist()


def given(field, values):
    """Return values of the model as a writer takes them. The model has one number for a frame."""
    if field.codec != "video":
        return values
    return np.multiply.outer(values, np.ones(field.shape)).astype(np.uint8)


def _plain(field, values):
    if field.codec == "video":
        return (np.rint(np.mean(values, axis=(-3, -2, -1)) / SHADE).astype(int) * SHADE).tolist()
    return np.asarray(values).tolist()


def _episode(found, signature):
    fields = {name: _plain(field, found[name]) for name, field in signature.items()}
    for name, field in signature.items():
        if field.ragged and field.per_episode:
            fields[name] = fields[name][: found[f"mask/{name}"].sum()]
        elif field.ragged:
            fields[name] = [row[: mask.sum()] for row, mask in zip(fields[name], found[f"mask/{name}"])]
    try:
        labels = found[LABEL].tolist()
    except KeyError:
        labels = [""] * len(found)
    ending = "truncated" if found.truncated else "none"
    return {
        "fields": fields,
        "final": {name: _plain(signature[name], last) for name, last in (found.final or {}).items()},
        "labels": labels,
        "ending": "terminated" if found.terminated else ending,
        "task": found.task,
        "key": found.key,
        "attrs": found.attrs,
    }


def read(store):
    """Return all that a reader can see: lists, with no padding."""
    episodes = {found.id: _episode(found, store.signature) for found in store}
    assert store.episodes["has_final"].tolist() == [bool(found["final"]) for found in episodes.values()]
    return {"fields": store.signature, "attrs": store.attrs, "episodes": episodes}


def check_undone(before, after, then, now, where=()):
    """What the edit changed is back where nothing else touched it, and what it left alone is as it was.

    Where both changed the same steps in different ways, as an update and then a trim do, no value may be a stranger.
    """
    if then == after:
        assert now == before or _only_fields_differ(where, now, before), where
    elif before == after or before == then:
        assert now == then or _only_fields_differ(where, now, then), where
    elif all(isinstance(state, dict) for state in (before, after, then, now)):
        for name in {*before, *after, *then, *now}:
            states = (state.get(name, ABSENT) for state in (before, after, then, now))
            check_undone(*states, where=(*where, name))
    elif isinstance(now, list) and isinstance(before, list) and where[2] == "fields":
        assert all(step in before for step in now), where
    else:
        assert now is ABSENT or where[2] in ("fields", "final"), where


def _only_fields_differ(where, now, expected):
    """An episode that only one side of the edit has follows the other's fields by their names."""
    if where[:1] != ("episodes",) or len(where) > 2 or ABSENT in (now, expected):
        return False
    if len(where) == 1:
        return now.keys() == expected.keys() and all(_nameless(now[n]) == _nameless(expected[n]) for n in now)
    return _nameless(now) == _nameless(expected)


def _nameless(episode):
    return episode | {part: sorted(map(str, episode[part].values())) for part in ("fields", "final")}


def changed_ids(one, other):
    ids = one["episodes"].keys() | other["episodes"].keys()
    return {id_ for id_ in ids if one["episodes"].get(id_) != other["episodes"].get(id_)}
