"""The `samples` command."""

import dataclasses

import click
import numpy as np

from episodestore.cli import render
from episodestore.cli.options import at_option, complete_fields, json_option, store_argument
from episodestore.cli.output import emit_json
from episodestore.cli.render import Styled
from episodestore.cli.selecting import Criteria, select, selection_options
from episodestore.errors import UsageError
from episodestore.fields.roles import reward_name
from episodestore.inspect.offsets import Offsets, by_field, parse_offsets
from episodestore.opening import open as open_store
from episodestore.sampling.choices import PADS
from episodestore.sampling.limits import MOST_STEPS
from episodestore.sampling.samples.base import StoreSamples, store_reader_of
from episodestore.sampling.samples.transitions import Transitions
from episodestore.sampling.samples.windows import Windows
from episodestore.store.store import Store


@dataclasses.dataclass(frozen=True)
class _Run:
    """`count` valid samples from `index` on, which start at `step` of the episode `id`."""

    index: int
    id: int
    step: int
    count: int


def _windows_option(_: click.Context, __: click.Parameter, words: tuple[str, ...]) -> Offsets:
    try:
        return parse_offsets(words, MOST_STEPS)
    except UsageError as error:
        raise click.BadParameter(str(error)) from None


@click.command()
@store_argument
@click.option(
    "--window",
    "windows",
    multiple=True,
    callback=_windows_option,
    metavar="[FIELD=]OFFSETS",
    help="Offsets such as -1..14 (both ends count) or -4,-2,0, for one field or for all; may be repeated. "
    "They count steps, or readings as in -49..0r, or seconds as in 0,0.1,0.2s.",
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
@at_option
@selection_options
@json_option
def samples(
    path: str,
    at: str | None,
    windows: Offsets,
    skip_first: int | None,
    skip_last: int | None,
    anchors: str | None,
    n_step: int | None,
    action_horizon: int | None,
    pad: str,
    listed: bool,
    criteria: Criteria,
    as_json: bool,
) -> None:
    """Count the valid samples, and say why other steps are not.

    With --window these are the samples of Windows, and otherwise those of Transitions. The first example counts
    Diffusion Policy's windows. For streams and optional fields it also says how many values are masked, and why.

    \b
    Examples:
      episodestore samples pusht.zarr --window -1..14 --skip-last 7
      episodestore samples demos.zarr --window obs/state=-1..0 --window action=0..15 --pad drop
      episodestore samples rig.zarr --window obs/force=-49..0r --window action=0,0.1,0.2s
      episodestore samples hopper.zarr --n-step 3 --list
    """
    if windows:
        _refuse("is for transitions; leave out --window", n_step=n_step, action_horizon=action_horizon)
    else:
        _refuse("is for windows; give --window too", skip_first=skip_first, skip_last=skip_last, anchors=anchors)
    store = select(open_store(path, version=at), criteria)
    found: StoreSamples
    if windows:
        offsets = _offsets_by_field(store, windows)
        found = Windows(store, offsets, pad=pad, skip_first=skip_first or 0, skip_last=skip_last or 0, anchors=anchors)
    else:
        found = _transitions(store, n_step=n_step, action_horizon=action_horizon, pad=pad)
    if as_json:
        emit_json(_report(store, found, listed))
    else:
        _print_report(found, listed)


def _refuse(problem: str, **options: object) -> None:
    """Raise if any of these options was given."""
    for name, value in options.items():
        if value is not None:
            raise click.UsageError(f"--{name.replace('_', '-')} {problem}")


def _offsets_by_field(store: Store, windows: Offsets) -> dict[str, object]:
    """A per-episode field takes the offset 0 only as a number."""
    return {name: 0 if steps == [0] else steps for name, steps in by_field(windows, store.signature).items()}


def _transitions(store: Store, n_step: int | None, action_horizon: int | None, pad: str) -> Transitions:
    signature = store.signature
    if signature and not any(field.observation for field in signature.values()):
        raise UsageError(f"{store.path} has no observation field, so it has no transitions; give --window for windows")
    # Which steps are valid depends on neither the reward nor, without a horizon, the action.
    action = None if action_horizon is None else "action"
    reward = reward_name(signature)
    return Transitions(store, n_step=n_step, action_horizon=action_horizon, pad=pad, action=action, reward=reward)


def _report(store: Store, found: StoreSamples, listed: bool) -> dict[str, object]:
    report: dict[str, object] = {
        "kind": type(found).__name__.lower(),
        "episodes": len(store),
        "steps": store.num_steps,
        "valid": len(found),
        "left_out": store_reader_of(found).left_out,
        "masked": store_reader_of(found).masked(),
    }
    if listed:
        report["runs"] = _runs(found)
    return report


def _print_report(found: StoreSamples, listed: bool) -> None:
    headline, *reasons = found.explain().split("\n")
    render.line(Styled(f"{type(found).__name__}: ", "bold"), headline)
    for reason in reasons:
        render.line("  ", reason)
    if listed:
        rows = [(_span(run.index, run.count), str(run.id), _span(run.step, run.count)) for run in _runs(found)]
        render.line()
        render.table(("indices", "episode", "steps"), rows, ">>>")


def _span(first: int, count: int) -> str:
    return f"{first}-{first + count - 1}"


def _runs(found: StoreSamples) -> list[_Run]:
    """Return each stretch of consecutive valid steps."""
    reader = store_reader_of(found)
    counts = reader.index.counts[reader.index.counts > 0]
    indices = np.cumsum(counts) - counts
    places = reader.locate(indices)
    columns = zip(indices.tolist(), places["id"].tolist(), places["step"].tolist(), counts.tolist())
    return [_Run(index=index, id=id_, step=step, count=count) for index, id_, step, count in columns]
