"""The topics and the metadata of an exported MCAP file."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from episodestore.fields.signature import Signature

#: The header's name for the program that wrote the file, and the name of the metadata about the store.
LIBRARY = "episodestore"
#: It grows when an older reader would misread a file.
VERSION = 1
#: An episode's metadata has this name, and then its id.
EPISODE = "episode/"

STEP = "/episode/step"
TASK = "/episode/task"


class Topics(NamedTuple):
    """By name, the topic of each field, of the flags of each that may lack single entries, and of each label."""

    fields: dict[str, str]
    masks: dict[str, str]
    labels: dict[str, str]


def topics_for(signature: Signature, labels: Iterable[str]) -> Topics:
    taken = {STEP, TASK}

    def topic(name: str) -> str:
        """Return a name that is free, and needs no quotes in a viewer's message path."""
        spelled = "/" + re.sub(r"[^\w/]", "_", name.replace(".", "/"), flags=re.ASCII)
        while spelled in taken:
            spelled += "_"
        taken.add(spelled)
        return spelled

    return Topics(
        fields={name: topic(name) for name in signature},
        masks={name: topic(f"mask/{name}") for name, field in signature.items() if field.optional == "entries"},
        labels={name: topic(f"labels/{name}") for name in labels if name not in signature},
    )
