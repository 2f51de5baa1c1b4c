"""robomimic and its relatives (LIBERO, MimicGen, Isaac Lab): a group `data/demo_<n>` for each episode."""

import contextlib
import functools
import itertools
import re
from collections import defaultdict
from collections.abc import Iterable
from typing import Any, ClassVar

import numpy as np

from episodestore.formats.containers import padding
from episodestore.formats.containers.columns import plain, under
from episodestore.formats.containers.hdf5 import Hdf5, is_group, leaves, numbered, parsed, read_attrs
from episodestore.formats.importing.source import Ending, SourceEpisode, Unit

_SPLITS = ("train", "valid", "test")
_SCENE = ("states", "obs/object")  # Their length follows the number of objects, as in LIBERO's suites and RoboCasa.
_ENDINGS: dict[str, Ending] = {"terminated": "terminated", "truncated": "truncated", "none": None}


class Robomimic(Hdf5):
    settings: ClassVar = {**Hdf5.settings, **padding.SETTINGS}

    @staticmethod
    def fits(file: Any) -> bool:
        data = file.get("data")
        return is_group(data) and bool(numbered(data, "demo") or "env_args" in data.attrs)

    @functools.cached_property
    def masks(self) -> dict[str, list[str]]:
        """The filter keys that name each demo."""
        found = defaultdict(list)
        masks = leaves(self.file.get("mask", {}))
        self.check_written(masks)
        for mask, names in masks.items():
            for name in plain(names[()]):
                found[name].append(mask)
        return dict(found)

    @functools.cached_property
    def info(self) -> dict[str, Any]:
        info = read_attrs(self.file) | read_attrs(self.file["data"])
        self.attrs.update({name: value for name, value in info.items() if name not in ("total", "num_demos")})
        if rate := _rate(parsed(info.get("env_args"))):
            self.attrs.setdefault("fps", rate)
        else:
            self.report_rate(info)
        return info

    def units(self) -> Iterable[Unit]:
        data = self.file["data"]
        if absent := len(self.masks.keys() - set(data)):
            self.note("warning", f"the masks name {absent} demos that the file does not hold")
        if "problem_info" in self.info:
            self.note("warning", "LIBERO records each observation after its row's action; rows stay as they are")
        for name in set(self.file) - {"data", "mask"}:
            self.note("skipped", f"{name!r}: it lies outside the demos")
        for demo, name in itertools.product(data, _SCENE):
            with contextlib.suppress(Exception):  # It has no such vector, or reading it will name the damage.
                _, size = data[f"{demo}/{name}"].shape
                self.options.sizes.setdefault(name, set()).add(size)
        return self.groups(data, data)

    def read(self, unit: Unit) -> Iterable[SourceEpisode]:
        columns, attrs = self.group(self.file["data"], unit.name)
        if columns:
            columns = self.without_padding(columns, attrs)
        attrs.pop("num_samples", None)
        if masks := self.masks.get(unit.name):
            attrs["masks"] = masks
            if splits := [split for split in _SPLITS if split in masks]:
                attrs["split"] = splits[0]
        attrs |= self.metadata({name: columns.pop(name) for name in [*columns] if under(name, "initial_state")})
        # `dones` stays as a field: it is set on every row of success, so only its last row is an ending.
        ending: Ending = "terminated" if "dones" in columns and np.any(columns["dones"][-1:]) else None
        if str(attrs.get("ending")) in _ENDINGS:
            ending = _ENDINGS[attrs.pop("ending")]
        episodes = self.parts(columns, attrs, ending) if columns else [SourceEpisode({})]
        return [self._with_task(episode, columns, attrs) for episode in episodes]

    def _with_task(self, episode: SourceEpisode, columns: dict[str, Any], attrs: dict[str, Any]) -> SourceEpisode:
        said = parsed(attrs.get("ep_meta")).get("lang")
        said = said or "".join(parsed(self.info.get("problem_info")).get("language_instruction", "")).strip('"')
        episode.task = episode.task or said or parsed(self.info.get("env_args")).get("env_name") or None
        if not episode.task and "obs/agentview_rgb" in columns and self.path.stem.endswith("_demo"):
            self.note("guessed", "the task is the file's name, as in copies of LIBERO that were rendered again")
            episode.task = re.sub(r"^[A-Z_]+SCENE\d+_|_demo$", "", self.path.stem).replace("_", " ")
        return episode


def _rate(env: dict[str, Any]) -> Any:
    """Return the steps a second, which Isaac Lab gives as a physics step and the number of those in a step."""
    with contextlib.suppress(LookupError, TypeError, ZeroDivisionError):
        return round(1 / (env["sim_args"]["dt"] * env["sim_args"]["decimation"]), 6)
    return (env.get("env_kwargs") or {}).get("control_freq")
