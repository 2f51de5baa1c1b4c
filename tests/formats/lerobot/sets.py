"""Synthetic LeRobot datasets, laid out as LeRobot writes them, and a way to run the real LeRobot."""

import json
import os
import subprocess
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from av.video.frame import PictureType

from tests.codecs.pictures import ENCODERS, configure, decode_file, image_file, pictures, video_frames

FPS = 10
CAMERA = "observation.images.top"
ANNOTATION = "annotation.human.validity"
#: The first files of a v3 set.
DATA = "data/chunk-000/file-000.parquet"
EPISODES = "meta/episodes/chunk-000/file-000.parquet"
VIDEO = f"videos/{CAMERA}/chunk-000/file-000.mp4"


def write_video(path, clips, codec="h264", **settings):
    """Write the clips one after another. Each starts with a keyframe."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w") as container:
        stream, number = None, 0
        for clip in clips:
            if stream is None:
                stream = container.add_stream(ENCODERS[codec][0], rate=FPS)
                configure(stream.codec_context, clip, codec, **settings)
            for frame in filter(None, video_frames(clip)):
                frame.pict_type = PictureType.I if frame.pts == 0 else PictureType.NONE
                frame.pts, frame.time_base, number = number, Fraction(1, FPS), number + 1
                container.mux(stream.encode(frame))
        container.mux(stream.encode())


def write_table(path, table, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(table, path, **options)


def edit_table(path, **columns):
    """Replace or add columns."""
    table = pq.read_table(path)
    pq.write_table(pa.table({name: table[name] for name in table.column_names} | columns), path)


def edit_info(root, **changes):
    path = root / "meta/info.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def film(index, length, shape=(64, 96, 3)):
    """Return the pictures that `build` gives an episode."""
    return pictures(length, shape, seed=3 * index)


def build(root, version="v3.0", lengths=(6, 5, 4), camera="h264", shape=(64, 96, 3), per_file=2, **settings):
    """Write a dataset and return its folder. `camera` is h264, hevc, av1, png, jpeg or None.

    Row n of the whole set has action [n, -n]. Even episodes have the task "lift", and odd ones "drop".
    """
    v3, filmed, starts = version == "v3.0", camera in ENCODERS, np.cumsum([0, *lengths])
    per_file, episodes = per_file if v3 else 1, []
    for file, first in enumerate(range(0, len(lengths), per_file)):
        group, tables = range(first, min(first + per_file, len(lengths))), []
        for index in group:
            length, rows = lengths[index], np.arange(starts[index], starts[index + 1])
            action = np.stack([rows, -rows], axis=1).astype(np.float32).ravel()
            columns = {
                "action": pa.FixedSizeListArray.from_arrays(action, 2),
                "timestamp": np.arange(length, dtype=np.float32) / FPS,
                "frame_index": np.arange(length),
                "episode_index": np.full(length, index),
                "index": rows,
                "task_index": np.full(length, index % 2),
            }
            if camera and not filmed:
                files = [image_file(picture, camera) for picture in film(index, length, shape)]
                columns[CAMERA] = [{"bytes": data, "path": "frame"} for data in files]
            tables.append(pa.table(columns))
            episodes.append({"episode_index": index, "tasks": [["lift", "drop"][index % 2]], "length": length})
            if v3:
                episodes[-1] |= {"data/chunk_index": 0, "data/file_index": file, "stats/action/count": [length]}
            if v3 and filmed:
                start, stop = (starts[index : index + 2] - starts[first]) / FPS
                where = {"chunk_index": 0, "file_index": file, "from_timestamp": start, "to_timestamp": stop}
                episodes[-1] |= {f"videos/{CAMERA}/{key}": value for key, value in where.items()}
        chunk, stem = ("chunk-000", f"file-{file:03d}") if v3 else (f"chunk-{file // 2:03d}", f"episode_{file:06d}")
        write_table(root / "data" / chunk / f"{stem}.parquet", pa.concat_tables(tables), row_group_size=256)
        if filmed:
            path = root / "videos" / (f"{CAMERA}/{chunk}" if v3 else f"{chunk}/{CAMERA}") / f"{stem}.mp4"
            write_video(path, (film(index, lengths[index], shape) for index in group), camera, **settings)
    _write_meta(root, version, episodes, camera, shape)
    return root


def _write_meta(root, version, episodes, camera, shape):
    features = {"action": {"dtype": "float32", "shape": [2], "names": ["pan", "tilt"]}}
    if camera:
        features[CAMERA] = {"dtype": "video" if camera in ENCODERS else "image", "shape": shape}
    info = {"codebase_version": version, "fps": FPS, "robot_type": "arm", "features": features, "chunks_size": 2}
    info |= {"total_episodes": len(episodes), "splits": {"train": "0:2", "val": f"2:{len(episodes)}"}}
    tasks = [{"task_index": 0, "task": "lift"}, {"task_index": 1, "task": "drop"}]
    (root / "meta").mkdir(exist_ok=True)
    if version == "v3.0":
        info["data_path"] = "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"
        info["video_path"] = "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4"
        write_table(root / "meta/episodes/chunk-000/file-000.parquet", pa.Table.from_pylist(episodes))
        write_table(root / "meta/tasks.parquet", pa.Table.from_pylist(tasks))
    else:
        info["data_path"] = "data/chunk-{episode_chunk:03d}/episode_{episode_index:06d}.parquet"
        info["video_path"] = "videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4"
        for name, rows in ("episodes", episodes), ("tasks", tasks):
            (root / f"meta/{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    (root / "meta/info.json").write_text(json.dumps(info))


def source_frames(root):
    return np.concatenate([decode_file(file) for file in sorted(root.rglob("*.mp4"))])


def annotate(root, tasks, numbers):
    """Give a v2 set GR00T's form: these texts as its task table, and one number an episode in an annotation."""
    lines = [json.dumps({"task_index": number, "task": task}) for number, task in enumerate(tasks)]
    (root / "meta/tasks.jsonl").write_text("\n".join(lines))
    for file, number in zip(sorted(root.rglob("*.parquet")), numbers, strict=True):
        edit_table(file, **{ANNOTATION: [number] * pq.read_metadata(file).num_rows})
    return root


def run_lerobot(script, folder):
    """Run a script in `folder` with LeRobot's own interpreter, offline, and return what it printed."""
    python = os.environ.get("EPISODESTORE_LEROBOT_PYTHON")
    if not python:
        pytest.skip("no LeRobot; set EPISODESTORE_LEROBOT_PYTHON to a Python that has lerobot[dataset]")
    offline = {"HF_HUB_OFFLINE": "1", "HF_DATASETS_OFFLINE": "1", "HF_HOME": str(folder / "hf")}
    environment = os.environ | offline | {"PYTHONPATH": str(Path(__file__).parents[3])}
    done = subprocess.run([python, "-c", script], cwd=folder, env=environment, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()[-3000:]
    return (done.stdout + done.stderr).decode()
