"""An episode as one picture, or as a clip."""

import math
import os
from collections.abc import Iterator, Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from episodestore.aliases import Array
from episodestore.display.pictures import limits_of, picture_fields, to_rgb
from episodestore.errors import UsageError
from episodestore.extras import require
from episodestore.fields.field import describe
from episodestore.fields.roles import kind_of
from episodestore.fields.signature import Signature
from episodestore.inspect.series import blocks, curves, sole_value
from episodestore.storage.table import ENDING, ENDINGS, START
from episodestore.store.episode import Episode
from episodestore.wording import counted

_WIDTH, _MARGIN, _LEFT, _PLOT, _GAP, _FRAMES = 1400, 28, 96, 110, 6, 8
_SPAN = _WIDTH - _LEFT - _MARGIN
_INK, _FAINT, _GRID, _PANEL, _BAD = "#1c2330", "#6b7485", "#dfe3ea", "#f7f8fa", "#e5484d"
_COLOURS = (
    "#2f6fde",
    "#ee8423",
    "#23a06b",
    "#d6409f",
    "#8256d0",
    "#12a5b8",
    "#a07a3c",
    "#8aa81e",
    "#5b6575",
    "#e0b400",
)
_MOST_CURVES = 64
_ZOOM = 2  # Pillow draws lines without smoothing, so plots are drawn large and reduced.


def _glimpses(episode: Episode, name: str) -> tuple[Array, Array, tuple[float, float]]:
    """Return a few steps from first to last, their frames, and the scale that suits them."""
    steps = np.unique(np.linspace(0, len(episode) - 1, _FRAMES).round().astype(np.int64))
    field = episode._snapshot.signature[name]
    if field.per_episode:
        steps, frames = steps[:1], episode[name][None]
    else:
        frames = episode._snapshot.gather(name, episode._record[START] + steps)
    return steps, frames, limits_of(frames, field)


def _resized(frame: Array, width: int, height: int) -> Any:
    images = require("PIL.Image", "images")
    sharp = width >= 2 * frame.shape[1]  # Small frames keep their pixels.
    return images.fromarray(frame).resize((width, height), images.NEAREST if sharp else images.LANCZOS)


class _Band:
    """One strip of the sheet, as wide as the whole."""

    def __init__(self, height: int, title: str, detail: str, size: int = 16) -> None:
        self.image = require("PIL.Image", "images").new("RGB", (_WIDTH, height), "white")
        self.draw = require("PIL.ImageDraw", "images").Draw(self.image)
        self.x = self.text(self.text(_LEFT, size + 8, title, _INK, size) + 12, size + 8, detail)

    def text(self, x: float, y: float, text: str, colour: str = _FAINT, size: int = 13, anchor: str = "ls") -> float:
        """Write one line, and return where it ends."""
        font = require("PIL.ImageFont", "images").load_default(size)
        # Pillow's own font has little but ASCII.
        text = text[:200].encode("unicode_escape").decode()
        self.draw.text((x, y), text, colour, font, anchor)
        return x + float(font.getlength(text))


def contact_sheet(episode: Episode, names: Sequence[str]) -> Any:
    """Return a Pillow image: a strip of frames for each camera among the fields, then a plot of each numeric one."""
    signature = episode._snapshot.signature
    ending = ENDINGS[episode._record[ENDING]].replace("none", "no ending")
    facts = [counted(len(episode), "step"), ending, episode.task]
    bands = [_Band(48, f"Episode {episode.id}", "  |  ".join(filter(None, facts)), 26)]
    cameras = picture_fields({name: signature[name] for name in names})
    bands += (_strip(episode, name) for name in cameras)
    for name in names:
        if name not in cameras and not signature[name].per_episode and (lines := curves(episode, name, _MOST_CURVES)):
            more = not signature[name].ragged and len(lines) < math.prod(signature[name].shape)
            detail = describe(signature[name]).removesuffix("[]") + f", the first {len(lines)}" * more
            detail += ", magnitudes" * (signature[name].dtype.kind == "c" and not signature[name].ragged)
            if (value := sole_value(lines)) is not None and not more:
                bands.append(_Band(30, name, f"{detail}, always {value:.6g}"))
            else:
                bands.append(_plot(name, detail, lines))
    sheet = require("PIL.Image", "images").new("RGB", (_WIDTH, sum(b.image.height for b in bands) + _MARGIN), "white")
    top = _MARGIN // 2
    for band in bands:
        sheet.paste(band.image, (0, top))
        top += band.image.height
    return sheet


def _strip(episode: Episode, name: str) -> _Band:
    steps, frames, limits = _glimpses(episode, name)
    field = episode._snapshot.signature[name]
    pictures = [to_rgb(frame, field, limits) for frame in frames]
    cell = (_SPAN + _GAP) // _FRAMES
    zoom = min((cell - _GAP) / pictures[0].shape[1], 2 * cell / pictures[0].shape[0])
    height, width = (max(1, round(edge * zoom)) for edge in pictures[0].shape[:2])
    scale = f", from {limits[0]:.4g} (yellow) to {limits[1]:.4g} (blue)" if kind_of(field) == "depth" else ""
    band = _Band(height + 54, name, describe(field) + scale)
    for at, (step, picture) in enumerate(zip(steps, pictures)):
        band.image.paste(_resized(picture, width, height), (_LEFT + at * cell, 32))
        if not field.per_episode:
            band.text(_LEFT + at * cell + width / 2, height + 48, f"step {step:,}", anchor="ms", size=12)
    return band


