"""Export: one format's writer, run so that the result is whole or absent."""

import itertools
import os
from collections.abc import Callable, Sequence
from pathlib import Path

from episodestore.errors import NoSamplesError, UsageError
from episodestore.formats import TARGETS, interrupts, load
from episodestore.formats.exporting.rate import common_rate, episode_rates
from episodestore.formats.exporting.target import Target
from episodestore.formats.pace import check_fps
from episodestore.formats.report import Report
from episodestore.io import files
from episodestore.io.scratch import scratch, sweep
from episodestore.store.store import Store
from episodestore.wording import listing

_JOINING_STATE = ("lerobot", "d4rl")


def export_dataset(
    store: Store,
    dest: str | os.PathLike[str],
    *,
    format: str,
    fps: float | None = None,
    state: Sequence[str] | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> Report:
    """Write a store or a view as "lerobot", "minari", "robomimic", "diffusion-policy" or "d4rl".

    `dest` must not exist, and appears only once it is whole. The report's notes list what the format
    could not carry. `fps` is for a store that states no rate: one that states another is refused. `state` holds
    globs for the fields that are joined into LeRobot's `observation.state` or D4RL's `observations`.
    `progress` is called with the episodes done and their total.
    """
    dest = Path(dest).expanduser()
    globs = (state,) if isinstance(state, str) else tuple(state or ())
    if format not in TARGETS:
        raise UsageError(f"the format must be one of {listing(TARGETS)}, got {format!r}")
    if globs and format not in _JOINING_STATE:
        raise UsageError(f"{format} keeps each observation apart; --state is for {listing(_JOINING_STATE)}")
    check_fps(fps)
    if not len(store):
        raise NoSamplesError("there are no episodes to export; the store or the selection is empty")
    _check_free(dest)
    rates = episode_rates(store)
    fps = common_rate(store, rates, fps)
    dest.parent.mkdir(parents=True, exist_ok=True)
    done = itertools.count(1)
    sweep(dest.parent)
    with interrupts.watched(at_once=False), scratch(dest.parent, "export") as folder:
        advance = (lambda: progress(next(done), len(store))) if progress else lambda: None
        target = Target(store, folder / dest.name, dest, fps, advance, state=globs, rates=rates)
        load(TARGETS[format])(target)
        episodes, steps = target.written or (len(store), store.num_steps)
        if not episodes:
            raise NoSamplesError(f"{format} needs an observation after each action, and no episode has one")
        for path in (target.path, *target.path.rglob("*")):
            interrupts.check()
            files.sync(str(path))
        interrupts.check()
        _check_free(dest)
        target.path.rename(dest)
    files.sync(str(dest.parent))
    return Report([format], episodes, steps, notes=target.notes)


def _check_free(dest: Path) -> None:
    if os.path.lexists(dest):
        raise UsageError(f"{dest} exists, and an export never overwrites; remove it or choose another name")
