"""Running all of the doctor's checks, and the report that they make."""

import dataclasses

import numpy as np

from episodestore.edits.fixes import Fix
from episodestore.inspect.doctor import cameras, duplicates, episodes, idle, jumps, streams, units, values
from episodestore.inspect.doctor.cutting import choose_cuts
from episodestore.inspect.doctor.doctor_input import DoctorInput, Memo
from episodestore.inspect.doctor.findings import CHECKS, Finding, Level, Steps
from episodestore.inspect.doctor.fix_commands import fix_commands
from episodestore.inspect.doctor.fixing import fix_of
from episodestore.inspect.doctor.safeguards import blame_fields, blame_units, spare_episodes
from episodestore.inspect.shell import LOCAL, quote
from episodestore.inspect.versions import is_past
from episodestore.io.folder import is_url
from episodestore.storage.selection import Selection
from episodestore.store.store import Store, selection_of

_PASSES = (
    values.not_finite,
    units.other_units,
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
    """One fault. What does not apply is None, or empty.

    Attributes:
        check: The kind of fault, such as "idle".
        level: "error", "warning" or "note".
        episode: Its id, if the finding is about one.
        field: The field's name.
        steps: The `first` and the `last` step at fault. The final observation is step T.
        message: What is wrong, in words.
        command: What mends it, and the episode's other faults, in a shell.
        episodes: The ids of all that it is about. There are none for the store as a whole.
        ranges: The separate stretches within `steps`.
        fix: What mends it, for `Writer.apply`.
    """

    check: str
    level: Level
    episode: int | None
    field: str | None
    steps: Steps | None
    message: str
    command: str | None
    episodes: list[int]
    ranges: list[Steps]
    fix: Fix | None


@dataclasses.dataclass
class DoctorReport:
    """What `doctor --json` prints. `commands` has each command once, in an order that works."""

    episodes: int
    steps: int
    findings: list[ReportedFinding]
    commands: list[str]


def examine(store: Store, path: str | None = None, *, memo: Memo | None = None) -> DoctorReport:
    """Run the doctor's checks on a store or a view. The report's `findings` come gravest first.

    An earlier version gets no commands or fixes: they would act on the current one, whose steps may be others.

    Args:
        store: A store or a view.
        path: How the commands name the store. For a URL, the last of them publishes again.
        memo: As for `scores`.
    """
    path = store.path if path is None else path
    selection = selection_of(store)
    findings = _findings(selection, memo) if len(store) else []
    if is_past(selection.snapshot):
        for finding in findings:
            finding.withdraw_remedy()
    commands = fix_commands(selection, findings, path)
    distinct = list(dict.fromkeys(filter(None, commands)))
    if distinct and is_url(path):
        distinct.append(f"episodestore publish {LOCAL} {quote(store.path)}")
    everything = Selection(selection.snapshot)
    reported = [_reported(one, command, fix_of(everything, one)) for one, command in zip(findings, commands)]
    return DoctorReport(episodes=len(store), steps=store.num_steps, findings=reported, commands=distinct)


def _findings(selection: Selection, memo: Memo | None) -> list[Finding]:
    """Return the findings, gravest first, and then in order of id."""
    given = DoctorInput(selection, memo=memo)
    with np.errstate(all="ignore"):  # The data may hold anything.
        findings = [finding for run in _PASSES for finding in run(given)]
        findings = blame_units(findings)
        choose_cuts(given, findings)
    findings = blame_fields(given, findings)
    order = list(CHECKS)
    findings.sort(key=lambda finding: (order.index(finding.check), finding.episode or 0))
    spare_episodes(findings, episodes_in_store=len(selection.snapshot.records))
    return findings


def _reported(finding: Finding, command: str | None, fix: Fix | None) -> ReportedFinding:
    return ReportedFinding(
        check=finding.check,
        level=CHECKS[finding.check].level,
        episode=finding.episode,
        field=finding.field,
        steps=finding.steps,
        message=finding.message,
        command=command,
        episodes=finding.episodes or ([] if finding.episode is None else [finding.episode]),
        ranges=finding.ranges or ([finding.steps] if finding.steps else []),
        fix=fix,
    )
