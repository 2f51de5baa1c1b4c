"""RLBench's folders, in the stock layout or PerAct's, and the pickles in them."""

import re
from pathlib import Path
from typing import Any, NamedTuple

from episodestore.errors import FormatError
from episodestore.formats.containers import pickles
from episodestore.formats.source import natural

DEMO_FILE = "low_dim_obs.pkl"
#: A dataset's folder holds split/task/variation/episodes/episode.
_DEEPEST = 5
_EPISODE = re.compile(r"episode(\d+)")
_BESIDE_FOLDERS = re.compile(r"variation_\w+\.pkl|.*\.(md|txt)")

#: The attributes of a pickled object, which may be anything.
Attributes = dict[str, Any]


class Demo(NamedTuple):
    """Each observation has the entries of its `misc` among its attributes, and none that is None."""

    attributes: Attributes
    observations: list[Attributes]


def episode_number(folder: Path) -> int | None:
    numbered = _EPISODE.fullmatch(folder.name)
    return int(numbered[1]) if numbered else None


def episode_folders(path: Path, depth: int = _DEEPEST) -> list[Path]:
    """Return the episode folders, if this is one or holds nothing else."""
    if (path / DEMO_FILE).is_file():
        return [path]
    if not depth or not path.is_dir():
        return []
    entries = sorted((entry for entry in path.iterdir() if not entry.name.startswith(".")), key=natural)
    numbered = [entry for entry in entries if episode_number(entry) is not None]
    if any((entry / DEMO_FILE).is_file() for entry in numbered):
        return numbered
    found = []
    for entry in entries:
        if _BESIDE_FOLDERS.fullmatch(entry.name):
            continue
        inner = episode_folders(entry, depth - 1)
        if not inner:
            return []
        found += inner
    return found


def load_pickle(file: Path) -> Any:
    if not file.is_file():
        raise FormatError(f"{file.name} is missing; get the episode again")
    with file.open("rb") as stream:
        return pickles.load(stream, inert=["rlbench.*"], where=file.name)


def load_demo(folder: Path) -> Demo:
    loaded = load_pickle(folder / DEMO_FILE)
    try:
        attributes = {"_observations": loaded} if isinstance(loaded, list) else dict(loaded.state)
        observations = [_flattened(observation.state) for observation in attributes.pop("_observations")]
    except (AttributeError, KeyError, TypeError, ValueError):
        observations = []
    if not observations:
        raise FormatError(f"{DEMO_FILE} holds no RLBench observations; get the episode again")
    return Demo(attributes, observations)


def _flattened(observation: Attributes) -> Attributes:
    merged = {**(observation.get("misc") or {}), **observation}
    return {key: value for key, value in merged.items() if key != "misc" and value is not None}
