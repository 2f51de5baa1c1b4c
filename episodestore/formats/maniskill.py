"""ManiSkill 2 and 3: a group `traj_<n>` for each episode, described by a JSON file of the same name."""

import functools
import json
from collections.abc import Iterable
from typing import ClassVar

from episodestore.aliases import Attrs
from episodestore.fields.field import Kind
from episodestore.formats.containers.borders import padding
from episodestore.formats.containers.columns import ending
from episodestore.formats.containers.hdf5 import Hdf5, Node, numbered
from episodestore.formats.source import SourceEpisode, Unit

_TEXTURES: dict[str, Kind] = {"rgb": "image", "depth": "depth", "segmentation": "labels"}


class ManiSkill(Hdf5):
    """ManiSkill 2 and 3: an HDF5 file with a group `traj_<n>` for each episode, and the JSON file of the same name.

    **Steps.** `actions` becomes `action` and `rewards` `reward`; other arrays keep their names. The last rows of `obs`
    and `env_states` are the final observation. The last `terminated` and `truncated` give the ending. Both stay
    fields, since recording goes on after a success. A camera's `rgb`, `depth` and `segmentation` get their kinds.

    **Attrs and tasks.** The JSON file gives the store's attrs, its rate, each episode's attrs, and the task, which is
    the environment's id. Without it the trajectories are imported with a warning.
    """

    settings: ClassVar = {**Hdf5.settings, **padding.SETTINGS}

    @staticmethod
    def fits(file: Node) -> bool:
        return bool(numbered(file, "traj"))

    def kind(self, name: str) -> Kind | None:
        is_of_camera = name.startswith(("obs/sensor_data/", "obs/image/"))
        return _TEXTURES.get(name.rpartition("/")[2].lower()) if is_of_camera else None

    def units(self) -> Iterable[Unit]:
        if not self._described:
            self.note("warning", "no JSON file lies beside the trajectories, so tasks and seeds are unknown")
        return self.group_units(self.file, [*numbered(self.file, "traj"), *self._described])

    def read(self, unit: Unit) -> list[SourceEpisode]:
        columns, attrs = self.open_group(self.file, unit.name)
        columns = self.without_padding(columns, attrs)
        attrs |= self._described.get(unit.name, {})
        attrs |= self.pop_metadata(columns, "env_init_state")
        last = {name: columns[name][-1:] for name in ("terminated", "truncated") if name in columns}
        episode = self.assemble(columns, attrs, ending(last.get("terminated", False), last.get("truncated", False)))
        episode.task = episode.task or self.attrs.get("env_info", {}).get("env_id")
        return [episode]

    @functools.cached_property
    def _described(self) -> dict[str, Attrs]:
        """Each episode's entry in the JSON file. The rest of that file goes to `attrs`."""
        beside = self.path.with_suffix(".json")
        info = json.loads(beside.read_bytes()) if beside.exists() else {}
        episodes = info.pop("episodes", [])
        self.attrs.update(info)
        arguments = info.get("env_info", {}).get("env_kwargs") or {}
        self.report_rate(arguments.get("sim_config") or arguments.get("sim_cfg") or arguments)
        return {f"traj_{entry['episode_id']}": entry for entry in episodes}
