"""The `cache` command."""

import click

from episodestore.cli import render
from episodestore.cli.options import at_option, json_option, store_argument
from episodestore.cli.output import emit_json
from episodestore.cli.progress import progress_bar
from episodestore.cli.resizing import resize_options, sizes_in
from episodestore.cli.selecting import Criteria, select, selection_options
from episodestore.codecs.resizing import Fit, Size
from episodestore.opening import open as open_store
from episodestore.storage.cached_frames import fill_cache
from episodestore.store.store import selection_of
from episodestore.wording import counted, size_text


@click.command()
@store_argument
@click.argument("folder", type=click.Path(file_okay=False))
@resize_options("The size that training reads.", required=True)
@click.option("--gb", type=click.FloatRange(0), help="FOLDER's limit; by default half of the free space.")
@at_option
@selection_options
@json_option
def cache(
    path: str,
    folder: str,
    resize: dict[str, Size],
    fit: Fit,
    gb: float | None,
    at: str | None,
    criteria: Criteria,
    as_json: bool,
) -> None:
    """Fill a cache of resized frames ahead of training.

    Training finds them when it gives `store.resize` the same sizes and fit, with cache=FOLDER. It would fill the cache
    by itself, in its first epoch. A second run checks the frames that are there, and adds the rest.

    \b
    Examples:
      episodestore cache demos.zarr /fast/cache --resize 224x224
      episodestore cache demos.zarr /fast/cache --resize obs/wrist=96x128 --fit crop --gb 200
    """
    store = select(open_store(path, version=at), criteria)
    sizes = sizes_in(store, resize)
    view = store.resize(sizes, fit=fit, cache=folder, cache_gb=gb)
    with progress_bar("Caching") as progress:
        filled = fill_cache(selection_of(view), progress)
    if as_json:
        emit_json({"sizes": {name: list(size) for name, size in sizes.items()}} | filled._asdict())
        return
    render.line(f"{folder} has {filled.cached:,} of {counted(filled.frames, 'frame')} ({size_text(filled.bytes)})")
    if filled.cached < filled.frames:
        render.line("The rest will be decoded: the cache is at its limit, or its disk is full or cannot be written")
    fitting = "" if fit == "stretch" else f", fit={fit!r}"
    limit = "" if gb is None else f", cache_gb={gb:g}"
    render.line(f"Read them through store.resize({sizes!r}{fitting}, cache={folder!r}{limit})")
