"""The cameras of a LeRobot export: MP4 files for video fields, and image files in parquet for the rest."""

import dataclasses
from collections.abc import Iterable, Iterator
from fractions import Fraction
from typing import Any

import numpy as np

from episodestore.aliases import Array
from episodestore.codecs import bitstream, codec_for
from episodestore.codecs.base import MediaCodec
from episodestore.extras import require
from episodestore.fields.field import Field, row_bytes
from episodestore.formats.containers import mp4
from episodestore.formats.exporting.target import Target, blocks
from episodestore.formats.lerobot.meta import PATHS
from episodestore.storage import table

FILES_PER_CHUNK = 1000
VIDEO_FILE_MB = 200
QUANTILES = {"q01": 0.01, "q10": 0.1, "q50": 0.5, "q90": 0.9, "q99": 0.99}
_SAMPLES = 1000


def place(number: int) -> dict[str, int]:
    """Return where the file of this number goes."""
    return dict(zip(("chunk_index", "file_index"), divmod(number, FILES_PER_CHUNK)))


class Images:
    """A camera whose pictures go into the parquet files without loss."""

    kind = "image"

    def __init__(self, target: Target, name: str, key: str) -> None:
        self.target, self.name, self.key = target, name, key
        self.field: Field = target.store.signature[name]
        self.counts = np.zeros(((*self.field.shape, 1)[2], np.iinfo(self.field.dtype).max + 1))

    def feature(self) -> dict[str, Any]:
        shape = (*self.field.shape, 1)[:3]
        feature: dict[str, Any] = {"dtype": self.kind, "shape": shape, "names": ["height", "width", "channels"]}
        if self.field.dtype == np.uint16:
            unit = self.target.store.attrs.get("depth_units", {}).get(self.name)
            feature["info"] = {"is_depth_map": True, "depth_unit": unit}
        return feature

    def column(self, episode: Any, steps: range) -> Any:
        if self.field.codec in ("jpeg", "png"):
            files = self._stored(episode, steps)
        else:
            png = codec_for(dataclasses.replace(self.field, codec="png", quality=None))
            files = [bytes(MediaCodec.unwrap(png.encode(one))) for one in self._pictures(episode, steps)]
        arrow = require("pyarrow", "arrow")
        kind = arrow.struct({"bytes": arrow.binary(), "path": arrow.string()})
        return arrow.array([{"bytes": data} for data in files], kind)

    def measure(self, episode: Any) -> dict[str, Any]:
        """Return each channel's statistics in an episode. Like LeRobot's, they come from a sample of its pixels."""
        count = min(len(episode), max(_SAMPLES // len(self.target.store), 2))
        steps = ((np.arange(count) + 0.5) * len(episode) / count).astype(np.int64)
        counts, stride = np.zeros_like(self.counts), max(1, max(self.field.shape) // 150)
        for picture in self._pictures(episode, steps):
            channels = picture[::stride, ::stride].reshape(-1, len(counts)).T
            counts += [np.bincount(values, minlength=counts.shape[1]) for values in channels]
        self.counts += counts * len(episode) / count
        return _summary(counts, len(episode))

    def stats(self) -> dict[str, Any]:
        """Return the statistics of all the episodes that were measured."""
        return _summary(self.counts, self.target.store.num_steps)

    def _pictures(self, episode: Any, steps: range | Array) -> Iterator[Array]:
        for block in blocks(len(steps), row_bytes(self.field)):
            yield from self.target.store.take(self.name, episode.id, np.array(steps)[block])

    def _stored(self, episode: Any, steps: range) -> list[bytes]:
        start = episode._record[table.START] + steps.start
        reader = episode._snapshot.field(self.name)
        return [bytes(MediaCodec.unwrap(reader.chunk(row))) for row in range(start, start + len(steps))]


class Videos(Images):
    """A camera whose packets are copied into MP4 files. Episodes with equal headers share a file."""

    kind = "video"

    def __init__(self, target: Target, name: str, key: str, fps: Fraction) -> None:
        super().__init__(target, name, key)
        self.fps, self.files = fps, 0
        self.file: mp4.Writer | None = None
        self.info: dict[str, Any] = {}

    def feature(self) -> dict[str, Any]:
        return super().feature() | {"info": self.info}

    def add(self, episode: Any) -> dict[str, Any]:
        """Write an episode, and return the columns that say where it is."""
        packets = self._packets(episode)
        file, headers = self.file, bitstream.keyframe_headers(packets[0])
        if file is None or file.headers != headers or file.size >= VIDEO_FILE_MB << 20:
            file = self._start(packets[0])
        start = file.frames
        for packet in packets:
            file.add(packet)
        span = {"from_timestamp": float(start / self.fps), "to_timestamp": float(file.frames / self.fps)}
        return {f"videos/{self.key}/{label}": value for label, value in (place(self.files - 1) | span).items()}

    def close(self) -> None:
        if self.file is not None:
            self.file.close()

    def _start(self, keyframe: bytes) -> mp4.Writer:
        self.close()
        path = self.target.path / PATHS["v3"]["video_path"].format(video_key=self.key, **place(self.files))
        self.file, self.files = mp4.Writer(path, keyframe, self.fps), self.files + 1
        info: dict[str, Any] = dict(zip(("height", "width", "channels"), self.field.shape))
        info |= {"codec": self.file.codec, "pix_fmt": self.file.pixel_format, "fps": json_rate(self.fps)}
        self.info = self.info or {f"video.{label}": value for label, value in info.items()}
        if self.info["video.codec"] != self.file.codec:
            self.target.note("warning", f"{self.name}: its files have several codecs; info.json names the first")
        return self.file

    def _packets(self, episode: Any) -> list[bytes]:
        """Return packets that start with a keyframe and have one set of headers, as an MP4 track needs."""
        steps = range(len(episode))
        packets = self._stored(episode, steps)
        headers = list(map(bitstream.keyframe_headers, packets))
        lead = next((step for step in steps if headers[step]), len(steps))
        packets[:lead] = self._encode(self._pictures(episode, steps[:lead]))
        if len({*headers, bitstream.keyframe_headers(packets[0])} - {None}) > 1:
            self.target.note("converted", f"{self.name}: re-encoded where an episode's packets do not fit one file")
            return self._encode(self._pictures(episode, steps))
        if lead:
            self.target.note("converted", f"{self.name}: frames before an episode's first keyframe were re-encoded")
        return packets

    def _encode(self, pictures: Iterable[Array]) -> list[bytes]:
        return [bytes(MediaCodec.unwrap(chunk)) for chunk in map(codec_for(self.field).encoder(), pictures)]


def _summary(counts: Array, steps: int) -> dict[str, Any]:
    """Return the statistics of each channel's histogram: 8-bit pictures from 0 to 1, and depth as it is."""
    levels = np.arange(counts.shape[1]) / (255 if counts.shape[1] == 256 else 1)
    below = counts.cumsum(axis=1)
    shares, below = counts / below[:, -1:], below / below[:, -1:]
    mean = shares @ levels
    found = {"mean": mean, "std": np.sqrt((shares * (levels - mean[:, None]) ** 2).sum(axis=1))}
    for label, share in {"min": 1e-300, "max": 1, **QUANTILES}.items():
        found[label] = levels[(below >= share).argmax(axis=1)]
    return {label: values.reshape(-1, 1, 1).tolist() for label, values in found.items()} | {"count": [steps]}


def camera(target: Target, name: str, key: str, fps: Fraction) -> Images:
    field = target.store.signature[name]
    if field.codec != "video":
        return Images(target, name, key)
    if field.shape[2:] == (3,) and not (field.shape[0] % 2 or field.shape[1] % 2):
        return Videos(target, name, key, fps)
    target.note("converted", f"{name}: written as PNG, since LeRobot would show grey as colour, and padding")
    return Images(target, name, key)


def json_rate(fps: Fraction) -> float:
    return int(fps) if fps.denominator == 1 else float(fps)
