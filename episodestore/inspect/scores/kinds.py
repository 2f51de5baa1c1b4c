"""The scores there are."""

import math
from typing import NamedTuple

import numpy as np

from episodestore.aliases import Array


class Score(NamedTuple):
    """How to present one kind of score. A value from `high` up, or from `low` down, is worth a look."""

    title: str
    meaning: str
    high: float
    low: float = -math.inf
    #: Whether it decodes every frame.
    reads_frames: bool = False

    def is_suspect(self, values: Array) -> Array:
        return np.asarray((values >= self.high) | (values <= self.low))


SCORES = {
    "idle_start": Score("Idle start", "Steps at the start in which nothing moves", high=1),
    "idle_end": Score("Idle end", "Steps at the end in which nothing moves", high=1),
    "idle_seconds": Score("Idle time", "Seconds at both ends in which nothing moves", high=0.5),
    "jerk": Score("Jerk", "How unevenly it moves; 1 is usual for its task", high=3),
    "length_ratio": Score("Length ratio", "How long it takes; 1 is usual for its task", high=2, low=0.5),
    "dropped_frames": Score("Dropped", "Steps or frames that are missing between others", high=1),
    "frozen_frames": Score("Frozen", "Frames that repeat while the robot moves", high=1, reads_frames=True),
    "distance": Score("Distance", "How far its path is from the nearest takes of its task; 1 is usual", high=2),
}
