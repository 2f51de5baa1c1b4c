"""A MkDocs hook: fills each `<!-- generated: NAME -->` of the reference from docstrings and the commands' help."""

import inspect
import re

import click

from episodestore import codecs, formats
from episodestore.cli.main import cli


def help_of(name, command):
    """Yield a section for a command, and one for each that it groups."""
    context = click.Context(command, info_name=name, terminal_width=100, max_content_width=100)
    yield f"## {name.removeprefix('episodestore ')}\n\n```text\n{command.get_help(context)}\n```"
    if isinstance(command, click.Group):
        for part in command.list_commands(context):
            yield from help_of(f"{name} {part}", command.get_command(context, part))


def commands():
    return help_of("episodestore", cli)


def sources():
    for name, entry in formats.SOURCES.items():
        reader = formats.load(entry)
        yield f"### `{name}`\n\n{inspect.getdoc(reader)}"
        yield "\n".join(f"- `--set {setting}=`: {meaning}" for setting, meaning in reader.settings.items())


def targets():
    for name, entry in formats.TARGETS.items():
        yield f"### To `{name}`\n\n{inspect.getdoc(formats.load(entry))}"


def codec_classes():
    for name in codecs.CLASSES:
        yield f"## `{name}`\n\n{inspect.getdoc(codecs.class_of(name))}"


SECTIONS = {"commands": commands, "sources": sources, "targets": targets, "codecs": codec_classes}


def on_page_markdown(markdown, **_):
    return re.sub(r"<!-- generated: (\w+) -->", lambda found: "\n\n".join(SECTIONS[found[1]]()), markdown)
