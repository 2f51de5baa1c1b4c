"""Drop-ins for ML-Agents 1.1.0: a trainer's update buffer, and the loader of its demos.

Nothing is imported from ML-Agents: anything of the same form is taken.
"""

from episodestore.adapters.mlagents.buffer import AgentBuffer
from episodestore.adapters.mlagents.demos import demo_to_buffer
from episodestore.adapters.mlagents.fields import AgentBufferField, BufferException

__all__ = ["AgentBuffer", "AgentBufferField", "BufferException", "demo_to_buffer"]
