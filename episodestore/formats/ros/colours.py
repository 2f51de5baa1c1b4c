"""Bayer mosaics and YUV frames as RGB, by the methods of OpenCV that cv_bridge calls."""

import numpy as np

from episodestore.aliases import Array

#: ITU-R BT.601 with luma from 16 to 235. Each row gives red, green or blue from (Y - 16, U - 128, V - 128).
_YUV_TO_RGB = np.array([[1.164, 0, 1.596], [1.164, -0.391, -0.813], [1.164, 2.018, 0]], np.float32)


def from_bayer(mosaic: Array, pattern: str) -> Array:
    """Return (height, width, 3) for a mosaic whose top left 2x2 cell has the colours `pattern`, such as "rggb".

    A pixel keeps the colour that it measured, so nothing is lost. The others are the means of its neighbours'.
    """
    height, width = mosaic.shape
    padded = np.pad(mosaic, 1, mode="reflect").astype(np.uint32)
    pixels = np.empty((height, width, 3), mosaic.dtype)
    for row, column in np.ndindex(2, 2):
        for channel, colour in enumerate("rgb"):
            offsets = _nearest(pattern, row, column, colour)
            total = sum(padded[1 + down :, 1 + right :][row:height:2, column:width:2] for down, right in offsets)
            pixels[row::2, column::2, channel] = (total + len(offsets) // 2) // len(offsets)
    return pixels


def _nearest(pattern: str, row: int, column: int, colour: str) -> list[tuple[int, int]]:
    """Return the offsets from a pixel to itself if it measures this colour, and else to its neighbours that do."""
    around = [(down, right) for down in (-1, 0, 1) for right in (-1, 0, 1)]
    found = [(down, right) for down, right in around if pattern[(row + down) % 2 * 2 + (column + right) % 2] == colour]
    return [(0, 0)] if (0, 0) in found else found


def from_yuv422(packed: Array, *, luma_first: bool) -> Array:
    """Return (height, width, 3) for (height, width, 2), in which each two pixels share one U and one V."""
    luma = packed[..., 0 if luma_first else 1].astype(np.float32)
    chroma = packed[..., 1 if luma_first else 0].astype(np.float32) - 128
    u = chroma[:, 0::2].repeat(2, axis=1)
    v = chroma[:, 1::2].repeat(2, axis=1)
    yuv = np.stack([np.maximum(luma - 16, 0), u, v], axis=2)
    return np.asarray(np.rint(yuv @ _YUV_TO_RGB.T).clip(0, 255), np.uint8)
