"""Export: one format's writer, run so that the result is whole or absent."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import cast

from episodestore.aliases import PathLike
from episodestore.errors import NoSamplesError, UsageError
from episodestore.formats import TARGETS, interrupts, load
from episodestore.formats.exporting.losses import note_losses
from episodestore.formats.exporting.rate import rate_by_times, rates_of
from episodestore.formats.exporting.target import Amount, Target, check_episodes
from episodestore.formats.report import Report
from episodestore.io import files
from episodestore.io.scratch import scratch, sweep
from episodestore.store.store import Store
from episodestore.wording import listing

#: The formats that look at `Target.state`.
_JOINING_STATE = ("lerobot", "d4rl")
#: The formats that keep every reading and every time. The others have one rate.
_TIMED = ("mcap",)


def export_dataset(
    store: Store,
    dest: PathLike,
    *,
    format: str,
    fps: float | None = None,
    state: Sequence[str] | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> Report:
    """Write a store or a view in the format of a trainer or a viewer.

    No step is resampled, and memory does not grow with the length of an episode. A ragged field becomes blocks padded
    with zeros, with the number of rows in `<name>_length`. But for LeRobot, which has a place for them, the names of
    each array's entries are JSON text in the dataset's attribute `dimension_names`.

    Every format but MCAP has one rate. It gets each step's latest reading of a stream, and the report counts the
    readings that it leaves out. A field that is missing or stale somewhere gets flags beside it that say where it is
    real: `present/<name>`, which is placed as any other field would be, or LeRobot's `present.<key>`.

    Labels become a text for each step, "" where there is none, and an import makes them labels again. A text field
    that labels override is written as it reads, and comes back as a field.

    Args:
        store: The episodes to write, of any version.
        dest: It must not exist, and appears only once it is whole. Until then the work is in a hidden `.export-*`
            folder beside it, which the next run clears if this one is killed.
        format: "lerobot", "minari", "robomimic", "diffusion-policy", "d4rl" or "mcap".
        fps: The rate of a store that states none. Another than the episodes' own is refused: mend a wrong one with
            `episodestore set-attrs STORE fps=N`. Without it, steps that have times give their rate, if that is steady.
        state: Globs for the fields that are joined into LeRobot's `observation.state` or D4RL's `observations`.
        progress: Called with the episodes done, and their total.

    Returns:
        What was written, and in its notes, what the format could not carry.

    Raises:
        NoSamplesError: There is no episode that the format can hold.
        ValueError: An argument is wrong, or the store lacks a field that the format needs.
    """
    dest = Path(dest).expanduser()
    globs = (state,) if isinstance(state, str) else tuple(state or ())
    _check_format(format, globs)
    check_episodes(store, "export")
    _check_free(dest)
    rates = rates_of(store, fps)
    export = cast(Callable[[Target], None], load(TARGETS[format]))
    dest.parent.mkdir(parents=True, exist_ok=True)
    sweep(dest.parent)
    with interrupts.watched(at_once=False), scratch(dest.parent, "export") as folder:
        target = Target(
            store=store,
            path=folder / dest.name,
            dest=dest,
            fps=rates.common,
            rates=rates.stated,
            state=globs,
            written=Amount(episodes=len(store), steps=store.num_steps),
            progress=progress,
        )
        if format not in _TIMED:
            _take_measured_rates(target, rates.measured)
            note_losses(target)
        export(target)
        if not target.written.episodes:
            raise NoSamplesError(f"{format} needs an observation after each action, and no episode has one")
        _move_into_place(target.path, dest)
    files.sync(str(dest.parent))
    return Report(formats=[format], episodes=target.written.episodes, steps=target.written.steps, notes=target.notes)


def _take_measured_rates(target: Target, measured: dict[int, float | None]) -> None:
    """Give an export that has no rate the one that the times show, or else each steady episode its own."""
    if target.fps is not None or not any(measured.values()):
        return
    target.fps = rate_by_times(target.rates, measured)
    if target.fps is None:
        target.rates |= measured
    else:
        target.note("guessed", f"{target.fps:g} fps, from the times of the steps")


def _check_format(format: str, state: Sequence[str]) -> None:
    if format not in TARGETS:
        raise UsageError(f"the format must be one of {listing(TARGETS)}, got {format!r}")
    if state and format not in _JOINING_STATE:
        raise UsageError(f"{format} keeps each observation apart; --state is for {listing(_JOINING_STATE)}")


def _check_free(dest: Path) -> None:
    if os.path.lexists(dest):
        raise UsageError(f"{dest} exists, and an export never overwrites; remove it or choose another name")


def _move_into_place(written: Path, dest: Path) -> None:
    for path in (written, *written.rglob("*")):
        interrupts.check()
        files.sync(str(path))  # Or a power cut could leave half of it under the final name.
    interrupts.check()
    _check_free(dest)
    written.rename(dest)
