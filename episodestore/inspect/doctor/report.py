"""Running all of the doctor's checks, and the report that they make."""

import dataclasses

import numpy as np

from episodestore.inspect.doctor import cameras, duplicates, episodes, idle, jumps, streams, values
from episodestore.inspect.doctor.doctor_input import DoctorInput
from episodestore.inspect.doctor.findings import CHECKS, Finding, Level, Steps
from episodestore.inspect.doctor.fix_commands import fix_commands
from episodestore.inspect.doctor.safeguards import blame_fields, spare_episodes
from episodestore.inspect.shell import LOCAL, quote
from episodestore.inspect.versions import is_past
from episodestore.io.folder import is_url
from episodestore.storage.selection import Selection
from episodestore.store.store import Store, selection_of

_PASSES = (
    values.not_finite,
    cameras.black_or_frozen,
    duplicates.duplicates,
    jumps.spikes,
    jumps.time_gaps,
    streams.streams,
    idle.idle,
    episodes.lost_rewards,
    episodes.tasks,
    episodes.odd_lengths,
    values.constant,
)


@dataclasses.dataclass
class ReportedFinding:
    """A `Finding` with its level, and with a command for its remedy."""

    check: str
    level: Level
    episode: int | None
    field: str | None
    steps: Steps | None
    message: str
    command: str | None


@dataclasses.dataclass
class DoctorReport:
    """What `doctor --json` prints. `commands` has each command once, in an order that works."""

    episodes: int
    steps: int
    findings: list[ReportedFinding]
    commands: list[str]


def examine(store: Store, path: str) -> DoctorReport:
    """Run every check. `path` is how the commands name the store; for a URL, the last of them publishes again.

    An earlier version gets no commands: they would act on the current one, whose steps may be others.
    """
    selection = selection_of(store)
    findings = _findings(selection) if len(store) else []
    commands = [None] * len(findings) if is_past(selection.snapshot) else fix_commands(selection, findings, path)
    distinct = list(dict.fromkeys(filter(None, commands)))
    if distinct and is_url(path):
        distinct.append(f"episodestore publish {LOCAL} {quote(store.path)}")
    reported = list(map(_reported, findings, commands))
    return DoctorReport(episodes=len(store), steps=store.num_steps, findings=reported, commands=distinct)


def _findings(selection: Selection) -> list[Finding]:
    """Return the findings, gravest first, and then in order of id."""
    given = DoctorInput(selection)
    with np.errstate(all="ignore"):  # The data may hold anything.
        findings = [finding for run in _PASSES for finding in run(given)]
    findings = blame_fields(given, findings)
    order = list(CHECKS)
    findings.sort(key=lambda finding: (order.index(finding.check), finding.episode or 0))
    spare_episodes(findings, episodes_in_store=len(selection.snapshot.records))
    return findings


def _reported(finding: Finding, command: str | None) -> ReportedFinding:
    return ReportedFinding(
        check=finding.check,
        level=CHECKS[finding.check].level,
        episode=finding.episode,
        field=finding.field,
        steps=finding.steps,
        message=finding.message,
        command=command,
    )
