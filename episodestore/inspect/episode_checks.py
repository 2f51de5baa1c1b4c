"""The doctor's checks of whole episodes: copies, odd lengths, lost rewards, and tasks."""

import hashlib
import re
from collections.abc import Iterator

import numpy as np

from episodestore.aliases import Array
from episodestore.fields.roles import reward_name
from episodestore.inspect.scan import Finding, Subject
from episodestore.inspect.summary import task_names
from episodestore.storage import table
from episodestore.storage.commit import payload_arrays
from episodestore.store.store import Store, selection_of
from episodestore.wording import counted

_FEWEST = 5  # Episodes, before one can be unlike the others.


def duplicates(subject: Subject) -> Iterator[Finding]:
    """The ledger's checksums give the candidates, so only those are read."""
    store, snapshot = subject.store, subject.store._snapshot
    arrays = list(payload_arrays(subject.signature))
    content = [array for array in arrays if array.partition("/")[2] not in subject.counters] or arrays
    ledger = snapshot.ledger()
    places = snapshot.places if store._chosen is None else snapshot.places[store._chosen]
    keys = store.episodes["length"].astype(np.uint64)
    for array in content:
        keys = keys * np.uint64(0x9E3779B97F4A7C15) + ledger[places, table.CHECK + arrays.index(array)].view(np.uint64)
    _, groups, counts = np.unique(keys, return_inverse=True, return_counts=True)
    firsts: dict[bytes, int] = {}
    for at in np.flatnonzero(counts[groups] > 1).tolist():
        first = firsts.setdefault(_content_hash(store, content, at), at)
        if first != at:
            other_task = store.episodes["task"][first] != store.episodes["task"][at]
            message = f"is a copy of episode {store[first].id}" + ", under another task" * bool(other_task)
            yield Finding("duplicate", message, store[at].id, remedy=("delete", store[first].id))


def _content_hash(store: Store, arrays: list[str], position: int) -> bytes:
    snapshot, digest = store._snapshot, hashlib.blake2b(digest_size=16)
    for array in arrays:
        for rows in snapshot.blocks(array, selection_of(store).record(position)):
            digest.update(rows.tobytes() if isinstance(rows, np.ndarray) else b"".join(row or b"" for row in rows))
    return digest.digest()


def odd_lengths(subject: Subject) -> Iterator[Finding]:
    """Compare each episode with those of its task; tasks with few episodes are taken together."""
    episodes = subject.store.episodes
    tasks = np.where(np.bincount(episodes["task"])[episodes["task"]] >= _FEWEST, episodes["task"], -1)
    _, groups, sizes = np.unique(tasks, return_inverse=True, return_counts=True)
    logs = np.log(episodes["length"])
    ordered, starts = logs[np.lexsort((logs, groups))], np.cumsum(sizes) - sizes
    low, middle, high = (
        ordered[starts + ((sizes - 1) * share).round().astype(np.int64)] for share in (0.25, 0.5, 0.75)
    )
    reach = np.maximum(np.log(3), 3.5 * (high - low)) - 1e-9
    odd = (np.abs(logs - middle[groups]) >= reach[groups]) & (sizes >= _FEWEST)[groups]
    # Many odd ones are a kind of their own, such as the falls among runs that time out.
    odd &= (np.bincount(groups, odd) <= np.maximum(2, sizes / 10))[groups]
    for at in np.flatnonzero(odd).tolist():
        message = f"has {counted(int(episodes['length'][at]), 'step')}; {np.exp(middle[groups[at]]):,.0f} is usual"
        yield Finding("length", message, int(episodes["id"][at]), remedy=("delete",))


def lost_rewards(subject: Subject) -> Iterator[Finding]:
    store, episodes, name = subject.store, subject.store.episodes, reward_name(subject.signature)
    if not name or not any(field.observation for field in subject.signature.values()):
        return
    cut = np.flatnonzero(~(episodes["has_final"] | episodes["terminated"]))
    lasts = episodes["start"][cut] + episodes["length"][cut] - 1
    rewards = store._snapshot.gather(name, lasts).reshape(-1).astype(np.float64)
    before = store._snapshot.gather(name, np.maximum(lasts - 1, episodes["start"][cut])).reshape(-1).astype(np.float64)
    # One more reward like the one before is a small loss. One that comes only at the end is the whole signal.
    telling: Array = (np.abs(rewards) > 5 * np.abs(before)) | (episodes["length"][cut] == 1)
    for at in np.flatnonzero(np.isfinite(rewards) & (rewards != 0)).tolist():
        episode = store[int(cut[at])]
        check, step = "lost-reward" if telling[at] else "last-reward", len(episode) - 1
        yield Finding(
            check, f"{rewards[at]:.4g} is left out", episode.id, name, (step, step), ("terminate",) * bool(telling[at])
        )


def tasks(subject: Subject) -> Iterator[Finding]:
    episodes = subject.store.episodes
    steps = np.bincount(episodes["task"], episodes["length"]).astype(np.int64)
    used = np.flatnonzero(steps)
    used = used[np.argsort(-steps[used], kind="stable")]
    totals: dict[str, int] = {}
    spellings: dict[str, str] = {}
    for task, count in zip(task_names(subject.store, used), steps[used].tolist()):
        usual = spellings.setdefault(re.sub(r"[\s_]+", " ", task).strip(" .").casefold(), task)
        totals[usual] = totals.get(usual, 0) + count
        if usual != task:
            yield Finding(
                "task-spelling", f"{task!r} differs from {usual!r} only in form", remedy=("relabel", task, usual)
            )
    most, least = max(totals, key=totals.__getitem__), min(totals, key=totals.__getitem__)
    if totals[most] >= 5 * totals[least] and len(subject.store) >= _FEWEST:
        shares = (f"{task!r} has {counted(totals[task], 'step')}" for task in (most, least))
        yield Finding("unbalanced", ", and ".join(shares))
