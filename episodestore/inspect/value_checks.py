"""The doctor's checks of numbers: not finite, constant, spiking, idle, or badly timed."""

import dataclasses
import functools
from collections.abc import Iterator

import numpy as np

from episodestore.aliases import Array
from episodestore.fields.field import Field, row_bytes
from episodestore.inspect.scan import Finding, Part, Subject, change
from episodestore.inspect.series import BLOCK_BYTES, label
from episodestore.storage.table import SLOT
from episodestore.store.episode import Episode
from episodestore.wording import counted


def _where(field: Field, dimension: int) -> str:
    return f" in [{label(field, dimension)}]" if field.shape or field.names else ""


def _not_finite(values: Array) -> Array:
    return np.asarray(~np.isfinite(values).reshape(len(values), -1).all(axis=1))


def _first_not_finite(field: Field, value: Array) -> str:
    dimension = int(np.isfinite(value).argmin())
    return ("NaN" if np.isnan(value.flat[dimension]) else "infinity") + _where(field, dimension)


def not_finite(subject: Subject) -> Iterator[Finding]:
    for name, field in subject.signature.items():
        if field.dtype.kind in "fc" and row_bytes(field):
            if field.per_episode:
                yield from _not_finite_values(subject, name, field)
            else:
                for part in subject.parts(name):
                    yield from _not_finite_steps(part, name, field)


def _not_finite_steps(part: Part, name: str, field: Field) -> Iterator[Finding]:
    marked = part.each(name, lambda span: _not_finite(part.read(name, span)))
    return part.findings(
        "not-finite", name, marked, lambda at: _first_not_finite(field, part.read(name, np.array([at])))
    )


