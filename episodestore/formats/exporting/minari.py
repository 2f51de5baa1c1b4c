"""Export to Minari's HDF5 form."""

import json
import os
import re
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from episodestore.aliases import Array
from episodestore.errors import UsageError
from episodestore.fields.field import Field, is_text
from episodestore.formats.containers.hdf5 import open_file, parsed
from episodestore.formats.exporting.hdf5 import create, write_attrs
from episodestore.formats.exporting.outline import Outline, distinct
from episodestore.formats.exporting.target import Target
from episodestore.formats.minari import MAIN, REPEATED
from episodestore.store.episode import Episode


class _Closed(NamedTuple):
    """An episode in which every step has a next observation: `length` steps, then row `last`."""

    length: int
    last: int
    terminated: bool

    @property
    def observed(self) -> Array:
        return np.append(np.arange(self.length), self.last)


def export(target: Target) -> None:
    """Write `data/main_data.hdf5` and its metadata. Pictures are written as pixels, without loss."""
    outline = Outline(target)
    outline.need_observations()
    paths = {name: f"observations/{short}".rstrip("/") for name, short in outline.observations.items()}
    paths |= {name: f"actions/{name[len('action/') :]}".rstrip("/") for name in outline.actions}
    paths |= {name: name if name.startswith("infos/") else f"infos/{name}" for name in outline.others}
    distinct(paths)
    outline.need_reward()
    (target.path / "data").mkdir(parents=True)
    episodes = steps = 0
    with open_file(target.path / "data" / MAIN, "w") as file:
        for episode in target.episodes():
            closed = _close(outline, episode)
            length = closed.length
            if not length:
                continue
            group = file.create_group(f"episode_{episodes}", track_order=True)
            for name, path in (paths | ({outline.reward: "rewards"} if outline.reward else {})).items():
                rows = closed.observed if outline.fields[name].observation else np.arange(length)
                outline.copy(episode, name, rows, create(group, path, outline.fields[name], len(rows)))
            if outline.reward is None:
                group["rewards"] = np.zeros(length)
            group.require_group("infos")  # Minari cannot print an episode that has none.
            last = np.arange(length) == length - 1
            group["terminations"], group["truncations"] = (last & closed.terminated, last & (not closed.terminated))
            attrs = outline.metadata(episode) | ({REPEATED: True} if closed.last < length else {})
            if length < len(episode):
                attrs |= _last_step(outline, episode)
            if np.asarray(attrs.get("id", episodes)).tolist() != episodes:
                target.note("skipped", "the attr 'id', since Minari numbers its episodes anew")
            write_attrs(target, group, attrs | {"id": episodes, "total_steps": length})
            episodes, steps = episodes + 1, steps + length
    target.written = episodes, steps
    info = outline.attrs(paths) | {
        "dataset_id": _dataset_id(target),
        "minari_version": "0.5.0",
        "data_format": "hdf5",
        "jpeg_encoding": False,
        "total_episodes": episodes,
        "total_steps": steps,
        "dataset_size": round((target.path / "data" / MAIN).stat().st_size / 1e6, 1),
    }
    for kind in ("observation", "action"):
        space = _space(outline, {p: name for name, p in paths.items()}, f"{kind}s", parsed(info.get(f"{kind}_space")))
        info[f"{kind}_space"] = json.dumps(space)
    if not isinstance(info.get("author", []), list):
        info["author"] = [info["author"]]
    (target.path / "data" / "metadata.json").write_text(json.dumps(info))


