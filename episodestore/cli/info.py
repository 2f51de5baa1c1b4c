"""The `info` command."""

import click

from episodestore.aliases import Attrs
from episodestore.cli import brief, charts, render
from episodestore.cli.compact import print_how_to_free
from episodestore.cli.options import at_option, json_option, store_argument
from episodestore.cli.output import emit_json
from episodestore.cli.render import Cell, Styled
from episodestore.cli.selecting import Criteria, select, selection_options
from episodestore.cli.tags import tagged
from episodestore.display.coverage import Coverage, coverage_of, share_text
from episodestore.display.timing import Duration, duration_text, rate_text
from episodestore.fields.field import Field, may_be_missing
from episodestore.inspect.shell import editable
from episodestore.inspect.summary import Lengths, Summary, summarize
from episodestore.inspect.versions import HistorySummary, summarize_history
from episodestore.opening import open as open_store
from episodestore.storage.segment_selection import SegmentSelection
from episodestore.storage.selection import Selection
from episodestore.store.store import Store, episodes_or_segments
from episodestore.wording import counted, size_text
from episodestore.writing.log_owner import waiting

_MOST = 10
_WIDEST_BAR = 40


@click.command()
@store_argument
@click.option("--all", "everything", is_flag=True, help=f"List all tasks, attributes and tags, not only {_MOST}.")
@at_option
@selection_options
@json_option
def info(path: str, at: str | None, everything: bool, criteria: Criteria, as_json: bool) -> None:
    """Summarize a store: fields, sizes, tasks, lengths, labels and history.

    No values are read. A field's size is its bytes as stored, with any times, beside its codec's ratio. With a
    selection, the sizes are still those of the whole store. Streams and optional fields are listed with the share of
    steps that have a real value. A large store's duration, rates and shares may be estimated from a sample of its
    episodes; --all reads every one.

    \b
    Examples:
      episodestore info demos.zarr
      episodestore info demos.zarr --where success=true
      episodestore info demos.zarr --at paper
    """
    store = select(open_store(path, version=at), criteria)
    most = None if everything or as_json else _MOST
    summary = summarize(store, most_tasks=most, exact_duration=everything)
    unfinished = _unfinished(store)
    episodes = episodes_or_segments(store)
    history = summarize_history(episodes.snapshot)
    labels = store.labels
    coverages = {
        name: coverage_of(episodes, name, exact=everything)
        for name, field in store.signature.items()
        if may_be_missing(field)
    }
    if as_json:
        for name, entry in summary.fields.items():
            entry["coverage"] = coverages.get(name)
        emit_json(
            {**vars(summary), "unfinished": unfinished, "version": store.version, **vars(history), "labels": labels}
        )
        return
    current = "" if store.version == history.current_version else f" (the current one is {history.current_version})"
    render.line(Styled(path, "bold"), f", version {store.version}{current}")
    _print_totals(summary, episodes)
    if unfinished["recordings"]:
        _print_unfinished(path, **unfinished)
    if store.signature:
        _print_fields(store, summary)
    if summary.lengths:
        _print_coverages(episodes, coverages)
        _print_tasks(summary)
        _print_lengths(summary.lengths)
        _print_endings(summary)
    if summary.attrs:
        _print_attrs(summary.attrs, most)
    if labels:
        render.heading("Labels")
        render.line("  ", Styled(", ".join(labels), "name"))
    if history.tags or history.history_bytes:
        _print_history(path, history, most)


def _print_history(path: str, history: HistorySummary, most: int | None) -> None:
    render.heading("History")
    shown = history.tags[:most]
    render.table(None, [(Styled(tag.name, "name"), tagged(tag)) for tag in shown], indent=2)
    render.more(len(history.tags) - len(shown), "--all lists them")
    if history.history_bytes:
        render.line(f"  Only earlier versions hold {size_text(history.history_bytes)}.")
        print_how_to_free(path, [tag.name for tag in history.tags if tag.version != history.current_version])


def _unfinished(store: Store) -> dict[str, int]:
    """Count the recordings that were interrupted, and wait for `repair`. None is ever published to a bucket."""
    folder = episodes_or_segments(store).snapshot.folder
    logs = [] if folder.remote else waiting(folder)
    return {"recordings": len(logs), "steps": sum(log.steps for log in logs)}


def _print_totals(summary: Summary, selection: Selection) -> None:
    episodes = counted(summary.episodes, "episode")
    size = size_text(summary.bytes)
    if isinstance(selection, SegmentSelection):
        episodes = counted(summary.episodes, f"{selection.name!r} segment")
    elif selection.chosen is not None:
        episodes += f" of {len(selection.snapshot.records):,}"
    if selection.chosen is not None:
        size += " in the whole store"
    facts = [episodes, counted(summary.steps, "step")]
    if summary.duration:
        facts.append(_pace(summary.duration))
    render.line(", ".join([*facts, size]))


