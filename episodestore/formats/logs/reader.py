"""CSV and JSON Lines logs as a format to import. The columns' names say what they are and where episodes end."""

import array
import dataclasses
import functools
import pickle
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, ClassVar, NamedTuple

import numpy as np

from episodestore.errors import FormatError
from episodestore.fields.rates import as_rate
from episodestore.formats.containers.cameras import Cameras, Place
from episodestore.formats.logs.columns import survey
from episodestore.formats.logs.doubts import Doubts
from episodestore.formats.logs.episodes import EpisodeMaker
from episodestore.formats.logs.order import find_order
from episodestore.formats.logs.pairing import Edges, Pairing
from episodestore.formats.logs.plan import Plan
from episodestore.formats.logs.rows import LogReader
from episodestore.formats.logs.runs import Cutter, Run
from episodestore.formats.logs.settings import HELP, parse_settings
from episodestore.formats.source import Source, SourceEpisode, Unit, fingerprint, head

_OBJECT_OR_NUMBERS = re.compile(rb"\s*\{.*\}\s*|(?=.*\d)(?=.*[,;\t| ])[-+\d.,;\t| eE\"]+")


class _Parsed(NamedTuple):
    """A log's runs in a temporary file, since parsing is the cost, and each unit's place in it."""

    file: IO[bytes]
    places: dict[Unit, int]
    indices: dict[Unit, int]
    maker: EpisodeMaker


