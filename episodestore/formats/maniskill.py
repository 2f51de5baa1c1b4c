"""ManiSkill 2 and 3: a group `traj_<n>` for each episode, described by a JSON file of the same name."""

import functools
import json
from collections.abc import Iterable
from typing import Any, ClassVar

from episodestore.fields.field import Kind
from episodestore.formats.containers import padding
from episodestore.formats.containers.columns import ending, under
from episodestore.formats.containers.hdf5 import Hdf5, numbered
from episodestore.formats.importing.source import SourceEpisode, Unit

_TEXTURES: dict[str, Kind] = {"rgb": "image", "depth": "depth", "segmentation": "labels"}


class ManiSkill(Hdf5):
    settings: ClassVar = {**Hdf5.settings, **padding.SETTINGS}

    @staticmethod
    def fits(file: Any) -> bool:
        return bool(numbered(file, "traj"))

    def kind(self, name: str) -> Kind | None:
        is_of_camera = name.startswith(("obs/sensor_data/", "obs/image/"))
        return _TEXTURES.get(name.rpartition("/")[2].lower()) if is_of_camera else None

    @functools.cached_property
    def described(self) -> dict[str, Any]:
        """Each episode's entry in the JSON file."""
        beside = self.path.with_suffix(".json")
        info = json.loads(beside.read_bytes()) if beside.exists() else {}
        episodes = info.pop("episodes", [])
        self.attrs.update(info)
        arguments = info.get("env_info", {}).get("env_kwargs") or {}
        self.report_rate(arguments.get("sim_config") or arguments.get("sim_cfg") or arguments)
        return {f"traj_{entry['episode_id']}": entry for entry in episodes}

    def units(self) -> Iterable[Unit]:
        if not self.described:
            self.note("warning", "no JSON file lies beside the trajectories, so tasks and seeds are unknown")
        return self.groups(self.file, [*numbered(self.file, "traj"), *self.described])

    def read(self, unit: Unit) -> list[SourceEpisode]:
        columns, attrs = self.group(self.file, unit.name)
        columns = self.without_padding(columns, attrs)
        attrs |= self.described.get(unit.name, {})
        attrs |= self.metadata({name: columns.pop(name) for name in [*columns] if under(name, "env_init_state")})
        # The flags stay as fields too: recording goes on after a success, so they are set on many rows.
        flags = [columns[name][-1:] if name in columns else False for name in ("terminated", "truncated")]
        episode = self.assemble(columns, attrs, ending(*flags))
        episode.task = episode.task or self.attrs.get("env_info", {}).get("env_id")
        return [episode]
