"""The `verify` and `repair` commands."""

import click

from episodestore.cli import render
from episodestore.cli.options import at_option, dry_run_option, json_option, store_argument
from episodestore.cli.output import emit_json
from episodestore.inspect.shell import editable
from episodestore.io.folder import is_url
from episodestore.replay.recovery import repair as repair_store
from episodestore.upkeep.damage import Damage, versions_text
from episodestore.upkeep.recordings import Recovered
from episodestore.upkeep.repair import Repair
from episodestore.upkeep.verify import verify as verify_store
from episodestore.upkeep.verify_version import verify_version
from episodestore.wording import counted, episodes_named, listing, runs_of

_MOST_FAULTS = 100
_MOST_IDS = 50


@click.command()
@store_argument
@at_option
@json_option
def verify(path: str, at: str | None, as_json: bool) -> None:
    """Read a whole store and check its structure and checksums.

    The exit status is 1 if it is damaged. It takes no lock and writes nothing, so it is safe while others record.
    With --at it reads only that version's episodes, and says nothing of the rest.

    \b
    Examples:
      episodestore verify demos.zarr
      episodestore verify demos.zarr --at paper
    """
    damage = verify_store(path) if at is None else verify_version(path, at)
    if as_json:
        emit_json({"ok": not damage, "damage": damage})
    else:
        _print_damage(path if at is None else f"{path} at {at}", damage, tense="is")
        if damage:
            render.line(_remedy(path))
    if damage:
        raise click.exceptions.Exit(1)


def _remedy(path: str) -> str:
    remedy = f"`episodestore repair {editable(path)}` keeps every whole episode, and destroys nothing"
    if is_url(path):
        return f"A bucket is read-only: verify the local store, and publish again. If it is damaged too, {remedy}"
    return remedy


def _print_damage(path: str, damage: list[Damage], tense: str) -> None:
    render.line(f"{path} {tense} damaged:" if damage else f"{path} is sound")
    for fault in damage[:_MOST_FAULTS]:
        render.line(f"  {fault}")
    render.more(len(damage[_MOST_FAULTS:]), "--json lists all")


@click.command()
@store_argument
@click.option("--recover/--no-recover", default=True, help="Whether to store what crashed recorders left [yes].")
@click.option("--discard", is_flag=True, help="Drop the recordings that never ended, for good.")
@dry_run_option
@json_option
def repair(path: str, recover: bool, discard: bool, dry_run: bool, as_json: bool) -> None:
    """Mend a damaged store, and recover what crashed recorders left.

    Every whole episode is kept under its id, and so is every whole version and tag. Nothing is destroyed: files that
    are replaced move to a folder that the report names. A recovered recording becomes an episode with no ending and
    the attribute recovered=true.

    \b
    Examples:
      episodestore repair demos.zarr --dry-run
      episodestore repair demos.zarr
    """
    result = repair_store(path, recover=recover, dry_run=dry_run, discard=discard)
    if as_json:
        discarded = len(result.recordings) if discard else 0
        emit_json({"dry_run": dry_run, "discarded": discarded} | vars(result))
        return
    _print_damage(path, result.damage, tense="is" if dry_run else "was")
    _print_episodes(result, dry_run)
    for recording in result.recordings:
        render.line(_fate(recording, recover=recover, discard=discard, dry_run=dry_run))
    if result.journaled:
        render.line(f"Stored {counted(len(result.journaled), 'episode')} from a replay buffer's journal")


def _print_episodes(result: Repair, dry_run: bool) -> None:
    kept = "Would keep" if dry_run else "Kept"
    render.line(f"{kept} {counted(result.kept, 'episode')}")
    if result.lost:
        lost = "Would lose" if dry_run else "Lost"
        render.line(f"{lost} {len(result.lost):,}, with ids {listing(result.lost, _MOST_IDS)}")
    if result.healed:
        healed = "Would bring back" if dry_run else "Brought back"
        render.line(f"{healed} the damaged rows of {episodes_named(result.healed)} from second copies")
    if result.lost_versions or result.lost_tags:
        versions = versions_text((first, stop - 1) for first, stop in runs_of(result.lost_versions)) or "none"
        gave_up = "Would give up" if dry_run else "Gave up"
        render.line(f"{gave_up} what is no longer whole. Versions: {versions}. Tags: {listing(result.lost_tags)}")
    if result.saved:
        render.line(f"The files as they were are in {result.saved}; remove that folder to free their space")


def _fate(recording: Recovered, *, recover: bool, discard: bool, dry_run: bool) -> str:
    """Say what became, or would become, of a recording that never ended."""
    what = f"a recording of {counted(recording.steps, 'step')}, task {recording.task!r}"
    if recording.id is not None:
        return f"Recovered {what}, as episode {recording.id} of {recording.store}"
    if discard:
        return f"Would discard {what}" if dry_run else f"Discarded {what}"
    return f"Would recover {what}" if recover else f"Left in the spool {what}"
