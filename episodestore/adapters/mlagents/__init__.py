"""Drop-ins for ML-Agents 1.1.0: a trainer's update buffer, and the loader of its demos.

That release asks for Python 3.10 and episodestore for 3.11, so nothing is imported from it: anything of the same form
is taken.
"""

from episodestore.adapters.mlagents.buffer import AgentBuffer
from episodestore.adapters.mlagents.demos import demo_to_buffer
from episodestore.adapters.mlagents.fields import BufferException

__all__ = ["AgentBuffer", "BufferException", "demo_to_buffer"]
