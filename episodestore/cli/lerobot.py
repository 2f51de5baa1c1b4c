"""The `lerobot-train` command."""

import os

import click

from episodestore.adapters.lerobot import train
from episodestore.cli import render
from episodestore.cli.options import at_option, store_argument
from episodestore.cli.resizing import resize_options, sizes_in
from episodestore.cli.selecting import Criteria, select, selection_options
from episodestore.codecs.resizing import Fit, Size
from episodestore.opening import open as open_store
from episodestore.wording import counted


@click.command("lerobot-train", context_settings={"ignore_unknown_options": True})
@store_argument
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED, metavar="[LEROBOT'S OPTIONS]...")
@click.option("--fps", type=float, help="Steps a second, if the store does not say.")
@click.option("--state", multiple=True, metavar="GLOB", help="Join these fields into observation.state.")
@resize_options("Train on pictures of this size.")
@click.option("--cache", type=click.Path(file_okay=False), help="Keep the resized frames in this folder.")
@click.option("--cache-gb", type=click.FloatRange(0), help="The cache's limit; by default half of the free space.")
@at_option
@selection_options
def lerobot_train(
    path: str,
    arguments: tuple[str, ...],
    fps: float | None,
    state: tuple[str, ...],
    resize: dict[str, Size],
    fit: Fit,
    cache: str | None,
    cache_gb: float | None,
    at: str | None,
    criteria: Criteria,
) -> None:
    """Run LeRobot's trainer on a store, with no export.

    The trainer sees what `export --format lerobot` would write. Every option that is not listed here is its own.
    Install episodestore where LeRobot 0.7 is.

    \b
    Examples:
      episodestore lerobot-train demos.zarr --policy.type=act --policy.push_to_hub=false
      episodestore lerobot-train demos.zarr --at clean --resize 224x224 --cache /fast/cache \\
        --policy.type=diffusion --policy.push_to_hub=false
    """
    if path.startswith("-"):
        raise click.UsageError("name the store before LeRobot's options")
    if not resize and (cache or cache_gb is not None or fit != "stretch"):
        raise click.UsageError("--fit, --cache and --cache-gb go with --resize")
    store = select(open_store(path, version=at), criteria)
    if at is None and int(os.environ.get("WORLD_SIZE", 1)) > 1:
        raise click.UsageError(f"all ranks must read one version; pass --at {store.version}, or a tag")
    if resize:
        store = store.resize(sizes_in(store, resize), fit=fit, cache=cache, cache_gb=cache_gb)
    render.line(f"Training on {counted(len(store), 'episode')} of {path}, at version {store.version}")
    globs = [glob for value in state for glob in value.split(",") if glob]
    train(store, arguments, fps=fps, state=globs, tell=lambda text: render.line(f"  {text}"))
