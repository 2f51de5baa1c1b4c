"""The overview's charts. Each bar counts `all` and those `listed`, and has the filter's `term` that keeps its own."""

import json
import math
import re
from collections.abc import Callable

import numpy as np

from episodestore.aliases import Array, Json
from episodestore.inspect.attributes import SortKey
from episodestore.inspect.columns import Columns
from episodestore.inspect.series import label
from episodestore.storage.selection import Selection
from episodestore.storage.table import ENDINGS
from episodestore.viewer import dimensions
from episodestore.viewer.plots import PAGE
from episodestore.viewer.text import LONGEST_CELL

_BINS = 24
_MOST_BARS = 12
_MOST_ATTRS = 8
#: Beyond this, the edges of bins could overflow.
_LARGEST = 1e300


def charts(columns: Columns, listed: Array, scores: dict[str, Array]) -> dict[str, Json]:
    """Return the charts of the episodes' `labels` and `scores`, and the `fields` whose dimensions have some."""
    episodes = columns.episodes
    labels = [_episode_histogram("steps", "length", episodes.column("length"), listed)]
    if any(episodes.tasks):
        labels.append(_categories("task", "task", episodes.tasks, episodes.column("task"), listed))
    names = sorted(columns.store_attr_names, key=lambda name: (name != "success", name))
    labels += filter(None, (_attr_chart(columns, name, listed) for name in names[:_MOST_ATTRS]))
    labels.append(_categories("ending", "ending", list(ENDINGS), episodes.column("ending"), listed))
    known = {name: values for name, values in scores.items() if np.isfinite(values).any()}
    fields = {name: field for name, field in episodes.signature.items() if dimensions.has_distribution(field)}
    return {
        "labels": labels,
        "scores": [_episode_histogram(name, f"scores.{name}", values, listed) for name, values in known.items()],
        "fields": [{"name": name, "size": math.prod(field.shape), "page": PAGE} for name, field in fields.items()],
    }


def distributions(episodes: Selection, name: str, first: int, listed: Array) -> dict[str, Json]:
    """Return the `charts` of a page of a field's dimensions, which count `sampled` of its `total` values."""
    field = episodes.signature[name]
    (positions, values), total = dimensions.sample(episodes, name, slice(first, first + PAGE))
    found = []
    for dimension, column in enumerate(values.T, first):

        def term(low: str, high: str, dimension: int = dimension) -> str:
            return f"{low}<={_word(name)}[{dimension}]<{high}"

        found.append(_histogram(label(field, dimension), column, listed[positions], term))
    return {"charts": found, "sampled": len(positions), "total": total}


def _word(text: str) -> str:
    """Return a text as the filter takes it: in quotes, unless it is a plain word that can be nothing else."""
    is_plain = re.fullmatch(r"[A-Za-z_][\w./-]*", text) and text.lower() not in ("true", "false", "null", "nan", "inf")
    return text if is_plain else json.dumps(text, ensure_ascii=False)


def _attr_chart(columns: Columns, name: str, listed: Array) -> dict[str, Json] | None:
    """An attribute with many values gets a histogram if they are numbers, and else no chart."""
    keys, codes = columns.named(f"attrs.{name}")
    distinct = list(dict.fromkeys(keys))
    column = name if columns.full_name(name) == f"attrs.{name}" else f"attrs.{name}"
    if len(distinct) > _MOST_BARS:
        if any(key and key.is_text for key in distinct):
            return None
        numbers = np.array(list(map(_number_of, keys)), np.float64)
        return _episode_histogram(name, column, numbers.take(codes), listed)
    if any(key and len(str(key.value)) > LONGEST_CELL for key in distinct):
        return None
    position_of = {key: position for position, key in enumerate(distinct)}
    positions = np.array([position_of[key] for key in keys], np.int64).take(codes)
    return _categories(name, column, list(map(_value_of, distinct)), positions, listed)


def _number_of(key: SortKey | None) -> float:
    return key.value if key and not isinstance(key.value, str) and abs(key.value) <= _LARGEST else math.nan


def _value_of(key: SortKey | None) -> Json:
    return key.value if key else None


def _categories(title: str, column: str, values: list[Json], positions: Array, listed: Array) -> dict[str, Json]:
    """Return bars for the most common values, and how many `more` there are."""
    counts = np.bincount(positions, minlength=len(values))
    in_list = np.bincount(positions[listed], minlength=len(values))
    used = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
    bars = []
    for position in used[:_MOST_BARS].tolist():
        value = values[position]
        typed = _word(value) if isinstance(value, str) else json.dumps(value)
        text = "not set" if value is None else value[:LONGEST_CELL] if isinstance(value, str) else typed
        sizes = {"all": int(counts[position]), "listed": int(in_list[position])}
        bars.append({"text": text, "term": f"{_word(column)}={typed}"} | sizes)
    return {"title": title, "kind": "categories", "bars": bars, "more": len(used) - len(bars)}


def _episode_histogram(title: str, column: str, values: Array, listed: Array) -> dict[str, Json]:
    name = _word(column)
    return _histogram(title, values, listed, lambda low, high: f"{name}>={low} {name}<{high}")


def _histogram(title: str, values: Array, listed: Array, term: Callable[[str, str], str]) -> dict[str, Json]:
    """The bins are cut at the very numbers that their terms have, so a click keeps what the bar counts."""
    is_drawn = np.abs(values) <= _LARGEST
    values = values[is_drawn].astype(np.float64)
    texts = _edges(values) if len(values) else []
    bins = np.array(texts, np.float64).searchsorted(values, "right") - 1
    counts = np.bincount(bins, minlength=max(0, len(texts) - 1)).tolist()
    in_list = np.bincount(bins[listed[is_drawn]], minlength=len(counts)).tolist()
    bars = [
        {"low": low, "high": high, "term": term(low, high), "all": count, "listed": count_in_list}
        for low, high, count, count_in_list in zip(texts, texts[1:], counts, in_list)
    ]
    if (values == values.round()).all():
        bars = [bar | {"text": bar["low"]} if float(bar["high"]) - float(bar["low"]) == 1 else bar for bar in bars]
    if len(values) and values.min() == values.max():
        return {"title": title, "kind": "categories", "bars": [bars[0] | {"text": f"always {values[0]:g}"}]}
    return {"title": title, "kind": "histogram", "bars": bars}


def _edges(values: Array) -> list[str]:
    """Return round numbers from at or below the lowest value to above the highest. Whole values get whole bins."""
    low = float(values.min())
    high = float(values.max())
    rough = (high - low) / _BINS or abs(low) / 1000
    rough = max(rough, abs(low) * 1e-12, 1 / _LARGEST)  # Floats must tell the edges apart.
    if (values == values.round()).all():
        rough = max(rough, 1)
    power = math.floor(math.log10(rough))
    digit = next(digit for digit in (1, 2, 5, 10) if digit * 10.0**power >= rough)
    width = digit * 10.0**power
    multiples = range(math.floor(low / width) - 1, math.floor(high / width) + 3)
    edges = np.array([float(f"{multiple * digit}e{power}") for multiple in multiples])
    first, last = edges.searchsorted([low, high], "right")
    return [repr(edge).removesuffix(".0") for edge in edges[first - 1 : last + 1].tolist()]
