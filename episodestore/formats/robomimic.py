"""robomimic and its relatives (LIBERO, MimicGen, Isaac Lab): a group `data/demo_<n>` for each episode."""

import contextlib
import functools
import itertools
import re
from collections import defaultdict
from collections.abc import Iterable
from typing import ClassVar

import numpy as np

from episodestore.aliases import Attrs, Json
from episodestore.formats.containers.borders import padding
from episodestore.formats.containers.columns import Columns, plain
from episodestore.formats.containers.hdf5 import Hdf5, Node, datasets, is_group, numbered, parsed, read_attrs
from episodestore.formats.source import Ending, SourceEpisode, Unit

_SPLITS = ("train", "valid", "test")
_SCENE = ("states", "obs/object")  # Their length follows the number of objects, as in LIBERO's suites and RoboCasa.
_ENDINGS: dict[str, Ending] = {"terminated": "terminated", "truncated": "truncated", "none": None}


class Robomimic(Hdf5):
    """robomimic, LIBERO, MimicGen and Isaac Lab: an HDF5 file with a group `data/demo_<n>` for each episode.

    **Steps.** Each row is a step. `actions` becomes `action` and `rewards` `reward`; other arrays keep their names.
    The last row of `next_obs` is the final observation. A demo is terminated if `dones` is set on its last row, and
    else neither; `dones` stays a field, since it is set on every row of success. Isaac Lab has the attr `success`
    instead, and its `states` are those after the action. LIBERO records each observation after its row's action, and
    the rows stay as LIBERO trains on them.

    **Attrs and tasks.** The filter keys that name a demo become its attr `masks`, and `train`, `valid` or `test` its
    `split`. The task is the language instruction, or else the environment's name. A LIBERO file without its metadata
    gets its task from its name.

    `states` and `obs/object` are longer in a scene with more objects. Import all of LIBERO's or MimicGen's tasks in
    one command, so that they become ragged.
    """

    settings: ClassVar = {**Hdf5.settings, **padding.SETTINGS}

    @staticmethod
    def fits(file: Node) -> bool:
        data = file.get("data")
        return is_group(data) and bool(numbered(data, "demo") or "env_args" in data.attrs)

    def units(self) -> Iterable[Unit]:
        data = self.file["data"]
        absent = self._masks.keys() - set(data)
        if absent:
            self.note("warning", f"the masks name {len(absent)} demos that the file does not hold")
        if "problem_info" in self._info:
            self.note("warning", "LIBERO records each observation after its row's action; rows stay as they are")
        for name in set(self.file) - {"data", "mask"}:
            self.note("skipped", f"{name!r}: it lies outside the demos")
        for demo, name in itertools.product(data, _SCENE):
            with contextlib.suppress(Exception):  # It has no such vector, or reading it will name the damage.
                _, size = data[f"{demo}/{name}"].shape
                self.options.sizes.setdefault(name, set()).add(size)
        return self.group_units(data, data)

    def read(self, unit: Unit) -> Iterable[SourceEpisode]:
        columns, attrs = self.open_group(self.file["data"], unit.name)
        if columns:
            columns = self.without_padding(columns, attrs)
        attrs.pop("num_samples", None)
        attrs |= self._mask_attrs(unit.name)
        attrs |= self.pop_metadata(columns, "initial_state")
        ending: Ending = "terminated" if "dones" in columns and np.any(columns["dones"][-1:]) else None
        if str(attrs.get("ending")) in _ENDINGS:  # Our own export says it.
            ending = _ENDINGS[attrs.pop("ending")]
        episodes = list(self.parts(columns, attrs, ending)) if columns else [SourceEpisode({})]
        stated = self._stated_task(attrs)
        for episode in episodes:
            episode.task = episode.task or stated or self._task_from_name(columns)
        return episodes

    @functools.cached_property
    def _masks(self) -> dict[str, list[str]]:
        """The filter keys that name each demo."""
        masks = datasets(self.file.get("mask", {}))
        self.check_written(masks)
        found = defaultdict(list)
        for mask, demos in masks.items():
            for demo in plain(demos[()]):
                found[demo].append(mask)
        return dict(found)

    @functools.cached_property
    def _info(self) -> Attrs:
        """The file's attributes, which also go to `attrs`."""
        info = read_attrs(self.file) | read_attrs(self.file["data"])
        self.attrs.update({name: value for name, value in info.items() if name not in ("total", "num_demos")})
        rate = _rate(parsed(info.get("env_args")))
        if rate:
            self.attrs.setdefault("fps", rate)
        else:
            self.report_rate(info)
        return info

    def _mask_attrs(self, demo: str) -> Attrs:
        masks = self._masks.get(demo)
        if not masks:
            return {}
        splits = [split for split in _SPLITS if split in masks]
        return {"masks": masks, "split": splits[0]} if splits else {"masks": masks}

    def _stated_task(self, attrs: Attrs) -> str | None:
        of_demo = parsed(attrs.get("ep_meta")).get("lang")
        instruction = parsed(self._info.get("problem_info")).get("language_instruction", "")
        environment = parsed(self._info.get("env_args")).get("env_name")
        return of_demo or "".join(instruction).strip('"') or environment or None

    def _task_from_name(self, columns: Columns) -> str | None:
        if "obs/agentview_rgb" not in columns or not self.path.stem.endswith("_demo"):
            return None
        self.note("guessed", "the task is the file's name, as in copies of LIBERO that were rendered again")
        return re.sub(r"^[A-Z_]+SCENE\d+_|_demo$", "", self.path.stem).replace("_", " ")


def _rate(env: Attrs) -> Json:
    """Return the steps a second, which Isaac Lab gives as a physics step and the number of those in a step."""
    with contextlib.suppress(LookupError, TypeError, ZeroDivisionError):
        return round(1 / (env["sim_args"]["dt"] * env["sim_args"]["decimation"]), 6)
    return (env.get("env_kwargs") or {}).get("control_freq")
