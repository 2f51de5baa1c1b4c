"""The `samples` command."""

import re
from typing import Any

import click
import numpy as np

from episodestore.cli import render
from episodestore.cli.common import (
    Selection,
    complete_fields,
    emit_json,
    json_option,
    select,
    selection,
    store_argument,
)
from episodestore.cli.render import Styled
from episodestore.errors import UsageError
from episodestore.fields.roles import reward_name
from episodestore.opening import open as open_store
from episodestore.sampling.choices import PADS
from episodestore.sampling.limits import MOST_STEPS
from episodestore.sampling.samples.base import StoreSamples, reader_of
from episodestore.sampling.samples.transitions import Transitions
from episodestore.sampling.samples.windows import Windows
from episodestore.store.store import Store


def _windows(_: click.Context, __: click.Parameter, texts: tuple[str, ...]) -> dict[str, list[int]]:
    """Parse [FIELD=]OFFSETS. The name "" stands for every field."""
    windows: dict[str, list[int]] = {}
    for text in texts:
        name, _equals, offsets = text.rpartition("=")
        windows[name] = []
        for part in offsets.split(","):
            found = re.fullmatch(r"\s*(-?\d{1,15})(?:\.\.(-?\d{1,15}))?\s*", part)
            steps = range(int(found[1]), int(found[2] or found[1]) + 1) if found else ()
            if not steps:
                raise click.BadParameter(f"expected offsets such as -1..14 (both ends count) or -4,-2,0, got {part!r}")
            if len(windows[name]) + len(steps) > MOST_STEPS:
                raise click.BadParameter(f"a window may have at most {MOST_STEPS:,} offsets; shorten {text!r:.60}")
            windows[name] += steps
    return windows


@click.command()
@store_argument
@click.option(
    "--window",
    "windows",
    multiple=True,
    callback=_windows,
    metavar="[FIELD=]OFFSETS",
    help="Offsets such as -1..14 or -4,-2,0, for one field or for all; may be repeated.",
)
@click.option("--skip-first", type=click.IntRange(0), help="Windows: no anchors in this many first steps.")
@click.option("--skip-last", type=click.IntRange(0), help="Windows: no anchors in this many last steps.")
@click.option(
    "--anchors",
    metavar="FIELD",
    shell_complete=complete_fields,
    help="Windows: anchors only where this bool field is true.",
)
@click.option("--n-step", type=click.IntRange(1), help="Transitions: how many steps a return sums.")
@click.option("--action-horizon", type=click.IntRange(1), help="Transitions: how many actions a sample holds.")
@click.option(
    "--pad", type=click.Choice(PADS), default="edge", help="By default edge. With drop, padded steps are not valid."
)
@click.option("--list", "listed", is_flag=True, help="Also list the valid indices, with their episodes and steps.")
@selection
@json_option
def samples(
    path: str, windows: dict[str, list[int]], pad: str, listed: bool, chosen: Selection, as_json: bool, **options: Any
) -> None:
    """Count the valid samples, and say why other steps are not.

    With --window these are the samples of Windows, and otherwise those of Transitions.

    \b
    Examples:
      episodestore samples pusht.zarr --window -1..14 --skip-last 7
      episodestore samples demos.zarr --window obs/state=-1..0 --window action=0..15 --pad drop
      episodestore samples hopper.zarr --n-step 3 --list
    """
    given = {name: value for name, value in options.items() if value is not None}
    for name in given:
        if (name in ("n_step", "action_horizon")) == bool(windows):
            remedy = "is for transitions; leave out --window" if windows else "is for windows; give --window too"
            raise click.UsageError(f"--{name.replace('_', '-')} {remedy}")
    store = select(open_store(path), chosen)
    found = _build(store, windows, pad=pad, **given)
    report = {"kind": type(found).__name__.lower(), "episodes": len(store), "steps": store.num_steps}
    report |= {"valid": len(found), "left_out": reader_of(found).left_out}
    if as_json:
        return emit_json(report | ({"runs": _runs(found)} if listed else {}))
    first, *reasons = found.explain().split("\n")
    render.line(Styled(f"{type(found).__name__}: ", "bold"), first)
    for reason in reasons:
        render.line("  ", reason)
    if listed:
        rows = [
            (
                f"{run['index']}-{run['index'] + run['count'] - 1}",
                str(run["id"]),
                f"{run['step']}-{run['step'] + run['count'] - 1}",
            )
            for run in _runs(found)
        ]
        render.line()
        render.table(("indices", "episode", "steps"), rows, ">>>")


def _build(store: Store, windows: dict[str, list[int]], **options: Any) -> StoreSamples:
    signature = store.signature
    if windows:
        every = {name: windows[""] for name, field in signature.items() if "" in windows and not field.per_episode}
        # A per-episode field takes the offset 0 only as a number.
        named = {name: 0 if steps == [0] else steps for name, steps in windows.items() if name}
        return Windows(store, every | named, **options)
    if signature and not any(field.observation for field in signature.values()):
        raise UsageError(f"{store.path} has no observation field, so it has no transitions; give --window for windows")
    # Which steps are valid depends on neither the reward nor, without a horizon, the action.
    action = "action" if "action_horizon" in options else None
    return Transitions(store, reward=reward_name(signature), action=action, **options)


def _runs(found: StoreSamples) -> list[dict[str, int]]:
    """Return each stretch of consecutive valid steps."""
    counts = reader_of(found).index.counts
    indices = (np.cumsum(counts) - counts)[counts > 0]
    at = reader_of(found).locate(indices)
    columns = (column.tolist() for column in (indices, at["id"], at["step"], counts[counts > 0]))
    return [dict(zip(("index", "id", "step", "count"), run)) for run in zip(*columns)]
