"""Lists the public surface, one name or flag a line: `python -m tools.surface > tests/surface.txt`."""

import dataclasses
import enum
import importlib
import inspect
import pkgutil

import click

import episodestore
from episodestore import adapters
from episodestore.cli.main import cli
from episodestore.edits.applying import Effect
from episodestore.edits.compact import Compaction
from episodestore.formats.report import Report
from episodestore.inspect.doctor.report import ReportedFinding
from episodestore.stats.moments import Stats
from episodestore.store.versions import Version
from episodestore.upkeep.damage import Damage
from episodestore.upkeep.publish import Published
from episodestore.upkeep.recordings import Recovered
from episodestore.upkeep.repair import Repair
from episodestore.writing.recording import Recording

# Users get these from calls and never name them, but their members are public all the same.
RETURNED = (
    Compaction,
    Damage,
    Effect,
    Published,
    Recording,
    Recovered,
    Repair,
    Report,
    ReportedFinding,
    Stats,
    Version,
)
NOT_CONSTRUCTED = (*RETURNED, episodestore.Episode, episodestore.Store)


def arguments(function):
    def plain(parameter):
        default = parameter.default
        simple = default is parameter.empty or isinstance(default, str | int | float | tuple | None)
        name = getattr(default, "__name__", ...)
        return parameter.replace(annotation=parameter.empty, default=default if simple else name)

    parameters = [plain(p) for p in inspect.signature(function).parameters.values() if p.name != "self"]
    return str(inspect.Signature(parameters))


def describe(name, thing):
    if not inspect.isclass(thing):
        yield name + arguments(thing)
        return
    if issubclass(thing, BaseException | enum.Enum):
        yield f"{name}: {', '.join(base.__name__ for base in thing.__bases__)}"
        return
    yield name + ("" if thing in NOT_CONSTRUCTED else arguments(thing))
    ours = [kind for kind in thing.__mro__ if kind.__module__.startswith("episodestore")]
    fields = [field.name for field in dataclasses.fields(thing)] if dataclasses.is_dataclass(thing) else []
    for member in sorted({member for kind in ours for member in vars(kind)} | set(fields)):
        if not member.startswith("_"):
            value = getattr(thing, member, None)
            yield f"{name}.{member}" + (
                arguments(value) if inspect.isfunction(value) or inspect.ismethod(value) else ""
            )


def flags(name, command):
    yield " ".join([name, *(p.human_readable_name for p in command.params if isinstance(p, click.Argument))])
    for option in (p for p in command.params if isinstance(p, click.Option) and not p.hidden):
        choices = f" {'|'.join(option.type.choices)}" if isinstance(option.type, click.Choice) else ""
        yield f"{name} {'/'.join(option.opts + option.secondary_opts)}{choices}"
    context = click.Context(command)
    for sub in command.list_commands(context) if isinstance(command, click.Group) else ():
        yield from flags(f"{name} {sub}", command.get_command(context, sub))


def public_modules():
    """Yield the package and its adapters. A module among those that has no `__all__` only serves the others."""
    yield episodestore
    for found in pkgutil.iter_modules(adapters.__path__):
        module = importlib.import_module(f"{adapters.__name__}.{found.name}")
        if hasattr(module, "__all__"):
            yield module


def surface():
    for module in public_modules():
        for name in module.__all__:
            yield from describe(f"{module.__name__}.{name}", getattr(module, name))
    for kind in RETURNED:
        yield from describe(kind.__name__, kind)
    yield from flags("episodestore", cli)


if __name__ == "__main__":
    print(*surface(), sep="\n")
