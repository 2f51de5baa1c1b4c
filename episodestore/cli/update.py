"""The `field update` command."""

import math

import click
import numpy as np

from episodestore.aliases import Array
from episodestore.cli.editing import EditJob, edit_arguments
from episodestore.cli.options import complete_fields
from episodestore.cli.selecting import Criteria, select, selection_options
from episodestore.cli.values import Part, RowsOf, as_values, constant, converted, factors, load, rows_by_episode
from episodestore.edits.values import update_field
from episodestore.errors import UsageError
from episodestore.fields.field import is_text, may_be_missing
from episodestore.fields.signature import lookup
from episodestore.store.episode import Episode
from episodestore.store.store import Store, selection_of
from episodestore.wording import counted


@click.command()
@edit_arguments
@click.argument("name", shell_complete=complete_fields)
@click.option("--value", help="One value for all: a number or a list in JSON, or text.")
@click.option(
    "--file", type=click.Path(exists=True, dir_okay=False), help="A .npy file: the chosen episodes, end to end."
)
@click.option("--scale", metavar="NUMBER", help="Multiply by this, or by a list with one for each dimension.")
@click.option("--offset", metavar="NUMBER", help="Then add this, or a list.")
@click.option("--to-radians", is_flag=True, help="The values are degrees; in place of --scale.")
@click.option("--to-degrees", is_flag=True, help="The values are radians; in place of --scale.")
@click.option("--dims", metavar="DIMS", help="Only these entries of the last axis: 0-5 or shoulder,elbow.")
@selection_options
def update(
    job: EditJob,
    name: str,
    value: str | None,
    file: str | None,
    scale: str | None,
    offset: str | None,
    to_radians: bool,
    to_degrees: bool,
    dims: str | None,
    criteria: Criteria,
) -> None:
    """Replace a field's values, or convert their units, in all episodes or the chosen ones.

    Final observations are converted too, and a file needs a row for each. The dtype stays. Only this field is written,
    but as a whole, so change many episodes in one run.

    What is missing stays so. A stream keeps its times, and its file needs a row for each reading.

    \b
    Examples:
      episodestore field update demos.zarr action --to-radians --dims 0-5
      episodestore field update demos.zarr obs/state --scale 0.001 --ids 40-
      episodestore field update demos.zarr reward --file rewards.npy
    """
    scales = [scale is not None, to_radians, to_degrees]
    converts = any(scales) or offset is not None
    if sum(scales) > 1 or sum([value is not None, file is not None, converts]) != 1:
        raise UsageError(
            "give one of --value, --file, --scale, --to-radians and --to-degrees; the last three take --offset"
        )
    with job.changing() as (store, change):
        field = lookup(store.signature, name)
        view = select(store, criteria)
        part = Part.chosen(name, field, dims)
        if may_be_missing(field) and len(view) and not any(part.real(episode).any() for episode in view):
            raise UsageError(
                f"{name!r} has no value in these episodes, and what is missing stays so; "
                "give them values with Writer.update_field"
            )
        if converts:
            new_rows = converted(part, _scale(scale, to_radians, to_degrees), factors("--offset", offset or "0"))
        else:
            new_rows = _given_rows(view, part, value, file)

        def whole_rows(episode: Episode) -> Array:
            return part.replaced(episode, new_rows(episode))

        ids = selection_of(view).column("id").tolist()
        if any(_differ(part.whole_rows(episode), whole_rows(episode)) for episode in view):
            update_field(change, name, as_values(name, field, whole_rows), ids if criteria else None)
    job.report("update", f"{name!r} in {counted(len(ids), 'episode')}", field=name, ids=ids)


def _scale(text: str | None, to_radians: bool, to_degrees: bool) -> Array:
    if to_radians:
        return np.array(math.radians(1))
    if to_degrees:
        return np.array(math.degrees(1))
    return factors("--scale", "1" if text is None else text)


def _given_rows(view: Store, part: Part, value: str | None, file: str | None) -> RowsOf:
    if file:
        rows = load(file)
    else:
        rows = part.spread("--value", constant(value or "", is_text=is_text(part.field)))[np.newaxis]
    return rows_by_episode(view, part.name, part.field, rows, file)


def _differ(old: Array, new: Array) -> bool:
    return not np.array_equal(old, new, equal_nan=old.dtype.kind in "fc")
