"""RLBench demos, in the stock layout or PerAct's: a pickle and folders of PNG files for each episode."""

import contextlib
import functools
import itertools
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from episodestore.aliases import Array
from episodestore.errors import FormatError, UsageError
from episodestore.fields.field import Field
from episodestore.formats.containers import image_files, pickles
from episodestore.formats.importing.source import Episode, Lazy, Source, Unit, fingerprint, natural

_DEMO = "low_dim_obs.pkl"
_STATE = "task_low_dim_state"
_COMMAND = "joint_position_action"
_RULES = {
    "joint": "the next joint target",
    "delta": "the next joint target minus the joint positions",
    "pose": "the next gripper pose",
}


class RLBench(Source):
    settings: ClassVar = {"action": "how actions are derived: joint (the default), delta or pose"}

    @classmethod
    def detect(cls, path: Path) -> bool:
        return bool(_episodes(path))

    def units(self) -> Iterator[Unit]:
        for parent, group in itertools.groupby(_episodes(self.path.resolve()), lambda folder: folder.parent):
            for folder in (folders := list(group)):  # One demo of each variation gives the length of its state.
                with contextlib.suppress(FormatError):  # Reported when that episode is read.
                    size = np.size(_demo(folder)[1][0].get(_STATE, ()))
                    self.options.sizes.setdefault(f"obs/{_STATE}", set()).add(size)
                    break
            numbers = [int(folder.name[7:]) for folder in folders if folder.name[7:].isdecimal()]
            for before, after in itertools.pairwise(numbers):
                if after > before + 1:
                    self.note("warning", f"{parent}: there is nothing between episode{before} and episode{after}")
            for folder in folders:
                place = folder.parts[-4:] if parent.name == "episodes" else [folder.name]
                yield Unit("/".join(place), fingerprint(folder / _DEMO), folder)

    def read(self, unit: Unit) -> list[Episode]:
        folder: Path = unit.where
        demo, rows = _demo(folder)
        columns = self._numbers(rows)
        episode = Episode({}, ending="terminated")
        self._derive(episode, rows, columns)
        final: dict[str, Any] = {}
        for name, column in columns.items():
            episode.steps[name], final[name] = column[:-1], column[-1]
        for camera in sorted(path for path in folder.iterdir() if path.is_dir()):
            if not re.search(r"_(rgb|depth|mask)$", camera.name):
                self.note("skipped", f"the folder {camera.name}, which is not a camera's")
            elif any(camera.iterdir()):  # RLBench makes the folders of cameras that are off, too.
                name, frame = self._camera(camera, rows)
                episode.steps[name] = Lazy(len(rows) - 1, functools.partial(map, frame, range(len(rows) - 1)))
                final[name] = frame(len(rows) - 1)
        episode.final = final
        self._describe(episode, folder, demo)
        return [episode]

    def _numbers(self, rows: list[dict[str, Any]]) -> dict[str, Array]:
        columns = {}
        for key in dict.fromkeys(key for row in rows for key in row if key != _COMMAND):
            try:
                column = np.array([row.get(key) for row in rows])
            except ValueError:
                column = np.array(None)
            if column.dtype.kind in "biuf":
                columns[f"obs/{key}"] = column
            else:
                self.note("skipped", f"{key}: not numbers of one shape at every step")
        if columns.get("obs/gripper_pose", np.empty(0)).shape[1:] == (7,):
            names = ["x", "y", "z", "qx", "qy", "qz", "qw"]
            self.fields["obs/gripper_pose"] = Field((7,), columns["obs/gripper_pose"].dtype, names=names)
        return columns

    def _derive(self, episode: Episode, rows: list[dict[str, Any]], columns: dict[str, Array]) -> None:
        rule = self.options.settings.get("action", "joint")
        if rule not in _RULES:
            raise UsageError(f"--set action is one of {', '.join(_RULES)}, got {rule!r}")
        source = "gripper_pose" if rule == "pose" else "joint_positions"
        if f"obs/{source}" not in columns or "obs/gripper_open" not in columns:
            raise FormatError(f"actions need {source} and gripper_open at every step; see --set action")
        now, gripper = columns[f"obs/{source}"], columns["obs/gripper_open"]
        target, labels = now[1:], [f"joint{i + 1}" for i in range(now.shape[1])]
        commanded = len(rows) > 1 and all(_COMMAND in row for row in rows[1:])
        if commanded:
            episode.steps[_COMMAND] = np.array([row[_COMMAND] for row in rows[1:]], np.float64)
        if rule == "pose":
            target = np.where((target[:, 6:] < 0) & (np.arange(7) >= 3), -target, target)
            labels = ["x", "y", "z", "qx", "qy", "qz", "qw"]
        else:
            if commanded:
                target = episode.steps[_COMMAND][:, : now.shape[1]]
            elif any(_COMMAND in row for row in rows):
                self.note("skipped", f"{_COMMAND}: some steps lack it")
            target = target - now[:-1] if rule == "delta" else target
        self.fields["action"] = Field((len(labels) + 1,), "float32", names=[*labels, "gripper_open"])
        episode.steps["action"] = np.column_stack([target, gripper[1:] == 1]).astype(np.float32)
        episode.steps["reward"] = (np.arange(len(target)) == len(target) - 1).astype(np.float32)
        self.note("converted", f"action is {_RULES[rule]}, then the next gripper_open; reward is 1 at the end")
        if "obs/joint_velocities" in columns:
            self.fields["keyframe"] = Field((), "bool", observation=True)
            columns["keyframe"] = _keyframes(columns["obs/joint_velocities"], gripper)

    def _camera(self, folder: Path, rows: list[dict[str, Any]]) -> tuple[str, Callable[[int], Any]]:
        """Return a camera folder's field name, and a function from a step to its value."""
        camera, _, kind = folder.name.rpartition("_")
        name, near, far = f"obs/{folder.name}", f"{camera}_camera_near", f"{camera}_camera_far"
        if (folder / f"{len(rows)}.png").exists():
            raise FormatError(f"{folder.name} has more images than the demo's {len(rows)} observations")

        def load(step: int, read: Callable[[bytes], Any]) -> Any:
            try:
                return read((folder / f"{step}.png").read_bytes())
            except FileNotFoundError:
                raise FormatError(f"{folder.name}/{step}.png is missing; get the episode again") from None
            except FormatError as error:
                raise FormatError(f"{folder.name}/{step}.png: {error}") from None

        def mask(step: int) -> Any:
            pixels = load(step, image_files.decode)[..., :3]
            return pixels @ np.array([1, 256, 65536], np.int32)[: pixels.shape[2]]

        def depth(step: int) -> Any:
            pixels = load(step, image_files.decode)
            grey = pixels.shape[2] == 1
            unit = pixels[..., 0] / 1000 if grey else pixels[..., :3] @ [65536.0, 256.0, 1.0] / (2**24 - 1)
            low, high = rows[step].get(near, 0), rows[step].get(far, 1)
            if not 0 <= low < high < 1e30:
                raise FormatError(f"step {step} has {near} {low} and {far} {high}, which make no sense")
            return (low + unit * (high - low)).astype(np.float32)

        if kind == "rgb":
            self.fields[name] = load(0, image_files.keep)[0]
            return name, lambda step: load(step, image_files.keep)[1]
        if kind == "depth" and all(near in row and far in row for row in rows):
            self.note("converted", f"{name} is float32 metres")
        elif kind == "depth":
            self.note("warning", f"the demo has no near and far planes, so {name}_unit is 0 to 1, not metres")
            name += "_unit"
        frame = depth if kind == "depth" else mask
        first = frame(0)
        self.fields[name] = Field(first.shape, first.dtype, codec="zstd")
        return name, frame

    def _describe(self, episode: Episode, folder: Path, demo: dict[str, Any]) -> None:
        attrs = episode.attrs
        if folder.parent.name == "episodes" and len(folder.parts) > 5:
            split, episode.task, variation = folder.parts[-5:-2]
            attrs["task_name"] = episode.task
            if number := re.fullmatch(r"variation(\d+)", variation):
                attrs["variation_number"] = int(number[1])
            if split in ("train", "val", "test"):
                attrs["split"] = split
        if (folder / "variation_number.pkl").exists():
            demo["variation_number"] = _load(folder / "variation_number.pkl")
        for place in (folder.parent.parent, folder):
            if (file := place / "variation_descriptions.pkl").exists():
                texts = _load(file)
                if isinstance(texts, list) and texts and all(isinstance(text, str) for text in texts):
                    episode.task, attrs["descriptions"] = texts[0], texts
                else:
                    self.note("skipped", f"{file.name}: it is not a list of texts")
        for key, value in demo.items():
            if isinstance(value, int | float | str | np.integer):
                attrs[key] = np.asarray(value).item()
            elif key == "random_seed" and isinstance(value, tuple) and len(value) == 5:
                # NumPy's RandomState, which resets the scene to this demo: the key, then the rest.
                self.fields[key] = Field(np.shape(value[1]), "uint32", per_episode=True)
                episode.values[key], attrs[key] = value[1], [value[0], *map(float, value[2:])]
            elif value is not None:
                self.note("skipped", f"the demo's {key}: not a plain value")


