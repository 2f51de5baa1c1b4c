"""What the user asks of an import: which fields, under which names, with which codecs."""

import dataclasses
import fnmatch
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from pathlib import Path

from episodestore.codecs.resizing import Fit, Resizing, Size, checked_fit, checked_size
from episodestore.errors import SignatureError, UsageError
from episodestore.fields.field import CODECS, Field, is_lossy, is_media
from episodestore.fields.roles import is_colour_camera, is_picture
from episodestore.fields.signature import with_codec
from episodestore.formats.pace import check_fps
from episodestore.wording import command_line, listing

ENDINGS = ("terminated", "truncated", "none")


@dataclasses.dataclass(frozen=True)
class Options:
    """The arguments of `import_dataset`. Patterns are globs over the names that the format gives, before `rename`.

    A reader applies `split_on` and `settings`. The driver applies the rest to every episode, so a reader looks at
    `wants`, `codec` and `resizing` only to save work.

    Attributes:
        asked: Every name that was put to `wants`.
        pictures: The names of the pictures that were put to `resizing`.
        sizes: The lengths that `Source.units` finds for a simulator's state vector, in all datasets. A field with
            several becomes ragged.
        stored: The names of the fields that the store had before this run.
        command: The import as a shell line, for a refusal to print.
    """

    fields: Sequence[str] = ()
    exclude: Sequence[str] = ()
    rename: Mapping[str, str] = dataclasses.field(default_factory=dict)
    codecs: Mapping[str, str] = dataclasses.field(default_factory=dict)
    resize: Mapping[str, Size] = dataclasses.field(default_factory=dict)
    fit: Fit = "stretch"
    task: str | None = None
    ending: str | None = None
    fps: float | None = None
    split_on: Sequence[str] = ()
    settings: Mapping[str, str] = dataclasses.field(default_factory=dict)
    mix_fps: bool = False
    mix_fields: bool = False
    relabel_fps: bool = False
    asked: set[str] = dataclasses.field(default_factory=set, compare=False)
    pictures: set[str] = dataclasses.field(default_factory=set, compare=False)
    sizes: dict[str, set[int]] = dataclasses.field(default_factory=dict, compare=False)
    stored: set[str] = dataclasses.field(default_factory=set, compare=False)
    command: str = dataclasses.field(default="episodestore import SOURCE STORE", compare=False)

    def wants(self, name: str) -> bool:
        """Say whether the field is to be imported."""
        self.asked.add(name)
        is_chosen = not self.fields or any(matches(name, pattern) for pattern in self.fields)
        return is_chosen and not any(matches(name, pattern) for pattern in self.exclude)

    def codec(self, name: str, field: Field | None = None) -> str | None:
        """Return the last codec, such as "jpeg:90", that is asked for by name, or by a glob and suits `field`."""
        for pattern, codec in reversed([*self.codecs.items()]):
            if pattern == name:
                return codec
            if matches(name, pattern) and (field is None or _suits(name, field, codec)):
                return codec
        return None

    def resizing(self, name: str, field: Field) -> Resizing | None:
        """Return how a field is to change its size, by the last pattern that is its name or a glob over pictures."""
        if self.resize and is_picture(field, name):
            self.pictures.add(name)
        for pattern, size in reversed([*self.resize.items()]):
            if pattern == name or (matches(name, pattern) and name in self.pictures):
                resizing = Resizing.checked(name, field, size, self.fit)
                return None if resizing.field.shape == field.shape else resizing
        return None

    def renamed(self, name: str) -> str:
        """Return a field's name in the store. Renaming a group renames the fields in it."""
        groups = [old for old in self.rename if _is_within(name, old)]
        if not groups:
            return name
        innermost = max(groups, key=len)
        return self.rename[innermost] + name.removeprefix(innermost)

    def renames_to(self, name: str) -> bool:
        """Say whether a stored name is one that `rename` gives."""
        return any(_is_within(name, new) for new in self.rename.values())


def matches(name: str, pattern: str) -> bool:
    """Say whether a glob names this field or a group that holds it."""
    return name == pattern or fnmatch.fnmatchcase(name, pattern) or fnmatch.fnmatchcase(name, f"{pattern}/*")


def _is_within(name: str, group: str) -> bool:
    return f"{name}/".startswith(f"{group}/")


def _suits(name: str, field: Field, codec: str) -> bool:
    """Say whether a glob may give the field this codec.

    A lossy one is for colour cameras alone: one channel may be a segmentation or depth whose name does not tell.
    """
    try:
        coded = with_codec(name, field, codec.partition(":")[0])
    except SignatureError:
        return False
    if is_lossy(coded):
        return is_colour_camera(field, name)
    return is_picture(field, name) or not is_media(coded)


def check_options(options: Options) -> None:
    """Raise for what is wrong whatever the datasets hold."""
    if options.ending not in (None, *ENDINGS):
        raise UsageError(f"the ending must be one of {listing(ENDINGS)}, got {options.ending!r}")
    check_fps(options.fps)
    if options.relabel_fps and options.fps is None:
        raise UsageError("--relabel-fps says that the source's rate is wrong; give the right one with --fps")
    if checked_fit(options.fit) != "stretch" and not options.resize:
        raise UsageError("--fit goes with --resize")
    for pattern, size in options.resize.items():
        checked_size(pattern, size)
    for text in options.codecs.values():
        codec, _, quality = text.partition(":")
        if codec not in CODECS or (quality and not quality.isdecimal()):
            raise UsageError(f"a codec is one of {listing(CODECS)}, or like 'jpeg:90'; got {codec!r}, {quality!r}")


def unmatched_option(options: Options) -> str | None:
    """Return a message for the first name or glob that matches none of the fields seen so far, if there is one."""
    kept = [name for name in options.asked if options.wants(name)]
    return (
        _unmatched([*options.fields, *options.exclude], options.asked, matches)
        or _unmatched(options.codecs, kept, matches)
        or _unmatched(options.resize, options.pictures, matches, "picture")
        or _unmatched(options.rename, kept, _is_within)
        or (None if kept else "--fields and --exclude leave no field to import")
    )


def _unmatched(
    patterns: Iterable[str], names: Collection[str], fits: Callable[[str, str], bool], noun: str = "field"
) -> str | None:
    for pattern in patterns:
        if not any(fits(name, pattern) for name in names):
            return f"{pattern!r} matches no {noun}; the {noun}s are {listing(sorted(names), 40) or 'none'}"
    return None


def import_command(sources: Iterable[Path], store: Path, format: str | None, options: Options) -> str:
    """Return the import as a shell line, which a refusal completes with the flags of each reading."""
    words = ["episodestore", "import", *map(str, sources), str(store)]
    single = {"--format": format, "--task": options.task, "--ending": options.ending, "--fps": options.fps}
    for flag, value in single.items():
        if value is not None:
            words += [flag, str(value)]
    switches = {"--mix-fps": options.mix_fps, "--mix-fields": options.mix_fields, "--relabel-fps": options.relabel_fps}
    words += [flag for flag, is_on in switches.items() if is_on]
    lists = {"--fields": options.fields, "--exclude": options.exclude, "--split-on": options.split_on}
    for flag, names in lists.items():
        for name in names:
            words += [flag, name]
    sizes = {pattern: f"{height}x{width}" for pattern, (height, width) in options.resize.items()}
    words += ["--fit", options.fit] if sizes else []
    mappings = {"--rename": options.rename, "--codec": options.codecs, "--resize": sizes, "--set": options.settings}
    for flag, pairs in mappings.items():
        for name, text in pairs.items():
            words += [flag, f"{name}={text}"]
    return command_line(words)
