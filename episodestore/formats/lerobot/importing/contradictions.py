"""Where two parts of a LeRobot dataset disagree. The rows are stored as they are, and the report says so."""

from collections.abc import Iterator

import numpy as np

from episodestore.aliases import Array
from episodestore.fields.rates import same_rate
from episodestore.formats.lerobot.importing.meta import Meta
from episodestore.formats.lerobot.importing.tables import Values


def in_totals(meta: Meta) -> Iterator[str]:
    """Yield where info.json and the episode table disagree."""
    listed = {
        "total_episodes": (len(meta.episodes), "episodes"),
        "total_frames": (sum(episode.length or 0 for episode in meta.episodes.values()), "steps"),
    }
    for key, (count, noun) in listed.items():
        if meta.info.get(key) not in (None, count):
            yield f"meta/info.json counts {meta.info[key]} {noun}, but meta lists {count}"


def in_episode(meta: Meta, index: int, columns: dict[str, Values], seconds: Array) -> Iterator[str]:
    """Yield where meta and an episode's columns disagree."""
    if "episode_index" in columns and np.any(np.not_equal(columns["episode_index"], index)):
        yield "an episode's rows have another episode_index than meta gives it"
    interval = float(np.median(np.diff(seconds))) if len(seconds) > 1 else 0
    if interval > 0 and not same_rate(1 / interval, meta.fps):
        yield f"meta/info.json gives {meta.fps:g} fps, but timestamps give {1 / interval:.3g}"
    for name, values in columns.items():
        declared = meta.features.get(name, {}).get("shape")
        if declared and isinstance(values, np.ndarray) and np.prod(declared) != values[0].size:
            yield f"{name}: meta/info.json gives the shape {declared}, but its rows have {list(values.shape[1:])}"
