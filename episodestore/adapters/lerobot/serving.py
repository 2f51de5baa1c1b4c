"""The meta folder of a LeRobot dataset whose steps stay in a store. It lasts as long as LeRobot needs to find them."""

import contextlib
import re
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from episodestore.adapters.lerobot.items import Items
from episodestore.errors import UsageError
from episodestore.formats.exporting.rate import rate_by_times, rates_of
from episodestore.formats.exporting.target import Amount, Target, check_episodes
from episodestore.formats.lerobot.exporting.description import describe
from episodestore.formats.lerobot.exporting.episodes import EpisodeTable
from episodestore.formats.lerobot.exporting.plan import make_plan
from episodestore.formats.lerobot.exporting.statistics import Statistics
from episodestore.formats.source import fingerprint
from episodestore.store.store import Store, selection_of

STORAGE_FORMAT = "episodestore"
_MOST_NAME_LENGTH = 40

#: What each folder that is being served stands for.
_items_by_root: dict[Path, Items] = {}


class Served(NamedTuple):
    """The `repo_id` and `root` for LeRobot, and the notes that an export would report.

    The id is another for any other version, choice of episodes, or form of the features.
    """

    repo_id: str
    root: Path
    notes: Counter[tuple[str, str]]


@contextlib.contextmanager
def served(store: Store, fps: float | None, state: Sequence[str]) -> Iterator[Served]:
    with tempfile.TemporaryDirectory(prefix="episodestore-lerobot-") as folder:
        root = Path(folder)
        target = _target(store, root, fps, state)
        plan = make_plan(target)
        items = Items(target, plan)
        table = EpisodeTable(root, store)
        for position in range(len(store)):
            table.add(items.columns.episode_row(position))
        stats = Statistics(target, plan).of_dataset()
        describe(target, plan, stats, features=items.features, splits=table.splits(), storage_format=STORAGE_FORMAT)
        _items_by_root[root] = items
        try:
            yield Served(repo_id=_repo_id(target, items), root=root, notes=target.notes)
        finally:
            del _items_by_root[root]


def items_at(root: str | Path) -> Items:
    if Path(root) not in _items_by_root:
        raise UsageError(f"{root} only describes a store for another run; use `episodestore lerobot-train STORE`")
    return _items_by_root[Path(root)]


def _target(store: Store, root: Path, fps: float | None, state: Sequence[str]) -> Target:
    check_episodes(store, "train on")
    rates = rates_of(store, fps)
    return Target(
        store=store,
        path=root,
        dest=root,
        fps=rates.common or rate_by_times(rates.stated, rates.measured),
        rates=rates.stated,
        state=(state,) if isinstance(state, str) else tuple(state),
        written=Amount(episodes=len(store), steps=store.num_steps),
        progress=None,
    )


def _repo_id(target: Target, items: Items) -> str:
    store = target.store
    name = "_".join(re.findall("[A-Za-z0-9]+", Path(store.path).stem))[:_MOST_NAME_LENGTH] or "store"
    identity = selection_of(store).snapshot.commit.identity
    digest = fingerprint(identity, store.episodes["id"], items.features, store.attrs, target.fps)
    return f"local/{name}-v{store.version}-{digest[:8]}"
