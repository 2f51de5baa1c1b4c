"""ALOHA and ACT: one HDF5 file for each episode, with raw or JPEG cameras."""

from collections.abc import Iterable
from typing import ClassVar

import numpy as np

from episodestore.aliases import Array, Attrs
from episodestore.errors import FormatError
from episodestore.fields.field import Field
from episodestore.formats.containers import image_files
from episodestore.formats.containers.ambiguity import choice, each_value, question
from episodestore.formats.containers.borders import padding, time_axis
from episodestore.formats.containers.borders.by_row import Mark
from episodestore.formats.containers.borders.choosing import Borders
from episodestore.formats.containers.columns import Columns, breaks, count_steps, digest, with_rows
from episodestore.formats.containers.hdf5 import Hdf5, Node, contents, is_group
from episodestore.formats.containers.missing_rows import MAX_FILLED_ROWS
from episodestore.formats.source import Lazy, Options, SourceEpisode, Unit

_COLORS = {
    "opencv": "ALOHA's recorder gave RGB frames to OpenCV, so red and blue are swapped back, as ACT does",
    "rgb": "a JPEG viewer shows the true colours, so the files are stored as they are",
}


class Aloha(Hdf5):
    """ALOHA and ACT: one HDF5 file for each episode, with `action` and a group `observations`.

    **Steps.** Each row is a step, and `observations/<name>` becomes `obs/<name>`. There is no final observation, and
    the ending is neither. The file's attributes become the episode's attrs. A file that shows signs of several
    episodes is read as a flat table, by `d4rl`.

    **Cameras** may be pixels or JPEG. ALOHA's recorder hands RGB frames to OpenCV's encoder, so its JPEG files show
    red and blue swapped; some copies of it do not. A file with its `compress` attr or `compress_len` therefore needs
    `--set colors=opencv`, which stores the pixels that ACT sees (as zstd unless you add `--codec`), or
    `--set colors=rgb`, which stores the files as they are.
    """

    settings: ClassVar = {
        **Hdf5.settings,
        "colors": "how JPEG cameras were encoded: 'opencv' or 'rgb'",
        **padding.SETTINGS,
    }

    @staticmethod
    def fits(file: Node) -> bool:
        is_table = any(name in file for name in ("terminals", "timeouts", "dones", "episode_starts"))
        if is_table or "action" not in file or not is_group(file.get("observations")):
            return False
        return _is_one_episode(*contents(file))

    def units(self) -> Iterable[Unit]:
        choice(self.options, "colors", tuple(_COLORS))  # A wrong value stops the import before any episode.
        columns, _ = contents(self.file)
        return [Unit(self.path.name, digest(columns))]

    def read(self, unit: Unit) -> list[SourceEpisode]:
        columns, attrs = self.open_group(self.file, "/")
        # These say where each JPEG's padding starts, and that ALOHA's recorder or a copy of it wrote the file.
        jpeg_lengths = columns.pop("compress_len", None)
        may_be_swapped = jpeg_lengths is not None or bool(attrs.get("compress"))
        episode = self.assemble(self.without_padding(columns, attrs), attrs, None)
        self.report_rate(episode.attrs)
        colors = choice(self.options, "colors", tuple(_COLORS))
        for name in episode.steps:
            if self.fields[name].codec != "jpeg" or self.fields[name].shape[2:] != (3,):
                continue
            if colors == "opencv":
                self._swap_red_and_blue(episode, name)
            elif colors is None and may_be_swapped:
                problem = f"the JPEG files of {name!r} may have red and blue swapped"
                raise question(self.options, problem, each_value("colors", _COLORS))
        return [episode]

    def _swap_red_and_blue(self, episode: SourceEpisode, name: str) -> None:
        files = episode.steps[name]
        episode.steps[name] = Lazy(len(files), lambda: map(_swapped, files))
        if isinstance(episode.final, dict) and name in episode.final:
            episode.final[name] = _swapped(episode.final[name])
        field = self.fields[name]
        self.fields[name] = Field(field.shape, field.dtype, codec="zstd", observation=field.observation)
        self.note("converted", f"{name!r} from JPEG to pixels in OpenCV's channel order")


def _swapped(jpeg: bytes) -> Array:
    return image_files.decode(jpeg, 3)[..., ::-1]


def _is_one_episode(columns: Columns, attrs: Attrs) -> bool:
    """Say whether nothing suggests several episodes. With ALOHA's `qpos`, only an array named as a mark does."""
    rows = count_steps(columns)
    if rows > MAX_FILLED_ROWS or time_axis.may_be_stacked(columns):
        return False
    borders = Borders(Options(), with_rows(columns), rows)
    try:
        marks = borders.named()
        cutting = [mark for mark in marks if mark.episodes > 1]
        if not all(_tells_of_success(mark, rows) for mark in cutting):
            return False
        if "obs/qpos" not in columns and not cutting:
            borders.check_nothing_else_marks(marks, np.array([0, rows]), attrs)
    except FormatError:
        return False
    return next(breaks(columns), None) is None


def _tells_of_success(mark: Mark, rows: int) -> bool:
    """Say whether it is an end flag that, once set, stays set to the last row."""
    rows_after_first_flag = rows - int(mark.bounds[1])
    return mark.kind == "last_flags" and mark.episodes - 1 >= rows_after_first_flag
