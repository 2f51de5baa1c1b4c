"""The doctor: it finds data that is intact but will hurt training."""

import collections
import itertools
from typing import Any, NamedTuple

import numpy as np

from episodestore.inspect import camera_checks, episode_checks, value_checks
from episodestore.inspect.mending import commands, publishing
from episodestore.inspect.scan import Finding, Subject
from episodestore.io.folder import is_url
from episodestore.store.store import Store
from episodestore.wording import counted


class Check(NamedTuple):
    level: str
    title: str
    advice: str = ""


#: Gravest first. An error breaks training, a warning is most likely a fault, and a note may well be meant.
CHECKS = {
    "not-finite": Check("error", "NaN or infinity"),
    "black-camera": Check("warning", "Black camera"),
    "frozen-camera": Check("warning", "Frozen camera"),
    "duplicate": Check("warning", "Duplicate episodes"),
    "spike": Check("warning", "Spikes"),
    "time-gap": Check("warning", "Gaps in time"),
    "idle": Check("warning", "Idle steps"),
    "lost-reward": Check(
        "warning",
        "Final rewards that Transitions leaves out",
        "Their step has no next observation and does not terminate. If the episodes did end there:",
    ),
    "task-spelling": Check("warning", "One task under two names"),
    "length": Check("note", "Outlying lengths", "Look at them with `episodestore show` first."),
    "last-reward": Check(
        "note",
        "Last rewards that Transitions leaves out",
        "Their step has no next observation; when recording, pass final= to keep it.",
    ),
    "constant": Check("note", "Dimensions that never move", "Do not divide by their standard deviation, which is 0."),
    "unbalanced": Check("note", "Unbalanced tasks", 'Sampler(order="random", weights="task") draws them evenly.'),
}

_PASSES = (
    value_checks.not_finite,
    camera_checks.black_or_frozen,
    episode_checks.duplicates,
    value_checks.spikes,
    value_checks.time_gaps,
    value_checks.idle,
    episode_checks.lost_rewards,
    episode_checks.tasks,
    episode_checks.odd_lengths,
    value_checks.constant,
)


def examine(store: Store, path: str) -> dict[str, Any]:
    """Return the report of `doctor --json`. `path` is how its commands name the store."""
    findings: list[Finding] = []
    if len(store):
        subject, order = Subject(store), list(CHECKS)
        with np.errstate(all="ignore"):  # The data may hold anything.
            findings = [finding for check in _PASSES for finding in check(subject)]
        findings = _by_field(subject, findings)
        findings.sort(key=lambda finding: (order.index(finding.check), finding.episode or 0))
        _spare(store, findings)
    mends = commands(store, findings, path)
    rows = [
        {"check": f.check, "level": CHECKS[f.check].level, "episode": f.episode, "field": f.field, "steps": f.steps}
        | {"message": f.message, "command": command}
        for f, command in zip(findings, mends)
    ]
    distinct = list(dict.fromkeys(filter(None, mends)))
    if distinct and is_url(path):
        distinct.append(publishing(store.path))
    return {"episodes": len(store), "steps": store.num_steps, "findings": rows, "commands": distinct}


def _by_field(subject: Subject, findings: list[Finding]) -> list[Finding]:
    """Blame a field, not the episodes, if it is ruined in nearly all of them and the store can do without it."""
    store, checks = subject.store, ("not-finite", "black-camera", "frozen-camera")
    ruined = collections.Counter((f.check, f.field) for f in findings if f.check in checks and f.remedy == ("delete",))
    fields = {name: field for name, field in subject.signature.items() if not field.per_episode}
    # One of these must stay.
    inputs = {name for name, field in fields.items() if field.observation} or {*fields} - {*subject.counters}

    def dropped(name: str | None) -> bool:
        # What holds for a selection need not hold for the other episodes, which would lose the field too.
        if subject.is_needed(name or "") or inputs == {name} or len(store) < len(store._snapshot.records):
            return False
        inputs.discard(name or "")
        return True

    whole = {}
    for (check, name), count in ruined.items():
        if count >= max(2, 0.9 * len(store)) and dropped(name):
            first = next(finding for finding in findings if (finding.check, finding.field) == (check, name))
            share = "all" if count == len(store) else f"{count:,} of"
            message = f"{first.message}, in {share} {counted(len(store), 'episode')}"
            whole[name] = Finding(check, message, field=name, remedy=("drop",))
    for finding in findings:
        if finding.remedy == ("drop",) and not dropped(finding.field):
            finding.remedy = ()
    return [*whole.values(), *(finding for finding in findings if finding.field not in whole)]


def _spare(store: Store, findings: list[Finding]) -> None:
    """Take back the deletions that would leave no episode at all, or none of a set of copies."""
    doomed: set[int | None] = set()
    for _, group in itertools.groupby((f for f in findings if f.remedy == ("delete",)), lambda f: f.check):
        deletions = list(group)
        if len(ids := {finding.episode for finding in deletions}) < len(store._snapshot.records):
            doomed |= ids
            continue
        deletions[0].message += " (no command: it would delete every episode)"
        for finding in deletions:
            finding.remedy = ()
    for finding in findings:
        if finding.check == "duplicate" and finding.remedy[1] in doomed and finding.episode not in doomed:
            finding.message += ", which is the one to delete"
            finding.remedy = ()
