"""Which episodes of a LeRobot dataset are imported: those that are asked for, if their files are there."""

import contextlib
import math
import re
from collections.abc import Callable, Sequence
from pathlib import Path

from episodestore.errors import UsageError
from episodestore.formats.lerobot.importing.clips import Clips
from episodestore.formats.lerobot.importing.meta import ListedEpisode, Meta, is_lfs_pointer
from episodestore.formats.lerobot.importing.tables import Tables
from episodestore.formats.source import Options, Source
from episodestore.wording import episodes_named

_RANGE = re.compile(r"\s*([0-9]{1,18})\s*(?:(-)\s*([0-9]{1,18})?\s*)?")


def asked_for(meta: Meta, options: Options) -> list[ListedEpisode]:
    """Return the episodes that the setting `episodes` names, or all."""
    text = options.settings.get("episodes")
    if text is None:
        return list(meta.episodes.values())
    chosen: set[int] = set()
    for part in text.strip("[]").split(","):
        found = _RANGE.fullmatch(part)
        if not found:
            raise UsageError(f"episodes are given by their numbers, such as 3,7-9,20-; got {text!r}")
        first = int(found[1])
        last = int(found[3]) if found[3] else math.inf
        inside = (
            {index for index in meta.episodes if first <= index <= last} if found[2] else meta.episodes.keys() & {first}
        )
        if not inside:
            raise UsageError(f"the dataset has no episode {part.strip()}; it lists {episodes_named([*meta.episodes])}")
        chosen.update(inside)
    return [meta.episodes[index] for index in sorted(chosen)]


def downloaded(
    source: Source, episodes: list[ListedEpisode], tables: Tables, cameras: Sequence[Clips]
) -> list[ListedEpisode]:
    """Return the episodes whose files are all there, and put into the report what the others lack."""
    lacking = _lacking(source, episodes, "the data file", tables.path_of, "")
    episodes = [episode for episode in episodes if episode.index not in lacking]
    for camera in cameras:
        remedy = f", or leave the camera out with --exclude {camera.name}"
        lacking |= _lacking(source, episodes, f"the video of {camera.name}", camera.path_of, remedy)
    return [episode for episode in episodes if episode.index not in lacking]


def _lacking(
    source: Source, episodes: list[ListedEpisode], what: str, path_of: Callable[[ListedEpisode], Path], remedy: str
) -> set[int]:
    by_problem: dict[str, list[int]] = {}
    for episode in episodes:
        with contextlib.suppress(ValueError, LookupError, TypeError, OSError):  # Reading the episode reports it.
            problem = _problem(path_of(episode)) if episode.length != 0 else None
            if problem:
                by_problem.setdefault(problem, []).append(episode.index)
    for problem, indices in by_problem.items():
        source.note("skipped", f"{episodes_named(indices)}: {what} {problem} and import again{remedy}")
    return set().union(*by_problem.values())


def _problem(path: Path) -> str | None:
    if not path.exists():
        return "is missing; download it"
    if is_lfs_pointer(path):
        return "is only a Git LFS pointer; run `git lfs pull`"
    return None
