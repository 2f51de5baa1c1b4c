"""A dataset's repository on the Hub, or a folder in one: its address, its commits and its files."""

import contextlib
import os
import posixpath
import re
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from episodestore.errors import EpisodeStoreError, FormatError, StorageError, UsageError
from episodestore.extras import require
from episodestore.wording import listing

#: Also the address of a dataset's page, as a browser shows it. A link to a file's bytes is an ordinary URL.
_ADDRESS = re.compile(r"hf://|https://(huggingface\.co|hf\.co)/datasets/[^/]+/[^/]+(/?$|/(tree|blob)/)")
_OPTIONS = ("token", "endpoint")
_LOG_IN = "log in with `hf auth login`, or set HF_TOKEN"


def is_hub_address(path: object) -> bool:
    return isinstance(path, str | os.PathLike) and bool(_ADDRESS.match(os.fspath(path)))


def library() -> ModuleType:
    return require("huggingface_hub", "hub")


@contextlib.contextmanager
def without_progress_bars() -> Iterator[None]:
    """The library would show one for each file."""
    utils = require("huggingface_hub.utils", "hub")
    with warnings.catch_warnings(action="ignore"):  # It warns if the environment asks for them.
        quiet = utils.disable_progress_bars()
    with quiet:
        yield


class Head(NamedTuple):
    """The commit that an address stands for now."""

    commit: str
    is_public: bool


class ListedFile(NamedTuple):
    size: int
    #: The SHA-256 of a large file, or git's name for any other.
    digest: str


class Repository:
    """Names of files are relative to the address. The options are never shown."""

    def __init__(self, address: str, options: Mapping[str, Any] | None = None) -> None:
        if not isinstance(options, Mapping | None) or set(options or ()) - set(_OPTIONS):
            raise UsageError(f"the storage_options of the Hub are a dict with any of {listing(_OPTIONS)}")
        self._options = dict(options or {})
        try:
            parsed = library().parse_hf_uri(address.rstrip("/"))
        except ValueError:
            parsed = None
        if parsed is None or parsed.type != "dataset" or ".." in parsed.path_in_repo.split("/"):
            raise UsageError(
                "an address on the Hub looks like hf://datasets/USER/NAME, which @REVISION and /FOLDER may follow"
            )
        self.url: str = parsed.to_uri()
        self.id: str = parsed.id
        self.revision: str | None = parsed.revision
        self.folder: str = parsed.path_in_repo

    @property
    def api(self) -> Any:
        """A `huggingface_hub.HfApi`."""
        return library().HfApi(library_name="episodestore", **self._options)

    def path_of(self, name: str) -> str:
        """Return a file's path from the repository's root."""
        return posixpath.normpath(posixpath.join(self.folder, name))

    def head(self) -> Head:
        with self.explained("read"):
            info = self.api.dataset_info(self.id, revision=self.revision, expand=["sha", "private"])
        return Head(commit=info.sha, is_public=not info.private)

    def create(self, *, public: bool) -> None:
        """Make the repository, unless it exists, or the address names a revision that a new one would lack."""
        if self.revision not in (None, "main"):
            return
        with self.explained("create"):
            self.api.create_repo(self.id, repo_type="dataset", private=not public, exist_ok=True)

    def files(self, commit: str) -> dict[str, ListedFile]:
        """List the files below the address. If it names a file, that one is listed as "."."""
        hub = library()
        with self.explained("list"):
            entries = (
                self.api.get_paths_info(self.id, [self.folder], repo_type="dataset", revision=commit)
                if self.folder
                else None
            )
            if entries is None or any(isinstance(entry, hub.RepoFolder) for entry in entries):
                entries = self.api.list_repo_tree(
                    self.id, self.folder or None, recursive=True, repo_type="dataset", revision=commit
                )
            return {
                posixpath.relpath(entry.path, self.folder or "."): ListedFile(
                    size=entry.size, digest=entry.lfs.sha256 if entry.lfs else entry.blob_id
                )
                for entry in entries
                if isinstance(entry, hub.RepoFile)
            }

    def download(self, name: str, commit: str) -> Path:
        """Return a file's place in huggingface_hub's cache, where a commit's files lie as in the repository."""
        with self.explained(f"download {name} of"):
            return Path(self.api.hf_hub_download(self.id, self.path_of(name), repo_type="dataset", revision=commit))

    @contextlib.contextmanager
    def explained(self, doing: str) -> Iterator[None]:
        """Turn a failure into one of ours. The library's message may quote a signed link, so it is left out."""
        errors = require("huggingface_hub.errors", "hub")
        failed = f"could not {doing} {self.url}"
        try:
            yield
        except EpisodeStoreError:
            raise
        except errors.GatedRepoError:
            raise StorageError(f"{failed}: it is gated; accept its terms on its page, and {_LOG_IN}") from None
        except errors.RepositoryNotFoundError:
            raise FormatError(f"the Hub has no dataset {self.id}; if it is private, {_LOG_IN}") from None
        except errors.RevisionNotFoundError:
            raise FormatError(f"the dataset {self.id} has no branch, tag or commit {self.revision!r}") from None
        except errors.HfHubHTTPError as error:
            status = error.response.status_code
            remedy = f"{_LOG_IN}, with a token that may do this" if status in (401, 403) else "try again"
            said = f": {error.server_message}" if error.server_message else ""
            raise StorageError(f"{failed} (status {status}{said}); {remedy}") from None
        except errors.OfflineModeIsEnabled:
            raise StorageError(f"{failed}, because HF_HUB_OFFLINE is set") from None
        except Exception as error:  # Each HTTP client that the library has used has its own.
            cause = getattr(error, "strerror", None) or type(error).__name__
            raise StorageError(f"{failed} ({cause}); check the network and the disk, and try again") from error
