"""The `field` commands."""

import click
import numpy as np

from episodestore.cli import update
from episodestore.cli.editing import EditJob, edit_arguments
from episodestore.cli.options import complete_fields
from episodestore.cli.values import as_values, constant, load, rows_by_episode
from episodestore.edits import fields as edits
from episodestore.edits.values import add_field
from episodestore.edits.widening import make_optional
from episodestore.errors import UsageError
from episodestore.fields.field import KINDS, Field, Kind
from episodestore.fields.signature import with_codec


@click.group()
def field() -> None:
    """Add, update, drop or rename a field, make it optional, or set its kind. Other fields are not touched.

    \b
    Examples:
      episodestore field add demos.zarr weight --value 1.0
      episodestore field update demos.zarr action --to-radians
      episodestore field rename demos.zarr obs/cam obs/wrist
      episodestore field drop demos.zarr obs/depth --dry-run
    """


field.add_command(update.update)


@field.command()
@edit_arguments
@click.argument("name")
@click.option("--value", help="One value for all: a number or a list in JSON, or text.")
@click.option("--file", type=click.Path(exists=True, dir_okay=False), help="A .npy file: all episodes, end to end.")
@click.option("--dtype", help="By default the file's; for --value, float32, int64, bool or str.")
@click.option("--codec", metavar="CODEC", help="raw, zstd, lz4, png, jpeg[:QUALITY] or video[:QUALITY].")
@click.option("--per-episode", is_flag=True, help="One value for each episode, not for each step.")
@click.option("--observation/--no-observation", default=None, help="Whether it has a final value [by its name].")
def add(
    job: EditJob,
    name: str,
    value: str | None,
    file: str | None,
    dtype: str | None,
    codec: str | None,
    per_episode: bool,
    observation: bool | None,
) -> None:
    """Add a field that holds a constant, or the rows of a .npy file.

    The file has the episodes in order of id. An observation field needs one more row for each episode that has a
    final observation.

    \b
    Examples:
      episodestore field add demos.zarr weight --value 1.0
      episodestore field add demos.zarr success --file labels.npy --per-episode
    """
    if (value is None) == (file is None):
        raise UsageError("give either --value or --file")
    rows = load(file) if file else constant(value or "", is_text=dtype == "str")[np.newaxis]
    default_dtype = "float32" if not file and rows.dtype.kind == "f" else rows.dtype
    new = Field(rows.shape[1:], dtype or default_dtype, per_episode=per_episode, observation=observation)
    if codec:
        new = with_codec(name, new, codec)
    with job.changing() as (store, change):
        new = edits.with_field(store.signature, name, new)[name]
        add_field(change, name, new, as_values(name, new, rows_by_episode(store, name, new, rows, file)))
    job.report("add", f"{name!r} as {new!r}", field=name)


@field.command()
@edit_arguments
@click.argument("name", shell_complete=complete_fields)
def drop(job: EditJob, name: str) -> None:
    """Remove a field. Its files stay for `undo`, until `compact` forgets the versions that have it.

    \b
    Example:
      episodestore field drop demos.zarr obs/depth --dry-run
    """
    with job.changing() as (_, change):
        edits.drop_field(change, name)
    job.report("drop", repr(name), field=name)


@field.command()
@edit_arguments
@click.argument("name", shell_complete=complete_fields)
@click.argument("new_name")
def rename(job: EditJob, name: str, new_name: str) -> None:
    """Rename a field. No rows are copied.

    \b
    Example:
      episodestore field rename demos.zarr obs/cam obs/wrist
    """
    with job.changing() as (_, change):
        edits.rename_field(change, name, new_name)
    job.report("rename", f"{name!r} to {new_name!r}", field=new_name)


@field.command()
@edit_arguments
@click.argument("name", shell_complete=complete_fields)
def optional(job: EditJob, name: str) -> None:
    """Let later episodes, or their steps, lack a field. Its values are copied once.

    \b
    Example:
      episodestore field optional demos.zarr obs/wrist
    """
    with job.changing() as (_, change):
        make_optional(change, name)
    job.report("mark", f"{name!r} as optional", field=name)


@field.command("set-kind")
@edit_arguments
@click.argument("name", shell_complete=complete_fields)
@click.argument("kind", type=click.Choice(KINDS))
def set_kind(job: EditJob, name: str, kind: Kind) -> None:
    """Say what a field holds. That decides its statistics, how it is shown and exported, and if it may be lossy.

    \b
    Example:
      episodestore field set-kind demos.zarr obs/objects labels
    """
    with job.changing() as (_, change):
        edits.set_kind(change, name, kind)
    job.report("mark", f"{name!r} as {kind}", field=name)
