"""A MkDocs hook: fills each `<!-- generated: NAME -->` of the reference from docstrings and the commands' help."""

import inspect
import re

import click

from episodestore import codecs, formats
from episodestore.cli.main import cli

#: The characters that fit in one line of the site's code blocks.
WIDTH = 80


def entry_of(thing):
    """Return a class's or function's own docstring. That of a base class would describe something else."""
    if not thing.__doc__:
        raise ValueError(f"{thing.__module__}.{thing.__name__} needs a docstring, which is its entry in the reference")
    return inspect.cleandoc(thing.__doc__)


def help_of(name, command):
    """Yield a section for a command, and one for each that it groups."""
    context = click.Context(command, info_name=name, terminal_width=WIDTH)
    yield f"## {name.removeprefix('episodestore ')}\n\n```text\n{command.get_help(context)}\n```"
    if isinstance(command, click.Group):
        for part in command.list_commands(context):
            yield from help_of(f"{name} {part}", command.get_command(context, part))


def commands():
    return help_of("episodestore", cli)


def sources():
    for name, entry in formats.SOURCES.items():
        reader = formats.load(entry)
        yield f"### `{name}`\n\n{entry_of(reader)}"
        yield "\n".join(f"- `--set {setting}=`: {meaning}" for setting, meaning in reader.settings.items())


def targets():
    for name, entry in formats.TARGETS.items():
        yield f"### To `{name}`\n\n{entry_of(formats.load(entry))}"


def codec_classes():
    for name in codecs.CLASSES:
        yield f"## `{name}`\n\n{entry_of(codecs.class_of(name))}"


SECTIONS = {"commands": commands, "sources": sources, "targets": targets, "codecs": codec_classes}


def on_page_markdown(markdown, **_):
    return re.sub(r"<!-- generated: (\w+) -->", lambda found: "\n\n".join(SECTIONS[found[1]]()), markdown)
