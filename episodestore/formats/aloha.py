"""ALOHA and ACT: one HDF5 file for each episode, with raw or JPEG cameras."""

from collections.abc import Iterable
from typing import Any, ClassVar

import numpy as np

from episodestore.errors import FormatError
from episodestore.fields.field import Field
from episodestore.formats.containers import image_files, padding, time_axis
from episodestore.formats.containers.borders import Borders
from episodestore.formats.containers.columns import breaks, digest, next_pairs
from episodestore.formats.containers.hdf5 import Hdf5, contents, is_group
from episodestore.formats.containers.questions import choice, question, setting
from episodestore.formats.containers.unwritten import MAX_FILLED_ROWS
from episodestore.formats.importing.source import Lazy, Options, SourceEpisode, Unit

_COLORS = {
    "opencv": "ALOHA's recorder gave RGB frames to OpenCV, so red and blue are swapped back, as ACT does",
    "rgb": "a JPEG viewer shows the true colours, so the files are stored as they are",
}


class Aloha(Hdf5):
    settings: ClassVar = {
        **Hdf5.settings,
        "colors": "how JPEG cameras were encoded: 'opencv' or 'rgb'",
        **padding.SETTINGS,
    }

    @staticmethod
    def fits(file: Any) -> bool:
        flat = any(name in file for name in ("terminals", "timeouts", "dones", "episode_starts"))
        if flat or "action" not in file or not is_group(file.get("observations")):
            return False
        return _is_one_episode(*contents(file))

    def units(self) -> Iterable[Unit]:
        choice(self.options, "colors", tuple(_COLORS))
        return [Unit(self.path.name, digest(contents(self.file)[0]))]

    def read(self, unit: Unit) -> list[SourceEpisode]:
        columns, attrs = self.group(self.file, "/")
        # These say where each JPEG's padding starts, and that ALOHA's recorder or a copy of it wrote the file.
        lengths = columns.pop("compress_len", None)
        used_opencv = lengths is not None or bool(attrs.get("compress"))
        columns = self.without_padding(columns, attrs)
        episode = self.assemble(columns, attrs, None)
        self.report_rate(episode.attrs)
        colors = choice(self.options, "colors", tuple(_COLORS))
        for name in episode.steps:
            if self.fields[name].codec != "jpeg" or self.fields[name].shape[2:] != (3,):
                continue
            if colors == "opencv":
                self._swap(episode, name)
            elif colors is None and used_opencv:
                readings = [setting(meaning, "colors", value) for value, meaning in _COLORS.items()]
                raise question(self.options, f"the JPEG files of {name!r} may have red and blue swapped", readings)
        return [episode]

    def _swap(self, episode: SourceEpisode, name: str) -> None:
        rows, field = episode.steps[name], self.fields[name]
        episode.steps[name] = Lazy(len(rows), lambda: (image_files.decode(row, 3)[..., ::-1] for row in rows))
        if isinstance(episode.final, dict) and name in episode.final:
            episode.final[name] = image_files.decode(episode.final[name], 3)[..., ::-1]
        self.fields[name] = Field(field.shape, field.dtype, codec="zstd", observation=field.observation)
        self.note("converted", f"{name!r} from JPEG to pixels in OpenCV's channel order")


def _is_one_episode(columns: dict[str, Any], attrs: dict[str, Any]) -> bool:
    """Say whether nothing suggests several episodes. With ALOHA's `qpos`, only an array named as a mark does."""
    rows = Hdf5.length(columns)
    if rows > MAX_FILLED_ROWS or time_axis.may_be_stacked(columns):
        return False
    borders = Borders(Options(), {name: column for name, column in columns.items() if column.shape}, rows)
    try:
        used = borders.named()
        cutting = [mark for mark in used if len(mark.bounds) > 2]
        # A flag that stays set to the end tells of success.
        if any(mark.kind != "last_flags" or mark.bounds[1] + len(mark.bounds) - 2 < rows for mark in cutting):
            return False
        if "obs/qpos" not in columns and not cutting:
            borders.check_nothing_else_marks(used, np.array([0, rows]), attrs)
    except FormatError:
        return False
    return not any(any(True for _ in breaks(*pair)) for pair in next_pairs(columns))
