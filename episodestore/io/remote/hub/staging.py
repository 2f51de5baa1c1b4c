"""The next commit of a repository on the Hub. Large files go up at once, and nothing shows until `commit`."""

import hashlib
import json
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from episodestore.errors import StorageError
from episodestore.extras import require
from episodestore.io.remote import client
from episodestore.io.remote.bucket import BadSource, Mark, PutMode, Reply, Upload
from episodestore.io.remote.hub.repository import Repository, library
from episodestore.io.remote.hub.revision import Revision

CARD = "README.md"
#: A repository may have these before it holds a store.
_FURNITURE = (CARD, ".gitattributes", ".gitignore", "LICENSE")
#: The Hub would silently leave out the files that the repository's own .gitignore matches.
_IGNORE_NOTHING = "# nothing"
_PARENT_HAS_MOVED = 412


class _Marked(NamedTuple):
    """A file's mark, and the names that the Hub may give the content for which it holds."""

    mark: str
    digests: list[str]


class Staging:
    """Writes as a `Bucket` does. The Hub's files have no metadata, so their marks lie in the file `marks_name`.

    Args:
        parent: The commit to build on.
        scratch: Where files wait for their upload.
    """

    seal = Revision.seal

    def __init__(self, repository: Repository, parent: Revision, marks_name: str, scratch: Path) -> None:
        self.url = repository.url
        self._repository = repository
        self._parent = parent
        self._marks_name = marks_name
        self._scratch = scratch
        self._files = repository.files(parent.commit)
        self._marked = self._read_marks()
        self._additions: dict[str, Any] = {}
        self._deletions: list[str] = []

    def get(self, name: str, most: int) -> Reply | None:
        reply = self._parent.get(name, most) if name in self._files else None
        return reply and reply._replace(mark=self.marks([name]).get(name, Mark()))

    def marks(self, names: Sequence[str]) -> dict[str, Mark]:
        return {name: Mark.parse(self._marked[name].mark) for name in names if name in self._marked}

    def sizes(self) -> dict[str, int]:
        return {name: file.size for name, file in self._files.items() if name not in _FURNITURE}

    def put(self, objects: Mapping[str, bytes], mode: PutMode = "overwrite", mark: Mark | None = None) -> None:
        """`mode` is not needed: the whole commit fails if another has come between."""
        for name, data in objects.items():
            self._add(name, data)
            if mark:
                self._marked[name] = _Marked(mark.text(), _digests([data], len(data)))

    def upload(self, name: str, source: Upload, mark: Mark) -> None:
        with tempfile.NamedTemporaryFile(dir=self._scratch, delete=False) as file:
            try:
                file.writelines(client.parts_of(*source))
            except client.Refusal as refusal:
                raise BadSource(str(refusal)) from None
        with open(file.name, "rb") as written:
            self._marked[name] = _Marked(mark.text(), _digests(iter(written.read1, b""), source.size))
        addition = self._add(name, file.name)
        self._send_large([addition])
        if not addition.path_or_fileobj:  # It has arrived. A small file goes with the commit.
            Path(file.name).unlink()

    def delete(self, names: list[str]) -> None:
        self._deletions += names
        for name in names:
            self._marked.pop(name, None)

    def commit(self, message: str) -> None:
        """Make all changes at once, if there are any."""
        if not self._additions and not self._deletions:
            return
        repository = self._repository
        self._add(self._marks_name, json.dumps(self._marked, sort_keys=True).encode())
        self._send_large(self._additions.values())
        deletions = [library().CommitOperationDelete(repository.path_of(name)) for name in self._deletions]
        with repository.explained("write"):
            try:
                repository.api.create_commit(
                    repository.id,
                    [*self._additions.values(), *deletions],
                    commit_message=message,
                    repo_type="dataset",
                    revision=repository.revision,
                    parent_commit=self._parent.commit,
                )
            except require("huggingface_hub.errors", "hub").HfHubHTTPError as error:
                if error.response.status_code != _PARENT_HAS_MOVED:
                    raise
                raise StorageError(f"someone else published to {self.url} meanwhile; publish again") from None

    def _add(self, name: str, content: str | bytes) -> Any:
        self._additions[name] = library().CommitOperationAdd(self._repository.path_of(name), content)
        return self._additions[name]

    def _send_large(self, additions: Iterable[Any]) -> None:
        repository = self._repository
        with repository.explained("upload to"):
            repository.api.preupload_lfs_files(
                repository.id,
                additions,
                repo_type="dataset",
                revision=repository.revision,
                gitignore_content=_IGNORE_NOTHING,
            )

    def _read_marks(self) -> dict[str, _Marked]:
        """Return the marks of the files that nothing has overwritten since. Without one, a file is uploaded again."""
        listed = self._files.get(self._marks_name)
        reply = self._parent.get(self._marks_name, listed.size) if listed and listed.size else None
        try:
            marked = {name: _Marked(*entry) for name, entry in json.loads(bytes(reply.data) if reply else "{}").items()}
            return {
                name: marked[name]
                for name, file in self._files.items()
                if name in marked and file.digest in marked[name].digests
            }
        except (ValueError, TypeError, AttributeError):
            return {}


def _digests(parts: Iterable[bytes], size: int) -> list[str]:
    """Return both values that `ListedFile.digest` may have."""
    hashes = [hashlib.sha256(), hashlib.sha1(b"blob %d\0" % size, usedforsecurity=False)]
    for part in parts:
        for digest in hashes:
            digest.update(part)
    return [digest.hexdigest() for digest in hashes]
