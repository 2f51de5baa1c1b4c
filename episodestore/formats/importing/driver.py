"""Import: find the datasets, list their work, and run it here or on workers."""

import contextlib
import dataclasses
import os
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from episodestore.errors import FormatError, UsageError
from episodestore.extras import require
from episodestore.formats import SOURCES, interrupts, load
from episodestore.formats.importing.cluster import on_ray
from episodestore.formats.importing.command import import_command
from episodestore.formats.importing.conform import check_options
from episodestore.formats.importing.discovery import discover
from episodestore.formats.importing.fit import MISFIT
from episodestore.formats.importing.jobs import Job
from episodestore.formats.importing.loader import Loader
from episodestore.formats.importing.parts import on_processes, run_in_parts
from episodestore.formats.importing.source import Options
from episodestore.formats.report import Report
from episodestore.io.scratch import sweep
from episodestore.wording import listing

PathLike = str | os.PathLike[str]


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
    task: str | None = None,
    ending: str | None = None,
    fps: float | None = None,
    relabel_fps: bool = False,
    mix_fps: bool = False,
    split_on: Sequence[str] = (),
    settings: Mapping[str, Any] | None = None,
) -> Report:
    """Append the datasets at or below `sources` to `store`, and return what was done and left out.

    Episodes that an earlier run stored are passed over. One that cannot be read raises FormatError, with
    those before it stored, or with `skip_bad` is listed in the report. The result is the same for any number
    of `workers`, which are spawned: call this under `if __name__ == "__main__":`. With `ray` they are Ray tasks,
    by default one for each CPU of the cluster. `progress` is called with the pieces of work done and their
    total. The other arguments are the flags of `episodestore import`.
    """
    paths = [Path(source).expanduser() for source in ([sources] if isinstance(sources, str | os.PathLike) else sources)]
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
        task=task,
        ending=ending,
        fps=fps,
        relabel_fps=relabel_fps,
        mix_fps=mix_fps,
        split_on=_listed(split_on),
        settings={name: str(value) for name, value in (settings or {}).items()},
    )
    check_options(options)
    options = dataclasses.replace(options, command=import_command(paths, path, format, options))
    if ray:
        require("ray", "ray")
    sweep(path.absolute().parent)
    with interrupts.watched(at_once=True), contextlib.closing(Loader(path, options, skip_bad)) as loader:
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
    if left_out := sorted(name for name in [*options.asked] if not options.wants(name)):
        report.notes["skipped", f"{listing(left_out, 100)}, as asked"] += 1
    _check_result(loader, paths)
    _check_met(loader)
    return report


def _listed(names: Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _run(loader: Loader, jobs: list[Job], workers: int | None, ray: bool) -> Generator[int, None, None]:
    """Yield the number of jobs done. The first episode is imported here, since it settles the signature."""
    spread = ray or workers not in (None, 1)
    for done, job in enumerate(jobs):
        yield done
        if spread and loader.checked and loader.signature and len(jobs) - done > 1 and not loader.known.find(job):
            loader.flush()
            pool = on_ray(workers) if ray else on_processes(workers or 1)
            with contextlib.closing(run_in_parts(loader, jobs[done:], pool)) as running:
                yield from (done + count for count in running)
            break
        loader.run(job)
        if loader.stopped:
            return
    yield len(jobs)


def _check_understood(formats: list[str], options: Options) -> None:
    for format in formats:
        reader = load(SOURCES[format])
        if options.split_on and not reader.splits:
            raise UsageError(f"{format} data is already cut into episodes; leave out --split-on")
        for name in options.settings.keys() - reader.settings.keys():
            known = "; ".join(f"{name}: {text}" for name, text in reader.settings.items()) or "none"
            raise UsageError(f"{format} has no setting {name!r}; it has {known}")


def _check_result(loader: Loader, sources: list[Path]) -> None:
    report = loader.report
    stored = report.episodes + report.existing
    if loader.stopped and (stored or report.formats):
        kept = f"{stored:,} episodes are stored, and a second run goes on from there; " if stored else ""
        odd = stored == 1 and MISFIT in report.failed[0].error
        remedy = "; if the stored one is the odd one, use it with a new store" if odd else ""
        failure = str(report.failed[0])
        gap = "  " if failure.endswith("\n") else " "  # After a list of commands, this is a line of its own.
        raise FormatError(f"{failure}{gap}({kept}--skip-bad goes on past it{remedy})")
    if not stored and report.failed:
        raise FormatError(str(report.failed[0]))
    if not stored:
        why = "".join([f"; skipped {text}" for kind, text in report.notes if kind == "skipped"][:3])
        raise FormatError(f"found no episodes in {listing(map(str, sources))}{why}")


def _check_met(loader: Loader) -> None:
    """Raise if the run did nothing of what the options ask. Beside new episodes, they may be meant for those alone."""
    if loader.unmet and not loader.report.episodes:
        wishes = "; for ".join(sorted(loader.unmet))
        raise UsageError(f"these episodes are stored already, and an import changes none. For {wishes}")
    for wish in loader.unmet:
        loader.report.notes["warning", f"the episodes that were stored already stay as they are; for {wish}"] += 1