def _pace(duration: Duration) -> str:
    rates = f"{duration.min_fps:g}"
    if duration.max_fps != duration.min_fps:
        rates += f" to {duration.max_fps:g}"
    about = "about " if duration.estimated else ""
    return f"{about}{duration_text(duration.seconds)} at {rates} fps"


def _print_unfinished(path: str, recordings: int, steps: int) -> None:
    size = f"{counted(recordings, 'unfinished recording')}, {counted(steps, 'step')}"
    render.line(Styled(f"Waiting, and not part of the store: {size}.", "warning"))
    render.line(f"  To recover: episodestore repair {editable(path)}")
    render.line(f"  To drop:    episodestore repair {editable(path)} --discard")


def _print_fields(store: Store, summary: Summary) -> None:
    rows: list[list[Cell]] = []
    for name, field in store.signature.items():
        sizes = summary.fields[name]
        codec = _codec(field, stored=sizes["bytes"], decoded=sizes["decoded_bytes"])
        role = Styled(_role(field), "dim")
        kind = field.kind or "text"
        rows.append([Styled(name, "name"), brief.field_type(field), kind, role, codec, size_text(sizes["bytes"])])
    render.heading("Fields")
    render.table(("name", "type", "kind", "", "codec", "size"), rows, "<====>", indent=2)


def _print_coverages(episodes: Selection, coverages: dict[str, Coverage]) -> None:
    streams: list[list[Cell]] = []
    optional: list[list[Cell]] = []
    for name, coverage in coverages.items():
        about = "~" if coverage.estimated else ""
        share = Styled("damaged", "error") if coverage.share is None else about + share_text(coverage.share)
        having = [share, f"{coverage.episodes:,} of {len(episodes):,}"]
        if coverage.readings is None:
            optional.append([Styled(name, "name"), *having])
        else:
            rate = "-" if coverage.rate is None else about + rate_text(coverage.rate)
            streams.append([Styled(name, "name"), rate, f"{coverage.readings:,}", *having])
    noun = "segments" if isinstance(episodes, SegmentSelection) else "episodes"
    if streams:
        render.heading("Streams")
        render.table(("name", "rate", "readings", "steps", noun), streams, "<>>>>", indent=2)
    if optional:
        render.heading("Optional fields")
        render.table(("name", "steps", noun), optional, "<>>", indent=2)


def _role(field: Field) -> str:
    if field.observation:
        return "obs"
    return "episode" if field.per_episode else ""


def _codec(field: Field, stored: int, decoded: int | None) -> str:
    """Return such as "jpeg:90 12x", with how much smaller the codec makes the field."""
    codec = f"{field.codec}:{field.quality}" if field.quality else field.codec
    if field.codec == "raw" or not stored or not decoded:
        return codec
    ratio = decoded / stored
    return f"{codec} {ratio:.1f}x" if ratio < 10 else f"{codec} {ratio:.0f}x"


def _print_tasks(summary: Summary) -> None:
    tasks = summary.tasks
    if summary.num_tasks == 1 and not tasks[0].task:
        return
    rows = []
    for task in tasks:
        name = task.task or Styled("(none)", "dim")
        share = task.steps / summary.steps
        rows.append([name, f"{task.episodes:,}", f"{task.steps:,}", f"{share:.0%}"])
    render.heading("Tasks")
    render.table(("task", "episodes", "steps", "share"), rows, "<>>>", indent=2)
    render.more(summary.num_tasks - len(tasks), "--all lists them")


def _print_lengths(lengths: Lengths) -> None:
    render.heading("Lengths")
    if lengths.min == lengths.max:
        render.line(f"  always {counted(lengths.min, 'step')}")
        return
    figures = (f"{name} {brief.number(getattr(lengths, name))}" for name in ("min", "median", "mean", "max"))
    render.line("  ", ", ".join(figures))
    columns = min(_WIDEST_BAR, render.width() // 3)
    tallest = max(bin_.episodes for bin_ in lengths.histogram)
    rows: list[list[Cell]] = []
    for bin_ in lengths.histogram:
        span = f"{bin_.min:,}" if bin_.min == bin_.max else f"{bin_.min:,}-{bin_.max:,}"
        rows.append([span, f"{bin_.episodes:,}", charts.bar(bin_.episodes / tallest, columns)])
    render.table(None, rows, ">>=", indent=2)


def _print_endings(summary: Summary) -> None:
    counts = []
    for ending, count in summary.endings.items():
        if count:
            counts.append(f"{count:,} with no ending" if ending == "none" else f"{count:,} {ending}")
    render.heading("Endings")
    render.line(f"  {', '.join(counts)}; {summary.with_final:,} with a final observation")


def _print_attrs(attrs: Attrs, most: int | None) -> None:
    shown = list(attrs)[:most]
    render.heading("Attributes")
    render.table(None, [(Styled(name, "name"), brief.attribute(attrs[name])) for name in shown], indent=2)
    render.more(len(attrs) - len(shown), "--all lists them")
