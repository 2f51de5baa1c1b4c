"""Recording Gymnasium envs, single, vector or batched, into a store or a replay buffer (extra: `gym`)."""

# ruff: noqa: E402
from episodestore.extras import require

require("gymnasium", "gym")

from episodestore.adapters.gymnasium.spaces import signature
from episodestore.adapters.gymnasium.wrappers import record

__all__ = ["record", "signature"]