def _plot(name: str, detail: str, lines: dict[str, Array]) -> _Band:
    band = _Band(_PLOT + 54, name, detail)
    values = np.stack(list(lines.values())).astype(np.float64) / 4  # Quartered: no range overflows.
    length, finite = values.shape[1], np.isfinite(values)
    low, high = (values[finite].min(), values[finite].max()) if finite.any() else (0, 0)
    width, height = _SPAN * _ZOOM, _PLOT * _ZOOM
    xs = np.linspace(0, width - 1, length)
    ys = height * (0.94 - 0.88 * (values - low) / (high - low)) if high > low else np.full(values.shape, height / 2)
    panel = require("PIL.Image", "images").new("RGB", (width, height), _PANEL)
    draw = require("PIL.ImageDraw", "images").Draw(panel)
    every = next(n for power in range(18) for digit in (1, 2, 5) if (n := digit * 10**power) * 12 >= length)
    for step in range(0, length, every):
        draw.line([xs[step], 0, xs[step], height], _GRID, _ZOOM)
        band.text(_LEFT + xs[step] / _ZOOM, _PLOT + 48, f"{step:,}", size=12, anchor="ms")
    for x in np.unique(xs[~finite.all(axis=0)].round()).tolist():
        draw.line([x, 0, x, height], _BAD, 2 * _ZOOM)
    for at, (label, y, real) in enumerate(zip(lines, ys, finite)):
        colour, points = _COLOURS[at % len(_COLOURS)], _outline(xs[real], y[real], width)
        draw.line(points * 2 if len(points) == 2 else points, colour, 2 * _ZOOM)
        if label and len(lines) <= len(_COLOURS) and band.x < _WIDTH - 120:
            band.draw.line([band.x + 16, 19, band.x + 28, 19], colour, 3)
            band.x = band.text(band.x + 32, 24, label)
    band.image.paste(panel.reduce(_ZOOM), (_LEFT, 32))
    for value, share in ((high, 0.06), (low, 0.94)) if high > low else ((low, 0.5),):
        band.text(_LEFT - 8, 32 + _PLOT * share, f"{value * 4:.4g}", size=12, anchor="rm")
    return band


def _outline(xs: Array, ys: Array, width: int) -> list[float]:
    """Return a curve's flat points. Of more steps than pixels, each column keeps its lowest and its highest."""
    if len(xs) > 2 * width:
        firsts = np.unique(xs.astype(np.int64), return_index=True)[1]
        extremes = np.stack([np.minimum.reduceat(ys, firsts), np.maximum.reduceat(ys, firsts)], axis=1)
        xs, ys = xs[firsts].repeat(2), extremes.reshape(-1)
    return list(np.stack([xs, ys], axis=1).reshape(-1).tolist())


def write_clip(episode: Episode, names: Sequence[str], path: str | os.PathLike[str], fps: float) -> None:
    """Write the cameras among the fields, in a grid, as H.264 with one frame a step."""
    signature = episode._snapshot.signature
    cameras = picture_fields({name: signature[name] for name in names if not signature[name].per_episode})
    if not cameras:
        raise UsageError("a clip needs a camera, and none of these fields is one; --png plots the numeric ones")
    av = require("av", "video")
    with open(path, "wb") as file, av.open(file, "w", format="mp4") as container:
        stream = container.add_stream("libx264", Fraction(fps).limit_denominator(1001) or 1, {"preset": "veryfast"})
        for step, picture in enumerate(_tiled(episode, cameras, av)):
            if not step:
                stream.codec_context.height, stream.codec_context.width = picture.shape[:2]
            container.mux(stream.encode(av.VideoFrame.from_ndarray(picture, "rgb24")))
        container.mux(stream.encode())


def _tiled(episode: Episode, cameras: Signature, av: Any) -> Iterator[Array]:
    """Yield each step's cameras at one height, up to three in a row."""

    def frames(name: str) -> Iterator[Array]:
        limits = _glimpses(episode, name)[2]
        return (to_rgb(frame, cameras[name], limits) for block in blocks(episode, name) for frame in block)

    columns = len(cameras) if len(cameras) <= 3 else math.ceil(math.sqrt(len(cameras)))
    for pictures in zip(*map(frames, cameras)):
        tallest = max(len(picture) for picture in pictures)
        height = min(720, tallest * -(-256 // tallest)) // 2 * 2
        widths = [min(1280, max(2, round(p.shape[1] * height / len(p) / 2) * 2)) for p in pictures]
        grid = np.zeros((height * -(-len(cameras) // columns), max(widths) * columns, 3), np.uint8)
        for at, (picture, width) in enumerate(zip(pictures, widths)):
            top, left = at // columns * height, at % columns * max(widths)
            how = "POINT" if height >= 2 * len(picture) else "AREA"
            scaled = av.VideoFrame.from_ndarray(picture, "rgb24").reformat(width, height, interpolation=how)
            grid[top : top + height, left : left + width] = scaled.to_ndarray()
        yield grid
