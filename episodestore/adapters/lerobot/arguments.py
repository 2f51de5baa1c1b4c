"""The arguments of LeRobot's trainer that do not fit a store, and those that are added to the user's."""

import importlib.util
import itertools
import os
from collections.abc import Sequence

from episodestore.errors import UsageError

#: The trainer's options that say where the data is.
_OWN_OPTIONS = ("dataset.repo_id", "dataset.root", "dataset.revision", "dataset.subfolder", "dataset.repo_type")
#: The options and variables by which a user says where Trackio sends a run.
_UPLOAD_OPTIONS = ("trackio.push_to_hub", "trackio.space_id")
_UPLOAD_VARIABLES = ("TRACKIO_SPACE_ID", "TRACKIO_SERVER_URL")


def options_in(arguments: Sequence[str]) -> dict[str, str]:
    """Return each option's value by its name, whether it is given as `--name=value` or as `--name value`."""
    options = {}
    for argument, following in itertools.pairwise([*arguments, ""]):
        if argument.startswith("--"):
            name, equals, value = argument.removeprefix("--").partition("=")
            options[name] = value if equals else following
    return options


def is_resumed(options: dict[str, str]) -> bool:
    return options.get("resume", "").lower() in ("true", "yes", "on", "1")


def check_options(options: dict[str, str]) -> None:
    for name in _OWN_OPTIONS:
        if name in options:
            raise UsageError(f"the store is the dataset, so leave out --{name}")
    if options.get("job.target", "local") != "local":
        raise UsageError(
            "a job on the Hub cannot read the store, so leave out --job.target; or export with --format lerobot, and "
            "give that to LeRobot's own command"
        )


def tracking_arguments(options: dict[str, str]) -> list[str]:
    """Return what keeps a run's log on this machine, unless the user has said where it goes.

    By itself, LeRobot does not start without Trackio, and with it uploads the settings and the console's output to a
    Space that it creates for whoever is logged in. A resumed run has its choice in the checkpoint.
    """
    if is_resumed(options):
        return []
    if any(name in options for name in _UPLOAD_OPTIONS) or any(map(os.environ.get, _UPLOAD_VARIABLES)):
        return []
    added = ["--trackio.push_to_hub=false"]
    if importlib.util.find_spec("trackio") is None and not any(name.startswith("trackio.") for name in options):
        added.append("--trackio.enable=false")
    return added
