"""RLDS and Open X-Embodiment datasets."""
