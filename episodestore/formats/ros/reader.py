"""ROS 1 bags, ROS 2 bags and MCAP files. A bag is one episode, with a step for each tick of one clock.

A first pass surveys the `topics`. `clock` then chooses the ticks, and `readings` reads every message's values.
"""

import contextlib
import dataclasses
import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar, NamedTuple

import numpy as np

from episodestore.aliases import Array
from episodestore.errors import FormatError, UsageError
from episodestore.fields.field import Field
from episodestore.formats.containers.image_files import with_kind
from episodestore.formats.containers.spool import Spool
from episodestore.formats.ros import bags, clock
from episodestore.formats.ros.actions import action_column, action_leaves
from episodestore.formats.ros.ages import age_column
from episodestore.formats.ros.findings import facts, findings
from episodestore.formats.ros.readings import leaf_streams
from episodestore.formats.ros.topics import SECOND, Topic, usual_interval
from episodestore.formats.source import Source, SourceEpisode, Stream, Unit, fingerprint, head, matches
from episodestore.wording import listing

#: The types that tell of the software or draw on a screen, and measure nothing.
_PLUMBING = re.compile(
    r"(rcl_interfaces|rosgraph_msgs|diagnostic_msgs|rosbag2_interfaces|action_msgs|visualization_msgs)/"
    r"|foxglove\.(Log|SceneUpdate|ImageAnnotations)$"
)
_CAMERA_TYPE = re.compile(r".*(Image|Video)")


class _Column(NamedTuple):
    field: Field
    values: Array | Stream


