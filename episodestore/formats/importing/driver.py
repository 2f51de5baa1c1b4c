"""Import: find the datasets, list their work, and run it here or on workers."""

import contextlib
import dataclasses
import os
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from pathlib import Path

from episodestore.aliases import PathLike
from episodestore.codecs.resizing import Fit, Size
from episodestore.errors import FormatError, UsageError
from episodestore.extras import require
from episodestore.formats import interrupts
from episodestore.formats.download import local_source
from episodestore.formats.importing.cluster import on_ray
from episodestore.formats.importing.discovery import discover, reader_of
from episodestore.formats.importing.jobs import Job
from episodestore.formats.importing.loader import Loader
from episodestore.formats.importing.parts import run_in_parts
from episodestore.formats.importing.processes import on_processes
from episodestore.formats.options import Options, check_options, import_command
from episodestore.formats.report import Report
from episodestore.io.scratch import sweep
from episodestore.wording import listing, shell_word


def import_dataset(
    sources: PathLike | Iterable[PathLike],
    store: PathLike,
    *,
    format: str | None = None,
    workers: int | None = None,
    ray: bool = False,
    skip_bad: bool = False,
    progress: Callable[[int, int], None] | None = None,
    fields: Sequence[str] = (),
    exclude: Sequence[str] = (),
    rename: Mapping[str, str] | None = None,
    codecs: Mapping[str, str] | None = None,
    resize: Mapping[str, Size] | None = None,
    fit: Fit = "stretch",
    task: str | None = None,
    ending: str | None = None,
    fps: float | None = None,
    relabel_fps: bool = False,
    mix_fps: bool = False,
    mix_fields: bool = False,
    split_on: Sequence[str] = (),
    settings: Mapping[str, object] | None = None,
    dry_run: bool = False,
) -> Report:
    """Append datasets to a store as they were downloaded, without the frameworks that wrote them.

    The action is named `action`, the reward `reward`, and observations `obs` or `obs/<name>`; LeRobot keeps its own
    names. Step t holds an observation, the action taken from it, and the reward for that action. A final observation
    is stored only where the source has one. Dtypes stay as they are, and JPEG and PNG files are not encoded again.
    A dataset's metadata becomes `store.attrs`, an episode's `episode.attrs`, and its split `attrs["split"]`. Pickles
    are read through an allow-list of plain data, and never run code.

    **Labels** on steps come from LeRobot's subtasks, and from any of our own exports. `fields`, `exclude` and `rename`
    apply to them as to fields. One whose name a field of numbers has is left out, and the report says so.

    **An import is one edit,** however many commits it takes. `Writer.undo` takes back its episodes and the store attrs
    that it gave, and keeps what others recorded meanwhile. Fields that it added or made optional are as they were,
    unless episodes have come since. A new store keeps the fields of its first episode.

    **Several sources** in one store must have the same fields, with the names of their entries in the same order, and
    the same rate to within 2%, unless their steps have their own times. Another dtype is taken where the store's holds
    every value exactly. Where other metadata differs from the store's, the episodes carry it.
    A field that is optional or a stream may be missing on either side, and with `mix_fields` any may. A source's stream
    that the store has as a field of the steps gives each step its latest reading, and the report counts the rest.

    **A second run** adds only the episodes that the store lacks, and changes none. An episode's key is its name in the
    dataset and a digest of a sample of its content, so the dataset may move, and namesakes are told apart. The first
    stored episode is compared with its source, and so are all those of a dataset that has a file newer than the
    store: other values under the same key are an error. Final observations and fields that were encoded with loss are
    not compared, and an episode that was edited since keeps its edits. An episode with a new key is an error too if a
    stored one has its name, its length and, at most steps, its float observations: it is taken for a correction. An
    option that asks for what the stored episodes lack is an error that gives the command for it, or a warning if new
    episodes were added.

    **Memory** is bounded by a few blocks of rows, except for what a format can only read whole. An episode of over
    16 MB waits in a temporary file on the store's disk. Other writers of the store wait only while finished rows are
    copied in, never while the source is read or encoded.

    Args:
        sources: Files or folders, or addresses on the Hub such as `hf://datasets/user/name`. The format is detected
            from the content, and folders are searched.
        store: A folder on this machine. The first episode gives a new store its fields.
        format: Look for this format only.
        workers: Read and encode in this many processes, which pays when decoding or encoding is the cost. Any number
            gives the same episodes in the same order. They are spawned, so call this under
            `if __name__ == "__main__":`. They write to a hidden `.import-*` folder beside the store, which the next
            run clears if this one is killed.
        ray: Make the workers Ray tasks, by default one for each CPU that the cluster has at the start. A task whose
            worker dies is run up to three more times. A host that does not see a source or the hidden folder stops
            the import, even with `skip_bad`. No lock has to hold across hosts.
        skip_bad: List an episode that cannot be read in the report, and go on; a later run adds it once it is mended.
            A new store then gets the fields that are most common among the first few episodes.
        progress: Called with the pieces of work done, and their total.
        fields: Import only the fields that these globs match. Globs match the names before `rename`, and a group's
            name matches the fields in it.
        exclude: Leave out the fields that these globs match.
        rename: A new name for a field, or for a group such as `obs`.
        codecs: For a name or a glob: `raw`, `zstd`, `lz4`, `png`, `jpeg[:QUALITY]` or `video[:QUALITY]`. The last
            match wins. By a glob, `jpeg` and `video` go only to RGB cameras with their channels last, and `png` only
            to pictures.
        resize: For a name, or a glob over pictures: the (height, width) to store them at, as `Store.resize` gives it.
            They keep their codec unless `codecs` has another. Sources with several sizes can so share a store.
        fit: As for `Store.resize`.
        task: Every episode's task.
        ending: Every episode's ending: "terminated", "truncated" or "none".
        fps: The rate of a source that states none. A bag is resampled to it; any other source with another rate is
            refused.
        relabel_fps: The source's own rate is wrong, and `fps` is right.
        mix_fps: Take episodes at another rate than the store's. Each keeps its own, as the attr `fps`.
        mix_fields: Take sources that lack some of each other's fields, or of the store's. Those become optional, and
            one that the store has already is copied for that.
        split_on: Cut a flat file after the rows where such a flag is set, or where such an episode number changes.
        settings: The format's own settings, which its reader lists.
        dry_run: Read everything, in this process, and write no store. The report's `preview` shows what would be
            stored. A source on the Hub is still downloaded.

    Returns:
        What was written, left out, converted and guessed.

    Raises:
        FormatError: An episode is damaged, missing, ambiguous or unlike the store's, or there is none. Those before
            it stay stored, as they do after Ctrl-C.
        ValueError: An argument is wrong, such as a name that no dataset's first episode has.
    """
    given = [sources] if isinstance(sources, str | os.PathLike) else list(sources)
    if workers is not None and (type(workers) is not int or workers < 1):
        raise UsageError(f"workers must be a whole number, 1 or more, got {workers!r}")
    if "://" in os.fspath(store):
        raise UsageError(f"an import writes to a folder on this machine, got {store}; upload it afterwards")
    path = Path(store).expanduser()
    options = Options(
        fields=_listed(fields),
        exclude=_listed(exclude),
        rename=dict(rename or {}),
        codecs=dict(codecs or {}),
        resize=dict(resize or {}),
        fit=fit,
        task=task,
        ending=ending,
        fps=fps,
        relabel_fps=relabel_fps,
        mix_fps=mix_fps,
        mix_fields=mix_fields,
        split_on=_listed(split_on),
        settings={name: str(value) for name, value in (settings or {}).items()},
    )
    check_options(options)
    paths = [local_source(source, options, progress) for source in given]
    command = import_command(paths, path, format, options) + (" --dry-run" if dry_run else "")
    options = dataclasses.replace(options, command=command)
    if dry_run:
        workers, ray = None, False
    else:
        sweep(path.absolute().parent)
    if ray:
        require("ray", "ray")
    with (
        interrupts.watched(at_once=True),
        contextlib.closing(Loader(path, options, skip_bad, dry_run=dry_run)) as loader,
    ):
        report = loader.report
        datasets = discover(paths, format, path, report)
        report.formats = list(dict.fromkeys(dataset.format for dataset in datasets))
        _check_understood(report.formats, options)
        jobs = [job for dataset in datasets if not loader.stopped for job in loader.jobs(dataset)]
        if skip_bad:
            loader.survey(jobs)
        with contextlib.closing(_run(loader, jobs, workers, ray)) as running:  # Stops the workers on any error.
            for done in running:
                if progress:
                    progress(done, len(jobs))
    left_out = [name for name in sorted(options.asked) if not options.wants(name)]
    if left_out:
        report.notes["skipped", f"{listing(left_out, 100)}, as asked"] += 1
    _check_result(loader, paths, len(datasets))
    _check_met(loader)
    return report


