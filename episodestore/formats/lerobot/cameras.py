"""The cameras of a LeRobot export: MP4 files for video fields, and image files in parquet for the rest."""

import io
from collections.abc import Iterator
from fractions import Fraction
from typing import Any

import numpy as np

from episodestore.aliases import Array, Dtype
from episodestore.codecs import bitstream, codec_for
from episodestore.codecs.base import MediaCodec
from episodestore.codecs.video import exact_packets
from episodestore.extras import require
from episodestore.fields.field import Field, is_media, is_sequential, row_bytes
from episodestore.fields.roles import channels_last, kind_of, picture_shape
from episodestore.formats.containers import mp4
from episodestore.formats.exporting.target import Target, blocks
from episodestore.formats.lerobot.meta import PATHS, json_rate
from episodestore.stats.moments import Stats
from episodestore.storage import table
from episodestore.store.episode import Episode

FILES_PER_CHUNK = 1000
VIDEO_FILE_MB = 200
QUANTILES = {"q01": 0.01, "q10": 0.1, "q50": 0.5, "q90": 0.9, "q99": 0.99}
_SAMPLES = 1000


def place(number: int) -> dict[str, int]:
    """Return where the file of this number goes."""
    return dict(zip(("chunk_index", "file_index"), divmod(number, FILES_PER_CHUNK)))


class Images:
    """A camera whose pictures go into the parquet files without loss.

    They are written with `channels` of `dtype`, times `scale`. Set `key`, the feature's name, before use.
    """

    kind = "image"

    def __init__(self, target: Target, name: str, channels: int, dtype: Dtype, scale: int = 1) -> None:
        self.target = target
        self.name = name
        self.key = name
        self.field: Field = target.store.signature[name]
        self.shape = picture_shape(self.field)._replace(channels=channels)
        self.dtype = dtype
        self.scale = scale
        self.counts: Array | int = 0

    def feature(self) -> dict[str, Any]:
        names = ["height", "width", "channels"]
        feature: dict[str, Any] = {"dtype": self.kind, "shape": tuple(self.shape), "names": names}
        if kind_of(self.field) == "depth":
            feature["info"] = {"is_depth_map": True, "depth_unit": self._depth_unit()}
        return feature

    def _depth_unit(self) -> str | None:
        """Return "mm" or "m". Floats may be either, or neither, so they get none, and LeRobot leaves them alone."""
        usual = "mm" if self.field.dtype.kind in "iu" and self.field.dtype.itemsize > 1 else None
        units = self.target.store.attrs.get("depth_units")
        unit = units.get(self.name, usual) if isinstance(units, dict) else usual
        return unit if unit in ("mm", "m") else None

    def column(self, episode: Episode, steps: range) -> Any:
        unchanged = picture_shape(self.field) == self.shape and self.field.dtype == self.dtype
        if unchanged and is_media(self.field) and not is_sequential(self.field):
            files = self._stored(episode, steps)
        else:
            files = [self._file(picture) for picture in self._pictures(episode, steps)]
        arrow = require("pyarrow", "arrow")
        kind = arrow.struct({"bytes": arrow.binary(), "path": arrow.string()})
        return arrow.array([{"bytes": data} for data in files], kind)

    def measure(self, episode: Episode) -> dict[str, Any]:
        """Return each channel's statistics in an episode. Like LeRobot's, they come from a sample of its pixels."""
        counts = np.zeros((self.shape.channels, np.iinfo(self.dtype).max + 1))
        for pixels in self._sample(episode):
            counts += [np.bincount(values, minlength=counts.shape[1]) for values in pixels.T]
        self.counts += counts * len(episode) / counts.sum()
        return _summary(counts, len(episode))

    def stats(self) -> dict[str, Any]:
        """Return the statistics of all the episodes that were measured."""
        return _summary(np.asarray(self.counts), self.target.store.num_steps)

    def _file(self, picture: Array) -> bytes:
        png = codec_for(Field(self.shape, self.dtype, codec="png"))
        return bytes(MediaCodec.unwrap(png.encode(picture)))

    def _sample(self, episode: Episode) -> Iterator[Array]:
        """Yield some pixels of some of the episode's pictures, as [pixels, channels]."""
        count = min(len(episode), max(_SAMPLES // len(self.target.store), 2))
        steps = ((np.arange(count) + 0.5) * len(episode) / count).astype(np.int64)
        stride = max(1, max(self.shape) // 150)
        for picture in self._pictures(episode, steps):
            yield picture[::stride, ::stride].reshape(-1, self.shape.channels)

    def _pictures(self, episode: Episode, steps: range | Array) -> Iterator[Array]:
        """Yield the pictures as they are written."""
        for block in blocks(len(steps), row_bytes(self.field)):
            values = self.target.store.take(self.name, episode.id, np.array(steps)[block])
            pictures = channels_last(self.field, values)[..., : self.shape.channels]
            if pictures.dtype.kind == "f" and self.dtype.kind != "f":
                pictures = np.rint(pictures * np.float32(self.scale))
            for picture in pictures:
                yield np.ascontiguousarray(np.broadcast_to(picture, self.shape), self.dtype)

    def _stored(self, episode: Any, steps: range) -> list[bytes]:
        start = episode._record[table.START] + steps.start
        reader = episode._snapshot.field(self.name)
        return [bytes(MediaCodec.unwrap(reader.chunk(row))) for row in range(start, start + len(steps))]


class FloatDepth(Images):
    """Depth in float32, which LeRobot keeps as TIFF."""

    def measure(self, episode: Episode) -> dict[str, Any]:
        return self._measured([episode])

    def stats(self) -> dict[str, Any]:
        return self._measured(list(self.target.store))

    def _measured(self, episodes: list[Episode]) -> dict[str, Any]:
        stats = Stats(lambda: (pixels for episode in episodes for pixels in self._sample(episode)), repr(self.name))
        found = {label: np.reshape(value, (1, 1, 1)).tolist() for label, value in labelled(stats).items()}
        return found | {"count": [sum(map(len, episodes))]}

    def _file(self, picture: Array) -> bytes:
        file = io.BytesIO()
        require("PIL.Image", "images").fromarray(picture[..., 0]).save(file, "TIFF", compression="tiff_adobe_deflate")
        return file.getvalue()


def labelled(stats: Stats) -> dict[str, Array]:
    """Return statistics under LeRobot's names."""
    moments = {"min": stats.min, "max": stats.max, "mean": stats.mean, "std": stats.std}
    return moments | {label: stats.quantile(share) for label, share in QUANTILES.items()}


class Videos(Images):
    """A camera whose packets are copied into MP4 files. Episodes with equal headers share a file."""

    kind = "video"

    def __init__(self, target: Target, name: str, fps: Fraction) -> None:
        super().__init__(target, name, 3, np.dtype(np.uint8))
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
        info |= {"codec": self.file.codec, "pix_fmt": self.file.pixel_format, "fps": json_rate(float(self.fps))}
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
        packets[:lead] = exact_packets(self._pictures(episode, steps[:lead]))
        if len({*headers, bitstream.keyframe_headers(packets[0])} - {None}) > 1:
            why = "where an episode's packets do not fit one file"
            self.target.note("converted", f"{self.name}: re-encoded without loss, which takes more room, {why}")
            return list(exact_packets(self._pictures(episode, steps)))
        return packets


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
