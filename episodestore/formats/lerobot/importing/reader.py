"""The source that imports a LeRobot dataset: parquet for the steps, and MP4 or image files for the cameras."""

import contextlib
import functools
from collections.abc import Iterator
from pathlib import Path
from typing import ClassVar

import numpy as np

from episodestore.aliases import Array
from episodestore.errors import MissingExtraError, UsageError
from episodestore.formats.lerobot.importing import choice, contradictions
from episodestore.formats.lerobot.importing.clips import Clips
from episodestore.formats.lerobot.importing.columns import image_steps, number_steps, text_steps
from episodestore.formats.lerobot.importing.footage import video_steps
from episodestore.formats.lerobot.importing.growth import check_growth
from episodestore.formats.lerobot.importing.labels import segments_of
from episodestore.formats.lerobot.importing.meta import ListedEpisode, Meta
from episodestore.formats.lerobot.importing.modality import best_names
from episodestore.formats.lerobot.importing.tables import Tables, Values
from episodestore.formats.lerobot.importing.tasks import Tasks
from episodestore.formats.lerobot.layout import INFO_PATH
from episodestore.formats.source import Ending, Source, SourceEpisode, Unit, fingerprint, head

_SETTING_VALUES = {"pixels": ("exact",), "bits": ("8", "16")}
#: How the names of the files in meta start, but for those that the report lists as skipped.
_KNOWN_META = ("info.json", "tasks.", "subtasks.parquet", "episodes", "stats.json", "modality.json", "attrs.json", ".")
#: The flags of a last row, in the order in which they decide: `done` is also set at a timeout.
_FLAGS: dict[str, Ending] = {"next.terminated": "terminated", "next.truncated": "truncated", "next.done": "terminated"}
#: These are read even if they are not to be stored.
_NEEDED_COLUMNS = ("timestamp", "task_index", *_FLAGS)
_INFO_BYTES = 1 << 20


