"""Stands in for what RVT imports and a plain machine lacks. `test_replay.py` swaps the buffers itself.

RVT, YARR, PerAct, RLBench and PyRep are the checkout's.
"""

import importlib
import sys
from unittest import mock

sys.modules["pyrep.backend._sim_cffi"] = mock.Mock()  # PyRep's binding to CoppeliaSim.
# These two are imported with PerAct's agent and never called. One must be compiled, and the other needs OpenGL.
for name in ("pytorch3d", "pyrender", "pyrender.trackball"):
    sys.modules[name] = mock.Mock()

# PerAct carries a copy of CLIP. Its weights are a download, so a small model with random ones encodes the goals.
clip = sys.modules["clip"] = importlib.import_module("rvt.libs.peract.helpers.clip.core.clip")
_model = clip.CLIP(
    embed_dim=1024,
    image_resolution=32,
    vision_layers=(1, 1, 1, 1),
    vision_width=8,
    vision_patch_size=None,
    context_length=77,
    vocab_size=49408,
    transformer_width=512,
    transformer_heads=8,
    transformer_layers=1,
)
clip.load = lambda name, device: (_model, None)
