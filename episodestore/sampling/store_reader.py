"""Reading the samples of one store: from indices to anchors, to a plan, to a batch."""

import functools
import hashlib
import json
from collections.abc import Mapping

import numpy as np

from episodestore.aliases import Array
from episodestore.arrays import buffers
from episodestore.sampling.aligning import lead_to_own_rows
from episodestore.sampling.entries import Entries
from episodestore.sampling.episode_values import EpisodeValues
from episodestore.sampling.footprint import Footprint, footprint_of
from episodestore.sampling.index import Index, Located
from episodestore.sampling.labelled_rows import LabelledRows
from episodestore.sampling.masked import masked_lines
from episodestore.sampling.plan import Anchors, Batch, Chance, Finish, Plan, add_places
from episodestore.sampling.provenance import IDENTIFYING_COLUMNS
from episodestore.sampling.spec import SampleSpec
from episodestore.sampling.step_weights import weights_at
from episodestore.sampling.valid_steps import LeftOut
from episodestore.sampling.weights import ByField, Draw, Weights, drawing, drawing_by_sample
from episodestore.storage.origins import were_cut
from episodestore.storage.own_rows import NO_ROW
from episodestore.storage.segment_selection import SegmentSelection
from episodestore.storage.selection import Selection
from episodestore.storage.snapshot import Snapshot
from episodestore.storage.step_labels import may_be_labelled
from episodestore.store.store import Store, episodes_or_segments
from episodestore.wording import counted


