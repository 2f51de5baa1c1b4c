"""What a pickle of the Stable-Baselines3 buffer holds: the name of a store beside it, or else that store's files."""

import contextlib
import dataclasses
import secrets
from collections.abc import Iterator
from pathlib import Path

from episodestore.errors import FormatError, UsageError
from episodestore.io import files
from episodestore.io.folder import Folder
from episodestore.io.scratch import scratch, sweep
from episodestore.replay.checkpoints import keep_only_run, link_store
from episodestore.storage.creation import is_vacant
from episodestore.storage.locking import lock
from episodestore.storage.names import CONTROL
from episodestore.storage.runs import Run

#: A checkpoint's store has its token in this file. Only such a store is ever replaced.
_TOKEN = f"{CONTROL}/checkpoint"


@dataclasses.dataclass
class Checkpoint:
    """Users keep pickles of these fields, as a dict, so they stay as they are."""

    run: int
    #: The folder that the buffer was given.
    home: str
    #: The store beside the pickle, and its token.
    store: str = ""
    token: str = ""
    #: Or else the store's files, by name.
    contents: dict[str, bytes] = dataclasses.field(default_factory=dict)


def save(live: Folder, run: Run, home: str, pickle: Path | None) -> Checkpoint:
    """Copy the episodes that the run draws: to a store beside the pickle's file, or with none into the result."""
    checkpoint = Checkpoint(run=run.number, home=home)
    parent = Path(live.locate(CONTROL)) if pickle is None else pickle.parent
    sweep(parent)
    with files.explained("save the replay buffer", "the buffer is as it was"), scratch(parent, "export") as work:
        copy = work / "new"
        copy.mkdir()
        with lock(live):
            link_store(live, Folder(copy))
        keep_only_run(Folder(copy), run)
        if pickle is None:
            paths = [path for path in copy.rglob("*") if path.is_file()]
            checkpoint.contents = {path.relative_to(copy).as_posix(): path.read_bytes() for path in paths}
            return checkpoint
        store = _beside(pickle)
        checkpoint.store = str(store)
        checkpoint.token = secrets.token_hex(16)
        files.put(str(copy / _TOKEN), checkpoint.token.encode())
        files.sync(str(copy / CONTROL))
        _make_way(store, live, work / "old")
        files.replace(str(copy), str(store))
        files.sync(str(store.parent))
    return checkpoint


def _beside(pickle: Path) -> Path:
    return pickle.with_name(f"{pickle.name}.zarr")


def _make_way(store: Path, live: Folder, trash: Path) -> None:
    """Move away the checkpoint of the pickle that is being overwritten."""
    if not store.exists():
        return
    is_checkpoint = (store / _TOKEN).is_file() and not store.samefile(live.path)
    if not is_checkpoint and not is_vacant(Folder(store)):
        raise UsageError(f"the steps of this pickle go to {store}, which holds something else; save under another name")
    files.replace(str(store), str(trash))


@contextlib.contextmanager
def opened(checkpoint: Checkpoint, pickle: Path | None, room: Path) -> Iterator[Folder]:
    """Yield the checkpoint's store. One that is inside the pickle is unpacked under `room` for the time."""
    if not checkpoint.contents:
        yield _find(checkpoint, pickle)
        return
    files.make_folders(str(room))
    with scratch(room, "import") as work:
        for name, content in checkpoint.contents.items():
            (work / name).parent.mkdir(parents=True, exist_ok=True)
            (work / name).write_bytes(content)
        yield Folder(work)


def _find(checkpoint: Checkpoint, pickle: Path | None) -> Folder:
    """The pickle may have been moved or renamed, with its store or without."""
    saved = Path(checkpoint.store)
    places = [saved] if pickle is None else [_beside(pickle), pickle.with_name(saved.name), saved]
    for place in places:
        token = place / _TOKEN
        if token.is_file() and token.read_bytes() == checkpoint.token.encode():
            return Folder(place)
    state = "a later save has replaced" if saved.exists() else "is gone"
    raise FormatError(
        f"this pickle's steps were saved in {saved}, which {state}; "
        f"a pickle and its folder are copied together, so put that folder at {places[0]}"
    )
