"""A store as a `LeRobotDataset`, and LeRobot's trainer on one."""

import json
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from episodestore.adapters.lerobot.arguments import check_options, is_resumed, options_in, tracking_arguments
from episodestore.adapters.lerobot.serving import STORAGE_FORMAT, Served, served
from episodestore.errors import UsageError
from episodestore.extras import require
from episodestore.store.store import Store


def dataset(store: Store, *, fps: float | None = None, state: Sequence[str] = (), **options: Any) -> Any:
    """Return a `LeRobotDataset` that reads the store in place. Its items and its `meta` are those of an export.

    Episodes are numbered by their position in the view, and the statistics are the view's own. Unlike an export's,
    `action_is_pad` also flags the steps that have no action.

    Args:
        store: A store or a view, of any version, and resized or not.
        fps: The rate of a store that states none.
        state: Globs for the fields that are joined into `observation.state`.
        **options: Those of `LeRobotDataset`, such as `delta_timestamps`, `image_transforms` and `return_uint8`.
    """
    _register()
    with served(store, fps, state) as found:
        lerobot_dataset = require("lerobot.datasets.lerobot_dataset", "lerobot")
        return lerobot_dataset.LeRobotDataset(found.repo_id, root=found.root, **options)


def train(
    store: Store,
    arguments: Sequence[str],
    *,
    fps: float | None = None,
    state: Sequence[str] = (),
    tell: Callable[[str], None] = print,
) -> None:
    """Run `lerobot-train` on the store, in this process. It spawns workers, so guard the call with `__main__`.

    The run's log stays on this machine, unless the arguments or Trackio's variables say where it goes.

    Args:
        store: As for `dataset`.
        arguments: Those of `lerobot-train`, such as "--policy.type=act", without the dataset's id and root.
        fps: As for `dataset`.
        state: As for `dataset`.
        tell: Called with each line that says how the fields became LeRobot's features.

    Raises:
        ValueError: The run is resumed on other data than it began with.
    """
    options = options_in(arguments)
    check_options(options)
    _register()
    with served(store, fps, state) as found:
        if is_resumed(options):
            _check_same_data(found, Path(options.get("config_path", "")))
        for kind, text in sorted(found.notes):
            tell(f"{kind}: {text}")
        given = sys.argv
        data = [f"--dataset.repo_id={found.repo_id}", f"--dataset.root={found.root}"]
        sys.argv = ["lerobot-train", *arguments, *tracking_arguments(options), *data]
        try:
            require("lerobot.scripts.lerobot_train", "lerobot").main()  # It takes its arguments from nowhere else.
        finally:
            sys.argv = given


def _register() -> None:
    storage = require("lerobot.datasets.storage", "lerobot")
    storage.register_dataset_reader(STORAGE_FORMAT, f"{__package__}.reader")


def _check_same_data(found: Served, config: Path) -> None:
    """LeRobot goes on at a position in an order, which other episodes would silently change."""
    file = config / "train_config.json" if config.is_dir() else config
    if not file.is_file():
        raise UsageError(
            f"to resume, give --config_path a checkpoint's train_config.json on this machine, not {config}"
        )
    earlier = json.loads(file.read_bytes())["dataset"]["repo_id"]
    if earlier.split("-")[-2:] != found.repo_id.split("-")[-2:]:  # The store may have been renamed.
        raise UsageError(
            f"this run began on {earlier}, but these episodes are {found.repo_id}; give the same options as then, and "
            "its version, which follows the '-v', with --at. To go on with other data, start a run with --policy.path"
        )
