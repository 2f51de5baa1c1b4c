"""The names that a store's fields get in LeRobot, and the columns that LeRobot needs for itself."""

from collections import Counter
from collections.abc import Collection
from fractions import Fraction

import numpy as np

from episodestore.aliases import Array
from episodestore.errors import UsageError
from episodestore.fields.roles import named_like_observation
from episodestore.formats.exporting.presence import masked_fields, note_masked
from episodestore.formats.exporting.target import Target
from episodestore.formats.lerobot.exporting.language import stored_language
from episodestore.formats.lerobot.exporting.tasks import holds_step_tasks
from episodestore.formats.lerobot.exporting.vectors import ACTION
from episodestore.formats.lerobot.layout import EVENTS, PERSISTENT
from episodestore.store.store import Store

_COUNTERS = ("frame_index", "episode_index", "index", "task_index")
#: A store with these came from LeRobot. GR00T's sets have no frame_index.
_SIGNS_OF_AN_IMPORT = {"episode_index", "index", "task_index"}
#: A camera whose name starts so is nothing that a policy should see.
_NO_OBSERVATIONS = ("next", "info", "action")
#: LeRobot takes a feature whose name starts so for numbers.
_READ_BY_POLICIES = ("observation", "action", "next.")
_MOST_AXES = 5
_TIME_TOLERANCE = 1e-6


def feature_keys(
    target: Target, fps: Fraction, cameras: Collection[str], joined: dict[str, list[str]]
) -> dict[str, str]:
    """Return the LeRobot name of each field that gets a feature of its own."""
    store = target.store
    is_imported = store.signature.keys() >= _SIGNS_OF_AN_IMPORT
    absorbed = _absorbed_fields(store, fps, joined)
    reserved = {*_COUNTERS, "timestamp", "task", PERSISTENT, EVENTS, *joined, *_stale_flags(store)}
    keys = {}
    for name, field in store.signature.items():
        if field.dtype.kind == "c" or 0 in field.shape or len(field.shape) > _MOST_AXES:
            target.note("skipped", f"{name}: LeRobot has no feature of its type or shape")
        elif name in _COUNTERS and is_imported:
            target.note("converted", f"{name}: numbered anew")
        elif name not in absorbed:
            key = _usual_key(name, is_camera=name in cameras)
            keys[name] = _source_key(key, store) if key in reserved else key
            if keys[name] != name:
                target.note("converted", f"{name}: named {keys[name]}")
    _check_distinct(store, keys)
    return keys


def presence_keys(target: Target, keys: dict[str, str], joined: dict[str, list[str]]) -> dict[str, str]:
    """Return the LeRobot name of the flags of each written field that is masked somewhere. No policy reads these."""
    written = set(keys).union(*joined.values())
    found: dict[str, str] = {}
    for name in masked_fields(target):
        if name not in written:
            continue
        key = "present." + keys.get(name, name.replace("/", "."))
        if key in keys.values() or key in found.values():
            raise UsageError(f"{key!r} is needed to say where {name!r} is missing; rename the field that has that name")
        found[name] = key
        note_masked(target, name, key)
    if found:
        target.note("converted", "the statistics leave out the values that are missing")
    return found


def label_keys(target: Target, field_keys: Collection[str]) -> dict[str, str]:
    """Return the LeRobot name of each label that overrides no field."""
    store = target.store
    taken = {*_COUNTERS, "timestamp", "task", PERSISTENT, EVENTS, *field_keys, *map(length_key, field_keys)}
    keys = {}
    for name in store.labels:
        if name in store.signature:
            continue
        key = name.replace("/", ".")
        while key in taken or key.startswith(_READ_BY_POLICIES):
            key = f"label.{key}"
        taken.add(key)
        keys[name] = key
        target.note("converted", f"the labels {name!r}: a text for each frame, in {key}")
    return keys


def length_key(key: str) -> str:
    """Return the name of the column that gives a ragged feature's number of rows."""
    return f"{key}_length"


def ending_flags(store: Store) -> dict[str, Array]:
    """Return what each of LeRobot's flags must be on each episode's last row."""
    terminated = store.episodes["terminated"]
    truncated = store.episodes["truncated"]
    return {"next.done": terminated | truncated, "next.truncated": truncated, "next.terminated": terminated}


def _source_key(key: str, store: Store) -> str:
    """Return the name for a field whose own LeRobot needs. An earlier export may have taken the first choice."""
    key = f"source.{key}"
    return _source_key(key, store) if key in store.signature else key


def _usual_key(name: str, is_camera: bool) -> str:
    """Return the name that LeRobot's policies look for. It allows no slash, and passes on only "observation.*"."""
    if name == "reward":
        return "next.reward"
    dotted = name.replace("/", ".")
    if name.startswith("observation."):
        return dotted
    if named_like_observation(name):
        inner = dotted.partition(".")[2]
    elif is_camera and not name.startswith(_NO_OBSERVATIONS):
        inner = dotted
    else:
        return dotted
    if not inner:
        return "observation.image" if is_camera else "observation.state"
    if is_camera and inner.partition(".")[0] != "images":
        return f"observation.images.{inner}"
    return f"observation.{inner}"


def _absorbed_fields(store: Store, fps: Fraction, joined: dict[str, list[str]]) -> set[str]:
    """Return the fields whose values one of LeRobot's own columns holds."""
    absorbed = set(joined.get(ACTION, ()))  # LeRobot would take each part for a further action.
    absorbed.update(stored_language(store))
    if holds_step_tasks(store):
        absorbed.add("task")
    if _has_regular_timestamps(store, fps):
        absorbed.add("timestamp")
    return absorbed


def _has_regular_timestamps(store: Store, fps: Fraction) -> bool:
    """Say whether the field `timestamp` is the step over fps, by which LeRobot finds a video's frames."""
    field = store.signature.get("timestamp")
    if field is None or field.shape or field.per_episode or field.dtype.kind != "f":
        return False
    for episode in store:
        regular = np.arange(len(episode)) / float(fps)
        if not np.allclose(episode["timestamp"], regular, rtol=_TIME_TOLERANCE, atol=_TIME_TOLERANCE):
            return False
    return True


def _stale_flags(store: Store) -> list[str]:
    """Return the flags that the store has as fields, but that do not say how its episodes end."""
    expected = ending_flags(store)
    stale = []
    for name in store.signature:
        flag = name.replace("/", ".")
        if flag in expected:
            last_values = store.take(name, store.episodes["id"], store.episodes["length"] - 1)
            is_set = last_values.reshape(len(store), -1).any(axis=1)
            if not np.array_equal(is_set, expected[flag]):
                stale.append(flag)
    return stale


def _check_distinct(store: Store, keys: dict[str, str]) -> None:
    lengths = [length_key(key) for name, key in keys.items() if store.signature[name].ragged]
    for key, count in Counter([*keys.values(), *lengths]).items():
        if count > 1:
            raise UsageError(f"two fields would both be {key!r} in LeRobot; rename one with rename_field")
