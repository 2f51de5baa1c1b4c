"""The `publish` command."""

import click

from episodestore.cli import render
from episodestore.cli.options import json_option, refused_at_option, store_argument
from episodestore.cli.output import emit_json
from episodestore.upkeep.publish import publish
from episodestore.wording import counted, size_text


@click.command("publish")
@store_argument
@click.argument("url")
@click.option("--prune", is_flag=True, help="Then delete what was compacted or evicted. Running readers may need it.")
@click.option(
    "--public",
    is_flag=True,
    help="Let anyone read it on the Hub. Otherwise a new repository is private, and a public one gets no new store.",
)
@refused_at_option(
    "every kept version and tag is published, and readers choose one with --at. To publish one alone, first copy it "
    "with `episodestore merge STORE NEW --at VERSION`"
)
@json_option
def publish_command(path: str, url: str, prune: bool, public: bool, as_json: bool) -> None:
    """Upload what has changed in a store to a bucket, or to the Hugging Face Hub.

    Readers see the new state all at once. The store may be written meanwhile, and an interrupted run can be repeated.
    Its history goes with it, deleted episodes included, so that --at works there too. To leave that behind, first
    run `compact --keep-days 0`.

    The endpoint, the region and the credentials come from the environment (AWS_*, GOOGLE_*, AZURE_*). The
    Hub's token comes from `hf auth login` or HF_TOKEN.

    \b
    Examples:
      episodestore publish demos.zarr s3://bucket/demos.zarr
      episodestore publish demos.zarr hf://datasets/user/demos
      episodestore info s3://bucket/demos.zarr
    """
    done = publish(path, url, prune=prune, public=public)
    if as_json:
        emit_json(done)
        return
    uploaded = f"uploaded {counted(done.objects, 'object')}, {size_text(done.bytes)}"
    facts = [uploaded if done.objects else "nothing to upload"]
    if done.deleted:
        facts.append(f"deleted {counted(done.deleted, 'object')}")
    render.line(f"{done.url} holds {counted(done.episodes, 'episode')}: {'; '.join(facts)}")
    if done.public is not None:
        render.line(
            "The repository is public." if done.public else "The repository is private; its settings can change that."
        )
        if prune:
            render.line("Its earlier commits keep what is deleted. To be rid of that, publish to a new repository.")
