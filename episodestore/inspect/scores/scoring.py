"""Working out the scores that a caller asks for."""

import functools
from collections.abc import Callable, Iterable

import numpy as np

from episodestore.aliases import Array
from episodestore.errors import UsageError
from episodestore.inspect.doctor.doctor_input import DoctorInput, Memo
from episodestore.inspect.doctor.stillness import IdleEnds, idle_ends
from episodestore.inspect.scores import frames, motion
from episodestore.inspect.scores.kinds import SCORES
from episodestore.inspect.scores.peers import Peers
from episodestore.storage.selection import Selection
from episodestore.store.store import Store, selection_of
from episodestore.wording import listing


def scores(store: Store, names: str | Iterable[str] | None = None, *, memo: Memo | None = None) -> dict[str, Array]:
    """Return scores by name, each with a float for every episode, in the order of `store.episodes`.

    A score is NaN where the store cannot tell, as of frozen frames without a camera. It is measured against the whole
    store, so it is the same in every view. To choose by one: `store.filter(scores(store, "jerk")["jerk"] < 3)`.

    Args:
        store: A store or a view.
        names: Any of idle_start, idle_end, idle_seconds, jerk, length_ratio, dropped_frames, frozen_frames and
            distance; by default all. Only frozen_frames decodes every frame.
        memo: A dict to give to each call on one store. Frames that an earlier call judged are then not decoded again.
    """
    listed = [names] if isinstance(names, str) else list(SCORES if names is None else names)
    return scores_of(selection_of(store), listed, memo)


def scores_of(episodes: Selection, names: list[str], memo: Memo | None = None) -> dict[str, Array]:
    for name in names:
        if name not in SCORES:
            raise UsageError(f"there is no score {name!r:.60}; the scores are {listing(SCORES)}")
    episodes.check_whole()
    if not len(episodes) or not names:
        return {name: np.empty(len(episodes)) for name in names}
    given = DoctorInput(episodes, usual=Selection(episodes.snapshot), memo=memo)
    ends: Callable[[], IdleEnds] = functools.cache(lambda: idle_ends(given))
    peers: Callable[[], Peers] = functools.cache(lambda: Peers(given))
    methods: dict[str, Callable[[], Array]] = {
        "idle_start": lambda: ends().at_start,
        "idle_end": lambda: ends().at_end,
        "idle_seconds": lambda: np.minimum(ends().at_start + ends().at_end, episodes.column("length")) / given.rates,
        "jerk": lambda: motion.jerk(given, peers()),
        "length_ratio": lambda: peers().length_ratios(),
        "dropped_frames": lambda: frames.dropped(given),
        "frozen_frames": lambda: frames.frozen(given),
        "distance": lambda: motion.distance(given, peers()),
    }
    with np.errstate(all="ignore"):  # The data may hold anything.
        return {name: methods[name]() for name in names}
