"""A job: one unit of one dataset, and what goes wrong in reading it."""

import contextlib
import itertools
from collections.abc import Iterator
from typing import NamedTuple

from episodestore.errors import MissingExtraError, UsageError
from episodestore.fields.signature import Signature
from episodestore.formats import SOURCES, interrupts, load
from episodestore.formats.importing.conform import conform
from episodestore.formats.importing.discovery import Dataset, cause
from episodestore.formats.importing.source import Options, SourceEpisode, Unit


class Job(NamedTuple):
    dataset: Dataset
    unit: Unit

    @property
    def key(self) -> str:
        return f"{self.unit.name}@{self.unit.digest}"


class UnreadableError(Exception):
    """The source failed, as opposed to the store."""


@contextlib.contextmanager
def reading() -> Iterator[None]:
    """Put the errors of the block down to the source."""
    try:
        yield
    except (MissingExtraError, UsageError, MemoryError):
        raise
    except Exception as error:  # Each library has its own errors for a damaged file.
        interrupts.check()
        raise UnreadableError(cause(error)) from error
    interrupts.check()


def length_of(episode: SourceEpisode) -> int:
    return max(map(len, episode.steps.values()), default=0)


def preview(jobs: list[Job], options: Options) -> Iterator[Signature]:
    """Yield the fields of the first episode of each job that can be read."""
    for dataset, group in itertools.groupby(jobs, lambda job: job.dataset):
        with contextlib.closing(load(SOURCES[dataset.format])(dataset.path, options)) as source:
            for job in group:
                with contextlib.suppress(UnreadableError), reading():
                    episodes = (episode for episode in source.read(job.unit) if length_of(episode))
                    yield from (conform(episode, source)[1] for episode in itertools.islice(episodes, 1))
