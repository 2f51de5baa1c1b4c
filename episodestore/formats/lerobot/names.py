"""Where a store's fields, endings and attrs go in a LeRobot export."""

import itertools
import json
from collections.abc import Collection
from fractions import Fraction
from typing import Any

import numpy as np

from episodestore.aliases import Array
from episodestore.errors import UsageError
from episodestore.fields.roles import named_like_observation
from episodestore.formats.exporting.target import Target
from episodestore.formats.lerobot.meta import ATTRS, is_layout
from episodestore.formats.lerobot.tasks import holds_tasks
from episodestore.formats.lerobot.vectors import ACTION
from episodestore.store.store import Store

COUNTERS = ("frame_index", "episode_index", "index", "task_index")


def _key(name: str, is_camera: bool) -> str:
    """Return the name that LeRobot's policies look for. It allows no slash."""
    if name == "reward":
        return "next.reward"
    parts = name.replace("/", ".").split(".")
    if name.startswith("observation."):
        return ".".join(parts)
    if named_like_observation(name):
        parts = parts[1:]
    elif not is_camera or name.startswith(("next", "info", "action")):
        return ".".join(parts)
    if is_camera:
        parts = ["image"] if not parts else parts if parts[0] == "images" else ["images", *parts]
    return ".".join(["observation", *(parts or ["state"])])


def feature_keys(
    target: Target, fps: Fraction, cameras: Collection[str], vectors: dict[str, list[str]]
) -> dict[str, str]:
    """Return the LeRobot name of each field that gets a feature of its own."""
    store = target.store
    keys = {}
    imported = {"episode_index", "index", "task_index"} <= store.signature.keys()
    taken = {*COUNTERS, "timestamp", "task", *vectors, *_stale_flags(store)}
    for name, field in store.signature.items():
        if field.dtype.kind == "c" or 0 in field.shape or len(field.shape) > 5:
            target.note("skipped", f"{name}: LeRobot has no feature of its type or shape")
        elif name in COUNTERS and imported:
            target.note("converted", f"{name}: numbered anew")
        elif name in vectors.get(ACTION, ()):
            continue  # LeRobot would take each part for a further action.
        elif name == "task" and holds_tasks(store):
            continue  # It becomes task_index.
        elif name != "timestamp" or not _on_grid(store, fps):
            key = _key(name, name in cameras)
            keys[name] = f"source.{key}" if key in taken else key
            if keys[name] != name:
                target.note("converted", f"{name}: named {keys[name]}")
    names = [*keys.values(), *(f"{key}_length" for name, key in keys.items() if store.signature[name].ragged)]
    if twice := next((key for key in names if names.count(key) > 1), None):
        raise UsageError(f"two fields would both be {twice!r} in LeRobot; rename one with rename_field")
    return keys


def endings(store: Store) -> dict[str, Array]:
    """Return what each of LeRobot's flags must be on each episode's last row."""
    terminated = store.episodes["terminated"]
    truncated = store.episodes["truncated"]
    return {"next.done": terminated | truncated, "next.truncated": truncated, "next.terminated": terminated}


def _stale_flags(store: Store) -> list[str]:
    """Return the flags that the store has as fields, but that do not say how its episodes end."""
    ended = endings(store)
    stale = []
    for name in store.signature:
        flag = name.replace("/", ".")
        if flag in ended:
            last = store.take(name, store.episodes["id"], store.episodes["length"] - 1)
            if not np.array_equal(last.reshape(len(store), -1).any(axis=1), ended[flag]):
                stale.append(flag)
    return stale


def _on_grid(store: Any, fps: Fraction) -> bool:
    """Say whether the store's timestamps are the step over fps, by which LeRobot finds a video's frames."""
    field = store.signature["timestamp"]
    if field.shape or field.per_episode or field.dtype.kind != "f":
        return False
    return all(np.allclose(e["timestamp"], np.arange(len(e)) / float(fps), 1e-6, 1e-6) for e in store)


def attr_columns(attrs: list[dict[str, Any]]) -> dict[str, list[Any]]:
    """Give each attr of one scalar type a column, which LeRobot can filter on. The rest share one."""
    columns = {}
    for key in dict.fromkeys(itertools.chain.from_iterable(attrs)):
        values = [one[key] for one in attrs if key in one]
        kinds = set(map(type, values))
        fits = kinds in ({bool}, {float}, {str}) or (kinds == {int} and max(map(abs, values)) < 1 << 63)
        if fits and key != ATTRS and not is_layout(key):
            columns[key] = [one.get(key) for one in attrs]
    rest = [{key: value for key, value in one.items() if key not in columns} for one in attrs]
    return columns | ({ATTRS: [json.dumps(one) if one else None for one in rest]} if any(rest) else {})


def splits(attrs: list[dict[str, Any]]) -> dict[str, str]:
    """Return the splits as ranges, if each is one. The episode table has them in any case."""
    splits, start = {}, 0
    for split, group in itertools.groupby(one.get("split") for one in attrs):
        if not isinstance(split, str) or split in splits:
            return {"train": f"0:{len(attrs)}"}
        splits[split] = f"{start}:{(start := start + len(list(group)))}"
    return splits
