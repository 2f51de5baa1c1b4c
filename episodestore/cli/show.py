"""The `show` command."""

import math

import click

from episodestore.cli import brief, charts, render
from episodestore.cli.options import at_option, fields_argument, json_option, store_argument
from episodestore.cli.outline import Dimension, Outline, outline_of
from episodestore.cli.output import emit_json
from episodestore.cli.render import Cell, Styled
from episodestore.display.timing import measured_rates, rounded_rate
from episodestore.fields.rates import rate_of
from episodestore.inspect.clip import write_clip
from episodestore.inspect.contact_sheet import contact_sheet
from episodestore.inspect.series import sole_value
from episodestore.inspect.summary import EpisodeRow, episode_row
from episodestore.opening import open as open_store
from episodestore.sampling.choices import chosen_fields
from episodestore.storage.segments import Segment
from episodestore.store.episode import Episode, snapshot_of
from episodestore.store.store import selection_of
from episodestore.wording import counted

_MOST = 8
_MOST_SEGMENTS = 30
_MOST_WHEN_NAMED = 4096
_DEFAULT_FPS = 20
_HIGHEST_FPS = 1000
#: What a sparkline's row has besides its label, chart and two numbers: the indent, the gaps and the word "to".
_MARGINS = 12
_NARROWEST_CHART = 10
_SEE_ALL = "name the field to see all"


@click.command()
@store_argument
@click.argument("id_", metavar="ID", type=int, required=False)
@fields_argument
@click.option("--png", type=click.Path(dir_okay=False), help="Write a contact sheet with plots (the images extra).")
@click.option("--mp4", type=click.Path(dir_okay=False), help="Write a clip of the cameras (the video extra).")
@click.option(
    "--fps",
    type=click.FloatRange(0.01, _HIGHEST_FPS),
    help=f"The clip's rate, if not the episode's (or {_DEFAULT_FPS}).",
)
@at_option
@json_option
def show(
    path: str,
    at: str | None,
    id_: int | None,
    named: tuple[str, ...],
    png: str | None,
    mp4: str | None,
    fps: float | None,
    as_json: bool,
) -> None:
    """Show one episode: sparklines, a picture or a clip.

    It draws up to 8 dimensions of each field, and lists the labelled ranges of steps. With FIELD it shows only these
    fields or labels, in full.

    Each sparkline has its own scale. A character that covers several steps shows the most extreme, so a spike stays
    visible, and ! marks NaN or infinity. Complex numbers are drawn by their magnitudes, and a ragged field by its
    number of rows. In pictures, depth is coloured from yellow (near) to blue (far).

    A stream is drawn from all of its readings. What is missing or stale is a gap, and in a clip a hatched frame.

    \b
    Examples:
      episodestore show demos.zarr 3
      episodestore show demos.zarr 3 action
      episodestore show demos.zarr 3 --png sheet.png --mp4 clip.mp4
    """
    if id_ is None:
        raise click.UsageError("give the ID of an episode, which `episodestore ls` lists; `info` shows the whole store")
    if fps is not None and (not mp4 or math.isnan(fps)):
        raise click.UsageError("--fps is a number for the clip; give it with --mp4")
    store = open_store(path, version=at)
    episode = store.by_id(id_)
    signature = store.signature
    labels = snapshot_of(episode).commit.labels
    named_fields = [name for name in named if name in signature or name not in labels]
    names = chosen_fields(signature, named_fields or None) if named_fields or not named else []
    segments = {name: episode.segments(name) for name in labels if name in named or not named}
    if mp4:
        write_clip(episode, names, mp4, fps or rate_of(store.attrs, episode.attrs) or _rate_by_times(episode))
    if png:
        contact_sheet(episode, names).save(png, "PNG")
    files = [file for file in (png, mp4) if file]
    if files and not as_json:
        render.line(f"Wrote {' and '.join(files)}")
        return
    most = _MOST_WHEN_NAMED if named or as_json else _MOST
    outlines = {name: outline_of(episode, name, signature[name], most) for name in names}
    if as_json:
        fields = {name: outline.to_json() for name, outline in outlines.items()}
        ranges = [{"name": name, **segment._asdict()} for name, found in segments.items() for segment in found]
        emit_json({**vars(episode_row(episode)), "fields": fields, "segments": ranges, "files": files})
        return
    _print_labels(episode_row(episode))
    render.line()
    sparklines = _Sparklines([dimension for outline in outlines.values() for dimension in outline.dimensions or ()])
    for name, outline in outlines.items():
        _print_field(name, outline, len(episode), sparklines, most)
    for name, found in segments.items():
        _print_segments(name, found, None if named else _MOST_SEGMENTS)


