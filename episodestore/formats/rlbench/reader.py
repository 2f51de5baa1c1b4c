"""RLBench demos: a pickle and folders of PNG files for each episode. The last observation is the final one."""

import functools
import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import ClassVar

import numpy as np

from episodestore.aliases import Array
from episodestore.errors import FormatError, UsageError
from episodestore.fields.field import Field
from episodestore.formats.containers.columns import plain
from episodestore.formats.rlbench import actions, demos
from episodestore.formats.rlbench.cameras import Camera, is_camera
from episodestore.formats.rlbench.demos import DEMO_FILE, Attributes
from episodestore.formats.source import Lazy, Source, SourceEpisode, Unit, fingerprint

_STATE = "task_low_dim_state"


class RLBench(Source):
    """RLBench demos: for each episode a folder with a pickle, none of whose code is run, and each camera's PNG files.

    **Steps.** The last observation is the final one. Every episode is terminated, with reward 1 on its last step.
    Demos record no actions, so action t is derived from observation t + 1. By default it is the next joint target (the
    commanded one if the demo has it, else the next joint positions) and the next `gripper_open`. `--set action=delta`
    subtracts the current joint positions, and `pose` gives the next gripper pose, with w >= 0. `keyframe` marks
    PerAct's keyframes, of which the final observation is the last.

    **Cameras.** Depth is float32 metres; demos without near and far planes get `obs/<camera>_depth_unit`, from 0 to 1.
    Masks are int32 object handles.

    Values that only some steps have become attrs. Import all tasks in one command, so that `task_low_dim_state`, whose
    length differs between them, becomes ragged.
    """

    settings: ClassVar = {"action": "how actions are derived: joint (the default), delta or pose"}

    @classmethod
    def detect(cls, path: Path) -> bool:
        return bool(demos.episode_folders(path))

    def units(self) -> Iterator[Unit]:
        everywhere = demos.episode_folders(self.path.resolve())
        for parent, variation in itertools.groupby(everywhere, lambda folder: folder.parent):
            folders = list(variation)
            self._measure_state(folders)
            self._note_missing(parent, folders)
            for folder in folders:
                # task/variation/episodes/episode
                name = "/".join(folder.parts[-4:]) if parent.name == "episodes" else folder.name
                yield Unit(name, fingerprint(folder / DEMO_FILE), folder)

    def _measure_state(self, folders: list[Path]) -> None:
        """Tell the driver the length of one variation's state, which one of its demos gives."""
        for folder in folders:
            try:
                first = demos.load_demo(folder).observations[0]
            except FormatError:
                continue  # It is reported when that episode is read.
            self.options.sizes.setdefault(f"obs/{_STATE}", set()).add(np.size(first.get(_STATE, ())))
            return

    def _note_missing(self, parent: Path, folders: list[Path]) -> None:
        numbers = [number for number in map(demos.episode_number, folders) if number is not None]
        for before, after in itertools.pairwise(numbers):
            if after > before + 1:
                self.note("warning", f"{parent}: there is nothing between episode{before} and episode{after}")

    def read(self, unit: Unit) -> list[SourceEpisode]:
        folder: Path = unit.where
        attributes, observations = demos.load_demo(folder)
        episode = SourceEpisode({}, ending="terminated")  # RLBench keeps only the demos that succeed.
        columns = self._numbers(episode, observations)
        self._add_actions(episode, observations, columns)
        if "obs/joint_velocities" in columns:
            self.fields["keyframe"] = Field((), "bool", observation=True)
            columns["keyframe"] = actions.keyframes(columns["obs/joint_velocities"], columns["obs/gripper_open"])
        final: dict[str, Array | bytes] = {}
        for name, column in columns.items():
            episode.steps[name] = column[:-1]
            final[name] = column[-1]
        length = len(observations) - 1
        for camera in self._cameras(folder, observations):
            self.fields[camera.name] = camera.field()
            episode.steps[camera.name] = Lazy(length, functools.partial(map, camera.frame, range(length)))
            final[camera.name] = camera.frame(length)
        episode.final = final
        _add_place(episode, folder)
        self._add_descriptions(episode, folder)
        if (folder / "variation_number.pkl").exists():
            attributes["variation_number"] = demos.load_pickle(folder / "variation_number.pkl")
        self._add_attributes(episode, attributes)
        return [episode]

    def _numbers(self, episode: SourceEpisode, observations: list[Attributes]) -> dict[str, Array]:
        """Return a column for each attribute that is numbers of one shape in every observation."""
        columns = {}
        for key in dict.fromkeys(key for row in observations for key in row if key != actions.COMMAND):
            column = _as_numbers([row.get(key) for row in observations])
            if column is None:
                self._add_uneven(episode, key, observations)
            else:
                columns[f"obs/{key}"] = column
        poses = columns.get("obs/gripper_pose")
        if poses is not None and poses.shape[1:] == (len(actions.POSE_NAMES),):
            self.fields["obs/gripper_pose"] = Field(poses.shape[1:], poses.dtype, names=actions.POSE_NAMES)
        return columns

    def _add_uneven(self, episode: SourceEpisode, key: str, observations: list[Attributes]) -> None:
        """Keep what no field can hold as an attr, with an entry for each observation."""
        values = [row.get(key) for row in observations]
        if all(map(_is_plain, values)):
            episode.attrs[key] = plain(values)
            self.note("converted", f"{key} to an attr, since it is not numbers of one shape at every step")
        else:
            self.note("skipped", f"{key}: it holds objects, not numbers or text")

    def _add_actions(self, episode: SourceEpisode, observations: list[Attributes], columns: dict[str, Array]) -> None:
        rule = self.options.settings.get("action", "joint")
        if rule not in actions.RULES:
            raise UsageError(f"--set action is one of {', '.join(actions.RULES)}, got {rule!r}")
        commands = actions.commands(observations)
        if commands is not None:
            episode.steps[actions.COMMAND] = commands
        elif any(actions.COMMAND in row for row in observations):
            self._add_uneven(episode, actions.COMMAND, observations)
        self.fields["action"], episode.steps["action"] = actions.derive(rule, observations, columns)
        reward = np.zeros(len(observations) - 1, np.float32)
        reward[-1:] = 1
        episode.steps["reward"] = reward
        self.note("converted", f"action is {actions.RULES[rule]}, then the next gripper_open; reward is 1 at the end")

    def _cameras(self, folder: Path, observations: list[Attributes]) -> Iterator[Camera]:
        for inner in sorted(path for path in folder.iterdir() if path.is_dir()):
            if not is_camera(inner):
                self.note("skipped", f"the folder {inner.name}, which is not a camera's")
                continue
            if not any(inner.iterdir()):  # RLBench makes the folders of cameras that are off, too.
                continue
            camera = Camera(inner, observations)
            if camera.shows == "depth" and camera.has_planes:
                self.note("converted", f"{camera.name} is float32 metres")
            elif camera.shows == "depth":
                self.note("warning", f"the demo has no near and far planes, so {camera.name} is 0 to 1, not metres")
            yield camera

    def _add_descriptions(self, episode: SourceEpisode, folder: Path) -> None:
        """Take the task from the variation's descriptions, or from the episode's own, as PerAct stores them."""
        for place in (folder.parent.parent, folder):
            file = place / "variation_descriptions.pkl"
            if not file.exists():
                continue
            texts = demos.load_pickle(file)
            if isinstance(texts, list) and texts and all(isinstance(text, str) for text in texts):
                episode.task = texts[0]
                episode.attrs["descriptions"] = texts
            else:
                self.note("skipped", f"{file.name}: it is not a list of texts")

    def _add_attributes(self, episode: SourceEpisode, attributes: Attributes) -> None:
        for key, value in attributes.items():
            if isinstance(value, int | float | str | np.integer):
                episode.attrs[key] = np.asarray(value).item()
            elif key == "random_seed" and isinstance(value, tuple) and len(value) == 5:
                # The state of NumPy's RandomState, which resets the scene to this demo.
                generator, words, *rest = value
                self.fields[key] = Field(np.shape(words), "uint32", per_episode=True)
                episode.values[key] = words
                episode.attrs[key] = [generator, *map(float, rest)]
            elif value is not None:
                self.note("skipped", f"the demo's {key}: not a plain value")


def _is_plain(value: object) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_plain, value))
    if isinstance(value, dict):
        return all(map(_is_plain, value.values()))
    if isinstance(value, np.ndarray | np.generic):
        return value.dtype.kind in "biufU"
    return value is None or isinstance(value, int | float | str)


def _as_numbers(values: list[object]) -> Array | None:
    try:
        column = np.array(values)
    except ValueError:  # They differ in shape.
        return None
    return column if column.dtype.kind in "biuf" else None


def _add_place(episode: SourceEpisode, folder: Path) -> None:
    """Add what the path tells: split/task/variation/episodes/episode."""
    if folder.parent.name != "episodes" or len(folder.parts) <= 5:
        return
    split, task, variation = folder.parts[-5:-2]
    episode.task = task
    episode.attrs["task_name"] = task
    numbered = re.fullmatch(r"variation(\d+)", variation)
    if numbered:
        episode.attrs["variation_number"] = int(numbered[1])
    if split in ("train", "val", "test"):
        episode.attrs["split"] = split
