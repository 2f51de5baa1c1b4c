"""Makes Stable-Baselines3's three replay buffers ours, each in a new folder, for its tests and for its models."""

import tempfile

from stable_baselines3.common import buffers, off_policy_algorithm

from episodestore.adapters import sb3 as ours
from episodestore.errors import NoSamplesError
from tools.callers.known_failures import Known, mark

_POSITIONS = Known(ValueError, "private: it calls _get_samples with positions in the ring")
KNOWN = {
    "test_buffer_dtypes": Known(
        NoSamplesError, "after its first checks, it sets `full` to draw rows that were never written"
    ),
    "test_nstep_early_termination": _POSITIONS,
    "test_nstep_early_truncation": _POSITIONS,
    "test_nstep_no_terminations": _POSITIONS,
    "test_match_normal_buffer": _POSITIONS,
    # These two are ours, of cases that the four above have.
    "test_returns_in_an_episode_as_long_as_the_buffer": Known(
        AssertionError, "ours cuts such an episode in two, and a sum that stops at the cut has a discount to match"
    ),
    "test_returns_at_a_timeout_that_is_not_done": Known(
        AssertionError, "ours heeds TimeLimit.truncated only with `done`, as every VecEnv gives it"
    ),
}
STOCK = {name: getattr(buffers, name) for name in ("ReplayBuffer", "DictReplayBuffer", "NStepReplayBuffer")}


class InNewFolder(ours.ReplayBuffer):
    def __init__(self, *args, path=None, **kwargs):
        super().__init__(*args, path=path or tempfile.mkdtemp(dir="."), **kwargs)


for name in STOCK:
    # The tests tell the three apart, and a pickle finds its class by name in this module.
    globals()[name] = type(name, (InNewFolder,), {"__module__": __name__})
    for module in (buffers, off_policy_algorithm):
        setattr(module, name, globals()[name])


def pytest_collection_modifyitems(items):
    mark(items, KNOWN)
