"""LeRobot's language columns, from which its recipes take the subtask, plan, memory and motion of each frame.

Each frame of `language_persistent` has all of its episode's rows. A row holds from its timestamp until the next of
its style, so a row with no text ends a label.
"""

import json
from fractions import Fraction

import numpy as np

from episodestore.aliases import Array, Attrs
from episodestore.errors import UsageError
from episodestore.extras import require
from episodestore.formats.containers.parquet import ArrowArray, ArrowType
from episodestore.formats.exporting.target import Target
from episodestore.formats.lerobot.layout import EVENTS, IS_DERIVED, LABEL_STYLES, PERSISTENT
from episodestore.storage.segments import holds_step_text
from episodestore.store.episode import Episode
from episodestore.store.store import Store, selection_of


def stored_language(store: Store) -> list[str]:
    """Return the fields in which an import kept LeRobot's language columns, as JSON."""
    signature = store.signature
    return [name for name in (PERSISTENT, EVENTS) if name in signature and holds_step_text(signature[name])]


class Language:
    """Makes the language columns. `features` has their entries of info.json, and is empty if there are none."""

    def __init__(self, target: Target, fps: Fraction) -> None:
        store = target.store
        self._store = store
        self._fps = float(fps)
        self._stored = stored_language(store)
        texts = [name for name, field in store.signature.items() if holds_step_text(field)]
        # Imported rows must not bring back labels that have all been removed since.
        labels = selection_of(store).snapshot.commit.labels if self._stored else store.labels
        texts += [name for name in labels if name not in store.signature]
        self._styles = [style for style in LABEL_STYLES if style in texts]
        self.features: dict[str, Attrs] = {}
        if self._styles or self._stored:
            self.features = {key: {"dtype": "language", "shape": (1,), "names": None} for key in (PERSISTENT, EVENTS)}
        if self._styles and not self._stored:
            for feature in self.features.values():
                feature["info"] = {IS_DERIVED: True}
        for style in self._styles:
            target.note("converted", f"{style}: also the {style!r} rows of {PERSISTENT}, for LeRobot's recipes")

    def persistent_rows(self, episode: Episode) -> ArrowArray:
        """Return what every frame of the episode has in `language_persistent`, as a column of one entry."""
        rows = self._other_rows(episode) if PERSISTENT in self._stored else []
        for style in self._styles:
            rows += self._label_rows(episode, style)
        rows.sort(key=lambda row: row["timestamp"])
        return require("pyarrow", "arrow").array([rows], _list_type(timed=True))

    def columns(self, episode: Episode, steps: Array, persistent_rows: ArrowArray) -> dict[str, ArrowArray]:
        events: list[list[Attrs]] = [[]] * len(steps)
        if EVENTS in self._stored:
            events = [_parsed(episode, EVENTS, text) for text in self._store.take(EVENTS, episode.id, steps)]
        return {
            PERSISTENT: persistent_rows.take(np.zeros(len(steps), np.int64)),
            EVENTS: require("pyarrow", "arrow").array(events, _list_type(timed=False)),
        }

    def _label_rows(self, episode: Episode, style: str) -> list[Attrs]:
        texts = {}  # By the step from which each holds.
        for segment in episode.segments(style):
            texts[segment.start] = segment.label
            texts[segment.stop] = ""
        texts.pop(len(episode), None)
        return [
            {"role": "assistant", "content": text, "style": style, "timestamp": step / self._fps}
            for step, text in texts.items()
        ]

    def _other_rows(self, episode: Episode) -> list[Attrs]:
        """Return the imported rows that no label stands for. After a trim, the episode's time starts later."""
        rows = _parsed(episode, PERSISTENT, self._store.take(PERSISTENT, episode.id, [0])[0])
        rows = [row for row in rows if row.get("style") not in self._styles]
        if "timestamp" not in self._store.signature:
            return [row | {"timestamp": row.get("timestamp") or 0.0} for row in rows]
        times = np.ravel(episode["timestamp"]).astype(np.float32)
        return [row | {"timestamp": self._moved(row.get("timestamp") or 0.0, times)} for row in rows]

    def _moved(self, time: float, times: Array) -> float:
        """Return the new time of the first step at or after an old one. Those before the episode keep their order."""
        if np.float32(time) < times[0]:
            return time - float(times[0])
        return int(times.searchsorted(np.float32(time))) / self._fps


def _parsed(episode: Episode, name: str, text: str) -> list[Attrs]:
    try:
        rows = [dict(row) for row in json.loads(text or "[]")]
    except (ValueError, TypeError):
        raise UsageError(
            f"LeRobot needs a list of rows as JSON in {name!r}, but episode {episode.id} has {text!r:.60}; "
            "give the field another name (episodestore field rename)"
        ) from None
    for row in rows:
        if row.get("tool_calls"):
            row["tool_calls"] = [call if isinstance(call, str) else json.dumps(call) for call in row["tool_calls"]]
    return rows


def _list_type(*, timed: bool) -> ArrowType:
    arrow = require("pyarrow", "arrow")
    text = arrow.string()
    timestamp = {"timestamp": arrow.float32()} if timed else {}
    members = {"role": text, "content": text, "style": text, **timestamp, "camera": text}
    return arrow.list_(arrow.struct(members | {"tool_calls": arrow.list_(text)}))
