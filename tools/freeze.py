"""Writes the frozen store of a new format version: `python -m tools.freeze tests/frozen/format-N.zip`.

It has every layout, codec and edit. With "own-rows" or "buffer" in its name, it has that feature's.
A released one is never written again: the test reads it as users' stores are.
"""

import contextlib
import math
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np

import episodestore as es
from episodestore.io.folder import Folder
from episodestore.storage.locking import lock
from episodestore.writing import committer

SIGNATURE = {
    "obs/state": es.Field((2,), "float32", names=("x", "y")),
    "obs/jpeg": es.Field((16, 16, 3), "uint8", codec="jpeg", quality=95),
    "obs/video": es.Field((17, 16, 3), "uint8", codec="video"),
    "obs/depth": es.Field((4, 4), "uint16", codec="png"),
    "obs/points": es.Field((3, 2), "int16", ragged=True, codec="lz4"),
    "action": es.Field((2,), "float64", codec="zstd"),
    "reward": es.Field((), "float32"),
    "plan": es.Field((3,), "int64", ragged=True),
    "say": es.Field((), "str"),
    "aux": es.Field((), "bool"),
    "nothing": es.Field((0,), "uint8"),
    "goal": es.Field((2,), "int32", per_episode=True),
}


def value(name, episode, step):
    """What a field holds at a step, as first written."""
    field, number = SIGNATURE[name], 20 * episode + 2 * step + 1
    if name == "say":
        return f"größe {number}"
    shape = (step % 4, *field.shape[1:]) if field.ragged else field.shape
    return np.full(shape, step % 2 if name == "aux" else 300 * number if name == "obs/depth" else number, field.dtype)


def add(writer, episode, length, final=True, **options):
    steps = {name: [value(name, episode, t) for t in range(length)] for name in SIGNATURE if name != "goal"}
    last = {name: value(name, episode, length) for name in SIGNATURE if name.startswith("obs/")}
    values = {"goal": value("goal", episode, 0)}
    writer.add_episode(steps, final=last if final else None, values=values, key=f"key {episode}", **options)


def write(folder):
    path = folder / "store.zarr"
    with es.Writer(folder / "other.zarr", SIGNATURE) as other:
        for episode in range(4):  # So that the one that is merged has the same id in both stores.
            add(other, episode, 2, task="merged", truncated=True)
    with es.Writer(path, SIGNATURE, attrs={"fps": 10}, shard_steps=8) as writer:
        add(writer, 0, 3, task="gone")
        add(writer, 1, 7, task="pour", terminated=True, attrs={"success": True})
        add(writer, 2, 4, final=False)
        writer.tag("first", es.open(path).filter(ids=[0, 1]))
        writer.delete(0)
        writer.trim(1, 1)
        writer.compact(keep_days=0)
        es.merge(es.open(other.path)[3:], path)
        add(writer, 4, 5, task="pour", terminated=True)
        writer.split_episode(4, [3])
        writer.annotate(4, "subtask", 1, 3, "grasp")
        writer.tag("split")
        writer.tag("grasps", es.open(path).segments("subtask"))
        writer.undo()
        writer.undo()
        writer.trim(4, 1, 4)
        writer.relabel(2, task="wipe", attrs={"note": ["ü", 1.5]})
        writer.add_field("scratch", es.Field((), "int8"), lambda episode: np.zeros(len(episode)))
        writer.add_field("old", es.Field((), "int64"), lambda episode: np.full(len(episode), -1))
        writer.update_field("old", lambda episode: np.full(len(episode), episode.id))
        writer.drop_field("scratch")
        writer.rename_field("old", "owner")
        writer.annotate(2, "subtask", 0, 2, "reach")
        with contextlib.suppress(KeyboardInterrupt), writer.episode(task="cut", values={"goal": [7, 7]}) as episode:
            episode.add({name: value(name, 6, 0) for name in SIGNATURE if name != "goal"} | {"owner": 6})
            raise KeyboardInterrupt
    return path


SENSORS = {
    "action": es.Field((), "int32"),
    "obs/touch": es.Field((2,), "uint8", optional=True),
    "grip": es.Field((2,), "float32", optional="entries"),
    "weight": es.Field((), "float32", per_episode=True, optional=True),
    "obs/force": es.Field((), "float32", stream=True, max_age=0.15),
    "obs/side": es.Field((16, 16, 3), "uint8", codec="video", stream=True),
    "scan": es.Field((3,), "int16", ragged=True, stream=True, max_age=math.inf),
}


def write_sensors(folder):
    """Episode 0 is from before the sensors, 1 is trimmed, and a take like it has ended but is not committed."""
    path = folder / "store.zarr"
    with es.Writer(path, {"action": SENSORS["action"]}, shard_steps=8) as writer:
        writer.add_episode({"action": [7, 8]})
        writer.tag("before")

    def take(writer):
        episode = writer.episode(values={"weight": 2})
        for step in range(4):
            grip = np.ma.MaskedArray([step, 9], [False, step < 2])
            episode.add({"action": step, "obs/touch": [step, 5] if step % 2 else None, "grip": grip}, time=step / 10)
            episode.push("obs/side", np.full((16, 16, 3), 40 + 40 * step, np.uint8), time=step / 10)
        for number in range(4):
            episode.push("obs/force", number, time=number / 25)
        episode.push("scan", [1, 2], time=0.15)
        return episode

    with es.Writer(path, SENSORS) as writer:
        take(writer).end()
        writer.trim(1, 1)
        episode = take(writer)
        with lock(Folder(path)):
            episode.end(terminated=True, wait=False)
            return shutil.copytree(path, folder / "killed.zarr")


def write_buffer(folder):
    """A killed buffer's folder. Episode 0 is cut off 1, step 3 has a high priority, and 2 is only in the journal."""
    path = folder / "store.zarr"
    signature = {"obs": es.Field((), "int32"), "action": es.Field((), "int32"), "reward": es.Field((), "float32")}
    committer.ALLOWANCE = -1000.0  # As after a long, fast run, which has no time left for a commit at each end.

    def play(buffer, numbers):
        for number in numbers:
            buffer.add({"obs": number, "action": -number, "reward": 1})
        buffer.end(final=numbers.stop, terminated=True)

    with es.ReplayBuffer(path, signature, capacity=80, prioritized={"alpha": 1}, seed=5, commit_within=60) as buffer:
        play(buffer, range(43))
        buffer.flush()
        batch = buffer.sample(500)
        buffer.update_priorities(batch, np.where(batch["obs"] == 3, 100, 1))
        play(buffer, range(50, 54))
        return shutil.copytree(path, folder / "killed.zarr")


if __name__ == "__main__":
    if (target := Path(sys.argv[1])).exists():
        sys.exit(f"{target} exists, and a frozen store is never replaced")
    features = {"own-rows": write_sensors, "buffer": write_buffer}
    writing = next((function for name, function in features.items() if name in target.name), write)
    with tempfile.TemporaryDirectory() as scratch:
        shutil.make_archive(str(target.with_suffix("")), "zip", writing(Path(scratch)))
