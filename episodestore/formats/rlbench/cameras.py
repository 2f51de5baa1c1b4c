"""A camera's folder, such as front_depth, which has a PNG file for each observation."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import numpy as np

from episodestore.aliases import Array
from episodestore.errors import FormatError
from episodestore.fields.field import Field
from episodestore.formats.containers import image_files
from episodestore.formats.rlbench.demos import Attributes

_FOLDER = re.compile(r".*_(rgb|depth|mask)")
#: An object's handle and a depth are each packed into red, green and blue, in opposite orders.
_HANDLE_WEIGHTS = np.array([1, 256, 65536], np.int32)
_DEPTH_WEIGHTS = np.array([65536.0, 256.0, 1.0])
_FAR_PLANE = 2**24 - 1
#: Demos from before April 2020 have grey depth, on a scale of its own.
_GREY_FAR_PLANE = 1000

_Decoded = TypeVar("_Decoded")


def is_camera(folder: Path) -> bool:
    return bool(_FOLDER.fullmatch(folder.name))


class Camera:
    """`shows` is "rgb", "depth" or "mask". Depth is in metres if the demo has the camera's planes, and else 0 to 1."""

    def __init__(self, folder: Path, observations: list[Attributes]) -> None:
        if (folder / f"{len(observations)}.png").exists():
            raise FormatError(f"{folder.name} has more images than the demo's {len(observations)} observations")
        camera, _, self.shows = folder.name.rpartition("_")
        self._folder = folder
        self._observations = observations
        self._near = f"{camera}_camera_near"
        self._far = f"{camera}_camera_far"
        self.has_planes = all(self._near in row and self._far in row for row in observations)
        is_unit_depth = self.shows == "depth" and not self.has_planes
        self.name = f"obs/{folder.name}_unit" if is_unit_depth else f"obs/{folder.name}"

    def field(self) -> Field:
        if self.shows == "rgb":
            field, _ = self._load(0, image_files.keep)
            return field
        first = np.asarray(self.frame(0))
        return Field(first.shape, first.dtype, codec="zstd", kind="depth" if self.shows == "depth" else "labels")

    def frame(self, step: int) -> Array | bytes:
        if self.shows == "rgb":
            _, value = self._load(step, image_files.keep)
            return value
        pixels = self._load(step, image_files.decode)[..., :3]
        if self.shows == "depth":
            return self._depth(step, pixels)
        return np.asarray(pixels @ _HANDLE_WEIGHTS[: pixels.shape[2]])

    def _depth(self, step: int, pixels: Array) -> Array:
        is_grey = pixels.shape[2] == 1
        fraction = pixels[..., 0] / _GREY_FAR_PLANE if is_grey else pixels @ _DEPTH_WEIGHTS / _FAR_PLANE
        near = self._observations[step].get(self._near, 0)
        far = self._observations[step].get(self._far, 1)
        if not 0 <= near < far < 1e30:
            raise FormatError(f"step {step} has {self._near} {near} and {self._far} {far}, which make no sense")
        return np.asarray(near + fraction * (far - near), np.float32)

    def _load(self, step: int, decode: Callable[[bytes], _Decoded]) -> _Decoded:
        place = f"{self._folder.name}/{step}.png"
        try:
            return decode((self._folder / f"{step}.png").read_bytes())
        except FileNotFoundError:
            raise FormatError(f"{place} is missing; get the episode again") from None
        except FormatError as error:
            raise FormatError(f"{place}: {error}") from None