class StoreReader:
    """A `SampleReader` of the samples that `spec` describes, at the anchors in `index`.

    `episode_values` maps further keys to what they read, and `left_out` accounts for the store's other steps. `kind`
    and `settings` are the public class's name and arguments, which are part of the fingerprint.
    """

    is_batchwise = False
    is_weighted = False

    def __init__(
        self,
        store: Store,
        spec: SampleSpec,
        index: Index,
        *,
        episode_values: Mapping[str, str],
        left_out: list[LeftOut],
        kind: str,
        settings: Mapping[str, object],
    ) -> None:
        self.spec = spec
        self.settings = settings
        self.index = index
        self.size = index.size
        self.left_out = left_out
        self.takes_luck = spec.takes_luck
        self._kind = kind
        self._store = store
        self._selection = episodes_or_segments(store)
        self._snapshot = self._selection.snapshot
        self._rows: Snapshot | LabelledRows = self._snapshot
        if any(may_be_labelled(self._snapshot, name) for name in spec.fields):
            self._rows = LabelledRows(self._selection, set(spec.fields))
        self._episode_values = EpisodeValues(self._selection, episode_values)
        is_across = bool(settings.get("across_episodes"))
        self._columns = _columns_by_run(self._selection, index, is_across=is_across) | {"selected": index.episodes}
        buffers.keep_heap()

    def read(self, indices: Array, luck: Array | None = None) -> Batch:
        return self.start(indices, luck)()

    def start(self, indices: Array, luck: Array | None = None) -> Finish:
        anchors, plan = self._planned(indices, luck)
        finish = plan.start(self._rows)
        add_places(plan.known, anchors, indices)
        return finish

    def locate(self, indices: Array) -> Anchors:
        """Return the anchors of these samples, with their episodes' `id`, `task` and position among the `selected`."""
        runs, steps = self.index.locate(indices)
        return Located(self._columns, runs, steps)

    def read_key(self, indices: Array, key: str) -> Batch:
        plan = self._plan(indices)
        if plan.afterwards or (key not in plan.reads and key not in plan.known):
            return self.read(indices)
        plan.reads = {name: read for name, read in plan.reads.items() if name == key}
        return plan.start(self._rows)()

    def prefetch(self, indices: Array, luck: Array | None = None) -> None:
        rows_by_field: dict[str, list[Array]] = {}
        for read in self._plan(indices, luck).reads.values():
            rows_by_field.setdefault(read.field, []).append(read.rows.reshape(-1))
        for name, rows in rows_by_field.items():
            wanted = np.concatenate(rows)
            if name in self._snapshot.portioned:
                self._snapshot.own(name).values.prefetch(wanted[wanted != NO_ROW])
            elif name in self._snapshot.signature:  # Labels are in memory.
                self._snapshot.field(name).prefetch(wanted)

    @property
    def tasks(self) -> list[str]:
        return self._store.tasks

    @property
    def selections(self) -> list[Selection]:
        return [self._selection]

    @functools.cached_property
    def entries(self) -> Entries:
        return self._footprint.entries | self._episode_values.entries

    @functools.cached_property
    def bytes_per_sample(self) -> int:
        return self._footprint.bytes_per_sample + self._episode_values.bytes_per_sample

    @functools.cached_property
    def cost(self) -> int:
        return self._footprint.cost + self._episode_values.bytes_per_sample

    @functools.cached_property
    def _footprint(self) -> Footprint:
        return footprint_of(self.spec, self._plan_of_one, self._rows.signature)

    def episode_counts(self) -> Array:
        """Return how many samples each of the store's episodes has."""
        return np.bincount(self.index.episodes, self.index.counts, len(self._store)).astype(np.int64)

    def sample_weights(self, by: ByField) -> Array:
        """Return the weight of each sample."""
        return weights_at(self._selection, self.size, self.locate, by)

    def drawing(self, weights: Weights) -> Draw:
        if isinstance(weights, ByField):
            return drawing_by_sample(self.sample_weights(weights), weights)
        return drawing(weights, self._store, self.episode_counts())

    def fingerprint(self) -> str:
        digest = hashlib.blake2b(repr((self._kind, self.settings)).encode(), digest_size=12)
        selection = self._selection
        digest.update(selection.records[:, IDENTIFYING_COLUMNS].tobytes())
        digest.update(self.index.counts.tobytes())
        if isinstance(selection, SegmentSelection):
            digest.update(selection.first_steps.tobytes())
            digest.update(selection.whole.column("ending").tobytes())
            digest.update(json.dumps([selection.tasks[task] for task in np.unique(selection.column("task"))]).encode())
        if isinstance(self._rows, LabelledRows):
            digest.update(self._rows.content())
        digest.update(self._episode_values.content())
        return digest.hexdigest()

    def explain(self) -> str:
        store = self._store
        if not len(store):
            return f"no samples: {self._selection.place} is empty"
        noun = "segment" if isinstance(self._selection, SegmentSelection) else "episode"
        lines = [f"{self.size:,} of {store.num_steps:,} steps are valid, in {counted(len(store), noun)}"]
        for left_out in self.left_out:
            lines += left_out.lines()
        return "\n".join(lines + self.masked())

    def masked(self) -> list[str]:
        """Return the lines that say how many values of optional fields, streams and attrs are masked, and why."""
        lines = self._episode_values.masked_lines(self.episode_counts())
        if not self.size or not self._snapshot.portioned:
            return lines
        return [*masked_lines(self._snapshot, self.size, self._planned, self._plan_of_one), *lines]

    def _planned(self, indices: Array, luck: Array | None = None) -> tuple[Anchors, Plan]:
        anchors = self.locate(indices)
        chance = Chance(indices if luck is None else luck, self.size, self.locate) if self.takes_luck else None
        plan = self.spec.plan(anchors, self._rows, chance)
        if self._episode_values:
            plan.known.update(self._episode_values.at(anchors["selected"]))
        if self._snapshot.portioned:
            lead_to_own_rows(plan, anchors, self._snapshot)
        return anchors, plan

    def _plan(self, indices: Array, luck: Array | None = None) -> Plan:
        return self._planned(indices, luck)[1]

    @functools.cached_property
    def _plan_of_one(self) -> Plan:
        return self._plan(np.zeros(1, np.int64))


def anchor_columns(selection: Selection) -> dict[str, Array]:
    """Return the columns that anchors have, with a value for each episode or segment."""
    columns = Store(selection.whole).episodes
    columns["task"] = selection.column("task")
    columns["final"] = columns.pop("has_final")
    columns["open"] = np.zeros(len(columns["final"]), bool)
    columns["cut"] = were_cut(selection.whole.column("origin"))
    columns["is_rest"] = np.zeros(len(columns["final"]), bool)
    columns["slot"] = selection.column("slot")
    columns["position"] = selection.whole.snapshot_positions
    return columns


def _columns_by_run(selection: Selection, index: Index, *, is_across: bool) -> dict[str, Array]:
    """Return the columns that anchors have, with a value for each run of the index."""
    columns = anchor_columns(selection)
    episodes = index.episodes
    if np.array_equal(episodes, np.arange(len(episodes))):  # Only later episodes have no run, if any.
        return columns | {"follower": np.arange(1, len(selection) + 1)} if is_across else columns
    return {name: column[episodes] for name, column in columns.items()}
