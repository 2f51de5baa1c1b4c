"""Makes RoboBase's two buffer classes ours, before its tests, its workspace and its methods import them."""

from robobase.replay_buffer import prioritized_replay_buffer, uniform_replay_buffer

from episodestore.adapters import robobase as ours
from tools.callers.known_failures import Known, mark

KNOWN = {
    "test_add_demo_to_replay_buffer": Known(
        AttributeError, "private: it reads _frame_stacks and _num_episodes, and calls _try_fetch and _sample_episode"
    ),
}

StockBuffer = uniform_replay_buffer.UniformReplayBuffer
uniform_replay_buffer.UniformReplayBuffer = ours.UniformReplayBuffer
prioritized_replay_buffer.PrioritizedReplayBuffer = ours.PrioritizedReplayBuffer


def pytest_collection_modifyitems(items):
    mark(items, KNOWN)
