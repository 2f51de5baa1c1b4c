"""What a store holds, as plain values, and what an undo must make of it."""

import numpy as np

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
    if len(where) == 2 and where[0] == "episodes" and ABSENT not in (before, after, then, now):
        then, now = _without_newer_fields(before, after, then, now)
        if len(then["labels"]) < len(after["labels"]) == len(before["labels"]):
            before, after, then, now = _without_fields_cut_since(before, after, then, now)
    states = (before, after, then, now)
    if all(isinstance(state, dict) for state in states):
        for name in {*before, *after, *then, *now}:
            check_undone(*(state.get(name, ABSENT) for state in states), where=(*where, name))
    elif then == after:
        assert _agree(now, before), (where, states)
    elif before in (after, then):
        assert _agree(now, then), (where, states)
    elif isinstance(now, list) and isinstance(before, list) and where[2] == "fields":
        assert all(step in before for step in now), (where, states)
    else:
        assert now is ABSENT or _agree(now, then) or where[2:3] in (("fields",), ("final",)), (where, states)


def _without_newer_fields(before, after, then, now):
    """Where steps come back, a field that has its name only since must have its old values, or those that it had."""
    if len(before["labels"]) == len(after["labels"]):
        return then, now
    newer = then["fields"].keys() & now["fields"].keys() - before["fields"].keys() - after["fields"].keys()
    for name in newer:
        assert now["fields"][name] in (then["fields"][name], _with_final(then, name), *before["fields"].values()), name
    return _without(then, newer), _without(now, newer)


def _without_fields_cut_since(before, after, then, now):
    """A field that goes back in an episode which was trimmed since must have a run of its old values."""
    changed = [name for name in before["fields"] if _with_final(before, name) != _with_final(after, name)]
    for name in changed:
        old, new = _with_final(before, name), _with_final(now, name)
        assert old == new or any(old[at : at + len(new)] == new for at in range(len(old))), name
    return [_without(episode, changed) for episode in (before, after, then, now)]


def _with_final(episode, name):
    values = episode["fields"].get(name)
    return [*values, episode["final"][name]] if name in episode["final"] else values


def _without(episode, names):
    parts = ("fields", "final")
    return episode | {part: {name: episode[part][name] for name in episode[part].keys() - names} for part in parts}


def _agree(found, expected):
    """An episode that is on one side of the edit only has the store's fields, which may be fewer or renamed."""
    if not all(isinstance(one, dict) and "ending" in one for one in (found, expected)):
        return found == expected
    parts = ("fields", "final")
    has_its_values = all(values in expected[part].values() for part in parts for values in found[part].values())
    return has_its_values and found | {part: expected[part] for part in parts} == expected


def changed_ids(one, other):
    ids = one["episodes"].keys() | other["episodes"].keys()
    return {id_ for id_ in ids if one["episodes"].get(id_) != other["episodes"].get(id_)}
