"""An import as a shell line, which a refusal completes with the flags of each reading."""

import shlex
from collections.abc import Iterable
from pathlib import Path

from episodestore.formats.importing.source import Options


def import_command(sources: Iterable[Path], store: Path, format: str | None, options: Options) -> str:
    words = ["episodestore", "import", *map(str, sources), str(store)]
    single = {"--format": format, "--task": options.task, "--ending": options.ending, "--fps": options.fps}
    for flag, value in single.items():
        if value is not None:
            words += [flag, str(value)]
    switches = {"--mix-fps": options.mix_fps, "--relabel-fps": options.relabel_fps}
    words += [flag for flag, is_on in switches.items() if is_on]
    lists = {"--fields": options.fields, "--exclude": options.exclude, "--split-on": options.split_on}
    for flag, names in lists.items():
        for name in names:
            words += [flag, name]
    for flag, pairs in {"--rename": options.rename, "--codec": options.codecs, "--set": options.settings}.items():
        for name, text in pairs.items():
            words += [flag, f"{name}={text}"]
    return shlex.join(words)
