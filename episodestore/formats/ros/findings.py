"""What an import has to say of a topic: its gaps, its damage, and a late start."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np

from episodestore.aliases import Array, Attrs
from episodestore.formats.ros.topics import SECOND, Topic

_MOST_GAPS = 100
_MOST_DAMAGE_NOTES = 5
_SHORTEST_GAP = SECOND // 20


class Finding(NamedTuple):
    kind: Literal["skipped", "warning"]
    text: str


class _Gap(NamedTuple):
    start: int
    length: int


def facts(topic: Topic, ticks: Array) -> Attrs:
    """Return the topic's entry in the episode's attr "topics"."""
    found: Attrs = {"type": topic.type, "frame_id": topic.frame_id, "messages": len(topic.times)}
    gaps = _gaps(topic, ticks)
    if gaps:
        found["gaps"] = [list(gap) for gap in gaps[:_MOST_GAPS]]
    if topic.damage:
        found["damaged"] = [list(damage) for damage in topic.damage]
    if topic.unread:
        found["unread"] = dict(topic.unread)
    return found


def findings(topic: Topic, ticks: Array) -> Iterator[Finding]:
    """Yield the topic's lines in the closing report."""
    for leaf, why in topic.unread.items():
        yield Finding("skipped", f"{topic.name}{leaf}: {why}")
    if not topic.fields:
        if topic.damage:
            yield Finding("warning", f"{topic.name} is not imported: {topic.damage[0].why}")
        elif not topic.unread:
            yield Finding("skipped", f"{topic.name}: it has no values")
        return
    yield from _damage_findings(topic)
    if topic.jogs_other_joints:
        yield Finding("warning", f"{topic.name} is no part of the action: its messages name different joints")
    if ticks[0] < topic.arrivals[-1]:
        yield Finding("warning", f"{topic.name} starts late; until then it is zero, and its age is -1")
    gaps = _gaps(topic, ticks)
    if gaps:
        worst = max(gaps, key=lambda gap: gap.length)
        longest = f"{worst.length / SECOND:.3f} s from {worst.start}"
        yield Finding("warning", f"{topic.name} has {len(gaps)} gap(s), the longest {longest}")


def _damage_findings(topic: Topic) -> Iterator[Finding]:
    for damage in topic.damage[:_MOST_DAMAGE_NOTES]:
        yield Finding("warning", f"{topic.name}: the message at {damage.time} ns is left out: {damage.why}")
    if topic.damaged > _MOST_DAMAGE_NOTES:
        yield Finding("warning", f"{topic.name}: {topic.damaged:,} damaged messages in all are left out")


def _gaps(topic: Topic, ticks: Array) -> list[_Gap]:
    """Return the silences of over five usual intervals, the one after the last message included."""
    gaps = set()
    for _, times in topic.timelines:
        if len(times) <= 3:
            continue
        waits = np.diff(times, append=max(times[-1], ticks[-1]))
        usual = np.quantile(waits[:-1], 0.75, method="lower")
        for index in np.flatnonzero(waits > max(5 * usual, _SHORTEST_GAP)):
            gaps.add(_Gap(start=int(times[index]), length=int(waits[index])))
    return sorted(gaps)
