"""What stands in for CoppeliaSim: made-up demos, in RLBench's classes and in the folders that RVT reads."""

import inspect
import pickle
from pathlib import Path

import numpy as np
from PIL import Image
from rlbench.backend.observation import Observation
from rlbench.demo import Demo
from rvt.utils.peract_utils import CAMERAS, IMAGE_SIZE


def write_demo(folder: Path, goal: str, length: int, grasp: int, rng: np.random.Generator) -> None:
    """Write a demo whose arm never stops, so that its keyframes are the `grasp` and the last frame."""
    folder.mkdir(parents=True)
    demo = Demo([_observation(frame < grasp, rng) for frame in range(length)])
    for name, value in {"low_dim_obs": demo, "variation_number": 0, "variation_descriptions": [goal]}.items():
        (folder / f"{name}.pkl").write_bytes(pickle.dumps(value))
    for camera in CAMERAS:
        for kind in ("rgb", "depth"):
            pictures = folder / f"{camera}_{kind}"
            pictures.mkdir()
            for frame in range(length):
                tiles = Image.fromarray(rng.integers(0, 256, (4, 4, 3), np.uint8))
                tiles.resize((IMAGE_SIZE, IMAGE_SIZE), Image.Resampling.NEAREST).save(pictures / f"{frame}.png")


def _observation(is_open: bool, rng: np.random.Generator) -> Observation:
    misc = {}
    for camera in CAMERAS:
        misc[f"{camera}_camera_extrinsics"] = np.eye(4)
        misc[f"{camera}_camera_intrinsics"] = np.array([[-110.0, 0, 64], [0, -110, 64], [0, 0, 1]])
        misc[f"{camera}_camera_near"] = 0.01
        misc[f"{camera}_camera_far"] = 4.5
    position = rng.uniform([-0.2, -0.4, 0.7], [0.6, 0.4, 1.5])
    rotation = rng.normal(size=4)
    values = dict.fromkeys(inspect.signature(Observation).parameters) | {
        "joint_positions": rng.normal(size=7),
        "joint_velocities": np.ones(7),
        "gripper_open": float(is_open),
        "gripper_pose": np.concatenate([position, rotation / np.linalg.norm(rotation)]),
        "gripper_matrix": np.eye(4),
        "gripper_joint_positions": np.full(2, 0.04 * is_open),
        "ignore_collisions": np.array(1.0),
        "misc": misc,
    }
    return Observation(**values)