class Ros(Source):
    """ROS 1 and 2 bags, and MCAP files with ROS, JSON or protobuf messages.

    **Streams.** Every message is kept, timed by its receipt: `obs/<topic>/<member>` has its values, and `stamp/<topic>`
    its header's time. Joints are sorted by name, and a message that brings only some repeats the others. Pictures are
    the RGB that ROS's subscribers show, Bayer and YUV too. Point clouds and lists of messages are ragged. Commands and
    latched topics, such as `/tf_static`, hold until their next message; any other is masked once it is stale. Small
    readings wait in a temporary file, whose folder `TMPDIR` chooses.

    **Steps.** A bag is one episode, with no final observation, and its ending is neither. A step reads each topic's
    latest message received at or before a tick. The clock is the slowest camera, else the joint states, else the
    busiest topic, and it ticks on where that topic is silent for over half a second while others go on. `--fps` gives
    a fixed rate instead, up to a million steps and ten more for each message. Steps start once the first command has
    been heard, and every steady topic that starts within 2 seconds or a tenth of the bag, and every command that
    follows the first as soon. A later topic is zero and masked, with age -1, until it starts.

    Each step has its time, which is also the int64 field `timestamp`, in nanoseconds. `age/<topic>` says how old each
    topic's value is: for each joint or transform, if they come in separate messages.

    **Commands** go under `command/`, and are joined into `action`; of a trajectory, that is its last point. They are
    the topics with the word `cmd`, `command`, `action` or `setpoint` in any letter case, or that end in
    `joint_trajectory`, and those of a type such as `*Command`, `*Cmd`, `JointTrajectory` or `JointJog`. Feedback,
    status, results and a controller's state are observations. A topic that the store has already keeps its side. If a
    command starts late, `action` has `optional="entries"`, and `mask/action` is False for its entries until then.

    The episode's attr `topics` lists each topic's gaps, its damaged messages, and what could not be read. A camera or
    command that cannot be read stops the import until you `--exclude` it. Logs, diagnostics and display markers are
    left out.
    """

    resamples = True
    settings: ClassVar = {
        "clock": "the topic whose messages are the steps; by default the slowest camera or the joints",
        "action": "the action's topics, separated by commas; by default those named like commands",
    }

    @classmethod
    def detect(cls, path: Path) -> bool:
        if path.is_dir():
            return b"rosbag2_bagfile_information" in head(path / "metadata.yaml", 4096)
        start = head(path, 16)
        return start.startswith((b"#ROSBAG V", bags.MCAP_MAGIC)) or (path.suffix == ".db3" and b"SQLite" in start)

    def units(self) -> list[Unit]:
        files = sorted(self.path.iterdir()) if self.path.is_dir() else [self.path]
        data = [file for file in files if file.suffix in (".mcap", ".db3", ".zstd")] or files
        return [Unit(data[0].name, fingerprint(*data))]  # A ROS 2 bag may be given as its folder or as its file.

    def read(self, unit: Unit) -> list[SourceEpisode]:
        surveyed = self._survey()
        topics = self._readable(surveyed)
        commands = self._commands(topics)
        ticks = self._ticks(topics, commands)
        fps = self.options.fps or round(SECOND / usual_interval(ticks), 2)
        self.attrs = {"fps": fps} if fps else {}
        columns = self._columns(topics, commands, ticks)
        self.fields = {name: column.field for name, column in columns.items()}
        for topic in surveyed:
            for finding in findings(topic, ticks):
                self.note(finding.kind, finding.text)
        steps = {name: values for name, (_, values) in columns.items() if not isinstance(values, Stream)}
        streams = {name: values for name, (_, values) in columns.items() if isinstance(values, Stream)}
        attrs = {"topics": {topic.name: facts(topic, ticks) for topic in surveyed}}
        return [SourceEpisode(steps, attrs=attrs, times_ns=ticks, streams=streams)]

    def _survey(self) -> list[Topic]:
        found: dict[str, Topic | None] = {}
        for entry in bags.entries(self.path):
            if entry.topic not in found:
                found[entry.topic] = self._new_topic(entry)
            topic = found[entry.topic]
            if topic is not None:
                topic.survey(entry)
        topics = sorted((topic for topic in found.values() if topic is not None), key=lambda topic: topic.name)
        for topic in topics:
            topic.settle()
        return topics

    def _new_topic(self, entry: bags.Entry) -> Topic | None:
        """Return None for a topic that is left out whole, and so has no say in the clock either."""
        if _PLUMBING.match(entry.type):
            self.note("skipped", f"{entry.topic}: {entry.type} is not imported")
            return None
        topic = Topic(entry.topic, entry.type)
        name = f"obs/{topic.place}"
        is_excluded = any(matches(name, glob) for glob in self.options.exclude) and not self.options.wants(name)
        return None if is_excluded else topic

    def _readable(self, surveyed: Sequence[Topic]) -> list[Topic]:
        """Return the topics that have fields. Refuse the bag if it would lose a camera or a command, or all."""
        lost = [topic for topic in surveyed if topic.has_lost_data and not topic.fields]
        readable = [topic for topic in surveyed if topic.fields]
        if not readable:
            causes = "".join(f"; {topic.name}: {topic.damage[0].why}" for topic in lost[:3])
            raise FormatError(f"the bag has no messages that can be imported{causes}")
        for topic in lost:
            is_camera = _CAMERA_TYPE.fullmatch(topic.type) and self.options.wants(f"obs/{topic.place}")
            is_command = topic.looks_like_command and "action" not in self.options.settings
            if is_camera or is_command:
                raise FormatError(f"{topic.name}: {topic.damage[0].why}; import the rest with {topic.exclusion}")
        return readable

    def _chosen(self, setting: str, topics: Sequence[Topic]) -> list[Topic]:
        given = self.options.settings[setting]
        by_place = {topic.place: topic for topic in topics}
        places = [name.strip("/ ") for name in given.split(",") if name]
        if not by_place.keys() >= set(places) or (setting == "clock" and len(places) != 1):
            known = listing((topic.name for topic in topics), 40)
            raise FormatError(f"--set {setting}={given}: the bag's topics are {known}")
        return [by_place[place] for place in places]

    def _commands(self, topics: Sequence[Topic]) -> list[Topic]:
        if "action" in self.options.settings:
            return self._chosen("action", topics)
        found = [topic for topic in topics if self._is_command(topic) and action_leaves(topic)]
        guess = f"action comes from {listing(topic.name for topic in found)}" if found else "there is no action"
        self.note("guessed", f"{guess}; --set action=TOPIC chooses")
        return found

    def _is_command(self, topic: Topic) -> bool:
        """Go by the store where it has the topic, so that its episodes have one action."""
        for group in ("command", "obs"):
            names = [f"{group}/{topic.place}{leaf}{end}" for leaf in topic.fields for end in ("", "/value")]
            if not self.options.stored.isdisjoint(map(self.options.renamed, names)):
                return group == "command"
        return topic.looks_like_command

    def _ticks(self, topics: Sequence[Topic], commands: Sequence[Topic]) -> Array:
        start = clock.start_of(topics, commands)
        has_clock = "clock" in self.options.settings
        if self.options.fps and has_clock:
            raise UsageError("--fps and --set clock each give the clock; use one of them")
        if self.options.fps:
            ticks = clock.at_rate(self.options.fps, start.time, topics)
        elif has_clock:
            ticks = self._chosen("clock", topics)[0].beats
        else:
            ticks = self._default_ticks(topics, commands, start.time)
        if ticks[-1] < start.time:
            raise FormatError(f"the clock stops before {start.topic.name} begins; use --fps or --set clock")
        self._note_start(start, topics)
        return ticks[ticks >= start.time]

    def _default_ticks(self, topics: Sequence[Topic], commands: Sequence[Topic], start: int) -> Array:
        topic = clock.default_clock(topics)
        self.note("guessed", f"a step is a message on {topic.name}; --set clock=TOPIC or --fps chooses")
        added = clock.added_ticks(topic, start, topics, commands)
        if len(added):
            self.note("warning", f"{len(added):,} steps go on at the rate of {topic.name} while it is silent")
        return np.sort(np.concatenate([topic.beats, added]))

    def _note_start(self, start: clock.Start, topics: Sequence[Topic]) -> None:
        seconds = (start.time - min(topic.times[0] for topic in topics)) / SECOND
        if seconds > 2:
            self.note("warning", f"the {seconds:.1f} s before {start.topic.name} was first heard have no steps")
        elif seconds:
            self.note("skipped", f"steps for the moments before {start.topic.name} was first heard")

    def _columns(self, topics: Sequence[Topic], commands: Sequence[Topic], ticks: Array) -> dict[str, _Column]:
        spool = self.opened.enter_context(contextlib.closing(Spool()))
        streams = leaf_streams(self.path, topics, spool)
        columns = {"timestamp": _Column(Field((), "int64"), ticks)}
        for topic in topics:
            group = "command" if topic in commands else "obs"
            max_age = math.inf if topic in commands or topic.is_latched else None
            for leaf, field in topic.fields.items():
                name = f"{group}/{topic.place}{leaf}"
                shown = with_kind(field, name, topic.forms[leaf].kind)
                columns[name] = _Column(
                    dataclasses.replace(shown, stream=True, max_age=max_age), streams[topic.name, leaf]
                )
            columns[f"age/{topic.place}"] = _Column(*age_column(topic, ticks))
            if topic.has_stamps:
                stamp = Field((), "int64", stream=True, max_age=max_age)
                columns[f"stamp/{topic.place}"] = _Column(stamp, Stream(topic.times, topic.stamps))
        if commands:
            columns["action"] = _Column(*action_column(commands, streams, ticks))
        return _with_no_field_as_group(columns)


def _with_no_field_as_group(columns: dict[str, _Column]) -> dict[str, _Column]:
    """Add "/value" to each name that others lie under, as /image does when /image/compressed is a topic too."""
    groups = {name[: slash.start()] for name in columns for slash in re.finditer("/", name)}
    return {f"{name}/value" if name in groups else name: column for name, column in columns.items()}
