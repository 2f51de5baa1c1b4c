"""The page's questions about the selected episodes of one commit, and what has been worked out to answer them."""

import functools
from collections.abc import Callable

import numpy as np

from episodestore.aliases import Array, Json
from episodestore.errors import NotFoundError, UsageError
from episodestore.fields.signature import lookup
from episodestore.inspect.columns import Columns
from episodestore.inspect.scores.kinds import SCORES
from episodestore.inspect.summary import summarize
from episodestore.inspect.versions import is_past
from episodestore.store.episode import Episode
from episodestore.store.store import Store, selection_of
from episodestore.viewer import overview, player, plots, strips, window
from episodestore.viewer.arguments import Query
from episodestore.viewer.checkup import Results
from episodestore.viewer.dimensions import has_distribution
from episodestore.viewer.findings import Findings
from episodestore.viewer.frames import Frames, Picture
from episodestore.viewer.listing import Listing, Order

_MOST_TASKS = 200
_MOST_ATTRS = 30
_MOST_ROWS = 500


class State:
    """`previous`, of an earlier commit, lends what it has read."""

    def __init__(self, store: Store, results: Results | None, previous: "State | None") -> None:
        self.store = store
        self.results = results
        self.episodes = selection_of(store)
        self.findings: Findings = Findings(self.episodes, results)
        if previous and previous.findings.fits(self.episodes, results):
            self.findings = previous.findings
        self.columns: Columns = Columns(self.episodes, previous.columns if previous else None, self.findings.score)
        self._listing = Listing(store, self.columns, self.findings)
        self._frames = Frames(store.signature)

    def answer(self, path: str, query: Query) -> Json | Picture:
        questions: dict[str, Callable[[Query], Json | Picture]] = {
            "/api/rows": self._rows,
            "/api/place": lambda query: self._listing.place(_order(query), query.number("id")),
            "/api/ids": self._ids,
            "/api/attributes": lambda _: sorted(self.columns.store_attr_names)[:_MOST_ATTRS],
            "/api/progress": self._progress,
            "/api/episode": self._outline,
            "/api/cover": lambda query: self._frames.thumbnail(self._episode(query)),
            "/api/series": self._series,
            "/api/step": self._step,
            "/api/strip": lambda query: strips.strip(self._episode(query), query.text("field"), self._frames),
            "/api/overview": lambda query: overview.charts(self.columns, self._listed(query), self.findings.scores),
            "/api/distributions": self._distributions,
            "/api/findings": lambda query: self.findings.by_check(self._listed(query)),
            "/api/fixes": lambda query: self.findings.fixes(query.text("check"), self._listed(query)),
        }
        if path not in questions:
            raise NotFoundError(f"the viewer has no page {path!r:.60}; open /")
        return questions[path](query)

    def _episode(self, query: Query) -> Episode:
        return self.store.by_id(query.number("id"))

    def _listed(self, query: Query) -> Array:
        return self._listing.passing(query.text("filter"))

    def _rows(self, query: Query) -> dict[str, Json]:
        count = min(query.number("count"), _MOST_ROWS)
        return self._listing.rows(_order(query), first=query.number("first"), count=count)

    def _ids(self, query: Query) -> Json:
        rows = slice(query.number("first"), query.number("stop")) if "first" in query.parameters else slice(None)
        return self._listing.runs(_order(query), rows)

    def _progress(self, query: Query) -> dict[str, Json]:
        after = query.number("after") if "after" in query.parameters else None
        return self._listing.progress(_order(query), query.text("attribute"), after)

    def _outline(self, query: Query) -> dict[str, Json]:
        episode = self._episode(query)
        position = int(self.episodes.positions_of(np.array(episode.id)))
        return player.outline(episode, self._frames) | {
            "version": self.store.version,
            "scores": self.findings.scores_at(position),
            "findings": self.findings.of_episode(episode.id),
        }

    def _series(self, query: Query) -> dict[str, Json]:
        episode = self._episode(query)
        name = query.text("field")
        first = query.number("first")
        if "from" in query.parameters:
            return plots.series_by_time(episode, name, query.seconds("from"), query.seconds("until"), first)
        return plots.series(episode, name, range(query.number("start"), query.number("stop")), first)

    def _step(self, query: Query) -> dict[str, Json]:
        episode = self._episode(query)
        step = query.number("step")
        answer = player.moment(episode, step, self._frames)
        if "window" in query.parameters:
            pad = query.text("pad", "edge")
            answer["window"] = window.sample(episode, step, query.text("window"), pad, self._frames)
        return answer

    def _distributions(self, query: Query) -> dict[str, Json]:
        name = query.text("field")
        if not has_distribution(lookup(self.episodes.signature, name)) or not len(self.store):
            raise UsageError(f"{name!r} has no numbers to count")
        return overview.distributions(self.episodes, name, query.number("first"), self._listed(query))

    @functools.cached_property
    def totals(self) -> dict[str, Json]:
        """What the page needs to know of the episodes as a whole."""
        summary = summarize(self.store, most_tasks=_MOST_TASKS)
        curves = [name for name, field in self.store.signature.items() if has_distribution(field)]
        return {
            "path": summary.path,
            "version": self.store.version,
            "earlier_version": self.store.version if is_past(self.episodes.snapshot) else None,
            "selected": self.episodes.chosen is not None,
            "episodes": summary.episodes,
            "steps": summary.steps,
            "bytes": summary.bytes,
            "duration": vars(summary.duration) if summary.duration else None,
            "num_tasks": summary.num_tasks,
            "tasks": [size.task for size in summary.tasks],
            "labels": self.episodes.snapshot.commit.labels,
            "longest": summary.lengths.max if summary.lengths else 0,
            "last_id": self.store[-1].id if len(self.store) else 0,
            "columns": self._listing.attr_names(),
            "cover": self._frames.cover,
            "cameras": list(self._frames.kinds),
            "curves": [name for name in curves if not self.store.signature[name].per_episode],
            "window": window.suggestion(self.store.signature),
            "scores": {name: {"title": score.title, "meaning": score.meaning} for name, score in SCORES.items()},
            "findings": len(self.findings.standing),
        }


def _order(query: Query) -> Order:
    return Order(filter=query.text("filter"), sort=query.text("sort", "id"))
