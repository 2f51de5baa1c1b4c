"""The `import` and `export` commands."""

import functools
from typing import Any

import click

from episodestore.cli.editing import print_way_back
from episodestore.cli.options import at_option, json_option, parse_globbed, parse_pairs
from episodestore.cli.output import emit_json, plain
from episodestore.cli.progress import progress_bar
from episodestore.cli.resizing import resize_options
from episodestore.cli.selecting import Criteria, select, selection_options
from episodestore.errors import FormatError
from episodestore.fields.field import describe
from episodestore.formats import SOURCES, TARGETS
from episodestore.formats.exporting.driver import export_dataset
from episodestore.formats.importing.driver import import_dataset
from episodestore.formats.options import ENDINGS
from episodestore.formats.report import Preview, Report
from episodestore.inspect.shell import undo_command
from episodestore.opening import open as open_store
from episodestore.wording import counted, listing

#: A refusal gives each command that would settle it on an indented line.
_INDENTED = "\n  "


def _parse_names(_: click.Context, __: click.Parameter, values: tuple[str, ...]) -> list[str]:
    return [name for value in values for name in value.split(",") if name]


#: Options that may be repeated.
_names_option = functools.partial(click.option, multiple=True, callback=_parse_names)
_pairs_option = functools.partial(click.option, multiple=True, callback=parse_pairs)


@click.command("import")
@click.argument("sources", nargs=-1, required=True, metavar="SOURCE...")
@click.argument("store")
@click.option(
    "--format", type=click.Choice(list(SOURCES)), metavar="NAME", help="Skip detection: " + ", ".join(SOURCES)
)
@click.option("--episodes", metavar="NUMBERS", help="Only these episodes of a LeRobot dataset, such as 3,7-9,20-.")
@_names_option("--fields", metavar="GLOB", help="Import only these fields.")
@_names_option("--exclude", metavar="GLOB", help="Leave these fields out.")
@_pairs_option("--rename", metavar="OLD=NEW", help="Rename a field, or a group such as obs.")
@click.option(
    "--codec",
    "codecs",
    multiple=True,
    callback=parse_globbed,
    metavar="[GLOB=]CODEC",
    help="raw, zstd, lz4, png, jpeg[:QUALITY] or video[:QUALITY].",
)
@resize_options("Store pictures at this size.")
@click.option("--task", help="Give every episode this task.")
@click.option("--fps", type=float, help="Steps a second, if the source does not say; a bag is sampled at it.")
@click.option("--relabel-fps", is_flag=True, help="The source's own rate is wrong, and --fps is right.")
@click.option("--mix-fps", is_flag=True, help="Take episodes at another rate than the store's; each keeps its own.")
@click.option("--mix-fields", is_flag=True, help="Take sources whose fields differ; those become optional.")
@_names_option("--split-on", metavar="COLUMN", help="Cut a flat file into episodes by these columns.")
@click.option("--ending", type=click.Choice(ENDINGS), help="Give every episode this ending.")
@_pairs_option("--set", "settings", metavar="NAME=VALUE", help="A setting of the format's own.")
@click.option("--workers", type=click.IntRange(1), help="Processes that read and encode: 1, or with --ray all CPUs.")
@click.option("--ray", is_flag=True, help="Spread the work over the Ray cluster at RAY_ADDRESS, or a local one.")
@click.option("--skip-bad", is_flag=True, help="Go on past episodes that cannot be read.")
@click.option("--dry-run", is_flag=True, help="Show what would be stored, and write nothing.")
@json_option
def import_(sources: tuple[str, ...], store: str, as_json: bool, episodes: str | None, **options: Any) -> None:
    """Import datasets as they were downloaded.

    The format is detected, and folders are searched. A second run goes on where the first stopped. Each run is one
    edit, which `undo` takes back.

    \b
    Examples:
      episodestore import pusht_replay.zarr pusht.zarr
      episodestore import demos.pkl demos.zarr --dry-run
      episodestore import hf://datasets/lerobot/pusht pusht.zarr --episodes 0-9
      episodestore import libero_10/ libero.zarr --codec jpeg:90 --workers 4
      episodestore import /shared/droid /shared/droid.zarr --codec video --ray
      episodestore import aloha/ small.zarr --resize 224x224 --codec jpeg
      episodestore import antmaze.hdf5 maze.zarr --split-on timeouts --exclude infos
    """
    if episodes is not None:
        options["settings"] = options["settings"] | {"episodes": episodes}
    try:
        with progress_bar("Importing") as progress:
            report = import_dataset(sources, store, progress=progress, **options)
    except FormatError as error:
        if _INDENTED not in str(error):
            raise
        raise click.ClickException(_in_lines(str(error))) from None
    verb = "Imported" if report.preview is None else "Would import"
    _show(report, f"{verb} {_amount(report)} from {', '.join(report.formats)} into {store}", as_json)
    if report.version is not None and not as_json:
        print_way_back(undo_command(store, report.version))


@click.command()
@click.argument("store")
@click.argument("dest")
@click.option("--format", type=click.Choice(list(TARGETS)), required=True, help="The format to write.")
@click.option("--fps", type=float, help="Steps a second, if the store does not say.")
@_names_option("--state", metavar="GLOB", help="Join these fields into LeRobot's state or D4RL's observations.")
@at_option
@selection_options
@json_option
def export(
    store: str, dest: str, at: str | None, format: str, criteria: Criteria, as_json: bool, **options: Any
) -> None:
    """Write a store, or the chosen episodes, in another format.

    DEST must not exist, and appears only once it is whole. The report lists what the format could not carry.

    \b
    Examples:
      episodestore export demos.zarr demos.hdf5 --format robomimic
      episodestore export demos.zarr good/ --format lerobot --where success=true
      episodestore export demos.zarr take.mcap --format mcap --ids 3
    """
    view = select(open_store(store, version=at), criteria)
    with progress_bar("Exporting") as progress:
        report = export_dataset(view, dest, format=format, progress=progress, **options)
    report.version = view.version
    _show(report, f"Exported {_amount(report)} as {format} to {dest}", as_json)


def _amount(report: Report) -> str:
    return f"{counted(report.episodes, 'episode')} ({counted(report.steps, 'step')})"


def _show(report: Report, headline: str, as_json: bool) -> None:
    if as_json:
        emit_json(report.to_json())
        return
    lines = [headline]
    if report.preview and report.preview.lengths:
        lines += _preview_lines(report.preview)
    if report.existing:
        lines.append(f"  already stored: {counted(report.existing, 'episode')}")
    for (kind, text), count in sorted(report.notes.items()):
        times = f" ({count:,} times)" if count > 1 else ""
        lines.append(f"  {kind}: {text}{times}")
    lines += [f"  failed: {failure}" for failure in report.failed]
    click.echo("\n".join(map(_in_lines, lines)))


def _preview_lines(preview: Preview) -> list[str]:
    lengths = preview.lengths
    endings = ", ".join(f"{count:,} {ending}" for ending, count in preview.endings.most_common())
    lines = [
        f"  lengths: {min(lengths):,} to {max(lengths):,} steps",
        f"  endings: {endings}; {preview.finals:,} with a final observation",
    ]
    if preview.tasks:
        lines.append(f"  tasks: {listing(preview.tasks, 5)}")
    return lines + [f"  field {name}: {describe(field)}, {field.codec}" for name, field in preview.fields.items()]


def _in_lines(text: str) -> str:
    """Return text that is safe for a terminal, with its indented lines kept, so that a command can be pasted."""
    return _INDENTED.join(map(plain, text.rstrip("\n").split(_INDENTED)))
