"""Export to robomimic's HDF5."""

import json
import re
from collections import defaultdict

import numpy as np

from episodestore.aliases import Attrs
from episodestore.formats.containers.hdf5 import open_file
from episodestore.formats.exporting.fields import ExportFields, check_distinct
from episodestore.formats.exporting.hdf5 import Group, write_attrs, write_steps
from episodestore.formats.exporting.target import Target
from episodestore.storage.table import ENDINGS
from episodestore.store.episode import Episode, record_of

#: robomimic needs `env_args` even when it runs no environment. Type 2 is Gym.
_NO_ENVIRONMENT = json.dumps({"env_name": "", "type": 2, "env_kwargs": {}})
_READ_BY_ROBOMIMIC = ("obs", "next_obs", "action_dict", "rewards", "dones", "states")


def export(target: Target) -> None:
    """Write a robomimic HDF5 file, with a demo for each episode. It needs the `hdf5` extra.

    | In the store | In robomimic |
    |---|---|
    | observations | `obs/<name>`, with `_` for a dot; a lone `obs` is `obs/flat` |
    | final observations | the last row of `next_obs`, which only the demos that have one get |
    | `action`, or the fields under it | `actions`, one vector |
    | pictures | pixels, with their channels last |
    | other fields | their own names |
    | where a field is missing | `present/<name>`, and `next_present/<name>` beside `next_obs` |
    | labels | their own names, with a text for each step |
    | endings | `dones`, and the demo's attribute `ending` |
    | tasks, attrs, per-episode fields, mixed rates | the demo's attributes |
    | the attrs `split` and `masks` | filter keys |

    A store that came from robomimic keeps its `env_args`. Otherwise `env_args` names no environment, so train with
    rollouts turned off.
    """
    fields = ExportFields(target)
    fields.need_action_and_observation()
    fields.join_actions()
    fields.widen_lone_action()
    fields.put_channels_last(flat_too=True)
    paths = _paths(fields)
    if "env_args" not in target.attrs:
        target.note("warning", "env_args names no environment, so train with rollouts turned off")
    demos_by_mask = defaultdict(list)
    with open_file(target.path, "w") as file:
        data = file.create_group("data", track_order=True)
        about = {"env_args": _NO_ENVIRONMENT} | fields.dataset_attrs(paths) | {"total": target.store.num_steps}
        write_attrs(target, data, about)
        for index, episode in enumerate(target.episodes()):
            name = f"demo_{index}"
            demo = data.create_group(name, track_order=True)
            _write_arrays(demo, fields, episode, paths)
            attrs = fields.episode_attrs(episode)
            for mask in _take_masks(attrs):
                demos_by_mask[mask].append(name)
            _write_demo_attrs(demo, target, episode, attrs)
        for mask, names in demos_by_mask.items():
            file[f"mask/{mask}"] = np.array(names, "S")
    if 0 < len(fields.with_final) < len(target.store):
        target.note("warning", "only the demos that have a final observation have next_obs")


def _paths(fields: ExportFields) -> dict[str, str]:
    """Return each field's place in a demo."""
    # robomimic makes a torch module of each observation's name, and those cannot hold a dot.
    paths = {name: "obs/" + (short or "flat").replace(".", "_") for name, short in fields.observations.items()}
    paths["action"] = "actions"
    paths |= {name: re.sub("^action/", "action_dict/", name) for name in fields.others}
    if fields.reward:
        paths[fields.reward] = "rewards"
    check_distinct(paths, taken=["next_obs", "next_present"] if fields.presence else ["next_obs"])
    fields.place_labels(paths, str, taken=_READ_BY_ROBOMIMIC)
    return paths


def _write_arrays(demo: Group, fields: ExportFields, episode: Episode, paths: dict[str, str]) -> None:
    steps = np.arange(len(episode))
    has_final = episode.id in fields.with_final
    with_next = [*fields.observations, *fields.presence_of(fields.observations)]
    for name, path in paths.items():
        write_steps(demo, path, fields, episode, name, steps)
        if has_final and name in with_next:
            write_steps(demo, f"next_{path}", fields, episode, name, steps + 1)
        elif has_final and fields.signature[name].observation:
            fields.target.note("skipped", f"the final value of {name!r}, which is not under obs")
    if "dones" not in demo:
        dones = np.zeros(len(episode), np.int64)
        dones[-1] = episode.terminated
        demo["dones"] = dones


def _take_masks(attrs: Attrs) -> set[str]:
    """Return an episode's filter keys: those that it was imported with, which leave `attrs`, and its split."""
    listed = attrs.pop("masks") if isinstance(attrs.get("masks"), list) else []
    return {name for name in (*listed, attrs.get("split")) if isinstance(name, str) and name.strip("./")}


def _write_demo_attrs(demo: Group, target: Target, episode: Episode, attrs: Attrs) -> None:
    if "ending" in attrs:
        target.note("skipped", "the attr 'ending', whose place the episode's own ending takes")
    write_attrs(target, demo, attrs | {"num_samples": len(episode), "ending": ENDINGS[record_of(episode).ending]})
