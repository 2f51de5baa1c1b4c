"""ManiSkill 2 and 3: a group `traj_<n>` for each episode, described by a JSON file of the same name."""

import functools
import json
from collections.abc import Iterable
from typing import Any

from episodestore.formats.containers.columns import ending, under
from episodestore.formats.containers.hdf5 import Hdf5, numbered
from episodestore.formats.importing.source import Episode, Unit


class ManiSkill(Hdf5):
    @staticmethod
    def fits(file: Any) -> bool:
        return bool(numbered(file, "traj"))

    @functools.cached_property
    def described(self) -> dict[str, Any]:
        """Each episode's entry in the JSON file."""
        beside = self.path.with_suffix(".json")
        info = json.loads(beside.read_bytes()) if beside.exists() else {}
        episodes = info.pop("episodes", [])
        self.attrs.update(info)
        return {f"traj_{entry['episode_id']}": entry for entry in episodes}

    def units(self) -> Iterable[Unit]:
        if not self.described:
            self.note("warning", "no JSON file lies beside the trajectories, so tasks and seeds are unknown")
        return self.groups(self.file, [*numbered(self.file, "traj"), *self.described])

    def read(self, unit: Unit) -> list[Episode]:
        columns, attrs = self.group(self.file, unit.name)
        attrs |= self.described.get(unit.name, {})
        attrs |= self.metadata({name: columns.pop(name) for name in [*columns] if under(name, "env_init_state")})
        # The flags stay as fields too: recording goes on after a success, so they are set on many rows.
        flags = [columns[name][-1:] if name in columns else False for name in ("terminated", "truncated")]
        episode = self.assemble(columns, attrs, ending(*flags))
        episode.task = episode.task or self.attrs.get("env_info", {}).get("env_id")
        return [episode]
