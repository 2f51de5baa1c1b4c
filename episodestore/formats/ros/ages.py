"""How old each topic's values are at each tick."""

import numpy as np

from episodestore.aliases import Array
from episodestore.fields.field import Field
from episodestore.formats.ros.topics import Topic
from episodestore.formats.source import natural
from episodestore.formats.streams import latest_index


def age_column(topic: Topic, ticks: Array) -> tuple[Field, Array]:
    """Return how old the topic's values are, or -1 while unknown: for each part, if they come separately."""
    if len(topic.timelines) == 1:
        ages = _ages(topic.timelines[0].times, ticks)
        return Field((), "int64"), np.where(ticks >= topic.arrivals[-1], ages, -1)
    by_part = {}
    for timeline in topic.timelines:
        by_part.update(dict.fromkeys(timeline.parts, _ages(timeline.times, ticks)))
    names = sorted(by_part, key=natural)
    return Field((len(names),), "int64", names=names), np.stack([by_part[name] for name in names], axis=1)


def _ages(times: Array, ticks: Array) -> Array:
    latest = latest_index(times, ticks)
    return np.where(latest >= 0, ticks - times[latest], -1)
