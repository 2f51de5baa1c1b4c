"""Gives the installed ML-Agents the checkout's tests, which its wheel lacks, and gives those our buffer and field."""

import os

import mlagents.trainers
from mlagents.plugins.trainer_type import register_trainer_plugins

from episodestore.adapters import mlagents as ours
from tools.callers.known_failures import Known, mark

KNOWN = {"test_key_encode_decode": Known(AttributeError, "private: it calls _encode_key and _decode_key")}

mlagents.trainers.__path__.append(os.path.join(os.environ["CALLER_CHECKOUT"], "ml-agents/mlagents/trainers"))
register_trainer_plugins()


def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.name in ("test_buffer.py", "test_trajectory.py"):
            item.module.AgentBuffer = ours.AgentBuffer
            item.module.AgentBufferField = ours.AgentBufferField
    mark(items, KNOWN)
