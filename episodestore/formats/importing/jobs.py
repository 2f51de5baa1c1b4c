"""Reading sources: a job is one unit of one dataset, and an error in reading it is the source's fault."""

import contextlib
import itertools
from collections.abc import Iterator, Sized
from typing import NamedTuple

from episodestore.errors import MissingExtraError, UsageError
from episodestore.fields.signature import Signature
from episodestore.formats import interrupts
from episodestore.formats.importing.conform import conform
from episodestore.formats.importing.discovery import Dataset, cause
from episodestore.formats.source import Options, Source, SourceEpisode, Unit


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


def keyed_episodes(job: Job, source: Source) -> Iterator[tuple[str, SourceEpisode]]:
    """Yield the job's episodes, each after its key. Only a list of one takes the job's own."""
    with reading():
        episodes = source.read(job.unit)
        is_alone = isinstance(episodes, Sized) and len(episodes) == 1
        for index, episode in enumerate(episodes):
            key = job.key if is_alone else f"{job.key}#{index}"
            yield key, episode


def preview(jobs: list[Job], options: Options) -> Iterator[Signature]:
    """Yield the fields of the first episode of each job that can be read."""
    for dataset, its_jobs in itertools.groupby(jobs, lambda job: job.dataset):
        with contextlib.closing(dataset.open(options)) as source:
            for job in its_jobs:
                with contextlib.suppress(UnreadableError), reading():
                    with_steps = (episode for episode in source.read(job.unit) if episode.length)
                    for episode in itertools.islice(with_steps, 1):
                        _, fields = conform(episode, source)
                        yield fields