def _rate_by_times(episode: Episode) -> float:
    rate = float(measured_rates(selection_of(episode))[0])
    return rounded_rate(rate) if rate <= _HIGHEST_FPS else _DEFAULT_FPS


def _print_segments(name: str, segments: list[Segment], most: int | None) -> None:
    if segments:
        render.line(Styled(name, "name"), "  ", Styled("labels", "dim"))
        rows = [(Styled(f"steps {start}-{stop - 1}", "dim"), label) for start, stop, label in segments[:most]]
        render.table(None, rows, "=<", indent=2)
        render.more(len(segments) - len(rows), "name the labels to see all")


class _Sparklines:
    """Lays out all of an episode's dimensions in the same columns, so that they can be compared step by step."""

    def __init__(self, dimensions: list[Dimension]) -> None:
        self._labels = render.aligned(dimension.name for dimension in dimensions)
        self._min_width = max((len(_bound(dimension.min)) for dimension in dimensions), default=0)
        self._max_width = max((len(_bound(dimension.max)) for dimension in dimensions), default=0)
        label_width = max(map(render.text_width, self._labels.values()), default=0)
        taken = label_width + self._min_width + self._max_width + _MARGINS
        self._columns = max(_NARROWEST_CHART, render.width() - taken)

    def row(self, dimension: Dimension) -> list[Cell]:
        chart = Styled(charts.sparkline(dimension.curve, self._columns), _style(dimension))
        if not len(dimension.curve.values):
            return [self._labels[dimension.name], chart, "missing"]
        low = _bound(dimension.min).rjust(self._min_width)
        high = _bound(dimension.max).rjust(self._max_width)
        return [self._labels[dimension.name], chart, f"{low} to {high}"]


def _style(dimension: Dimension) -> str:
    if dimension.not_finite:
        return "error"
    return "dim" if dimension.min == dimension.max else "chart"


def _bound(value: float) -> str:
    """Round a huge integer, such as a clock in nanoseconds: in full it would leave the sparklines no room."""
    return brief.number(float(value) if abs(value) >= 1e9 else value)


def _print_labels(episode: EpisodeRow) -> None:
    ending = "no ending" if episode.ending == "none" else episode.ending
    final = "with final observation" if episode.has_final else "no final observation"
    render.line(Styled(f"Episode {episode.id}", "bold"), f": {counted(episode.length, 'step')}, {ending}, {final}")
    labels = [(name, text) for name, text in (("task", episode.task), ("key", episode.key)) if text]
    labels += [(name, brief.attribute(value)) for name, value in episode.attrs.items()]
    render.table(None, [(Styled(name, "dim"), value) for name, value in labels], indent=2)


def _print_field(name: str, outline: Outline, length: int, sparklines: _Sparklines, most: int) -> None:
    is_absent = outline.missing == length and not outline.readings
    note = "missing" if is_absent else _note(outline)
    facts = [_type(outline)]
    if outline.readings:
        facts.append(counted(outline.readings, "reading"))
    if outline.missing and not is_absent:
        lacking = "missing or stale" if outline.field.stream else "missing"
        facts.append(f"{lacking} at {counted(outline.missing, 'step')}")
    render.line(Styled(name, "name"), "  ", Styled(", ".join(facts), "dim"), f"  {note}" if note else "")
    if outline.dimensions and not note:
        render.table(None, map(sparklines.row, outline.dimensions), "===", indent=2)
        if not outline.field.ragged:
            render.more(math.prod(outline.field.shape) - len(outline.dimensions), _SEE_ALL)
    if outline.texts:
        rows = [(Styled(f"step {change.step}", "dim"), _text(change.text)) for change in outline.texts[:most]]
        render.table(None, rows, "=<", indent=2)
        if len(outline.texts) > most:
            render.line(Styled(f"  and more; {_SEE_ALL}", "dim"))


def _text(value: object) -> Cell:
    return Styled("(missing)", "dim") if value is None else str(value)


def _type(outline: Outline) -> str:
    field = outline.field
    if field.per_episode:
        return f"{brief.field_type(field)}, once an episode"
    if outline.dimensions and field.dtype.kind == "c" and not field.ragged:
        return f"{brief.field_type(field)}, magnitudes"
    return brief.field_type(field)


def _note(outline: Outline) -> str:
    """Return the few words that stand in place of a chart, if any do."""
    if outline.picture:
        return "see --png" if outline.field.per_episode else "see --png or --mp4"
    if outline.value is not None:
        return brief.attribute(outline.value)
    constant = sole_value({dimension.name: dimension.curve for dimension in outline.dimensions or ()})
    if constant is None:
        return ""
    unit = " rows" if outline.field.ragged else ""
    return f"always {brief.number(constant)}{unit}"
