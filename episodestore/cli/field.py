"""The `field` commands."""

import contextlib
from collections.abc import Callable

import click
import numpy as np

from episodestore.aliases import Array
from episodestore.cli.editing import edit_arguments, editing, report
from episodestore.cli.options import complete_fields, json_or_text
from episodestore.edits import fields as edits
from episodestore.edits import values as value_edits
from episodestore.errors import SignatureError, UsageError
from episodestore.fields.field import KINDS, Field, Kind
from episodestore.fields.signature import with_codec
from episodestore.store.episode import Episode
from episodestore.store.store import Store, selection_of

#: How Python's JSON parser spells the numbers that are not finite.
_NOT_FINITE = {"nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"}


@click.group()
def field() -> None:
    """Add, drop or rename a field, or set its kind. The other fields' files are not touched.

    \b
    Examples:
      episodestore field add demos.zarr weight --value 1.0
      episodestore field rename demos.zarr obs/cam obs/wrist
      episodestore field drop demos.zarr obs/depth --dry-run
    """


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
    path: str,
    name: str,
    value: str | None,
    file: str | None,
    dtype: str | None,
    codec: str | None,
    per_episode: bool,
    observation: bool | None,
    dry_run: bool,
    as_json: bool,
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
    rows = _load(file) if file else _constant(value or "", dtype)[np.newaxis]
    default_dtype = "float32" if not file and rows.dtype.kind == "f" else rows.dtype
    new = Field(rows.shape[1:], dtype or default_dtype, per_episode=per_episode, observation=observation)
    if codec:
        new = with_codec(name, new, codec)
    with editing(path, dry_run) as (store, change):
        new = edits.with_field(store.signature, name, new)[name]
        values = _values_by_episode(store, name, new, rows, file)
        if change:
            value_edits.add_field(change, name, new, values)
        else:
            for episode in store:
                value_edits.computed(name, new, values, episode)
    report("add", f"{name!r} as {new!r}", dry_run, as_json, field=name)


def _values_by_episode(
    store: Store, name: str, new: Field, rows: Array, file: str | None
) -> Callable[[Episode], object]:
    """Return a function that gives each episode its part of a file's rows, or with no file, repeats the one row."""
    column = selection_of(store).column
    if new.per_episode:
        unit = "episode"
        counts = np.ones(len(store), np.int64)
    elif new.observation:
        unit = "step and final observation"
        counts = column("length") + column("final")
    else:
        unit = "step"
        counts = column("length")
    edges = np.cumsum([0, *counts])
    if not file:
        rows = np.broadcast_to(rows, (edges[-1], *new.shape))
    if len(rows) != edges[-1]:
        raise SignatureError(
            f"{file} has {len(rows):,} rows, but {name!r} needs {edges[-1]:,}, one for each {unit}; "
            "see --per-episode and --no-observation"
        )

    def values(episode: Episode) -> object:
        position = column("id").searchsorted(episode.id)
        own = rows[edges[position] : edges[position + 1]]
        return own[0] if new.per_episode else own

    return values


def _constant(text: str, dtype: str | None) -> Array:
    value = text if dtype == "str" else json_or_text(_NOT_FINITE.get(text, text))
    with contextlib.suppress(ValueError):  # A list whose rows differ in length.
        array = np.asarray(value)
        if not array.dtype.hasobject:
            return array
    raise UsageError(f"--value takes a number, a bool, text or a regular list of these, got {text:.60}")


def _load(file: str) -> Array:
    try:
        return np.atleast_1d(np.asarray(np.lib.format.open_memmap(file, "r")))
    except Exception as error:  # NumPy's header parser raises errors of many kinds.
        raise UsageError(f"{file} is not a .npy file of numbers or text ({error}); write one with np.save") from None


@field.command()
@edit_arguments
@click.argument("name", shell_complete=complete_fields)
def drop(path: str, name: str, dry_run: bool, as_json: bool) -> None:
    """Remove a field and its files. There is no undo.

    \b
    Example:
      episodestore field drop demos.zarr obs/depth --dry-run
    """
    with editing(path, dry_run) as (store, change):
        edits.without_field(store.signature, name)
        if change:
            edits.drop_field(change, name)
    report("drop", repr(name), dry_run, as_json, field=name)


@field.command()
@edit_arguments
@click.argument("name", shell_complete=complete_fields)
@click.argument("new_name")
def rename(path: str, name: str, new_name: str, dry_run: bool, as_json: bool) -> None:
    """Rename a field. No rows are copied.

    \b
    Example:
      episodestore field rename demos.zarr obs/cam obs/wrist
    """
    with editing(path, dry_run) as (store, change):
        edits.with_name(store.signature, name, new_name)
        if change:
            edits.rename_field(change, name, new_name)
    report("rename", f"{name!r} to {new_name!r}", dry_run, as_json, field=new_name)


@field.command("set-kind")
@edit_arguments
@click.argument("name", shell_complete=complete_fields)
@click.argument("kind", type=click.Choice(KINDS))
def set_kind(path: str, name: str, kind: Kind, dry_run: bool, as_json: bool) -> None:
    """Say what a field holds. That decides its statistics, how it is shown and exported, and if it may be lossy.

    \b
    Example:
      episodestore field set-kind demos.zarr obs/objects labels
    """
    with editing(path, dry_run) as (store, change):
        edits.with_kind(store.signature, name, kind)
        if change:
            edits.set_kind(change, name, kind)
    report("mark", f"{name!r} as {kind}", dry_run, as_json, field=name)
