"""The takes that an episode is compared with: those of its task, in the whole store."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from episodestore.aliases import Array
from episodestore.display.presence import evenly
from episodestore.inspect.doctor.doctor_input import DoctorInput
from episodestore.inspect.pace import known_rates
from episodestore.inspect.series import split_where_changed

#: It takes this many takes to say what is usual. Tasks with fewer are taken together.
_FEWEST = 3
#: An even sample of this many stands for a task with more.
_MOST = 200


class Group(NamedTuple):
    """Positions in the whole store: of the `members` to be scored, and of the `peers` that say what is usual."""

    members: Array
    peers: Array


class Peers:
    """The groups that the episodes to be scored are in. An episode with too few peers is in none.

    Attributes:
        rates: For each episode of the whole store, its steps a second, or NaN.
    """

    def __init__(self, given: DoctorInput) -> None:
        self.everything = given.usual
        self.chosen = given.episodes.snapshot_positions
        self.rates = given.rates if len(self.chosen) == len(self.everything) else known_rates(self.everything)
        tasks = self.everything.column("task")
        self._groups = np.where(np.bincount(tasks)[tasks] >= _FEWEST, tasks, -1)

    def __iter__(self) -> Iterator[Group]:
        is_chosen = np.zeros(len(self.everything), bool)
        is_chosen[self.chosen] = True
        positions = np.flatnonzero(np.isin(self._groups, self._groups[self.chosen]))
        positions = positions[np.argsort(self._groups[positions], kind="stable")]
        for takes in split_where_changed(positions, self._groups[positions]):
            if len(takes) >= _FEWEST:
                yield Group(members=takes[is_chosen[takes]], peers=evenly(takes, _MOST))

    def length_ratios(self) -> Array:
        """Compare seconds where all takes have a rate, and else steps."""
        lengths = self.everything.column("length")
        seconds = lengths / self.rates
        ratios = np.full(len(lengths), np.nan)
        for members, peers in self:
            in_steps = lengths[members] / np.median(lengths[peers])
            in_seconds = seconds[members] / np.median(seconds[peers])
            ratios[members] = np.where(np.isnan(in_seconds), in_steps, in_seconds)
        return np.asarray(ratios[self.chosen])
