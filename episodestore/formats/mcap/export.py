"""Export to MCAP, with ROS 2's messages."""

import contextlib
import heapq
import itertools
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from episodestore.aliases import Attrs
from episodestore.extras import require
from episodestore.fields.field import Field, field_to_json, is_sequential
from episodestore.fields.roles import is_picture
from episodestore.formats.exporting.presence import presence_field
from episodestore.formats.exporting.target import Target
from episodestore.formats.mcap import layout
from episodestore.formats.mcap.schedule import Slot, slots, step_times
from episodestore.formats.mcap.topics import EpisodeTopics
from episodestore.formats.mcap.values import Form, form_of
from episodestore.storage.table import ENDINGS
from episodestore.store.episode import Episode, record_of
from episodestore.wording import counted

McapWriter = Any  # mcap.writer.Writer

#: A reader of one short episode decodes the whole chunk that holds it.
_CHUNK_BYTES = 1 << 18


def export(target: Target) -> None:
    """Write MCAP for Foxglove, Rerun and ROS 2's tools: CDR messages with `ros2msg` schemas. It needs the `ros` extra.

    A `DEST` that ends in `.mcap` is one file. If its episodes overlap in time, they are laid end to end, and each has
    what was added to its times as `shift_ns`. Any other `DEST` is a folder with `episode_<id>.mcap` for each episode.

    Every reading is a message at its own time, and every step at its time. Steps that have none start from 0, at the
    episode's rate or `--fps`. A value that is absent is no message.

    | In the store | In MCAP |
    |---|---|
    | a field `a/b` or `a.b` | the topic `/a/b`; a message's `sequence` is the number of its step or reading |
    | a `jpeg` or `png` field | `sensor_msgs/CompressedImage`, with the stored files |
    | any other picture, `video` too | `sensor_msgs/Image`, with the same pixels, channels last |
    | floats | `std_msgs/Float64MultiArray`, which Rerun plots; a ragged value has no padding |
    | other numbers | such as `std_msgs/Int32`, or `std_msgs/Int32MultiArray` for an array |
    | text | `std_msgs/String`; JSON for an array |
    | single entries that are missing | NaN, or 0 among integers, with their flags on `/mask/<name>` |
    | a final observation | one more message; that of a per-episode field is at the first step |
    | steps, tasks, labels | `/episode/step`, `/episode/task`, and `/labels/<name>` wherever the text changes |
    | the fields, the store's attrs | the metadata `episodestore`; a channel's own has the `names` of its entries |
    | an episode's task, ending, attrs and labels | the metadata `episode/<id>` |

    Each value in the metadata is JSON. Importing the result gives the episodes back, with their own times.
    """
    is_one_file = target.dest.suffix == ".mcap"
    placed = slots(target, share_a_file=is_one_file)
    _note(target, placed)
    if is_one_file:
        with _File.created(target, target.path) as file:
            for episode in target.episodes():
                file.add(episode, placed[episode.id])
        return
    target.path.mkdir()
    for episode in target.episodes():
        with _File.created(target, target.path / f"episode_{episode.id:06d}.mcap") as file:
            file.add(episode, placed[episode.id])


def _note(target: Target, placed: dict[int, Slot]) -> None:
    shifted = sum(1 for slot in placed.values() if slot.shift)
    if shifted:
        target.note(
            "converted",
            f"{counted(shifted, 'episode')} to later times, so that none overlaps another or starts before 0; the "
            "metadata `episode/<id>` has each shift, as `shift_ns`",
        )
    for name, field in target.store.signature.items():
        if is_sequential(field):
            target.note("converted", f"{name!r} from video to the same frames as pixels, which take more room")
        elif is_picture(field) and form_of(field).type.endswith("MultiArray"):
            target.note("converted", f"{name!r} to an array of numbers, since ROS has no image of {field.dtype}")


class _File:
    """One open MCAP file. A topic gets its channel with its first message."""

    def __init__(self, target: Target, writer: McapWriter) -> None:
        self._target = target
        self._writer = writer
        signature = target.store.signature
        self._topics = layout.topics_for(signature, target.store.labels)
        text = form_of(Field((), "str"))
        self._forms: dict[str, Form] = {layout.STEP: form_of(Field((), "int64")), layout.TASK: text}
        self._forms |= {topic: form_of(signature[name]) for name, topic in self._topics.fields.items()}
        self._forms |= {topic: form_of(presence_field(signature[name])) for name, topic in self._topics.masks.items()}
        self._forms |= dict.fromkeys(self._topics.labels.values(), text)
        self._schemas: dict[str, int] = {}
        self._channels: dict[str, int] = {}
        about = {
            "version": layout.VERSION,
            "fields": {name: field_to_json(field) for name, field in signature.items()},
            "topics": self._topics._asdict(),
            "attrs": target.attrs,
        }
        self._add_metadata(layout.LIBRARY, about)

    @classmethod
    @contextlib.contextmanager
    def created(cls, target: Target, path: Path) -> Iterator["_File"]:
        mcap = require("mcap.writer", "ros")
        with path.open("wb") as stream:
            writer = mcap.Writer(stream, chunk_size=_CHUNK_BYTES)
            writer.start(profile="ros2", library=layout.LIBRARY)
            yield cls(target, writer)
            writer.finish()

    def add(self, episode: Episode, slot: Slot) -> None:
        topics = EpisodeTopics(self._target.store, episode, step_times(self._target, episode))
        queues = [zip(itertools.repeat(topic), sent) for topic, sent in topics.messages(self._topics).items()]
        counts = dict.fromkeys(self._forms, 0)
        for topic, sent in heapq.merge(*queues, key=lambda queued: queued[1].time):
            time = sent.time + slot.shift
            data = self._forms[topic].encode(sent.value, time)
            self._writer.add_message(self._channel(topic), time, data, publish_time=time, sequence=sent.number)
            counts[topic] += 1
        self._add_metadata(f"{layout.EPISODE}{episode.id}", self._about(episode, slot) | {"messages": counts})

    def _about(self, episode: Episode, slot: Slot) -> Attrs:
        record = record_of(episode)
        streams = [name for name, field in self._target.store.signature.items() if field.stream]
        return {
            "task": episode.task,
            "ending": ENDINGS[record.ending],
            "attrs": episode.attrs,
            "labels": {name: episode.segments(name) for name in self._topics.labels},
            "steps": len(episode),
            "has_final": bool(record.final),
            "has_times": episode.times_ns is not None,
            "first_ns": slot.first + slot.shift,
            "last_ns": slot.last + slot.shift,
            "shift_ns": slot.shift,
            "max_age_ns": {name: record.portions[name].max_age for name in streams},
            "digest": record.digest,
        }

    def _add_metadata(self, name: str, content: Attrs) -> None:
        self._writer.add_metadata(name, {key: json.dumps(value) for key, value in content.items()})

    def _channel(self, topic: str) -> int:
        if topic not in self._channels:
            form = self._forms[topic]
            if form.type not in self._schemas:
                self._schemas[form.type] = self._writer.register_schema(
                    form.type, "ros2msg", form.definition().encode()
                )
            metadata = {"names": json.dumps(form.field.names)} if form.field.names else {}
            metadata["offered_qos_profiles"] = ""  # ROS 2's profile requires the key.
            self._channels[topic] = self._writer.register_channel(topic, "cdr", self._schemas[form.type], metadata)
        return self._channels[topic]