def _episodes(path: Path, depth: int = 5) -> list[Path]:
    """Return the episode folders, if this is one or holds nothing else."""
    if (path / _DEMO).is_file():
        return [path]
    if not depth or not path.is_dir():
        return []
    entries = sorted((entry for entry in path.iterdir() if not entry.name.startswith(".")), key=natural)
    numbered = [entry for entry in entries if re.fullmatch(r"episode\d+", entry.name)]
    if any((entry / _DEMO).is_file() for entry in numbered):
        return numbered
    found = []
    for entry in (entry for entry in entries if not re.fullmatch(r"variation_\w+\.pkl|.*\.(md|txt)", entry.name)):
        if not (inner := _episodes(entry, depth - 1)):
            return []
        found += inner
    return found


def _load(file: Path) -> Any:
    if not file.is_file():
        raise FormatError(f"{file.name} is missing; get the episode again")
    with file.open("rb") as stream:
        return pickles.load(stream, inert=["rlbench.*"], where=file.name)


def _demo(folder: Path) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """Return the demo's attributes, and each observation's with those of its `misc`."""
    loaded = _load(folder / _DEMO)
    try:
        demo = {"_observations": loaded} if isinstance(loaded, list) else dict(loaded.state)
        states = [observation.state for observation in demo.pop("_observations")]
        rows = [{**(state.get("misc") or {}), **state, "misc": None} for state in states]
    except (AttributeError, KeyError, TypeError, ValueError):
        rows = []
    if not rows:
        raise FormatError(f"{_DEMO} holds no RLBench observations; get the episode again")
    return demo, [{key: value for key, value in row.items() if value is not None} for row in rows]


def _keyframes(velocities: Array, gripper: Array) -> Array:
    """Return PerAct's keyframes: where the gripper changes or the arm comes to rest, and the last frame."""
    count = len(gripper)
    changed = gripper != np.roll(gripper, 1)  # PerAct looks back from frame 0 to the demo's end.
    steady = ~(changed | np.roll(changed, 1) | np.roll(changed, -1))
    marks, rested = changed.copy(), -5
    for frame in np.flatnonzero(steady & (np.abs(velocities) <= 0.1).all(1)).tolist():
        if rested + 4 < frame < count - 2:
            marks[frame], rested = True, frame
    marks[-2:] = False  # A keyframe just before the last is dropped.
    marks[-1], marks[0] = True, False
    return np.asarray(marks)
