"""The files of the meta folder that describe a LeRobot dataset as a whole."""

import json
from pathlib import Path

from episodestore.aliases import Attrs
from episodestore.formats.exporting.target import Target
from episodestore.formats.lerobot import layout
from episodestore.formats.lerobot.exporting import files
from episodestore.formats.lerobot.exporting.plan import Plan
from episodestore.formats.lerobot.exporting.policy import training_advice
from episodestore.formats.pace import plain_rate

_ATTRS_IN_INFO = ("fps", "robot", "depth_units")


def describe(target: Target, plan: Plan, stats: Attrs, *, features: dict[str, Attrs], **further: object) -> None:
    """Write all of meta but the episode table. `further` are entries of info.json, such as `splits`."""
    plan.tasks.write(target.path)
    _write_json(target.path / layout.INFO_PATH, _info(target, plan) | further | {"features": features})
    _write_json(target.path / "meta/stats.json", stats)
    _write_attrs(target, plan)
    advice = training_advice(features)
    if advice:
        target.note("warning", advice)


def _info(target: Target, plan: Plan) -> Attrs:
    store = target.store
    return {
        "codebase_version": "v3.0",
        "robot_type": store.attrs.get("robot"),
        "fps": plain_rate(float(plan.fps)),
        "total_episodes": len(store),
        "total_frames": store.num_steps,
        "total_tasks": len(plan.tasks),
        "chunks_size": files.FILES_PER_CHUNK,
        "data_files_size_in_mb": files.DATA_FILE_MB,
        "video_files_size_in_mb": files.VIDEO_FILE_MB,
        **layout.V3_PATHS,
    }


def _write_attrs(target: Target, plan: Plan) -> None:
    """Write the store's attrs that info.json has no place for."""
    attrs = {name: value for name, value in target.store.attrs.items() if name not in _ATTRS_IN_INFO}
    modality = attrs.get("modality")
    # It gives positions in the store's own vectors, so it does not describe joined ones.
    if modality and isinstance(modality, dict) and not plan.joined:
        _write_json(target.path / layout.MODALITY_PATH, attrs.pop("modality"))
    if attrs:
        _write_json(target.path / layout.ATTRS_PATH, attrs)


def _write_json(path: Path, content: Attrs) -> None:
    path.write_text(json.dumps(content, indent=4), "utf-8")
