"""Publishing: bringing a store in a bucket or on the Hub up to a local one's commit."""

import os
import tempfile
from pathlib import Path

from episodestore.aliases import PathLike
from episodestore.errors import StaleSnapshotError, UsageError
from episodestore.io.folder import Folder
from episodestore.io.remote.bucket import Bucket, Options
from episodestore.io.remote.folder import RemoteFolder
from episodestore.io.remote.hub.repository import Repository, is_hub_address, without_progress_bars
from episodestore.io.remote.hub.revision import Revision
from episodestore.io.remote.hub.staging import CARD, Staging
from episodestore.io.retry import retried
from episodestore.storage import held_back
from episodestore.storage.names import COMMIT, CONTROL
from episodestore.storage.selection import Selection
from episodestore.storage.snapshot import Snapshot
from episodestore.store.store import Store
from episodestore.upkeep.card import card_for
from episodestore.upkeep.publication import Publication, Published
from episodestore.wording import counted

__all__ = ["Published", "publish"]

_ATTEMPTS = 6
_HUB_MARKS = f"{CONTROL}/marks.json"
_MOST_CARD_BYTES = 16 << 20


def publish(
    path: PathLike, url: str, *, storage_options: Options | None = None, prune: bool = False, public: bool = False
) -> Published:
    """Upload what has changed in a local store, and its commit last, so that readers see all of it or none.

    A shard that is new or has grown is uploaded whole, and holds up to about 1 GiB: for frequent small updates, create
    the store with a lower `shard_steps`. The store may be written, and even compacted, meanwhile. Stores that are open
    on the bucket go on reading their own snapshot, until `store.refresh()`.

    After an interruption, call it again: shards that arrived are not sent twice. Give the bucket a lifecycle rule that
    clears unfinished multipart uploads.

    Tags and recent versions go too, so `history` and `open(version=)` work on the URL. A field that was dropped or
    updated goes only if a tag has it. Deleted and trimmed steps share their shards with the rest: to leave them out,
    `compact(keep_days=0)` first, and `prune`. A store of format 1 stays in that format.

    An array that `compact` or `update_field` has written anew is uploaded again, to a path such as
    `steps/action~3f9c2a`. Zarr readers find those in `_store/commit.json`; publish to a new URL to give them the usual
    ones. The local store notes each version that it publishes, so that it knows the bucket after forgetting that one.

    On the Hugging Face Hub, all of this is one commit, with a dataset card. The repository's earlier commits keep what
    `prune` deletes.

    Args:
        path: The local store.
        url: Such as "s3://bucket/demos.zarr". It needs the `remote` extra, and "hf://datasets/user/demos" the
            `hub` extra.
        storage_options: The keywords of obstore's `from_url`, or for the Hub `token` and `endpoint`.
        prune: Delete the objects that no kept version or tag needs. Those who still read them get
            StaleSnapshotError.
        public: Let anyone read a repository on the Hub that this call creates. One that exists stays as it is;
            if that one is public, a store's first publication to it needs this too.

    Raises:
        FormatError: The URL holds other objects, another store, a later state of this one, or a copy that has since
            gone its own way.
        CorruptStoreError: Rows that it would upload are damaged.
        OSError: The bucket failed, or someone else published meanwhile. Publish from one place at a time.
    """
    local = Folder(path)
    url = os.fspath(url)
    place: Repository | Bucket
    if is_hub_address(url):
        place = Repository(url, storage_options)
    elif public:
        raise UsageError("only a repository on the Hub is made public so; a bucket's own policy says who reads it")
    else:
        place = Bucket(url, storage_options, timeout="5min")
    report = Published(place.url)
    held_back.commit(local)

    def attempt() -> None:
        source = Snapshot.latest(local)
        if isinstance(place, Bucket):
            Publication(source, place, RemoteFolder(place), report).run(prune)
        else:
            place.create(public=public)
            _publish_to_hub(source, place, report, prune, public)

    retried(attempt, on=StaleSnapshotError, attempts=_ATTEMPTS)  # A compaction or an eviction may get in between.
    return report


def _publish_to_hub(source: Snapshot, repository: Repository, report: Published, prune: bool, public: bool) -> None:
    """Put the store's files and its card into one commit."""
    head = repository.head()
    report.public = head.is_public
    parent = Revision(repository, head.commit)
    store = Store(Selection(source))
    with tempfile.TemporaryDirectory(prefix="episodestore-publish-") as folder, without_progress_bars():
        staging = Staging(repository, parent, _HUB_MARKS, Path(folder))
        publication = Publication(source, staging, RemoteFolder(parent), report)
        if head.is_public and not public and COMMIT not in staging.sizes():
            raise UsageError(
                f"{repository.id} is public, so anyone could read the store and its history, deleted episodes "
                "included; pass --public (public=True in Python), or first make the repository private in its settings"
            )
        publication.run(prune)
        found = staging.get(CARD, _MOST_CARD_BYTES)
        old = bytes(found.data).decode(errors="surrogateescape") if found else None
        card = card_for(store, repository.url, old)
        if card != old:
            staging.put({CARD: card.encode(errors="surrogateescape")})
        staging.commit(f"Publish version {store.version}, with {counted(len(store), 'episode')}")
