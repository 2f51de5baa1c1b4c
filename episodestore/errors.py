"""Every error that episodestore raises on purpose. Each is also the builtin that fits."""


class EpisodeStoreError(Exception):
    """The base of all of episodestore's errors."""


class SignatureError(EpisodeStoreError, ValueError):
    """A value, a field or a signature does not fit the store."""


class CorruptStoreError(EpisodeStoreError, OSError):
    """A store's files are missing or damaged."""

    #: What is wrong, without the store's path and the remedy.
    problem = "it is damaged"


class StaleSnapshotError(EpisodeStoreError, RuntimeError):
    """The rows of this snapshot were removed by a later compaction, eviction or edit."""


class FormatError(EpisodeStoreError, ValueError):
    """Not a store, a store of a newer format, or a source that cannot be read."""


class NoSamplesError(EpisodeStoreError, ValueError):
    """There is nothing to draw from."""


# The classes below are not exported: callers catch them as EpisodeStoreError or as the builtin.


class UsageError(EpisodeStoreError, ValueError):
    """An argument, or a combination of arguments, makes no sense."""


class NotFoundError(EpisodeStoreError, KeyError):
    """No field or episode has this name or id."""

    __str__ = Exception.__str__  # KeyError would print the message in quotes.


class OutOfRangeError(EpisodeStoreError, IndexError):
    """A position, step or sample index is out of range."""


class StorageError(EpisodeStoreError, OSError):
    """The disk or the object store failed or refused."""


class MissingExtraError(EpisodeStoreError, ImportError):
    """An optional dependency is not installed."""


class MigrationWarning(UserWarning):
    """A write has moved a store to the current format."""


def corrupt_store(path: str, problem: str, remedy: str) -> CorruptStoreError:
    error = CorruptStoreError(f"{path}: {problem}; {remedy}")
    error.problem = problem
    return error
