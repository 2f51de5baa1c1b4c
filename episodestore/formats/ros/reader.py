"""ROS 1 bags, ROS 2 bags and MCAP files. A bag is one episode, with a step for each tick of one clock."""

import contextlib
import functools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from episodestore.aliases import Array
from episodestore.errors import FormatError, UsageError
from episodestore.extras import require
from episodestore.fields.field import Field, memory_dtype
from episodestore.formats.importing.source import Episode, Lazy, Source, Unit, fingerprint, head, matches
from episodestore.formats.ros.messages import picture
from episodestore.formats.ros.topics import Topic
from episodestore.wording import listing

_SECOND = 10**9
# An action server's replies and a controller's state lie under names like a command's.
_COMMAND = re.compile(
    r"(?!.*/(feedback|status|result|cancel|transition_event|controller_state)$)"
    r"(.*[/_])?((cmd|commands?|actions?)($|[/_])|joint_trajectory$)"
)
_PLUMBING = re.compile(r"(rcl_interfaces|rosgraph_msgs|diagnostic_msgs|rosbag2_interfaces|action_msgs)/")
_UNREAD = ("sensor_msgs/msg/PointCloud2", "nav_msgs/msg/OccupancyGrid")


class Ros(Source):
    settings: ClassVar = {
        "clock": "the topic whose messages are the steps; by default the slowest camera or the joints",
        "action": "the action's topics, separated by commas; by default those named like commands",
    }

    @classmethod
    def detect(cls, path: Path) -> bool:
        if path.is_dir():
            return b"rosbag2_bagfile_information" in head(path / "metadata.yaml", 4096)
        start = head(path, 16)
        return start.startswith((b"#ROSBAG V", b"\x89MCAP")) or (path.suffix == ".db3" and b"SQLite" in start)

    def units(self) -> list[Unit]:
        files = sorted(self.path.iterdir()) if self.path.is_dir() else [self.path]
        data = [file for file in files if file.suffix in (".mcap", ".db3", ".zstd")] or files
        return [Unit(data[0].name, fingerprint(*data))]  # A ROS 2 bag may be given as its folder or as its file.

    def read(self, unit: Unit) -> list[Episode]:
        topics = self._survey()
        commands = self._commands(topics)
        ticks = self._ticks(topics, commands)
        episode = Episode({"timestamp": ticks})
        if len(ticks) > 1:
            self.attrs = {"fps": self.options.fps or round(_SECOND / max(np.median(np.diff(ticks)), 1), 2)}
        small = self._hold([topic for topic in topics.values() if not topic.is_picture], ticks)
        columns: dict[str, tuple[Field, Any]] = {}
        for topic in topics.values():
            times = np.array(topic.times)
            latest = np.searchsorted(times, ticks, "right") - 1
            known, place = ticks >= topic.complete, topic.name.strip("/")
            for leaf, field in topic.fields.items():
                frames = Lazy(len(ticks), functools.partial(self._frames, topic, latest))
                columns[_name(topic, leaf, commands)] = field, small.get((topic.name, leaf), frames)
            columns[f"age/{place}"] = Field((), "int64"), np.where(known, ticks - times[latest], -1)
            if topic.stamps:
                columns[f"stamp/{place}"] = (Field((), "int64"), np.where(known, np.array(topic.stamps)[latest], 0))
            episode.attrs.setdefault("topics", {})[topic.name] = self._report(topic, ticks, latest)
        for name, (field, column) in columns.items():
            # /camera/image and /camera/image/compressed may both be topics.
            name += "/value" * any(other.startswith(f"{name}/") for other in columns)
            self.fields[name], episode.steps[name] = field, column
        self._action(episode, commands, small)
        return [episode]

    @contextlib.contextmanager
    def _open(self) -> Iterator[Any]:
        highlevel, types = require("rosbags.highlevel", "ros"), require("rosbags.typesys", "ros")
        try:
            with highlevel.AnyReader([self.path], default_typestore=_standard(types)) as bag:
                yield bag
        except (FormatError, UsageError, ImportError):
            raise
        except Exception as error:  # rosbags lets through the errors of its decompressors and of SQLite.
            remedy = "if the recording was cut short, repair it with rosbag reindex or mcap recover"
            raise FormatError(f"the bag cannot be read ({str(error) or repr(error)}); {remedy}") from error

    def _survey(self) -> dict[str, Topic]:
        topics: dict[str, Topic] = {}
        with self._open() as bag:
            for name, info in bag.topics.items():
                if info.msgtype not in bag.typestore.fielddefs:
                    self.note("skipped", f"{name}: the bag does not define one message type for it")
                elif _PLUMBING.match(info.msgtype) or info.msgtype in _UNREAD:
                    self.note("skipped", f"{name}: {info.msgtype} is not imported")
                elif not self._excluded(f"obs/{name.strip('/')}"):
                    topics[name] = Topic(name, info.msgtype)
            for link, time, raw in _messages(bag, list(topics)):
                topic = topics[link.topic]
                if topic.times and time < topic.times[-1]:
                    raise FormatError(f"time runs backwards on {link.topic} at {time}; import each file alone")
                topic.survey(time, bag.deserialize(raw, link.msgtype))
        for topic in topics.values():
            topic.fields = {leaf: field for leaf, field in topic.fields.items() if 0 not in field.shape}
            for leaf, why in topic.unread.items():
                self.note("skipped", f"{topic.name}{leaf}: {why}")
            if not topic.fields and not topic.unread:
                self.note("skipped", f"{topic.name}: it has no values")
        if not any(topic.fields for topic in topics.values()):
            raise FormatError("the bag has no messages that can be imported")
        return {name: topic for name, topic in topics.items() if topic.fields}

    def _excluded(self, name: str) -> bool:
        """Say whether --exclude names a whole topic, which then has no say in the clock either."""
        return any(matches(name, glob) for glob in self.options.exclude) and not self.options.wants(name)

    def _chosen(self, setting: str, topics: dict[str, Topic]) -> list[Topic]:
        by_place = {name.strip("/"): topic for name, topic in topics.items()}
        names = [name.strip("/ ") for name in self.options.settings[setting].split(",") if name]
        if not by_place.keys() >= set(names) or (setting == "clock" and len(names) != 1):
            got = self.options.settings[setting]
            raise FormatError(f"--set {setting}={got}: the bag's topics are {listing(topics, 40)}")
        return [by_place[name] for name in names]

    def _commands(self, topics: dict[str, Topic]) -> list[Topic]:
        if "action" in self.options.settings:
            return self._chosen("action", topics)
        found = [topic for name, topic in topics.items() if _COMMAND.match(name) and _action_leaves(topic)]
        guess = f"action comes from {listing(topic.name for topic in found)}" if found else "there is no action"
        self.note("guessed", f"{guess}; --set action=TOPIC chooses")
        return found

    def _ticks(self, topics: dict[str, Topic], commands: list[Topic]) -> Array:
        """Return the steps' times, from when the commands and all topics that start promptly are known."""
        first = min(topic.times[0] for topic in topics.values())
        last = max(topic.times[-1] for topic in topics.values())
        prompt = first + max(2 * _SECOND, (last - first) // 10)
        waited = (t for t in topics.values() if t.complete <= prompt or t in commands or t.is_picture)
        slowest = max(waited, key=lambda topic: topic.complete, default=None)
        start = slowest.complete if slowest else first
        if fps := self.options.fps:
            if "clock" in self.options.settings:
                raise UsageError("--fps and --set clock each give the clock; use one of them")
            count = int((last - start) * fps / _SECOND) + 1
            if count > 10**8:
                raise FormatError(f"{fps} steps a second from {start} to {last} ns are too many; leave --fps out")
            ticks = start + np.round(np.arange(count) * (_SECOND / fps)).astype(np.int64)
        else:
            ticks = np.array(self._clock(topics).times)
        if slowest and ticks[0] < start:
            self.note("skipped", f"the ticks before {slowest.name} was first heard")
        if ticks[-1] < start:
            raise FormatError("the clock stops before every topic has begun; use --fps or --set clock")
        return ticks[ticks >= start]

    def _clock(self, topics: dict[str, Topic]) -> Topic:
        if "clock" in self.options.settings:
            return self._chosen("clock", topics)[0]
        busiest = sorted(topics.values(), key=lambda topic: -len(topic.times))
        cameras = [topic for topic in busiest if topic.is_picture]
        # A topic of a few snapshots would throw most of the bag away.
        cameras = [topic for topic in cameras if len(topic.times) > max(len(cameras[0].times) // 10, 1)]
        joints = [t for t in busiest if t.kind.endswith("/JointState") and not _COMMAND.match(t.name)]
        clock = (cameras[::-1] or joints or busiest)[0]
        self.note("guessed", f"a step is a message on {clock.name}; --set clock=TOPIC or --fps chooses")
        return clock

    def _hold(self, topics: list[Topic], ticks: Array) -> dict[tuple[str, str], Any]:
        """Return each topic's latest known values at each tick, by topic and leaf."""
        by_name = {topic.name: topic for topic in topics}
        columns: dict[tuple[str, str], Any] = {
            (topic.name, leaf): [None] * len(ticks)
            if field.ragged
            else np.empty((len(ticks), *field.shape), memory_dtype(field))
            for topic in topics
            for leaf, field in topic.fields.items()
        }
        with self._open() as bag:
            messages = _messages(bag, list(by_name))
            waiting = next(messages, None)
            for step, tick in enumerate(ticks.tolist()):
                while waiting and waiting[1] <= tick:
                    by_name[waiting[0].topic].hear(bag.deserialize(waiting[2], waiting[0].msgtype))
                    waiting = next(messages, None)
                for (name, leaf), column in columns.items():
                    column[step] = by_name[name].value(leaf)
        return columns

    def _frames(self, topic: Topic, latest: Array) -> Iterator[Any]:
        with self._open() as bag:
            for (link, time, raw), uses in zip(_messages(bag, [topic.name]), np.bincount(latest).tolist()):
                if uses:
                    field, value = picture(bag.deserialize(raw, link.msgtype))
                    if field != topic.fields[""]:
                        raise FormatError(f"{topic.name} changes from {topic.fields['']} to {field} at {time}")
                    yield from [value] * uses

    def _report(self, topic: Topic, ticks: Array, latest: Array) -> dict[str, Any]:
        """Note the topic's gaps and unused messages, and return them for the episode's attrs."""
        times = np.array(topic.times)
        facts: dict[str, Any] = {"type": topic.kind, "frame_id": topic.frame, "messages": len(times)}
        unused = len(times) - len(np.unique(latest[latest >= 0]))
        if unused:
            self.note("skipped", f"{topic.name}: {unused:,} of {len(times):,} messages are not used by any step")
        if ticks[0] < topic.complete:
            self.note("warning", f"{topic.name} starts late; until then it is zero, and its age is -1")
        if len(times) > 3:
            # The silence after a topic's last message counts too.
            waits = np.diff(times, append=max(times[-1], ticks[-1]))
            gaps = np.flatnonzero(waits > max(5 * np.quantile(waits[:-1], 0.75, method="lower"), _SECOND // 20))
            if len(gaps):
                facts["gaps"] = [[int(times[i]), int(waits[i])] for i in gaps[:100]]
                worst = f"{waits.max() / _SECOND:.3f} s from {times[waits.argmax()]}"
                self.note("warning", f"{topic.name} has {len(gaps)} gap(s), the longest {worst}")
        return facts

    def _action(self, episode: Episode, commands: list[Topic], small: dict[tuple[str, str], Any]) -> None:
        parts, labels = [], []
        for topic in commands:
            if not _action_leaves(topic):
                raise FormatError(f"{topic.name} has no numbers of a fixed size, so it cannot be the action")
            for leaf in _action_leaves(topic):
                column, field = small[topic.name, leaf], topic.fields[leaf]
                parts.append(column.reshape(len(column), -1))
                stem = topic.name * (len(commands) > 1) + leaf * (leaf != "/position")
                entries = field.names or (range(field.shape[0]) if field.shape else [""])
                labels += [f"{stem}/{entry}".strip("/") or topic.name for entry in entries]
        if parts:
            episode.steps["action"] = np.concatenate(parts, axis=1, dtype=np.float64)
            self.fields["action"] = Field((len(labels),), "float64", names=labels)


@functools.cache
def _standard(types: Any) -> Any:
    """Return the standard message types, for ROS 2 bags from before they held their definitions."""
    return types.get_typestore(types.Stores.LATEST)


def _messages(bag: Any, topics: list[str]) -> Iterator[tuple[Any, int, bytes]]:
    links = [link for link in bag.connections if link.topic in topics]
    return iter(bag.messages(links) if links else ())  # To rosbags, no connections means all.


def _name(topic: Topic, leaf: str, commands: list[Topic]) -> str:
    return f"{'command' if topic in commands else 'obs'}/{topic.name.strip('/')}{leaf}"


def _action_leaves(topic: Topic) -> list[str]:
    numbers = [leaf for leaf, f in topic.fields.items() if f.dtype.kind != "U" and not f.ragged]
    if topic.kind.endswith(("/JointState", "/JointTrajectory")):
        return numbers[:1]  # The positions where there are any, else the velocities.
    return [] if topic.is_picture else numbers
