"""Other people's files. Each format is a module or a package, loaded on use.

To add one, write a reader as `source` describes, or an exporter as `exporting.target` does, and give it a
line below. The key is its name for `--format`, and the value is its place under this package.
"""

import importlib

#: In the order of detection: folders, then files with a signature, then text.
SOURCES = {
    "lerobot": "lerobot.importing.reader.LeRobot",
    "minari": "minari.Minari",
    "rlds": "rlds.reader.Rlds",
    "rlbench": "rlbench.reader.RLBench",
    "diffusion-policy": "diffusion_policy.DiffusionPolicy",
    "episodestore-mcap": "mcap.reader.ExportedMcap",
    "ros": "ros.reader.Ros",
    "robomimic": "robomimic.Robomimic",
    "maniskill": "maniskill.ManiSkill",
    "aloha": "aloha.Aloha",
    "d3rlpy": "d3rlpy.D3rlpy",
    "d4rl": "d4rl.D4rl",
    "npz": "npz.reader.Npz",
    "sb3": "sb3.Sb3",
    "mlagents": "mlagents.reader.MLAgents",
    "arrays": "arrays.reader.Arrays",
    "logs": "logs.reader.Logs",
}
TARGETS = {
    "lerobot": "lerobot.exporting.export.export",
    "minari": "exporting.minari.export",
    "robomimic": "exporting.robomimic.export",
    "diffusion-policy": "exporting.diffusion_policy.export",
    "d4rl": "exporting.d4rl.export",
    "mcap": "mcap.export.export",
}


def load(entry: str) -> object:
    """Return the class or function that a value of `SOURCES` or `TARGETS` names."""
    module, name = entry.rsplit(".", 1)
    return getattr(importlib.import_module(f"{__name__}.{module}"), name)