def _close(outline: Outline, episode: Episode) -> _Closed:
    """Return the episode ended by a termination or a timeout, with no next observation made up.

    After a termination the next observation is never used, so there alone the last one is repeated.
    """
    length = len(episode)
    terminated = outline.ended(episode)
    if episode.id in outline.with_final:
        return _Closed(length, last=length, terminated=terminated)
    if terminated:
        outline.target.note("converted", "a terminated episode has no final observation, so its last one is repeated")
        return _Closed(length, last=length - 1, terminated=True)
    if outline.reward:
        rewards = outline.take(episode, outline.reward, np.arange(length))
        if rewards[-1] and not rewards[:-1].any():
            raise UsageError(
                f"episode {episode.id} has its only reward on its last step, which Minari cannot hold without an "
                "observation after it; if such episodes end there, mark them with `episodestore relabel STORE "
                f"--ids {episode.id} --set-ending terminated`, or export as d4rl or robomimic, which keep every step"
            )
    outline.target.note(
        "skipped", "the last action and reward of an episode with no observation after them: see `last_step`"
    )
    return _Closed(length - 1, last=length - 1, terminated=False)


def _last_step(outline: Outline, episode: Episode) -> dict[str, Any]:
    """Return, as attrs, the action and reward that have no observation after them."""
    names = [*outline.actions, outline.reward] if outline.reward else outline.actions
    return {f"last_step/{name}": outline.value(episode, name, len(episode) - 1) for name in names}


def _dataset_id(target: Target) -> str:
    """Return the id under which Minari finds the dataset: its place in Minari's folder, else its name."""
    root = Path(os.environ.get("MINARI_DATASETS_PATH") or "~/.minari/datasets").expanduser().resolve()
    dest = target.dest.resolve()
    name = dest.relative_to(root).as_posix() if root in dest.parents else dest.name
    valid = re.sub(r"[^\w/-]", "_", name) + ("" if re.search(r"-v\d+$", name) else "-v0")
    if valid != name:
        target.note("warning", f"its id is {valid!r}; minari.load_dataset needs the folder to have that name")
    return valid


def _space(outline: Outline, names: dict[str, str], path: str, known: dict[str, Any]) -> dict[str, Any]:
    """Return the space of what lies at `path`: as it was imported if that still fits, else the widest."""
    if path not in names:
        keys = dict.fromkeys(p[len(path) + 1 :].split("/")[0] for p in names if p.startswith(f"{path}/"))
        inner = known.get("subspaces", {})
        if not isinstance(inner, dict):
            outline.target.note("converted", "a Tuple space to a Dict whose keys are its positions")
            inner = {str(i): space for i, space in enumerate(inner)}
        return {"type": "Dict", "subspaces": {k: _space(outline, names, f"{path}/{k}", inner.get(k, {})) for k in keys}}
    field = outline.fields[names[path]]
    if _fits(known, field):
        return known
    if is_text(field):
        return {"type": "Text", "min_length": 0, "max_length": 1 << 20, "charset": bytes(range(32, 127)).decode()}
    if path.startswith("actions") and not field.shape and field.dtype.kind in "iu":
        taken = {int(end(episode[names[path]])) for episode in outline.target.store for end in (np.min, np.max)}
        start = min(0, *taken)
        outline.target.note("guessed", f"{names[path]!r} is a Discrete space, up to its largest value")
        return {"type": "Discrete", "dtype": "int64", "start": start, "n": max(taken) + 1 - start}
    limits: Any = np.iinfo(field.dtype) if field.dtype.kind in "iu" else None
    bounds = (limits.min, limits.max) if limits else (0, 1) if field.dtype.kind == "b" else (-np.inf, np.inf)
    low, high = (np.full(field.shape, bound).tolist() for bound in bounds)
    return {"type": "Box", "dtype": field.dtype.name, "shape": list(field.shape), "low": low, "high": high}


def _fits(space: dict[str, Any], field: Field) -> bool:
    if space.get("type") == "Box":
        return (space["dtype"], tuple(space["shape"])) == (field.dtype.name, field.shape)
    if space.get("type") == "Discrete":
        return not field.shape and field.dtype.kind in "iu"
    if space.get("type") == "MultiBinary":
        return tuple(np.atleast_1d(space["n"])) == field.shape
    return np.shape(space["nvec"]) == field.shape if "nvec" in space else "charset" in space and is_text(field)