class Logs(Source):
    """CSV and JSON Lines, one row a step. The columns' names, read in lower case, say what they are:

    | Columns | Become |
    |---|---|
    | `obs_0`, `obs[1]`, ... or a list in `obs` | `obs` |
    | `action_0`, ... or `action_x`, ... or a list in `action` | `action`, with its entries' names |
    | `next_obs_0`, `obs_0_next`, `new_obs_0`; `obs2_0` if it holds the next row's `obs_0` | the final observation |
    | `s`, `a`, `r`, `s2`, together | `obs/state`, `action`, `reward`, the final observation |
    | `reward`, `timestamp`, `step`, `return`, `action_logp`, `action_mask` | fields of those names |
    | `next.reward`, `next.done`, `TimeLimit.truncated` | the same as `reward`, `done` and `truncated` |
    | `task`; `episode`, `env`, `split`; `fps` | the task; attrs; the store's rate |
    | anything else | `obs/<name>`, or `<name>` beside `obs` or `state` columns; numbered columns make one vector |
    | no header | `obs` |

    **Episodes** are cut by an episode or environment column, by a first or last flag, by `step` or `time` starting
    again, and wherever the next observation is not the next row's. The flags give the ending, and a lone `done` is
    terminated. A last row with no action is the final observation. After a reset row with no action, a step takes the
    next row's action and reward. What a reset or final row holds beside its observation goes to the attrs `first_row`
    and `last_row`. Titles, rows of units and totals are skipped, and rows are put in the order of their steps.

    **Numbers** are float64, except counters, a lone `action` column of integers, and integers too large for a float. An
    empty cell is NaN, `(0.5)` and `0.5-` are negative, `50%` is 0.5, a column's one unit is dropped, and dates stay
    text. Lists may be as Python, NumPy or torch print them.

    The encoding, separator and decimal mark are detected. Where a file has two readings, the error gives the setting
    for each. A line may have 33 million characters and 65,536 cells. The parsed values wait in `TMPDIR`.
    Cameras beside a log join it as `arrays` describes, if each episode has its own or a column names the pictures.
    """

    settings: ClassVar = HELP
    splits = True
    divisible = False
    takes_cameras = True

    @classmethod
    def detect(cls, path: Path) -> bool:
        if path.suffix.lower() in (".csv", ".tsv", ".jsonl", ".ndjson"):
            return path.is_file()
        # Under any other name it must look the part. Its first line may be a header, and the last here may be cut.
        lines = head(path, 1 << 16).replace(b"\0", b"").strip().splitlines()[1:6][:-1]
        return bool(lines) and all(_OBJECT_OR_NUMBERS.fullmatch(line) for line in lines)

    def units(self) -> list[Unit]:
        return list(self._parsed.places)

    def read(self, unit: Unit) -> list[SourceEpisode]:
        parsed = self._parsed
        if unit not in parsed.places:
            raise FormatError("the file changed while it was read; import it again")
        parsed.file.seek(parsed.places[unit])
        run = pickle.load(parsed.file)  # Our own nameless file, never the user's.
        episodes = parsed.maker.episodes(run)
        for episode in episodes:
            is_alone = len(episodes) == 1
            index = parsed.indices[unit]
            self._cameras.add_to(episode, Place(number=index, episodes=len(parsed.places) if is_alone else 0))
        return episodes

    @functools.cached_property
    def _cameras(self) -> Cameras:
        return Cameras(self)

    @functools.cached_property
    def _parsed(self) -> _Parsed:
        settings = parse_settings(self.options.settings)
        rows = LogReader(self.path, settings, self.note)
        plan = Plan(survey(rows), rows.separator, settings, self.options.split_on, self.note)
        order = find_order(rows, plan, settings, self.note)
        doubts = Doubts(plan, order)
        edges = Edges(plan)

        file = self.opened.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        places = {}
        rates: set[float | None] = set()
        for run in Cutter(plan, order, settings).runs(rows):
            doubts.see(run)
            edges.see(run)
            rates.update(_rates(run, plan))
            places[self._unit(run)] = file.tell()
            pickle.dump(run, file)

        doubts.check_not_inverted()
        doubts.check_totals()
        pairing = edges.pairing(settings.pairing)
        _make_actions_whole(plan, pairing, edges)
        self.fields.update(plan.fields)
        if len(rates) == 1 and None not in rates:
            self.attrs["fps"] = rates.pop()
        self._note_guesses(plan, is_cut=len(places) > 1 or pairing.cuts_at_bare_rows)
        maker = EpisodeMaker(plan, pairing, settings.max_steps, self.note)
        indices = {unit: index for index, unit in enumerate(places)}
        return _Parsed(file=file, places=places, indices=indices, maker=maker)

    def _unit(self, run: Run) -> Unit:
        """Name a run by its first row and its own values, which stay the same when the log grows."""
        digests = [
            values.tobytes() if isinstance(values, array.array) else fingerprint(*values)
            for values in run.values.values()
        ]
        return Unit(name=f"{self.path.name}/row_{run.first_row}", digest=fingerprint(*digests))

    def _note_guesses(self, plan: Plan, *, is_cut: bool) -> None:
        if not plan.has_marks and not is_cut:
            self.note("guessed", "there is no episode or done column; --split-on names one")
        if plan.has_lone_done:
            self.note("guessed", "done means terminated; --set max_steps=N makes it a timeout at N steps")


def _rates(run: Run, plan: Plan) -> Iterator[float | None]:
    """Yield the rates that the run's `fps` column states."""
    if "fps" in plan.roles and not plan.columns[plan.roles["fps"]].shape:
        yield from (as_rate(value) for value in set(run.values[plan.roles["fps"]]))


def _make_actions_whole(plan: Plan, pairing: Pairing, edges: Edges) -> None:
    """Declare a discrete action as integers, if its only empty cells are on rows that will be no steps."""
    names = plan.groups.get("action", [])
    if len(names) != 1 or pairing.kind == "same" or pairing.is_given:
        return
    column = plan.columns[names[0]]
    are_all_dropped = pairing.cuts_at_bare_rows or not edges.bare_inside
    if column.is_whole and column.missing == edges.bare_rows and are_all_dropped:
        plan.fields["action"] = dataclasses.replace(plan.fields["action"], dtype=np.dtype(np.int64))
