"""An episode store for robot learning and offline RL."""

import importlib
from typing import TYPE_CHECKING

from episodestore.codecs.resizing import resize
from episodestore.errors import (
    CorruptStoreError,
    EpisodeStoreError,
    FormatError,
    NoSamplesError,
    SignatureError,
    StaleSnapshotError,
)
from episodestore.fields.field import Field
from episodestore.opening import history, open
from episodestore.sampling.goals import Goals
from episodestore.sampling.normalizer import Normalizer
from episodestore.sampling.sampler import Sampler
from episodestore.sampling.samples.mixture import Mixture
from episodestore.sampling.samples.sequences import Sequences
from episodestore.sampling.samples.transitions import Transitions
from episodestore.sampling.samples.windows import Windows
from episodestore.sampling.units import Readings, Seconds
from episodestore.sampling.weights import ByField
from episodestore.store.episode import Episode
from episodestore.store.store import Store
from episodestore.writing.merge import merge
from episodestore.writing.writer import Writer

if TYPE_CHECKING:
    from episodestore.edits.fixes import Fix
    from episodestore.formats.exporting.driver import export_dataset
    from episodestore.formats.importing.driver import import_dataset
    from episodestore.inspect.doctor.report import examine
    from episodestore.inspect.scores.scoring import scores
    from episodestore.inspect.scores.trimming import idle_trims
    from episodestore.replay.buffer import ReplayBuffer
    from episodestore.replay.recovery import repair
    from episodestore.upkeep.publish import publish
    from episodestore.upkeep.verify import verify

#: These load on first use, so that a script or a loader's worker that needs none of them starts sooner.
_LAZY = {
    "Fix": "episodestore.edits.fixes",
    "examine": "episodestore.inspect.doctor.report",
    "idle_trims": "episodestore.inspect.scores.trimming",
    "scores": "episodestore.inspect.scores.scoring",
    "export_dataset": "episodestore.formats.exporting.driver",
    "import_dataset": "episodestore.formats.importing.driver",
    "ReplayBuffer": "episodestore.replay.buffer",
    "repair": "episodestore.replay.recovery",
    "publish": "episodestore.upkeep.publish",
    "verify": "episodestore.upkeep.verify",
}

__all__ = [
    "ByField",
    "CorruptStoreError",
    "Episode",
    "EpisodeStoreError",
    "Field",
    "Fix",
    "FormatError",
    "Goals",
    "Mixture",
    "NoSamplesError",
    "Normalizer",
    "Readings",
    "ReplayBuffer",
    "Sampler",
    "Seconds",
    "Sequences",
    "SignatureError",
    "StaleSnapshotError",
    "Store",
    "Transitions",
    "Windows",
    "Writer",
    "examine",
    "export_dataset",
    "history",
    "idle_trims",
    "import_dataset",
    "merge",
    "open",
    "publish",
    "repair",
    "resize",
    "scores",
    "verify",
]


def __dir__() -> list[str]:
    return sorted({*globals(), *_LAZY})


if not TYPE_CHECKING:  # A type checker that saw this would accept any name.

    def __getattr__(name: str) -> object:
        if name not in _LAZY:
            raise AttributeError(f"module 'episodestore' has no attribute {name!r}")
        return getattr(importlib.import_module(_LAZY[name]), name)
