"""Which files of a LeRobot dataset an import reads, so that no others are downloaded."""

import contextlib
import re
from collections.abc import Collection, Iterator
from pathlib import Path

from episodestore.formats.lerobot.importing.choice import asked_for
from episodestore.formats.lerobot.importing.meta import ListedEpisode, Meta
from episodestore.formats.lerobot.importing.tables import Tables
from episodestore.formats.source import Options

_IMAGE_FILE = re.compile(r"images/(?P<camera>[^/]+)/(episode[-_](?P<episode>[0-9]+)/)?")


def needed_files(root: Path, names: Collection[str], options: Options) -> Iterator[set[str]]:
    """Yield some of the dataset's file `names` at a time. They must be under `root` before more are asked for."""
    yield {name for name in names if name.startswith("meta/")}
    meta = Meta(root)
    episodes = [episode for episode in asked_for(meta, options) if episode.length != 0]
    videos = [name for name, feature in meta.features.items() if feature.get("dtype") == "video"]
    cameras = [name for name in videos if options.wants(name)]
    listed = {name for episode in episodes for camera in (None, *cameras) for name in meta.names_of(episode, camera)}
    yield listed.intersection(names) | _image_files(names, episodes, options)
    if meta.is_v3 and _has_wrong_pointer(meta, episodes):
        yield {name for name in names if name.startswith("data/")}


def _image_files(names: Collection[str], episodes: list[ListedEpisode], options: Options) -> set[str]:
    """Return the pictures that lie beside the data files, and not in them."""
    indices = {episode.index for episode in episodes}
    found = {name: match for name in names if (match := _IMAGE_FILE.match(name))}
    wanted = {camera for camera in {match["camera"] for match in found.values()} if options.wants(camera)}
    return {
        name
        for name, match in found.items()
        if match["camera"] in wanted and (match["episode"] is None or int(match["episode"]) in indices)
    }


def _has_wrong_pointer(meta: Meta, episodes: list[ListedEpisode]) -> bool:
    """Say whether an episode is in none of the data files so far."""
    with contextlib.closing(Tables(meta)) as tables:
        try:
            for episode in episodes:
                tables.rows_of(episode)
        except (ValueError, OSError):
            return True
    return False
