"""The options --resize and --fit."""

import re
from collections.abc import Callable

import click

from episodestore.cli.options import Command, parse_globbed
from episodestore.codecs.resizing import FITS, Size
from episodestore.errors import NotFoundError
from episodestore.fields.roles import is_picture
from episodestore.formats.options import matches
from episodestore.store.store import Store
from episodestore.wording import listing

_FIT_HELP = "How to reach another aspect ratio; by default stretch."
_SIZE = re.compile(r"\s*(\d{1,9})\s*[xX\N{MULTIPLICATION SIGN},]\s*(\d{1,9})\s*")


def _parse_sizes(context: click.Context, parameter: click.Parameter, values: tuple[str, ...]) -> dict[str, Size]:
    sizes = {}
    for pattern, text in parse_globbed(context, parameter, values).items():
        match = _SIZE.fullmatch(text)
        if not match:
            raise click.BadParameter(f"expected HEIGHTxWIDTH, such as 224x224, got {text!r}")
        sizes[pattern] = (int(match[1]), int(match[2]))
    return sizes


def resize_options(help: str, *, required: bool = False) -> Callable[[Command], Command]:
    resize = click.option(
        "--resize", multiple=True, required=required, callback=_parse_sizes, metavar="[GLOB=]HEIGHTxWIDTH", help=help
    )
    fit = click.option("--fit", type=click.Choice(FITS), default="stretch", help=_FIT_HELP)
    return lambda command: resize(fit(command))


def sizes_in(store: Store, patterns: dict[str, Size]) -> dict[str, Size]:
    """Return the size of each field that --resize names, or of each picture that its globs match."""
    pictures = [name for name, field in store.signature.items() if is_picture(field, name)]
    sizes: dict[str, Size] = {}
    for pattern, size in patterns.items():
        names = [pattern] if pattern in store.signature else [name for name in pictures if matches(name, pattern)]
        if not names:
            has = f"its pictures are {listing(pictures)}" if pictures else "it has none"
            raise NotFoundError(f"--resize {pattern!r} matches no picture of {store.path}; {has}")
        sizes |= dict.fromkeys(names, size)
    return sizes
