"""Check exports with their real consumer: `lerobot-train` must train a small ACT on each, as its report says to.

On the store itself, `episodestore lerobot-train` must then have the same losses and gradients.

    python -m tools.check_lerobot LEROBOT_PYTHON [DATASET...]

LEROBOT_PYTHON has lerobot[dataset], accelerate and episodestore's dependencies. The stores are the demo's, an ALOHA
layout with depth, one with no camera, one whose fields are in no group, one with labels, and an import of each DATASET.
"""

import argparse
import math
import os
import re
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

import h5py
import numpy as np

import episodestore as es
from episodestore.demo.task import record

_STEPS = 12
_USUAL_FPS = 20
#: These make the run small and local. None of them bears on which features the policy reads.
_SMALL_RUN = """
    --policy.type=act --policy.device=cpu --policy.push_to_hub=false --policy.pretrained_backbone_weights=null
    --policy.chunk_size=4 --policy.n_action_steps=4 --policy.dim_model=32 --policy.n_heads=2
    --policy.dim_feedforward=64 --policy.n_encoder_layers=1 --policy.n_vae_encoder_layers=1
    --steps=2 --batch_size=2 --num_workers=0 --log_freq=1 --save_checkpoint=false --trackio.enable=false
"""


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


def record_ungrouped(path: Path) -> None:
    rng = np.random.default_rng(0)
    steps = {name: rng.normal(size=(_STEPS, 7)) for name in ("qpos", "actions")}
    with es.Writer(path) as writer:
        writer.add_episode(steps | {"wrist": rng.integers(0, 256, (_STEPS, 48, 64, 3), np.uint8)})


def record_with_labels(path: Path) -> None:
    record_without_camera(path)
    with es.Writer(path) as writer:
        writer.annotate(0, "subtask", 1, 4, "reach")
        writer.annotate(0, "subtask", 6, 10, "grasp")
        writer.annotate(0, "action_text", 0, 8, "move left")
        writer.split_episode(0, [7])


def make_stores(folder: Path, datasets: list[Path]) -> list[Path]:
    for _ in record(str(folder / "demo.zarr"), 3):
        pass
    record_without_camera(folder / "no_camera.zarr")
    record_ungrouped(folder / "ungrouped.zarr")
    record_with_labels(folder / "labels.zarr")
    for dataset in (record_aloha(folder / "aloha"), *datasets):
        es.import_dataset(dataset, folder / f"{dataset.stem}.zarr")
    return sorted(folder.glob("*.zarr"))


def export(path: Path, dest: Path) -> list[str]:
    """Export a store, and return the flags that the report says to give to lerobot-train."""
    store = es.open(path)
    fps = None if "fps" in store.attrs else _USUAL_FPS
    report = es.export_dataset(store, dest, format="lerobot", fps=fps)
    advice = [text.partition("give lerobot-train ")[2] for _, text in report.notes]
    return shlex.split(" ".join(advice))


def train(python: str, command: list[str], output: Path) -> list[str]:
    """Run a trainer offline, and return its losses and gradients. Unless they are finite, print its log instead."""
    offline = {"HF_HUB_OFFLINE": "1", "HF_DATASETS_OFFLINE": "1", "HF_HOME": f"{output}.hf"}
    command = [python, "-m", *command, f"--output_dir={output}", *_SMALL_RUN.split()]
    run = subprocess.run(command, env=os.environ | offline, capture_output=True, text=True, check=False)
    log = run.stdout + run.stderr
    figures = re.findall(r" (?:loss|grdn):(\S+)", log)
    if run.returncode or not figures or not all(0 < float(figure) < math.inf for figure in figures):
        print(log[-3000:])
        return []
    return figures


def trains(python: str, path: Path) -> bool:
    """Train on a store's export and on the store, print how it went, and say whether both went alike."""
    root = path.with_name("exports") / path.stem
    flags = export(path, root)
    dataset = [f"--dataset.repo_id=local/{root.name}", f"--dataset.root={root}"]
    exported = train(python, ["lerobot.scripts.lerobot_train", *dataset, *flags], root.with_suffix(".run"))
    rate = [] if "fps" in es.open(path).attrs else [f"--fps={_USUAL_FPS}"]
    direct = train(python, ["episodestore", "lerobot-train", str(path), *rate, *flags], path.with_suffix(".run"))
    if not exported or direct != exported:
        print(f"{root.name}: failed; losses and gradients were {exported} on the export, and {direct} on the store")
        return False
    print(f"{root.name}: trained with {shlex.join(flags) or 'no further flag'}; first loss {exported[0]}", flush=True)
    return True


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("python")
    parser.add_argument("datasets", nargs="*", type=Path)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        results = [trains(arguments.python, path) for path in make_stores(Path(temporary), arguments.datasets)]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
