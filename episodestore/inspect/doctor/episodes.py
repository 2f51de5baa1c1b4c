"""The checks of whole episodes: their lengths, last rewards and tasks.

- `lost-reward` (warning): a last step that `Transitions` leaves out, since it has no next observation and does not
  terminate, with a reward over five times the one before. It is mended by `relabel --set-ending`, if the episode did
  terminate.
- `last-reward` (note): any other reward that `Transitions` leaves out. Recording with `final=` keeps it.
- `task-spelling` (warning): tasks that differ only in case, spaces, underscores or a full stop. It is mended by
  `relabel`.
- `unbalanced` (note): a task with five times the steps of another. `Sampler(order="random", weights="task")` draws
  them evenly.
- `length` (note): an episode far outside the spread of its task's lengths, and at least three times longer or shorter
  than their median. It is mended by `delete`.
"""

import collections
import re
from collections.abc import Iterator

import numpy as np

from episodestore.aliases import Array
from episodestore.inspect.doctor.doctor_input import DoctorInput
from episodestore.inspect.doctor.findings import Delete, Finding, RenameTask, Steps, Terminate
from episodestore.inspect.doctor.fixing import ids_of_task
from episodestore.inspect.doctor.parts import numbers_at
from episodestore.inspect.summary import largest_tasks
from episodestore.storage.table import TERMINATED
from episodestore.wording import counted

#: It takes this many episodes before one can be unlike the others.
_FEWEST = 5
#: An odd length is this factor from the median, and this many interquartile ranges of the lengths' logarithms.
_ODD_FACTOR = 3
_ODD_SPREADS = 3.5
_TELLING_REWARD_FACTOR = 5
_UNBALANCED_FACTOR = 5


def odd_lengths(given: DoctorInput) -> Iterator[Finding]:
    """Compare each episode with those of its task. Tasks with few episodes are taken together."""
    task_rows = given.episodes.column("task")
    is_common = np.bincount(task_rows)[task_rows] >= _FEWEST
    _, groups, sizes = np.unique(np.where(is_common, task_rows, -1), return_inverse=True, return_counts=True)
    logs = np.log(given.episodes.column("length"))
    low, median, high = _quartiles(logs, groups, sizes)
    reach = np.maximum(np.log(_ODD_FACTOR), _ODD_SPREADS * (high - low)) - 1e-9  # Exactly three times is odd too.
    is_odd = (np.abs(logs - median[groups]) >= reach[groups]) & (sizes >= _FEWEST)[groups]
    # Many odd ones are a kind of their own, such as the falls among runs that time out.
    has_few_odd = np.bincount(groups, is_odd) <= np.maximum(2, sizes / 10)
    for position in np.flatnonzero(is_odd & has_few_odd[groups]).tolist():
        record = given.episodes.record(position)
        usual = np.exp(median[groups[position]])
        message = f"has {counted(record.length, 'step')}; {usual:,.0f} is usual"
        yield Finding("length", message, episode=record.id, remedy=Delete())


def _quartiles(values: Array, groups: Array, sizes: Array) -> list[Array]:
    """Return the three quartiles, each with one value for each group."""
    ordered = values[np.lexsort((values, groups))]
    starts = np.cumsum(sizes) - sizes
    return [ordered[starts + ((sizes - 1) * share).round().astype(np.int64)] for share in (0.25, 0.5, 0.75)]


def lost_rewards(given: DoctorInput) -> Iterator[Finding]:
    name = given.reward
    if not name or not any(field.observation for field in given.signature.values()):
        return
    has_no_next = (given.episodes.column("final") == 0) & (given.episodes.column("ending") != TERMINATED)
    cut_off = given.episodes.subset(np.flatnonzero(has_no_next))
    if not len(cut_off):
        return
    starts = cut_off.column("start")
    lasts = starts + cut_off.column("length") - 1
    rewards = numbers_at(cut_off.snapshot, name, lasts).reshape(-1)
    before = cut_off.snapshot.gather(name, np.maximum(lasts - 1, starts)).reshape(-1).astype(np.float64)
    # One more reward like the one before is a small loss. One that comes only at the end is the whole signal.
    is_telling = (np.abs(rewards) > _TELLING_REWARD_FACTOR * np.abs(before)) | (lasts == starts)
    for position in np.flatnonzero(np.isfinite(rewards) & (rewards != 0)).tolist():
        record = cut_off.record(position)
        yield Finding(
            "lost-reward" if is_telling[position] else "last-reward",
            f"{rewards[position]:.4g} is left out",
            episode=record.id,
            field=name,
            steps=Steps(first=record.length - 1, last=record.length - 1),
            remedy=Terminate() if is_telling[position] else None,
        )


def tasks(given: DoctorInput) -> Iterator[Finding]:
    """Of a task's spellings, the one with the most steps is the usual one."""
    usual_spellings: dict[str, str] = {}
    steps: collections.Counter[str] = collections.Counter()
    for size in largest_tasks(given.episodes):
        bare = re.sub(r"[\s_]+", " ", size.task).strip(" .").casefold()
        usual = usual_spellings.setdefault(bare, size.task)
        steps[usual] += size.steps
        if usual != size.task:
            message = f"{size.task!r} differs from {usual!r} only in form"
            ids = ids_of_task(given.episodes, size.task)
            yield Finding("task-spelling", message, episodes=ids, remedy=RenameTask(old=size.task, new=usual))
    most = max(steps, key=steps.__getitem__)
    least = min(steps, key=steps.__getitem__)
    if steps[most] >= _UNBALANCED_FACTOR * steps[least] and len(given.episodes) >= _FEWEST:
        shares = [f"{task!r} has {counted(steps[task], 'step')}" for task in (most, least)]
        yield Finding("unbalanced", ", and ".join(shares))
