"""How drafts reach a store: the rule for keys, and when several share the cost of one commit.

Where a caller gives many drafts at once, they wait in a `Group`. Where each must be safe when its call returns, as in
a replay buffer, they wait in a journal once a `CommitBudget` is spent, until `committing_later` has them committed.
"""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from episodestore.edits.widening import widen
from episodestore.errors import UsageError
from episodestore.fields.clock import CLOCK, with_clock, without_clock
from episodestore.fields.signature import Signature
from episodestore.io.folder import Folder
from episodestore.storage import held_back
from episodestore.storage.catalog import Catalog
from episodestore.storage.change import Change, changing
from episodestore.storage.commit_file import read_commit
from episodestore.storage.creation import create_or_open
from episodestore.storage.draft import Draft, content_digest
from episodestore.storage.versions import Edit

_GROUP_BYTES = 32 << 20
_GROUP_EPISODES = 4096
_GROUP_SECONDS = 2.0
#: A draft this large is committed at once, which costs less than copying it.
_COPY_BYTES = 8 << 20
_CHUNK_OVERHEAD = 50
#: A budget lets commits take this many seconds, and from then on this share of the time.
ALLOWANCE = 5.0
_SHARE = 0.02


class Committer:
    """Commits to one store, which it creates if the folder is missing or empty. Many may share a store.

    Without `prepare`, the store must exist, and nothing is written before the first commit. With an `edit`, all of
    its commits are that one edit, which `undo` takes back as a whole.
    """

    def __init__(
        self,
        folder: Folder,
        signature: Signature | None = None,
        shard_steps: int | None = None,
        *,
        prepare: bool = True,
        edit: Edit | None = None,
    ) -> None:
        commit = create_or_open(folder, shard_steps) if prepare else read_commit(folder)
        self._edit = edit
        self.folder = folder
        #: The id that the next episode will get, unless another writer comes first.
        self.next_id = commit.next_id
        self._signature = without_clock(commit.signature)
        self._catalog = Catalog()
        #: The crash logs whose commit raised. It may have happened all the same.
        self._doubtful: set[int] = set()
        if signature:
            with self.changing() as change:
                change.agree(signature)

    @property
    def signature(self) -> Signature:
        """The store's fields as last seen. While it has none, another writer may bring them, so each call looks."""
        return self._signature or self.read_signature()

    def read_signature(self) -> Signature:
        self._signature = without_clock(read_commit(self.folder).signature)
        return self._signature

    @contextlib.contextmanager
    def changing(self) -> Iterator[Change]:
        """Lock the store, and commit when the block ends without an error."""
        with changing(self.folder, self._catalog) as change:
            self._signature = change.base.fields
            change.arrays.edit = self._edit
            yield change
        self._signature = without_clock(change.arrays.signature)
        self.next_id = change.arrays.next_id

    def holds(self, key: str) -> bool:
        """Say whether an episode with this key is stored."""
        with self.changing() as change:
            return bool(change.digests(key))

    def commit(self, drafts: Sequence[Draft]) -> list[int | None]:
        """Store the drafts in one commit, and return their ids: None for one that its key shows to be stored.

        If one is refused for its key, those before it are stored all the same.
        """
        ids: list[int | None] = []
        refusal = None
        try:
            with self.changing() as change:
                make_room(change, drafts)
                for draft in drafts:
                    try:
                        ids.append(self._add(change, draft))
                    except KeyTakenError as error:
                        refusal = error
                        break
        except BaseException:
            self._doubtful.update(draft.origin for draft in drafts if draft.origin)
            raise
        if refusal:
            raise refusal
        return ids

    def _add(self, change: Change, draft: Draft) -> int | None:
        earlier = change.id_from(draft.origin) if draft.origin in self._doubtful else None
        if earlier is not None:
            return earlier
        change.agree(draft.signature)
        return change.add(draft) if settle_key(change, draft) else None


def make_room(change: Change, drafts: Sequence[Draft]) -> None:
    """Give the store a clock, if these are its first episodes with times."""
    if any(CLOCK in draft.signature for draft in drafts):
        widen(change, with_clock(change.base.signature or drafts[0].signature))


class KeyTakenError(UsageError):
    """An episode's key is stored, with other content."""


def settle_key(change: Change, draft: Draft) -> bool:
    """Say whether a draft is to be added. Under `if_stored="suffix"`, it may get another key for that."""
    if draft.key is None or not change.digests(draft.key):
        return True
    if draft.if_stored == "skip":
        return False
    digest = content_digest(draft)
    if digest in change.digests(draft.key):
        return False
    if draft.if_stored == "compare":
        raise KeyTakenError(
            f"{change.base.folder.path} has an episode with the key {draft.key!r} already, with other steps; give this "
            'one a key of its own, or delete the stored one, or pass if_stored="skip" to keep only the stored one'
        )
    draft.key = f"{draft.key}~{digest:x}"
    return not change.digests(draft.key)


class Group:
    """Drafts that wait to share a commit, up to a size, a number and a time. `ids` has those committed so far."""

    def __init__(self, commit: Callable[[list[Draft]], list[int | None]], most_bytes: int = _GROUP_BYTES) -> None:
        self.drafts: list[Draft] = []
        self.ids: list[int | None] = []
        self._commit = commit
        self._most_bytes = most_bytes
        self._bytes = 0
        self._began = time.monotonic()

    def add(self, draft: Draft) -> None:
        """Take a draft, and commit if the group is full. The caller may then change the arrays that it was made of."""
        size = _size_of(draft)
        if size < _COPY_BYTES:
            draft.parts = [(array, rows.copy()) for array, rows in draft.parts]
        self.drafts.append(draft)
        self._bytes += size
        full = size >= _COPY_BYTES or self._bytes >= self._most_bytes or len(self.drafts) >= _GROUP_EPISODES
        if full or time.monotonic() - self._began >= _GROUP_SECONDS:
            self.flush()

    def flush(self) -> None:
        """Commit the drafts that wait. They are tried once only, even if that fails."""
        drafts = self.drafts
        self.drafts = []
        self._bytes = 0
        if drafts:
            self.ids += self._commit(drafts)
        self._began = time.monotonic()


def _size_of(draft: Draft) -> int:
    """Return the memory that a draft's rows take. Those that are still to be read count as too large to wait."""
    if not isinstance(draft.parts, list):
        return _COPY_BYTES
    size = 0
    for _, rows in draft.parts:
        if isinstance(rows, np.ndarray):
            size += rows.nbytes
        else:
            size += sum(len(chunk or b"") + _CHUNK_OVERHEAD for chunk in rows)
    return size


class CommitBudget:
    """The time that may still go into a commit for each episode."""

    def __init__(self) -> None:
        self._seconds = ALLOWANCE
        self._clock = time.monotonic()

    def is_spent(self) -> bool:
        now = time.monotonic()
        most = max(self._seconds, ALLOWANCE / 50)  # A pause earns only a few commits.
        self._seconds = min(self._seconds + (now - self._clock) * _SHARE, most)
        self._clock = now
        return self._seconds < 0

    def charge(self, seconds: float) -> None:
        self._seconds -= seconds


@contextlib.contextmanager
def committing_later(folder: Folder, flush: Callable[[], None], seconds: float | None) -> Iterator[None]:
    """Until the block ends, have `flush` called when this process opens the store, and after `seconds` if given."""
    with contextlib.ExitStack() as stack:
        if seconds is not None:
            timer = threading.Timer(seconds, flush)
            timer.daemon = False  # A program that ends without closing waits for it.
            timer.start()
            stack.callback(timer.cancel)
        stack.enter_context(held_back.registered(folder, flush))
        yield
