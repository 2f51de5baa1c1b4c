"""Writing cameras without loss: MP4 files for video, and image files within the data files for the rest."""

import io
from fractions import Fraction

import numpy as np

from episodestore.aliases import Array, Attrs
from episodestore.codecs import bitstream, codec_for
from episodestore.codecs.base import MediaCodec
from episodestore.codecs.x264 import exact_packets
from episodestore.extras import require
from episodestore.fields.field import Field, is_media, is_sequential
from episodestore.fields.roles import picture_shape
from episodestore.formats.containers import mp4
from episodestore.formats.containers.parquet import ArrowArray
from episodestore.formats.exporting.stored_files import stored_file, stored_rows
from episodestore.formats.exporting.target import Target
from episodestore.formats.lerobot.exporting import files
from episodestore.formats.lerobot.exporting.cameras import Camera
from episodestore.formats.lerobot.layout import V3_PATHS
from episodestore.formats.pace import plain_rate
from episodestore.storage.own_rows import NO_ROW
from episodestore.store.episode import Episode, snapshot_of


def image_column(camera: Camera, episode: Episode, steps: Array) -> ArrowArray:
    """Return the steps' pictures as image files: the stored ones, if they have the camera's form."""
    field = camera.field
    is_unchanged = picture_shape(field) == camera.shape and field.dtype == camera.dtype
    is_resized = camera.name in snapshot_of(episode).resized
    if is_unchanged and not is_resized and is_media(field) and not is_sequential(field):
        rows = stored_rows(episode, camera.name, steps).tolist()
        black = _image_file(np.zeros(camera.shape, camera.dtype)) if NO_ROW in rows else b""
        images = [black if row == NO_ROW else stored_file(episode, camera.name, row) for row in rows]
    else:
        images = [_image_file(picture) for picture in camera.pictures(episode.id, steps)]
    arrow = require("pyarrow", "arrow")
    image_type = arrow.struct({"bytes": arrow.binary(), "path": arrow.string()})
    return arrow.array([{"bytes": image} for image in images], image_type)


def _image_file(picture: Array) -> bytes:
    """Return a PNG, or for float depth a TIFF, as LeRobot keeps them."""
    if picture.dtype.kind != "f":
        png = codec_for(Field(picture.shape, picture.dtype, codec="png"))
        return bytes(MediaCodec.unwrap(png.encode(picture)))
    file = io.BytesIO()
    require("PIL.Image", "images").fromarray(picture[..., 0]).save(file, "TIFF", compression="tiff_adobe_deflate")
    return file.getvalue()


class VideoFiles:
    """Copies a camera's packets into the MP4 files of the feature `key`. Episodes with equal headers share one."""

    def __init__(self, target: Target, camera: Camera, key: str, fps: Fraction) -> None:
        self._target = target
        self._camera = camera
        self._fps = fps
        self._group = f"videos/{key}"
        self._series = files.FileSeries(target.path, V3_PATHS["video_path"], self._group, video_key=key)
        self._file: mp4.Writer | None = None
        #: What info.json says of the video. It describes the first file.
        self.info: Attrs = {}

    def add(self, episode: Episode) -> Attrs:
        """Write an episode, and return the columns of the episode table that say where it is."""
        packets = self._packets(episode)
        file = self._file_for(packets[0])
        start = file.frames
        for packet in packets:
            file.add(packet)
        return {
            **self._series.pointer(),
            f"{self._group}/from_timestamp": float(start / self._fps),
            f"{self._group}/to_timestamp": float(file.frames / self._fps),
        }

    def close(self) -> None:
        if self._file is not None:
            self._file.close()

    def _file_for(self, keyframe: bytes) -> mp4.Writer:
        """Return the open file if it can go on with this keyframe, and else a new one."""
        file = self._file
        if file and file.headers == bitstream.keyframe_headers(keyframe) and file.size < files.VIDEO_FILE_MB << 20:
            return file
        self.close()
        file = mp4.Writer(self._series.next_path(), keyframe, self._fps)
        self._file = file
        if not self.info:
            shape = self._camera.shape
            self.info = {
                "video.height": shape.height,
                "video.width": shape.width,
                "video.channels": shape.channels,
                "video.codec": file.codec,
                "video.pix_fmt": file.pixel_format,
                "video.fps": plain_rate(float(self._fps)),
            }
        elif self.info["video.codec"] != file.codec:
            name = self._camera.name
            self._target.note("warning", f"{name}: its files have several codecs; info.json names the first")
        return file

    def _packets(self, episode: Episode) -> list[bytes]:
        """Return packets that start with a keyframe and have one set of headers, as an MP4 track needs."""
        camera = self._camera
        if camera.name in snapshot_of(episode).resized:
            return self._encoded_anew(episode, "since it is resized")
        steps = np.arange(len(episode))
        rows = stored_rows(episode, camera.name, steps)
        if NO_ROW in rows or (np.diff(rows) != 1).any():
            return self._encoded_anew(episode, "where an episode's steps lack, skip or repeat frames")
        packets = [stored_file(episode, camera.name, row) for row in rows.tolist()]
        headers = [bitstream.keyframe_headers(packet) for packet in packets]
        # After a trim, the first packets may depend on a keyframe that is no longer the episode's.
        first_keyframe = next((step for step, found in enumerate(headers) if found), len(packets))
        packets[:first_keyframe] = exact_packets(camera.pictures(episode.id, steps[:first_keyframe]))
        distinct_headers = {*headers, bitstream.keyframe_headers(packets[0])} - {None}
        if len(distinct_headers) == 1:
            return packets
        return self._encoded_anew(episode, "where an episode's packets do not fit one file")

    def _encoded_anew(self, episode: Episode, where: str) -> list[bytes]:
        camera = self._camera
        self._target.note("converted", f"{camera.name}: re-encoded without loss, which takes more room, {where}")
        return list(exact_packets(camera.pictures(episode.id, np.arange(len(episode)))))
