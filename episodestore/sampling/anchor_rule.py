"""Which steps of a replay buffer's episodes are anchors, for one kind of sample."""

import dataclasses
from collections.abc import Callable

from episodestore.aliases import Array


@dataclasses.dataclass(frozen=True, kw_only=True)
class AnchorRule:
    """Every `stride`-th step from `first` on, up to a stop. In an open episode, a sample waits for all of its rows."""

    #: Gives the stops of ended episodes, from their columns `length`, `final` and `terminated`.
    stops: Callable[[Array, Array, Array], Array]
    #: How far a sample reads past its anchor: in the observations, and in the other fields.
    observations_ahead: int
    steps_ahead: int
    first: int = 0
    stride: int = 1
    #: Whether it reads on into the episode that follows, where its own ends.
    across_episodes: bool = False
