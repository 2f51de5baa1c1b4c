"""Choosing the times of a bag's steps, which are called ticks."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from episodestore.aliases import Array
from episodestore.errors import FormatError
from episodestore.formats.ros.actions import first_commanded
from episodestore.formats.ros.topics import PAUSE, SECOND, Topic

_SLOWEST_CLOCK = 2 * SECOND
#: Ticks that are no messages are limited to this many, and ten for each message.
_MOST_ADDED_TICKS = 10**6


class Start(NamedTuple):
    """When steps start, and the topic that they wait for."""

    time: int
    topic: Topic


def start_of(topics: Sequence[Topic], commands: Sequence[Topic]) -> Start:
    """Return when the first command, and the commands and other topics that start promptly, have all been heard."""
    first = min(int(topic.times[0]) for topic in topics)
    patience = max(2 * SECOND, (_end_of(topics) - first) // 10)
    commanded = min((first_commanded(topic) for topic in commands), default=first)
    waits = []
    for topic in topics:
        # To wait for a battery's report or a rare event would throw good steps away.
        matters = topic.is_picture or topic.is_joint_state or topic.is_steady
        deadline = commanded + patience if topic in commands else first + (patience if matters else PAUSE)
        waits += [Start(time, topic) for time in topic.arrivals if time <= deadline]
    return max(waits, key=lambda wait: wait.time)


def default_clock(topics: Sequence[Topic]) -> Topic:
    """Return the slowest camera, else the joint states, else the busiest topic."""
    by_count = sorted(topics, key=lambda topic: -len(topic.beats))
    # A topic of a few snapshots would throw most of the bag away.
    able = [topic for topic in by_count if topic.interval <= _SLOWEST_CLOCK]
    cameras = [topic for topic in able if topic.is_picture]
    if cameras:
        cameras = [topic for topic in cameras if len(topic.beats) > len(cameras[0].beats) // 10]
        longest = max(np.ptp(topic.beats) for topic in cameras)
        return [topic for topic in cameras if np.ptp(topic.beats) >= 0.8 * longest][-1]
    joints = [topic for topic in able if topic.is_joint_state and not topic.looks_like_command]
    return (joints or by_count)[0]


def at_rate(fps: float, start: int, topics: Sequence[Topic]) -> Array:
    """Return ticks at a fixed rate, from `start` to the bag's last message."""
    end = _end_of(topics)
    count = int((end - start) * fps / SECOND) + 1
    if count > _most_added(topics):
        raise FormatError(
            f"{fps:g} steps a second from {start} to {end} ns are {count:,} steps, and this bag's limit is "
            f"{_most_added(topics):,}; lower --fps or leave it out"
        )
    return start + np.round(np.arange(count) * (SECOND / fps)).astype(np.int64)


def added_ticks(clock: Topic, start: int, topics: Sequence[Topic], commands: Sequence[Topic]) -> Array:
    """Return ticks at the clock's rate for wherever it is silent, at either end too, while other topics go on."""
    ticks = [np.empty(0, np.int64)]
    going_on = [topic.times for topic in topics if topic.is_steady or topic in commands]
    if not going_on or clock.interval > _SLOWEST_CLOCK:
        return ticks[0]
    heard = np.sort(np.concatenate(going_on))
    interval = max(round(clock.interval), 1)
    edges = np.concatenate([[start - interval], clock.beats[clock.beats >= start], [_end_of(topics) + 2 * interval]])
    room = _most_added(topics)
    for index in np.flatnonzero(np.diff(edges) > max(PAUSE, 5 * interval) + 2 * interval):
        silent_from = int(edges[index])
        silent_to = int(edges[index + 1])
        for run in _runs(heard, silent_from, silent_to):
            first = max((int(run[0]) - silent_from) // interval, 1)
            last = -((silent_from - int(run[-1])) // interval)
            room -= last - first + 1
            if room < 0:
                raise FormatError(f"{clock.name} is too uneven to be the clock; choose with --set clock=TOPIC or --fps")
            grid = silent_from + np.arange(first, last + 1) * interval
            ticks.append(grid[grid < silent_to - interval // 2])
    return np.unique(np.concatenate(ticks))


def _runs(times: Array, after: int, before: int) -> list[Array]:
    """Return the times between two others, split at each pause."""
    inside = times[np.searchsorted(times, after, "right") : np.searchsorted(times, before)]
    runs = np.split(inside, np.flatnonzero(np.diff(inside) > PAUSE) + 1)
    # When a whole recording is paused, a few messages just outlast the clock's. They make no steps.
    return [run for run in runs if len(run) and run[-1] > after + PAUSE and run[0] < before - PAUSE]


def _end_of(topics: Sequence[Topic]) -> int:
    return max(int(topic.times[-1]) for topic in topics)


def _most_added(topics: Sequence[Topic]) -> int:
    return _MOST_ADDED_TICKS + 10 * sum(len(topic.times) for topic in topics)
