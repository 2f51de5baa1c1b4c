"""Whose episodes are whose. A buffer marks those that it stores with its run, and deletes no others.

The mark is in the table's `origin` column: the two top bits, a flag for a part that was cut off an open episode, the
run's number, and a serial.
"""

import contextlib
import dataclasses
import itertools
import secrets
from collections.abc import Iterator

import numpy as np

from episodestore.aliases import Array
from episodestore.io import files, locks
from episodestore.io.folder import Folder
from episodestore.storage import table
from episodestore.storage.names import CONTROL
from episodestore.storage.snapshot import Snapshot

_SERIAL_BITS = 42
#: As an int64, this has the two top bits set and no other.
_FIRST_MARK = -(1 << 62)
_UNMARKED = -1
#: The flag.
CUT = 1 << 61
#: The attr of what goes on after a cut: the id of the part before.
CONTINUES = "continues"


def are_marks(origins: Array | int) -> Array:
    return np.logical_and(origins >= _FIRST_MARK, origins < 0)


def run_numbers(origins: Array) -> Array:
    """Return the number of the run that each origin marks, or -1 if it is no buffer's mark."""
    return np.where(are_marks(origins), ((origins & ~CUT) - _FIRST_MARK) >> _SERIAL_BITS, _UNMARKED)


def flagged_as_cut(origins: Array) -> Array:
    """Say for each origin whether it is a mark with the flag."""
    found: Array = (origins >= _FIRST_MARK + CUT) & (origins < 0)
    return found


def unmarked(records: Array) -> Array:
    """Say for each record whether it is of no run."""
    found: Array = run_numbers(records[:, table.ORIGIN]) == _UNMARKED
    return found


@dataclasses.dataclass(frozen=True)
class Run:
    """The episodes that one capacity counts and evicts.

    Every `es.ReplayBuffer` of a folder is in run 0, which also draws the folder's other episodes.
    A run with a higher number began empty, and draws only its own.
    """

    number: int

    def owns(self, records: Array) -> Array:
        """Say for each record whether it has this run's mark."""
        found: Array = run_numbers(records[:, table.ORIGIN]) == self.number
        return found

    def draws(self, records: Array) -> Array:
        """Say for each record whether a buffer of this run samples it."""
        return np.ones(len(records), bool) if self == SHARED else self.owns(records)

    def marks(self) -> Iterator[int]:
        """Yield origins that no episode has: the journal knows its episodes by them."""
        first = _FIRST_MARK + (self.number << _SERIAL_BITS)
        return itertools.count(first + secrets.randbits(_SERIAL_BITS - 1))


SHARED = Run(0)


def latest_run(snapshot: Snapshot) -> Run:
    """Return the run that began last, of those that have stored an episode."""
    return Run(int(run_numbers(snapshot.history[:, table.ORIGIN]).max(initial=SHARED.number)))


def hold(folder: Folder, run: Run, until: contextlib.ExitStack) -> bool:
    """Show that a buffer is at work on this run, until the stack closes. Return False if another one is."""
    path = folder.locate(f"{CONTROL}/run-{run.number}.lock")
    with files.explained(f"write to {folder.path}", "check the permissions"):
        return until.enter_context(locks.locked(path, wait=False))


def hold_new_run(folder: Folder, until: contextlib.ExitStack) -> Run:
    """Return a run that has no episode and no other buffer."""
    numbers = itertools.count(latest_run(Snapshot.latest(folder)).number + 1)
    return next(run for run in map(Run, numbers) if hold(folder, run, until))