class LeRobot(Source):
    """LeRobot datasets, v2.0, v2.1 and v3.0, GR00T's form included.

    **Steps.** Row t holds an observation and the action taken from it; there is no final observation. Every column
    becomes a field under its own name, and one that is neither numbers nor text is kept as JSON. The last row's
    `next.terminated`, `next.truncated` or `next.done` gives the ending. The format does not say what a lone
    `next.done` means, and most sets are demos, so it is terminated; `--ending truncated` overrides that.

    **Attrs and tasks.** Further columns of the episode table become attrs, and `meta/modality.json` the store's attr
    `modality`. Where episodes have several tasks, or `annotation.*` columns, the field `task` has each step's task,
    and an episode's attr `tasks` gives the text of each number that it uses.

    **Dimension names** are those of `meta/info.json`. Where it has none, or only counts as in `motor_7`, they come from
    `meta/modality.json`, as in `left_hand.0`.

    **Labels.** The `subtask`, `plan`, `memory` and `motion` rows of `language_persistent` become labels of those
    names, and so does the older `subtask_index` with `meta/subtasks.parquet`. These columns stay fields too; the
    language columns are JSON on every step, which `--exclude 'language_*'` saves. A column that is itself named
    `subtask` stays as it is, with no labels over it.

    **Cameras** keep their exact pixels. Image files are stored as they are. Video with a keyframe at least every 10
    frames and no B-frames, LeRobot's default, keeps its packets; they are not all decoded, so damage within one may
    show only when it is read. Other video becomes lossless H.264, unless `--codec CAMERA=video` or `jpeg` asks for
    less. If by a sample that would take over 10 GB and 5 times the source, the import stops first and prints each
    choice with its size; `--set pixels=exact` goes on. Colour video of more than 8 bits needs `--set bits=16` or
    `--set bits=8`. Depth video becomes millimetres. Frames and steps pair up in order, or by timestamp if their
    numbers differ, and an episode whose clip is too short is refused.

    **Part of a dataset.** An episode whose data file or video has not been downloaded is skipped, the report says which
    lack what, and a later run adds them. A camera with no files at all is skipped, as are sound and the stored
    statistics. The report also says where two parts of a dataset contradict each other.
    """

    settings: ClassVar = {
        "episodes": "the numbers of the episodes to import, such as 3,7-9,20-",
        "pixels": "'exact' keeps a video's exact pixels, however much room they take",
        "bits": "for video of more than 8 bits: 16 keeps them all, as uint16, and 8 reads it as LeRobot does",
    }

    @classmethod
    def detect(cls, path: Path) -> bool:
        if (path / INFO_PATH).is_file() and any(path.glob("meta/episodes*")):
            return True
        # v1 has meta_data. It is claimed so that it can be refused by name.
        infos = (head(path / folder / "info.json", _INFO_BYTES) for folder in ("meta", "meta_data"))
        return any(b'"codebase_version"' in info for info in infos)

    def units(self) -> list[Unit]:
        meta = self._meta
        self._check_settings()
        cameras = [camera for name, camera in self._cameras.items() if self.options.wants(name)]
        episodes = choice.downloaded(self, choice.asked_for(meta, self.options), self._tables, cameras)
        if "pixels" not in self.options.settings:
            check_growth(self.path, cameras, episodes, self.options)
        for text in contradictions.in_totals(meta):
            self.note("warning", text)
        for extra in sorted([*self.path.glob("meta/*"), *self.path.glob("scores")]):
            if not extra.name.startswith(_KNOWN_META):
                self.note("skipped", f"{extra.relative_to(self.path)}: it is not part of any episode")
        return [
            Unit(name=f"episode_{listed.index:06d}", digest=self._digest(listed), where=listed.index)
            for listed in episodes
        ]

    def read(self, unit: Unit) -> list[SourceEpisode]:
        meta = self._meta
        listed = meta.episodes[unit.where]
        if listed.length == 0:
            return [SourceEpisode({})]
        rows = self._tables.rows_of(listed)
        wanted = [name for name in rows.names if meta.is_field(name) and self.options.wants(name)]
        needed = [name for name in rows.plain_columns if name in wanted or name in _NEEDED_COLUMNS]
        columns = {name: rows.values(name) for name in needed}
        seconds = np.ravel(columns.get("timestamp", np.arange(len(rows)) / meta.fps)).astype(float)
        episode = SourceEpisode({}, ending=self._ending(columns), attrs=meta.attrs_of(listed))
        episode.segments = segments_of(self, meta, rows, seconds)
        for name in wanted:
            values = columns.get(name)
            if name in self._cameras:
                camera = self._cameras[name]
                clip = camera.clip_of(listed)
                episode.steps[name] = video_steps(self, camera, clip, seconds, meta.camera_settings(name))
            elif name in rows.image_columns:
                episode.steps[name] = image_steps(self, name, rows, meta.camera_settings(name))
            elif isinstance(values, np.ndarray):
                episode.steps[name] = number_steps(self, name, values, self._dimension_names(name, values))
            elif isinstance(values, list):
                episode.steps[name] = text_steps(self, name, values)
            else:
                self.note("skipped", f"{name}: meta/info.json declares it, but no file holds it")
        self._tasks.label(episode, listed.tasks, columns)
        for text in contradictions.in_episode(meta, listed.index, columns, seconds):
            self.note("warning", text)
        self.attrs |= meta.attrs
        return [episode]

    @functools.cached_property
    def _meta(self) -> Meta:
        return Meta(self.path)

    @functools.cached_property
    def _tables(self) -> Tables:
        return self.opened.enter_context(contextlib.closing(Tables(self._meta)))

    @functools.cached_property
    def _tasks(self) -> Tasks:
        return Tasks(self, self._meta)

    @functools.cached_property
    def _cameras(self) -> dict[str, Clips]:
        """The video features of which any file is there."""
        cameras = {}
        for name, feature in self._meta.features.items():
            clips = Clips(self._meta, name)
            if feature.get("dtype") == "video" and clips.any_exists():
                cameras[name] = self.opened.enter_context(contextlib.closing(clips))
        return cameras

    def _dimension_names(self, name: str, values: Array) -> list[str]:
        own = self._meta.dimension_names(name)
        modality = self._meta.attrs.get("modality")
        if values.ndim != 2 or not isinstance(modality, dict):
            return own
        return best_names(own, modality, name, width=values.shape[1])

    def _check_settings(self) -> None:
        for name, allowed in _SETTING_VALUES.items():
            given = self.options.settings.get(name)
            if given not in (None, *allowed):
                raise UsageError(f"{name} can only be set to {' or '.join(allowed)}, got {given!r}")

    def _digest(self, listed: ListedEpisode) -> str:
        """Hash the episode's columns, wanted or not, and each wanted camera. Its files will not do: in v3 they grow.

        Stores hold this in their keys, so a change here would import every episode again.
        """
        contents: list[object] = [listed.tasks]
        first_pictures = []
        with _unless_damaged():
            rows = self._tables.rows_of(listed)
            for name in rows.names:
                is_wanted = self.options.wants(name)
                with _unless_damaged():
                    if name in rows.plain_columns:
                        contents.append(rows.values(name))
                    elif is_wanted and name in self._cameras:
                        camera = self._cameras[name]
                        first_pictures.append(camera.first_packet(camera.clip_of(listed)))
                    elif is_wanted and name in rows.image_columns:
                        first_pictures.append(next(rows.images(name)))
        camera_parts = [fingerprint(picture)[:8] for picture in first_pictures]
        return "+".join([fingerprint(*contents), *camera_parts])

    def _ending(self, columns: dict[str, Values]) -> Ending:
        for flag, ending in _FLAGS.items():
            if flag in columns and np.any(columns[flag][-1]):
                if flag == "next.done" and "next.truncated" not in columns:
                    self.note("guessed", "next.done means terminated; if it marks timeouts, pass --ending truncated")
                return ending
        return None


@contextlib.contextmanager
def _unless_damaged() -> Iterator[None]:
    """Pass over a fault of the dataset's. `read` meets the same one, and there it is reported."""
    try:
        yield
    except MissingExtraError:
        raise
    except Exception:
        return
