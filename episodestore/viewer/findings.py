"""The checkup's results, laid on the episodes as they are now. One whose steps have changed since has none."""

import collections
import dataclasses
import functools

import numpy as np

from episodestore.aliases import Array, Json
from episodestore.errors import UsageError
from episodestore.inspect.doctor.findings import CHECKS
from episodestore.inspect.doctor.report import ReportedFinding
from episodestore.inspect.scores.kinds import SCORES
from episodestore.storage.selection import Selection
from episodestore.viewer.checkup import Results
from episodestore.wording import listing

_MOST_OF_A_CHECK = 50
_NOT_READY = "not worked out yet; the list follows when the checks under Findings are done"


class Findings:
    def __init__(self, episodes: Selection, results: Results | None) -> None:
        self._ids = episodes.column("id")
        self._digests = episodes.column("digest")
        self._results = results

    def fits(self, episodes: Selection, results: Results | None) -> bool:
        """Say whether this serves a later commit too, as it does after an edit of labels."""
        has_same_ids = np.array_equal(self._ids, episodes.column("id"))
        return results is self._results and has_same_ids and np.array_equal(self._digests, episodes.column("digest"))

    @functools.cached_property
    def _places(self) -> Array:
        """Where in the results each episode is, or -1."""
        if self._results is None or not len(self._results.ids):
            return np.full(len(self._ids), -1)
        places = self._results.ids.searchsorted(self._ids).clip(max=len(self._results.ids) - 1)
        is_same = (self._results.ids[places] == self._ids) & (self._results.digests[places] == self._digests)
        return np.where(is_same, places, -1)

    @functools.cached_property
    def scores(self) -> dict[str, Array]:
        """Those that are worked out, by position."""
        known = self._results.scores if self._results else {}
        return {name: np.append(known[name], np.nan)[self._places] for name in SCORES if name in known}

    def score(self, name: str) -> Array:
        return self.scores.get(name, np.full(len(self._ids), np.nan))

    def check_scored(self, name: str) -> None:
        if name not in self.scores:
            raise UsageError(f"{name} is {_NOT_READY}")

    def scores_at(self, position: int) -> dict[str, Json]:
        """Return each score that an episode has, as text, and whether it is worth a look."""
        found = {name: values[position : position + 1] for name, values in self.scores.items()}
        return {
            name: {"text": f"{round(float(value[0]), 2):g}", "suspect": bool(SCORES[name].is_suspect(value)[0])}
            for name, value in found.items()
            if not np.isnan(value[0])
        }

    @functools.cached_property
    def standing(self) -> list[ReportedFinding]:
        """The findings, gravest first, whose episodes are all as they were."""
        found = (self._results and self._results.findings) or []
        unchanged = set(self._ids[self._places >= 0].tolist()) if found else set()
        return [finding for finding in found if unchanged.issuperset(finding.episodes)]

    @functools.cached_property
    def _by_id(self) -> dict[int, list[ReportedFinding]]:
        by_id = collections.defaultdict(list)
        for finding in self.standing:
            for id_ in finding.episodes:
                by_id[id_].append(finding)
        return by_id

    def badges(self, id_: int) -> list[tuple[str, str]]:
        """Return the level and the title of each check that found something in an episode."""
        checks = dict.fromkeys(finding.check for finding in self._by_id.get(id_, []))
        return [(CHECKS[check].level, CHECKS[check].title) for check in checks]

    def of_episode(self, id_: int) -> list[dict[str, Json]]:
        return list(map(_for_page, self._by_id.get(id_, [])[:_MOST_OF_A_CHECK]))

    def having(self, check: str) -> Array:
        """Say for each episode whether this check, or "any", found something in it."""
        if check != "any" and check not in CHECKS:
            raise UsageError(f"a finding is one of {listing(['any', *CHECKS], most=40)}, got {check!r:.60}")
        if self._results is None or self._results.findings is None:
            raise UsageError(f"the findings are {_NOT_READY}")
        ids = [id_ for finding in self.standing if check in ("any", finding.check) for id_ in finding.episodes]
        return np.isin(self._ids, ids)

    def by_check(self, listed: Array) -> list[dict[str, Json]]:
        """Return the first findings of each check, among those of the listed episodes and of the whole store."""
        groups = []
        for check, found in self._among(listed).items():
            counts = {"count": len(found), "fixes": len(_joint_fixes(found, self._ids[listed]))}
            shown = list(map(_for_page, found[:_MOST_OF_A_CHECK]))
            groups.append({"check": check, "findings": shown} | CHECKS[check]._asdict() | counts)
        return groups

    def fixes(self, check: str, listed: Array) -> list[dict[str, Json]]:
        """Return those of a check's fixes that can be one edit."""
        return _joint_fixes(self._among(listed).get(check, []), self._ids[listed])

    def _among(self, listed: Array) -> dict[str, list[ReportedFinding]]:
        ids = set(self._ids[listed].tolist()) if self.standing else set()
        groups = collections.defaultdict(list)
        for finding in self.standing:
            if not finding.episodes or not ids.isdisjoint(finding.episodes):
                groups[finding.check].append(finding)
        return groups


def _joint_fixes(findings: list[ReportedFinding], listed_ids: Array) -> list[dict[str, Json]]:
    """A finding may be about several episodes. Its fix is left out if it changes one that is not listed."""
    listed = set(listed_ids.tolist())
    fixes = dict.fromkeys(finding.fix for finding in findings if finding.fix and finding.fix.field is None)
    return [dataclasses.asdict(fix) for fix in fixes if listed.issuperset(fix.ids)]


def _for_page(finding: ReportedFinding) -> dict[str, Json]:
    return {
        "level": finding.level,
        "title": CHECKS[finding.check].title,
        "episode": finding.episode,
        "field": finding.field,
        "message": finding.message,
        "ranges": finding.ranges,
        "fix": finding.fix and dataclasses.asdict(finding.fix),
        "remedy": finding.fix and finding.fix.summary,
    }
