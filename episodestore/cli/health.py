"""The `verify` and `repair` commands."""

import click

from episodestore.cli.common import dry_run_option, emit_json, json_option, plain, store_argument
from episodestore.inspect.shell import editable
from episodestore.io.folder import is_url
from episodestore.replay.recovery import repair as repair_store
from episodestore.upkeep.damage import Damage
from episodestore.upkeep.verify import verify as verify_store
from episodestore.wording import counted, listing

_MOST_SHOWN = 100


def _lines(damage: list[Damage]) -> list[str]:
    more = [f"and {len(damage) - _MOST_SHOWN:,} more; --json lists all"] * (len(damage) > _MOST_SHOWN)
    return [f"  {fault}" for fault in (*damage[:_MOST_SHOWN], *more)]


@click.command()
@store_argument
@json_option
def verify(path: str, as_json: bool) -> None:
    """Read a whole store and check its structure and checksums. Exits with 1 if it is damaged.

    It takes no lock and writes nothing, so it is safe while others record.

    \b
    Example:
      episodestore verify demos.zarr
    """
    damage = verify_store(path)
    if as_json:
        emit_json({"ok": not damage, "damage": damage})
    elif damage:
        remedy = f"`episodestore repair {editable(path)}` keeps every whole episode, and destroys nothing"
        if is_url(path):
            remedy = f"A bucket is read-only: verify the local store, and publish again. If it is damaged too, {remedy}"
        click.echo("\n".join(map(plain, [f"{path} is damaged:", *_lines(damage), remedy])))
    else:
        click.echo(plain(f"{path} is sound"))
    if damage:
        raise click.exceptions.Exit(1)


@click.command()
@store_argument
@click.option("--recover/--no-recover", default=True, help="Whether to store what crashed recorders left [yes].")
@click.option("--discard", is_flag=True, help="Drop the recordings that never ended, for good.")
@dry_run_option
@json_option
def repair(path: str, recover: bool, discard: bool, dry_run: bool, as_json: bool) -> None:
    """Make a damaged store sound, and bring back what crashed recorders had spooled.

    Every whole episode is kept under its id, and nothing is destroyed. A recovered recording becomes an
    episode with no ending and the attribute recovered=true.

    \b
    Examples:
      episodestore repair demos.zarr --dry-run
      episodestore repair demos.zarr
    """
    result = repair_store(path, recover=recover, dry_run=dry_run, discard=discard)
    if as_json:
        return emit_json({"dry_run": dry_run, "discarded": len(result.recordings) if discard else 0} | vars(result))
    lines = [f"{path} {'is' if dry_run else 'was'} damaged:", *_lines(result.damage)] * bool(result.damage)
    lines = lines or [f"{path} is sound"]
    lines.append(f"{'Would keep' if dry_run else 'Kept'} {counted(result.kept, 'episode')}")
    if result.lost:
        lines.append(f"{'Would lose' if dry_run else 'Lost'} {len(result.lost):,}, with ids {listing(result.lost, 50)}")
    if result.saved:
        lines.append(f"The files as they were are in {result.saved}; remove that folder to free their space")
    for found in result.recordings:
        what = f"a recording of {counted(found.steps, 'step')}, task {found.task!r}"
        if found.id is not None:
            lines.append(f"Recovered {what}, as episode {found.id} of {found.store}")
        elif discard:
            lines.append(f"{'Would discard' if dry_run else 'Discarded'} {what}")
        else:
            lines.append(f"Would recover {what}" if recover else f"Left in the spool {what}")
    if result.journaled:
        lines.append(f"Stored {counted(len(result.journaled), 'episode')} from a replay buffer's journal")
    click.echo("\n".join(map(plain, lines)))
