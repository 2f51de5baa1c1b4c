"""What LeRobot's policies make of an export, and the flag that they need where they cannot take all of it.

`lerobot-train` gives a policy every camera of a dataset, but its backbones take three channels, and only the
features under "observation." reach it. LeRobot's own recordings with depth need the same flag.
"""

import json
from collections.abc import Mapping

from episodestore.aliases import Attrs
from episodestore.formats.lerobot.exporting.vectors import ENVIRONMENT, STATE
from episodestore.wording import listing, quoted

_VECTOR_TYPES = {STATE: "STATE", ENVIRONMENT: "ENV"}


def training_advice(features: Mapping[str, Attrs]) -> str | None:
    """Return how to train on a dataset with these features, if it has a camera that policies cannot take."""
    inputs = {}
    left_out = []
    for key, feature in features.items():
        if key in _VECTOR_TYPES:
            inputs[key] = {"type": _VECTOR_TYPES[key], "shape": feature["shape"]}
        elif feature["dtype"] in ("image", "video"):
            height, width, channels = feature["shape"]
            if channels == 3 and key.startswith("observation."):
                inputs[key] = {"type": "VISUAL", "shape": [channels, height, width]}
            else:
                left_out.append(key)
    if not left_out:
        return None
    cause = f"ACT takes only the RGB cameras among the observations, not {listing(left_out)}"
    if inputs.keys() <= {STATE}:
        return f"{cause}, and needs one of those or {ENVIRONMENT}"
    return f"{cause}; give lerobot-train --policy.input_features={quoted(json.dumps(inputs))}"
