"""Check exports with their real consumer: LeRobot must open each, and take a training step of ACT on it.

    python -m tools.check_lerobot LEROBOT_PYTHON [DATASET...]

LEROBOT_PYTHON has lerobot[dataset]. The stores are the demo's, an ALOHA layout with depth, one with no camera,
and an import of each DATASET.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import h5py
import numpy as np

import episodestore as es
from episodestore.demo.task import record

_TRAINER = Path(__file__).with_name("lerobot_step.py")
_STEPS = 12
_USUAL_FPS = 20


def record_aloha(folder: Path) -> Path:
    """Write two episodes as ALOHA's recorder does, with a depth camera."""
    rng = np.random.default_rng(0)
    folder.mkdir()
    for number in range(2):
        with h5py.File(folder / f"episode_{number}.hdf5", "w") as file:
            for name in ("action", "observations/qpos", "observations/qvel", "observations/effort"):
                file[name] = rng.normal(size=(_STEPS, 14))
            for camera in ("cam_high", "cam_left_wrist"):
                file[f"observations/images/{camera}"] = rng.integers(0, 256, (_STEPS, 48, 64, 3), np.uint8)
            file["observations/images_depth/cam_high"] = rng.integers(200, 4000, (_STEPS, 48, 64), np.uint16)
    return folder


def record_without_camera(path: Path) -> None:
    rng = np.random.default_rng(0)
    sizes = {"obs/qpos": 7, "obs/qvel": 7, "obs/object": 10, "action/arm": 6, "action/gripper": 1}
    with es.Writer(path) as writer:
        writer.add_episode({name: rng.normal(size=(_STEPS, size)) for name, size in sizes.items()})


def make_stores(folder: Path, datasets: list[Path]) -> list[Path]:
    for _ in record(str(folder / "demo.zarr"), 3):
        pass
    record_without_camera(folder / "no_camera.zarr")
    for dataset in (record_aloha(folder / "aloha"), *datasets):
        es.import_dataset(dataset, folder / f"{dataset.stem}.zarr")
    return sorted(folder.glob("*.zarr"))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("python")
    parser.add_argument("datasets", nargs="*", type=Path)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        exports = []
        for path in make_stores(folder, arguments.datasets):
            store = es.open(path)
            dest = folder / "exports" / path.stem
            es.export_dataset(store, dest, format="lerobot", fps=None if "fps" in store.attrs else _USUAL_FPS)
            exports.append(dest)
        offline = {"HF_HUB_OFFLINE": "1", "HF_DATASETS_OFFLINE": "1", "HF_HOME": str(folder / "hf")}
        return subprocess.run([arguments.python, _TRAINER, *exports], env=os.environ | offline, check=False).returncode


if __name__ == "__main__":
    sys.exit(main())
