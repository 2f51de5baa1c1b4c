"""The `demo` command."""

import sys
from collections.abc import Iterator

import click

from episodestore.cli.options import json_option
from episodestore.cli.output import emit_json, plain
from episodestore.opening import open as open_store
from episodestore.wording import shell_word

_EPISODES = 100
_BATCHES = 600


def _run(label: str, work: Iterator[None], length: int) -> None:
    """Do the work, with a progress bar on a terminal."""
    with click.progressbar(work, length, label, hidden=not sys.stderr.isatty(), file=sys.stderr) as steps:
        for _ in steps:
            pass


@click.command()
@click.argument("path", metavar="[STORE]", default="demo.zarr", type=click.Path())
@json_option
def demo(path: str, as_json: bool) -> None:
    """Record a small task with a camera, and train a policy on it.

    The episodes go into STORE, by default demo.zarr. A second run finds them there and only trains.

    \b
    Examples:
      episodestore demo
      episodestore demo blocks.zarr --json
    """
    from episodestore.demo import policy, task

    _run("Recording", task.record(path, _EPISODES), _EPISODES)
    store = open_store(path)
    good = store.filter(success=True)
    model = policy.Policy()
    untrained = model.success_rate()
    _run("Training ", model.train(good, _BATCHES), _BATCHES)
    trained = model.success_rate()
    if as_json:
        rates = {"untrained": untrained, "trained": trained}
        emit_json({"path": store.path, "episodes": len(store), "steps": store.num_steps, "success_rate": rates})
        return
    name = plain(shell_word(path))
    click.echo(f"Recorded {len(store)} episodes ({store.num_steps:,} steps, with a camera) in {name}.")
    click.echo(f"Trained a NumPy policy on chunks of {policy.CHUNK} actions from the {len(good)} successful ones.\n")
    click.echo(f"Success rate on 100 new layouts:  trained {trained:.0%},  untrained {untrained:.0%}\n")
    click.echo(f"Look inside:\n  episodestore info {name}\n  episodestore view {name}")
