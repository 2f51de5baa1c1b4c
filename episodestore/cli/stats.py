"""The `stats` command."""

import math
from collections.abc import Iterator
from typing import Any

import click
import numpy as np

from episodestore.cli import render
from episodestore.cli.common import (
    Selection,
    emit_json,
    fields_argument,
    json_option,
    select,
    selection,
    store_argument,
)
from episodestore.cli.render import Cell, Styled
from episodestore.errors import NoSamplesError
from episodestore.fields.field import Field, describe
from episodestore.fields.roles import has_channels_first, is_picture, kind_of, picture_shape
from episodestore.fields.signature import lookup
from episodestore.opening import open as open_store
from episodestore.stats import quantiles
from episodestore.stats.moments import dimensions
from episodestore.store.store import Store
from episodestore.wording import counted

_QUANTILES = {"q01": 0.01, "q50": 0.5, "q99": 0.99}
_COLUMNS = {"mean": "mean", "std": "std", "min": "min", "q01": "1%", "q50": "median", "q99": "99%", "max": "max"}
_MOST_ROWS = 32
_LABEL = 14  # Columns that a name keeps on a terminal, however wide the numbers are.


@click.command()
@store_argument
@fields_argument
@selection
@json_option
def stats(path: str, named: tuple[str, ...], chosen: Selection, as_json: bool) -> None:
    """Show the mean, spread and quantiles of each dimension.

    Only real steps count, and NaN and infinities are left out. A picture's dimensions are its channels. Without FIELD
    it covers every field of numbers, which reads every image; one of more than 256 dimensions then gets no quantiles.

    \b
    Examples:
      episodestore stats demos.zarr
      episodestore stats demos.zarr action --where success=true --json
    """
    store = select(open_store(path), chosen)
    if not len(store):
        raise NoSamplesError("no episode matches the selection" if chosen else f"{path} has no episodes")
    names = named or [name for name, field in store.signature.items() if field.dtype.kind in "biuf"]
    specs = {name: lookup(store.signature, name) for name in names}
    reports = ((name, _report(store, name, bool(named))) for name in specs)
    if as_json:
        emit_json({"episodes": len(store), "steps": store.num_steps, "fields": dict(reports)})
        return
    render.line(Styled(path, "bold"), f": {counted(len(store), 'episode')}, {counted(store.num_steps, 'step')}")
    rows = [row for name, report in reports for row in _rows(name, specs[name], report, bool(named))]
    render.line()
    _print([["field", *_COLUMNS.values(), ""], *rows])


def _print(rows: list[list[Cell]]) -> None:
    """Print a header and its rows. A narrow terminal gets fewer quantiles, since numbers cannot be shortened."""
    full = [[cell if isinstance(cell, str) else cell.text for cell in row] for row in rows if len(row) == len(rows[0])]
    header, widths = full[0], [max(map(len, column)) + 2 for column in zip(*full)]
    widths[0] = min(widths[0], _LABEL + 2)
    kept = list(range(len(header)))
    for spared in (("1%", "99%"), ("median",)):
        if render.on_terminal() and sum(widths[at] for at in kept) - 2 > render.width():
            kept = [at for at in kept if header[at] not in spared]
    shown = ([row[at] for at in kept] if len(row) == len(header) else row for row in rows[1:])
    render.table([header[at] for at in kept], shown, "<" + ">" * (len(kept) - 2) + "=")
    if len(kept) < len(header):
        render.line(Styled("A wider terminal, or a pipe, shows all quantiles.", "dim"))


def _report(store: Store, name: str, named: bool) -> dict[str, Any]:
    try:
        found = store.stats(name)
    except NoSamplesError:  # A ragged field may have no rows at all.
        return {"count": 0}
    report = {key: getattr(found, key) for key in ("count", "finite", "mean", "std", "min", "max", "constant")}
    if named or np.size(found.mean) <= quantiles.WIDEST:
        report |= dict(zip(_QUANTILES, found.quantile(list(_QUANTILES.values()))))
    return report


def _rows(name: str, field: Field, report: dict[str, Any], named: bool) -> Iterator[list[Cell]]:
    shape = dimensions(field)
    size = math.prod(shape)
    if titled := bool(shape) or not report["count"] or (render.on_terminal() and len(name) > _LABEL):
        yield [
            Styled(name, "name"),
            Styled(describe(field).removesuffix("[]") if report["count"] else "no rows", "dim"),
        ]
    shown = (size if named or size <= _MOST_ROWS else 4) if report["count"] else 0
    for at in (np.unravel_index(number, shape) for number in range(shown)):
        numbers = [render.number(report[key][at]) if key in report else "" for key in _COLUMNS]
        notes = ["constant"] * bool(report["constant"][at])
        if lost := report["count"] - report["finite"][at]:
            notes.append(f"{lost:,} not finite")
        label = "  " + _label(field, at) if shape else "" if titled else Styled(name, "name")
        yield [label, *numbers, Styled(", ".join(notes), "warning")]
    if report["count"] and shown < size:
        yield [Styled(f"  and {size - shown:,} more; name the field to see all", "dim")]


def _label(field: Field, at: tuple[Any, ...]) -> str:
    if is_picture(field):
        return _channel(field, int(at[0]))
    return ", ".join([*map(str, at[:-1]), field.names[at[-1]] if field.names else str(at[-1])])


def _channel(field: Field, number: int) -> str:
    if field.names and not has_channels_first(field):
        return field.names[number]
    is_colour = kind_of(field) == "image" and picture_shape(field).channels >= 3
    return "RGBA"[number] if is_colour else str(number)
