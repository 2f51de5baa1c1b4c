"""ALOHA and ACT: one HDF5 file for each episode, with raw or JPEG cameras."""

from collections.abc import Iterable
from typing import Any, ClassVar

from episodestore.errors import UsageError
from episodestore.fields.field import Field
from episodestore.formats.containers import image_files
from episodestore.formats.containers.columns import digest
from episodestore.formats.containers.hdf5 import Hdf5, contents, is_group
from episodestore.formats.importing.source import Episode, Lazy, Unit


class Aloha(Hdf5):
    settings: ClassVar = {"colors": "'opencv' decodes JPEG cameras in the channel order that ACT trains on"}

    @staticmethod
    def fits(file: Any) -> bool:
        flat = any(name in file for name in ("terminals", "timeouts", "dones", "episode_starts"))
        return "action" in file and is_group(file.get("observations")) and not flat

    def units(self) -> Iterable[Unit]:
        if (colors := self.options.settings.get("colors", "opencv")) != "opencv":
            raise UsageError(f"colors can only be set to 'opencv', got {colors!r}")
        return [Unit(self.path.name, digest(contents(self.file)[0]))]

    def read(self, unit: Unit) -> list[Episode]:
        columns, attrs = contents(self.file)
        columns.pop("compress_len", None)  # It only says where each JPEG's padding starts.
        episode = self.assemble(columns, attrs, None)
        for name in episode.steps:
            if self.fields[name].codec != "jpeg" or self.fields[name].shape[2:] != (3,):
                continue
            if "colors" in self.options.settings:
                self._swap(episode, name)
            else:
                self.note("warning", "JPEG cameras are stored as they are; ALOHA's own recorder writes them "
                          "with red and blue swapped, which --set colors=opencv undoes")  # fmt: skip
        return [episode]

    def _swap(self, episode: Episode, name: str) -> None:
        rows, field = episode.steps[name], self.fields[name]
        episode.steps[name] = Lazy(len(rows), lambda: (image_files.decode(row, 3)[..., ::-1] for row in rows))
        if isinstance(episode.final, dict) and name in episode.final:
            episode.final[name] = image_files.decode(episode.final[name], 3)[..., ::-1]
        self.fields[name] = Field(field.shape, field.dtype, codec="zstd", observation=field.observation)
        self.note("converted", f"{name!r} from JPEG to pixels in OpenCV's channel order")
