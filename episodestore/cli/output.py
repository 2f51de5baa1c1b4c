"""Output that is safe whatever a store holds: text that cannot steer a terminal, and strict JSON."""

import dataclasses
import json
import math

import click
import numpy as np

from episodestore.aliases import Json


def plain(text: str) -> str:
    """Return stored text with whatever a terminal would act on, line breaks included, written as escapes."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def jsonable(value: object) -> Json:
    """Return plain values for strict JSON, in which a number that is not finite is "nan", "inf" or "-inf"."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if dataclasses.is_dataclass(value):
        value = vars(value)
    if isinstance(value, dict):
        return {name: jsonable(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [jsonable(item) for item in value]
    if isinstance(value, complex) or (isinstance(value, float) and not math.isfinite(value)):
        return str(value)
    return value


def emit_json(report: object) -> None:
    click.echo(json.dumps(jsonable(report), indent=2))
