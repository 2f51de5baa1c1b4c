"""Export to robomimic's HDF5."""

import json
import re
from collections import defaultdict
from typing import Any

import numpy as np

from episodestore.formats.containers.hdf5 import open_file
from episodestore.formats.exporting.hdf5 import create, write_attrs
from episodestore.formats.exporting.outline import Outline, distinct
from episodestore.formats.exporting.target import Target


def export(target: Target) -> None:
    """Write a demo for each episode, with `next_obs` where it has a final observation."""
    outline = Outline(target)
    outline.need_observations()
    outline.join_actions()
    outline.widen_lone_action()
    outline.put_channels_last(flat_too=True)
    # robomimic makes a torch module of each observation's name, and those cannot hold a dot.
    paths = {name: "obs/" + (short or "flat").replace(".", "_") for name, short in outline.observations.items()}
    paths |= {"action": "actions"} | {name: re.sub("^action/", "action_dict/", name) for name in outline.others}
    distinct(paths := paths | ({outline.reward: "rewards"} if outline.reward else {}), ["next_obs"])
    masks = defaultdict(list)
    with open_file(target.path, "w") as file:
        data = file.create_group("data", track_order=True)
        if "env_args" not in target.attrs:
            target.note("warning", "env_args names no environment, so train with rollouts turned off")
        unknown = json.dumps({"env_name": "", "type": 2, "env_kwargs": {}})
        write_attrs(target, data, {"env_args": unknown} | outline.attrs(paths) | {"total": target.store.num_steps})
        for index, episode in enumerate(target.episodes()):
            demo, steps = data.create_group(f"demo_{index}", track_order=True), np.arange(len(episode))
            has_final = episode.id in outline.with_final
            for name, path in paths.items():
                outline.copy(episode, name, steps, create(demo, path, outline.fields[name], len(steps)))
                if has_final and name in outline.observations:
                    outline.copy(
                        episode, name, steps + 1, create(demo, f"next_{path}", outline.fields[name], len(steps))
                    )
                elif has_final and outline.fields[name].observation:
                    target.note("skipped", f"the final value of {name!r}, which is not under obs")
            if "dones" not in demo:
                demo["dones"] = ((steps == steps[-1]) & episode.terminated).astype(np.int64)
            attrs = outline.metadata(episode)
            for mask in _masks(attrs):
                masks[mask].append(f"demo_{index}")
            ending = "terminated" if episode.terminated else "truncated" if episode.truncated else "none"
            if "ending" in attrs:
                target.note("skipped", "the attr 'ending', whose place the episode's own ending takes")
            write_attrs(target, demo, attrs | {"num_samples": len(steps), "ending": ending})
        for mask, names in masks.items():
            file[f"mask/{mask}"] = np.array(names, "S")
    if 0 < len(outline.with_final) < len(target.store):
        target.note("warning", "only the demos that have a final observation have next_obs")


def _masks(attrs: dict[str, Any]) -> set[str]:
    """Return the filter keys of an episode: those it was imported with, and its split."""
    listed = attrs.pop("masks") if isinstance(attrs.get("masks"), list) else []
    return {name for name in (*listed, attrs.get("split")) if isinstance(name, str) and name.strip("./")}
