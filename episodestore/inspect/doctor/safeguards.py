"""Weighing the findings together, so that their remedies do not destroy more than they must.

A field that is black, frozen or not finite in so much of nine in ten episodes that they would be deleted gets a
`field drop` instead. No field is dropped if only a selection was examined, or if training needs it: an action, a
reward, an ending flag, a clock or the last observation field. A check that would delete every episode of the store
gives no command, and of a set of copies one always stays.
"""

import itertools

from episodestore.inspect.doctor.doctor_input import DoctorInput
from episodestore.inspect.doctor.findings import Delete, DeleteCopy, DropField, Finding
from episodestore.wording import counted

_CHECKS_OF_FIELDS = ("not-finite", "black-camera", "frozen-camera")
_NEARLY_ALL = 0.9


class _Drops:
    """Decides which fields may be dropped, given those that already are."""

    def __init__(self, given: DoctorInput) -> None:
        self._given = given
        per_step = {name for name, field in given.signature.items() if not field.per_episode}
        observations = {name for name in per_step if given.signature[name].observation}
        #: One of these must stay.
        self._inputs = observations or per_step - set(given.counters)
        # What holds for a selection need not hold for the other episodes, which would lose the field too.
        self._saw_all = len(given.episodes) == len(given.episodes.snapshot.records)

    def claim(self, name: str) -> bool:
        """Say whether the store can do without a field, and if so, count it as gone."""
        if not self._saw_all or self._given.is_needed(name) or self._inputs == {name}:
            return False
        self._inputs.discard(name)
        return True


def blame_fields(given: DoctorInput, findings: list[Finding]) -> list[Finding]:
    """Return the findings with one for each field that is ruined in nearly all episodes, in place of all of its own."""
    drops = _Drops(given)
    total = len(given.episodes)
    blamed: dict[str, Finding] = {}
    for (check, name), count in _ruined(findings).items():
        if count >= max(2, _NEARLY_ALL * total) and drops.claim(name):
            own = [finding for finding in findings if finding.check == check and finding.field == name]
            ids = sorted({finding.episode for finding in own if finding.episode is not None})
            share = "all" if count == total else f"{count:,} of"
            message = f"{own[0].message}, in {share} {counted(total, 'episode')}"
            blamed[name] = Finding(check, message, field=name, episodes=ids, remedy=DropField())
    for finding in findings:
        if isinstance(finding.remedy, DropField) and finding.field and not drops.claim(finding.field):
            finding.withdraw_remedy()
    return [*blamed.values(), *(finding for finding in findings if finding.field not in blamed)]


def blame_units(findings: list[Finding]) -> list[Finding]:
    """Leave out the spikes of an episode in other units, which would have it deleted for what can be mended."""
    explained = {(finding.episode, finding.field) for finding in findings if finding.check == "units"}
    return [one for one in findings if one.check != "spike" or (one.episode, one.field) not in explained]


def _ruined(findings: list[Finding]) -> dict[tuple[str, str], int]:
    """Count, by check and field, the episodes that would be deleted."""
    counts: dict[tuple[str, str], int] = {}
    for finding in findings:
        if finding.check in _CHECKS_OF_FIELDS and finding.field and isinstance(finding.remedy, Delete):
            key = (finding.check, finding.field)
            counts[key] = counts.get(key, 0) + 1
    return counts


def spare_episodes(findings: list[Finding], episodes_in_store: int) -> None:
    """Take back the deletions that would leave no episode, or none of a set of copies. Findings are sorted by check."""
    doomed: set[int | None] = set()
    deleting = [finding for finding in findings if isinstance(finding.remedy, Delete)]
    for _, group in itertools.groupby(deleting, lambda finding: finding.check):
        first, *others = group
        ids = {finding.episode for finding in (first, *others)}
        if len(ids) < episodes_in_store:
            doomed |= ids
            continue
        first.withdraw_remedy(" (no command: it would delete every episode)")
        for finding in others:
            finding.withdraw_remedy()
    for finding in findings:
        original_goes = isinstance(finding.remedy, DeleteCopy) and finding.remedy.original in doomed
        if original_goes and finding.episode not in doomed:
            finding.withdraw_remedy(", which is the one to delete")
