"""An episode store for robot learning and offline RL."""

from episodestore.errors import (
    CorruptStoreError,
    EpisodeStoreError,
    FormatError,
    NoSamplesError,
    SignatureError,
    StaleSnapshotError,
)
from episodestore.fields.field import Field
from episodestore.formats.exporting.driver import export_dataset
from episodestore.formats.importing.driver import import_dataset
from episodestore.opening import history, open
from episodestore.replay.buffer import ReplayBuffer
from episodestore.replay.recovery import repair
from episodestore.sampling.normalizer import Normalizer
from episodestore.sampling.sampler import Sampler
from episodestore.sampling.samples.mixture import Mixture
from episodestore.sampling.samples.sequences import Sequences
from episodestore.sampling.samples.transitions import Transitions
from episodestore.sampling.samples.windows import Windows
from episodestore.store.episode import Episode
from episodestore.store.store import Store
from episodestore.upkeep.publish import publish
from episodestore.upkeep.verify import verify
from episodestore.writing.merge import merge
from episodestore.writing.writer import Writer

__all__ = [
    "CorruptStoreError",
    "Episode",
    "EpisodeStoreError",
    "Field",
    "FormatError",
    "Mixture",
    "NoSamplesError",
    "Normalizer",
    "ReplayBuffer",
    "Sampler",
    "Sequences",
    "SignatureError",
    "StaleSnapshotError",
    "Store",
    "Transitions",
    "Windows",
    "Writer",
    "export_dataset",
    "history",
    "import_dataset",
    "merge",
    "open",
    "publish",
    "repair",
    "verify",
]