def _listed(names: Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _run(loader: Loader, jobs: list[Job], workers: int | None, ray: bool) -> Generator[int, None, None]:
    """Yield the number of jobs done. The first episode is imported here, since it settles the signature."""
    has_workers = ray or workers not in (None, 1)
    destination = loader.destination
    for done, job in enumerate(jobs):
        yield done
        is_settled = loader.has_checked_names and destination.signature
        if has_workers and is_settled and len(jobs) - done > 1 and not destination.known.find(job):
            destination.flush()
            pool = on_ray(workers) if ray else on_processes(workers or 1)
            with contextlib.closing(run_in_parts(loader, jobs[done:], pool)) as running:
                yield from (done + count for count in running)
            break
        loader.run(job)
        if loader.stopped:
            return
    yield len(jobs)


def _check_understood(formats: list[str], options: Options) -> None:
    """Raise for an option that one of these formats would ignore."""
    for format in formats:
        reader = reader_of(format)
        if options.split_on and not reader.splits:
            raise UsageError(f"{format} data is already cut into episodes; leave out --split-on")
        unknown = [name for name in options.settings if name not in reader.settings]
        if unknown:
            known = "; ".join(f"{name}: {text}" for name, text in reader.settings.items()) or "none"
            raise UsageError(f"{format} has no setting {unknown[0]!r}; it has {known}")


def _check_result(loader: Loader, sources: list[Path], datasets: int) -> None:
    """Raise if the run stopped at a failure, or found nothing."""
    report = loader.report
    stored = report.episodes + report.existing
    is_all_unreadable = datasets == 1 and any(failure.episode is None for failure in report.failed)
    if loader.stopped and report.preview is not None:
        raise FormatError(str(report.failed[0]))
    if loader.stopped and (stored or (report.formats and not is_all_unreadable)):
        kept = f"{stored:,} episodes are stored, and a second run goes on from there; " if stored else ""
        may_be_odd = stored == 1 and loader.has_misfit
        remedy = "; if the stored one is the odd one, use it with a new store" if may_be_odd else ""
        if report.episodes:
            remedy += (
                f"; `episodestore undo {shell_word(str(loader.destination.path))} {report.version}` takes this run back"
            )
        failure = str(report.failed[0])
        gap = "  " if failure.endswith("\n") else " "  # After a list of commands, this is a line of its own.
        raise FormatError(f"{failure}{gap}({kept}--skip-bad goes on past it{remedy})")
    if not stored and report.failed:
        raise FormatError(str(report.failed[0]))
    if not stored:
        skipped = [f"; skipped {text}" for kind, text in report.notes if kind == "skipped"]
        why = "".join(skipped[:3])
        raise FormatError(f"found no episodes in {listing(map(str, sources))}{why}")


def _check_met(loader: Loader) -> None:
    """Raise if the run did nothing of what the options ask. Beside new episodes, they may be meant for those alone."""
    if loader.unmet and not loader.report.episodes:
        wishes = "; for ".join(sorted(loader.unmet))
        raise UsageError(f"these episodes are stored already, and an import changes none. For {wishes}")
    for wish in loader.unmet:
        loader.report.notes["warning", f"the episodes that were stored already stay as they are; for {wish}"] += 1