def _not_finite_values(subject: Subject, name: str, field: Field) -> Iterator[Finding]:
    store, size = subject.store, max(1, BLOCK_BYTES // row_bytes(field))
    for start in range(0, len(store), size):
        values = store._snapshot.gather(name, store._records[start : start + size, SLOT])
        for at in np.flatnonzero(_not_finite(values)).tolist():
            message = _first_not_finite(field, values[at : at + 1])
            yield Finding("not-finite", message, store[start + at].id, name, remedy=("delete",))


def constant(subject: Subject) -> Iterator[Finding]:
    for name in subject.signals if subject.store.num_steps >= subject.pause else ():
        field, low, high = subject.signature[name], np.array(np.nan), np.array(np.nan)
        for values in (part.numbers(name, span) for part in subject.parts(name) for span in part.spans(name)):
            low, high = np.fmin(low, np.fmin.reduce(values)), np.fmax(high, np.fmax.reduce(values))
            if (low < high).all():
                break
        still = np.flatnonzero(low == high).tolist()
        if len(still) == len(low):
            message = f"is always {low[0]:.6g}" if (low == low[0]).all() else "never changes"
            is_dead_sensor = field.observation and subject.states != [name]
            yield Finding("constant", message, field=name, remedy=("drop",) if is_dead_sensor else ())
        elif still:
            shown = ", ".join(f"[{label(field, at)}] = {low[at]:.4g}" for at in still[:4]) + ", ..." * (len(still) > 4)
            yield Finding("constant", f"{len(still):,} of {len(low):,} dimensions: {shown}", field=name)


def spikes(subject: Subject) -> Iterator[Finding]:
    for name in subject.signals if subject.store.num_steps - len(subject.store) >= 2 * subject.pause else ():
        if subject.signature[name].dtype.kind == "f":
            for part in subject.parts(name):
                yield from _spikes(subject, part, name)


def _spikes(subject: Subject, part: Part, name: str) -> Iterator[Finding]:
    scale = subject.scale(name)
    # A dimension that is nearly always the same is a flag or a contact, which may jump to any likely size.
    size = np.maximum(np.abs(scale.high), 1)
    # A quiet dimension, such as the speed of an object that is then touched, may move as far as the field's others.
    quiet = np.minimum(np.fmax.reduce(scale.width), 30 * scale.width)
    far = np.where(
        scale.width > size / 1e6, np.maximum(4 * np.maximum(scale.width, scale.large_change), quiet), size * 1000
    )

    def spiking(span: slice) -> Array:
        """Give each place a dimension that is far out, and one that also jumps there or back; -1 is none."""
        values = part.numbers(name, span)
        jumping = outside = (values > scale.high + far) | (values < scale.high - scale.width - far)
        if outside.any():
            outside &= (values != 0) | (part.step[span, None] > 0)  # A reset leaves speeds at zero.
            sudden = (np.abs(np.diff(values, axis=0)) > far) & (part.step[span][1:, None] > 0)
            jumping = outside & (np.pad(sudden, ((1, 0), (0, 0))) | np.pad(sudden, ((0, 1), (0, 0))))
        return np.stack([np.where(found.any(axis=1), found.argmax(axis=1), -1) for found in (outside, jumping)], 1)

    outside, dimensions = part.each(name, spiking, reach=1).T
    # A sensor may stick at its wild value. With only the jumps marked, that stretch would be the one to keep.
    for first, count in zip(*part.runs(outside >= 0)):
        if (run := dimensions[first : first + count]).max() >= 0:
            np.copyto(run, outside[first : first + count], where=run < 0)

    def message(place: int) -> str:
        at = int(dimensions[place])
        value, usual = part.numbers(name, slice(place, place + 1))[0, at], scale.high[at] - scale.width[at]
        return f"{value:.4g}{_where(subject.signature[name], at)}, which is mostly {usual:.4g} to {scale.high[at]:.4g}"

    return part.findings("spike", name, dimensions >= 0, message)


def idle(subject: Subject) -> Iterator[Finding]:
    names = subject.states + [name for name in subject.actions if name in subject.signals]
    tolerances = subject.limits(names, of_width=1 / 200, of_change=1 / 2)
    for part in subject.parts() if tolerances else ():
        lasts = part.firsts + part.lengths - 1
        starts, ends = (_still(subject, part, tolerances, edge) for edge in (part.firsts, lasts))
        length = part.lengths[part.episode]
        before = np.minimum.reduceat(np.where(starts, length, part.step), part.firsts)
        after = np.minimum.reduceat(np.where(ends, length, length - 1 - part.step), part.firsts)
        for at in np.flatnonzero(np.maximum(before, after) >= np.maximum(part.pauses, part.lengths / 12)).tolist():
            episode = part.store[at]
            for finding in _idle(episode, int(before[at]), int(after[at]), int(part.pauses[at]), names[0]):
                yield _sparing_reward(finding, episode, subject.reward)


def _sparing_reward(finding: Finding, episode: Episode, reward: str | None) -> Finding:
    """Take back a trim that would cut off an episode's best reward, as when success comes once all is at rest."""
    if reward is None or finding.remedy[0] != "trim":
        return finding
    _, start, stop = finding.remedy
    rewards = episode[reward].reshape(-1)
    if (rewards[stop:] > rewards[start:stop].max()).any():
        message = finding.message + " (no command: a trim would cut off the highest reward)"
        return dataclasses.replace(finding, message=message, remedy=())
    return finding


def _still(subject: Subject, part: Part, tolerances: dict[str, Array], edges: Array) -> Array:
    """Say for each place whether all is as it is at its episode's edge."""

    def near(name: str, span: slice) -> Array:
        episode, values = part.episode[span], part.numbers(name, span)
        # With no state to go by, a steady action may be a steady speed: only zero is rest.
        rest = part.numbers(name, edges[episode]) if subject.states else 0
        moved = np.abs(values - rest) > tolerances[name]
        return np.asarray(~moved.any(axis=1) & ~np.isnan(values - rest).all(axis=1))

    return functools.reduce(np.logical_and, (part.each(name, functools.partial(near, name)) for name in tolerances))


def _idle(episode: Episode, before: int, after: int, pause: int, name: str) -> Iterator[Finding]:
    id_, length = episode.id, len(episode)
    if max(before, after) == length or before + after > length:
        yield Finding("idle", "nothing ever moves", id_, name, (0, length - 1), ("delete",))
        return
    if before >= max(pause, length / 12):
        message = f"nothing moves for the first {counted(before, 'step')}"
        yield Finding("idle", message, id_, name, (0, before - 1), ("trim", before - 1, length))
    if after >= max(pause, length / 12):
        message = f"nothing moves for the last {counted(after, 'step')}"
        message += " (a trim clears `terminated`)" * episode.terminated
        yield Finding("idle", message, id_, name, (length - after, length - 1), ("trim", 0, length - after + 1))


def time_gaps(subject: Subject) -> Iterator[Finding]:
    for name in subject.clocks:
        # A clock that mostly stands is coarser than the steps, and says nothing of them.
        if (usual := float(subject.scale(name).usual_change[0])) > 0:
            for part in subject.parts():
                yield from _time_gaps(part, name, usual)


def _time_gaps(part: Part, name: str, usual: float) -> Iterator[Finding]:
    times = part.read(name, slice(None)).reshape(-1)
    gaps = np.where(part.step > 0, change(np.roll(times, 1), times) / usual, 1)

    def message(place: int) -> str:
        if gaps[place] > 0:
            return f"jumps by {gaps[place] * usual:.4g}, {gaps[place]:.1f} times the usual step"
        return f"goes back by {-gaps[place] * usual:.4g}" if gaps[place] else "stands still"

    return part.findings("time-gap", name, (gaps > 1.9) | (gaps <= 0), message)
