"""The `stats` command."""

import math
from collections.abc import Iterator

import click
import numpy as np

from episodestore.aliases import Json
from episodestore.cli import brief, render
from episodestore.cli.options import at_option, fields_argument, json_option, store_argument
from episodestore.cli.output import emit_json
from episodestore.cli.render import Cell, Styled
from episodestore.cli.selecting import Criteria, select, selection_options
from episodestore.errors import NoSamplesError
from episodestore.fields.field import Field, may_be_missing
from episodestore.fields.roles import has_channels_first, is_picture, kind_of, picture_shape
from episodestore.fields.signature import lookup
from episodestore.opening import open as open_store
from episodestore.stats import quantiles
from episodestore.stats.moments import dimensions
from episodestore.store.store import Store
from episodestore.wording import counted

_MEMBERS = ("count", "finite", "mean", "std", "min", "max", "constant")
_QUANTILES = {"q01": 0.01, "q50": 0.5, "q99": 0.99}
#: The keys of a field's report that the table shows, and their headings.
_COLUMNS = {"mean": "mean", "std": "std", "min": "min", "q01": "1%", "q50": "median", "q99": "99%", "max": "max"}
#: The columns that a narrow terminal loses, in turn.
_SPARED_COLUMNS = (("1%", "99%"), ("median",))
#: A field of more dimensions than this shows only its first few, unless it is named.
_MOST_ROWS = 32
_FIRST_FEW = 4
#: The characters that a name keeps on a terminal, however wide the numbers are.
_LABEL_WIDTH = 14


@click.command()
@store_argument
@fields_argument
@at_option
@selection_options
@json_option
def stats(path: str, at: str | None, named: tuple[str, ...], criteria: Criteria, as_json: bool) -> None:
    """Show the mean, spread and quantiles of each dimension.

    Only real values count, which for a stream are all of its readings, and NaN and infinities are left out. A picture's
    dimensions are its channels. Without FIELD it covers every field of numbers, which reads every image; one of more
    than 256 dimensions then gets no quantiles.

    \b
    Examples:
      episodestore stats demos.zarr
      episodestore stats demos.zarr action --where success=true --json
    """
    store = select(open_store(path, version=at), criteria)
    if not len(store):
        raise NoSamplesError("no episode matches the selection" if criteria else f"{path} has no episodes")
    signature = store.signature
    names = named or [name for name, field in signature.items() if field.dtype.kind in "biuf"]
    fields = {name: lookup(signature, name) for name in names}
    in_full = bool(named)
    if as_json:
        reports = {name: _report(store, name, in_full) for name in fields}
        emit_json({"episodes": len(store), "steps": store.num_steps, "fields": reports})
        return
    render.line(Styled(path, "bold"), f": {counted(len(store), 'episode')}, {counted(store.num_steps, 'step')}")
    rows: list[list[Cell]] = []
    for name, field in fields.items():
        rows += _rows(name, field, _report(store, name, in_full), in_full)
    render.line()
    _print_table(rows)


def _report(store: Store, name: str, in_full: bool) -> dict[str, Json]:
    try:
        found = store.stats(name)
    except NoSamplesError:  # A field that is ragged, or may be missing, can have no values at all.
        return {"count": 0}
    report = {member: getattr(found, member) for member in _MEMBERS}
    if in_full or np.size(found.mean) <= quantiles.WIDEST:
        report.update(zip(_QUANTILES, found.quantile(list(_QUANTILES.values()))))
    return report


def _rows(name: str, field: Field, report: dict[str, Json], in_full: bool) -> Iterator[list[Cell]]:
    """Yield a row for each dimension, under a title unless there is only one and the name fits beside it."""
    title = Styled(name, "name")
    if not report["count"]:
        yield [title, Styled("no values" if may_be_missing(field) else "no rows", "dim")]
        return
    shape = dimensions(field)
    name_fits = len(name) <= _LABEL_WIDTH or not render.on_terminal()
    if not shape and name_fits:
        yield [title, *_figures(field, report, ())]
        return
    yield [title, Styled(brief.field_type(field), "dim")]
    count = math.prod(shape)
    shown = count if in_full or count <= _MOST_ROWS else _FIRST_FEW
    for number in range(shown):
        index = tuple(map(int, np.unravel_index(number, shape)))
        label = f"  {_label(field, index)}" if shape else ""
        yield [label, *_figures(field, report, index)]
    if shown < count:
        yield [Styled(f"  and {count - shown:,} more; name the field to see all", "dim")]


def _figures(field: Field, report: dict[str, Json], index: tuple[int, ...]) -> list[Cell]:
    """Return one dimension's numbers, and what is odd about it."""
    numbers = [brief.number(report[key][index]) if key in report else "" for key in _COLUMNS]
    notes = []
    if report["constant"][index]:
        notes.append("constant")
    not_finite = report["count"] - report["finite"][index]
    if not_finite:
        why = "missing or not finite" if field.optional == "entries" else "not finite"
        notes.append(f"{not_finite:,} {why}")
    return [*numbers, Styled(", ".join(notes), "warning")]


def _label(field: Field, index: tuple[int, ...]) -> str:
    if is_picture(field):
        return _channel_name(field, index[0])
    parts = [str(position) for position in index]
    if field.names:
        parts[-1] = field.names[index[-1]]
    return ", ".join(parts)


def _channel_name(field: Field, channel: int) -> str:
    if field.names and not has_channels_first(field):
        return field.names[channel]
    is_colour = kind_of(field) == "image" and picture_shape(field).channels >= 3
    return "RGBA"[channel] if is_colour else str(channel)


def _print_table(rows: list[list[Cell]]) -> None:
    header = ["field", *_COLUMNS.values(), ""]
    kept = _columns_that_fit(header, [row for row in rows if len(row) == len(header)])
    shown = ([row[column] for column in kept] if len(row) == len(header) else row for row in rows)
    align = "<" + ">" * (len(kept) - 2) + "="
    render.table([header[column] for column in kept], shown, align)
    if len(kept) < len(header):
        render.line(Styled("A wider terminal, or a pipe, shows all quantiles.", "dim"))


def _columns_that_fit(header: list[str], rows: list[list[Cell]]) -> list[int]:
    """Numbers cannot be shortened, so a narrow terminal gets fewer quantiles."""
    kept = list(range(len(header)))
    if not render.on_terminal():
        return kept
    widths = [max(len(render.styled(cell).text) for cell in column) for column in zip(header, *rows)]
    widths[0] = min(widths[0], _LABEL_WIDTH)
    for spared in _SPARED_COLUMNS:
        needed = sum(widths[column] for column in kept) + render.GAP * (len(kept) - 1)
        if needed > render.width():
            kept = [column for column in kept if header[column] not in spared]
    return kept
