"""How a buffer that draws learns of the episodes that other processes store, without spending its time on that."""

import time

from episodestore.replay.live import LiveBuffer
from episodestore.storage import journal

_SECONDS_BETWEEN_LOOKS = 0.001
#: Looking may take this many seconds at once, and in the long run this share of the time.
_ALLOWANCE = 1.0
_SHARE = 0.05


class Following:
    def __init__(self) -> None:
        self._next_look = 0.0
        #: The time at which the looks so far will have been paid for.
        self._paid_at = 0.0

    def catch_up(self, live: LiveBuffer) -> None:
        """Take in others' commits, and the journals of those that were killed."""
        began = time.monotonic()
        if began < self._next_look:
            return
        journal.recover_abandoned(live.commits.folder)
        if live.commits.others_have_committed():
            live.reload()
        ended = time.monotonic()
        self._paid_at = max(self._paid_at, began) + (ended - began) / _SHARE
        self._next_look = max(ended + _SECONDS_BETWEEN_LOOKS, self._paid_at - _ALLOWANCE / _SHARE)
