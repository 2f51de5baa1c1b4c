"""What a notebook shows for a store and for an episode. Colours are inherited, so any theme suits."""

import base64
import html
from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np

from episodestore.aliases import Array
from episodestore.codecs.png import Png
from episodestore.display import pictures
from episodestore.errors import EpisodeStoreError
from episodestore.fields.field import Field, describe, is_text, row_bytes
from episodestore.fields.roles import is_picture
from episodestore.storage import table
from episodestore.storage.commit import TASKS
from episodestore.wording import counted

if TYPE_CHECKING:
    from episodestore.store.episode import Episode
    from episodestore.store.store import Store

_COLOURS = ("#4f7cf0", "#f08c2e", "#22a879", "#e5516b", "#9a6ce6", "#1fb0cf", "#c9a512", "#e070c0")
_MOST_FIELDS, _MOST_TASKS, _MOST_ATTRS, _LONGEST = 40, 8, 8, 120
_FRAMES, _PIXELS, _POINTS, _MOST_BYTES = 5, 64, 300, 8 << 20


def store_html(store: "Store") -> str:
    """Summarise the table and the signature. No steps are read."""
    episodes = store.episodes
    facts = [counted(len(store), "episode"), counted(store.num_steps, "step")]
    if len(store):
        facts.append(f"lengths {episodes['length'].min():,} to {episodes['length'].max():,}")
    facts += [f"{count:,} {name}" for name in ("terminated", "truncated") if (count := int(episodes[name].sum()))]
    fields = [
        [_text(name), _text(describe(field)), field.codec, _text(_remarks(field))]
        for name, field in store.signature.items()
    ]
    counts = np.bincount(episodes["task"])
    largest = np.argsort(-counts, kind="stable")[: min(_MOST_TASKS, np.count_nonzero(counts))].tolist()
    tasks = {store._snapshot.text(TASKS, row): counts[row] for row in largest}
    rows = [[_text(task or "(no task)"), f"{count:,}"] for task, count in tasks.items() if any(tasks)]
    return _block(
        f"{'Store' if store._chosen is None else 'View of'} {store.path}",
        facts + _pairs(store.attrs),
        _table(["field", "type", "codec", ""], fields[:_MOST_FIELDS], len(fields)),
        _table(["task", "episodes"], rows, int(np.count_nonzero(counts))),
    )


def episode_html(episode: "Episode") -> str:
    """Show each field as frames, curves or text, from a bounded number of evenly spread steps."""
    signature = episode._snapshot.signature
    ending = ("no ending", "terminated", "truncated")[episode._record[table.ENDING]]
    rows = []
    for name, field in list(signature.items())[:_MOST_FIELDS]:
        try:
            preview = _preview(episode, name, field)
        except EpisodeStoreError as error:  # Such as a codec that is not installed: the other fields still show.
            preview = html.escape(str(error))
        rows.append([_text(name), _text(describe(field)), preview])
    title = f"Episode {episode.id}" + (f": {episode.task:.{_LONGEST}}" if episode.task else "")
    facts = [counted(len(episode), "step"), ending, *_pairs(episode.attrs)]
    return _block(title, facts, _table(["field", "type", ""], rows, len(signature)))


def _preview(episode: "Episode", name: str, field: Field) -> str:
    most = _FRAMES if is_picture(field) else min(_POINTS, _MOST_BYTES // max(1, row_bytes(field)))
    if not most or not row_bytes(field):
        return ""
    steps = np.linspace(0, len(episode) - 1, min(most, len(episode)), dtype=np.int64)
    rows = episode._record[table.SLOT, None] if field.per_episode else episode._record[table.START] + steps
    if field.ragged:
        return _curves(episode._snapshot.row_mask(name, rows).sum(axis=1)[:, None], " rows")
    values = episode._snapshot.gather(name, rows)
    if is_picture(field):
        limits = pictures.limits_of(values, field)
        return "".join(_picture(pictures.to_rgb(frame, field, limits)) for frame in values)
    values = values.reshape(len(values), -1)
    if is_text(field):
        return _text(" → ".join(dict.fromkeys(values[:, 0].tolist())))
    return _text(", ".join(map(str, values[0, :_LONGEST]))) if field.per_episode else _curves(values)


def _picture(frame: Array) -> str:
    stride = max(1, len(frame) // _PIXELS)
    small = np.ascontiguousarray(frame[::stride, ::stride])
    data = base64.b64encode(Png.unwrap(Png(Field(small.shape, "uint8")).encode(small))).decode()
    style = f"display:inline;height:{_PIXELS}px;margin:0 2px 0 0"
    return f'<img alt="" style="{style}" src="data:image/png;base64,{data}">'


def _curves(values: Array, unit: str = "") -> str:
    """Draw the first dimensions of [steps, dimensions] on one scale, with gaps where a value is not finite."""
    with np.errstate(all="ignore"):
        values = (np.abs(values) if values.dtype.kind == "c" else values)[:, : len(_COLOURS)].astype(np.float64)
        if not (finite := np.isfinite(values)).any():
            return "no finite values"
        low, high = values[finite].min(), values[finite].max()
        heights = 34 - 32 * ((values / 2 - low / 2) / (high / 2 - low / 2) if high > low else 0 * values + 0.5)
    paths = []
    for colour, line, known in zip(_COLOURS, heights.T, finite.T):
        points = zip(np.linspace(1, 239, len(line)), line, known, [False, *known])
        path = "".join(f"{'L' if joined else 'M'}{x:.1f} {y:.1f}" for x, y, real, joined in points if real)
        paths.append(f'<path d="{path}" fill="none" stroke="{colour}" stroke-width="1.3"/>')
    scale = f"{low:.4g} to {high:.4g}{unit}" if high > low else f"{low:.4g}{unit}"
    return f'<svg width="240" height="36" style="vertical-align:middle">{"".join(paths)}</svg> {scale}'


def _remarks(field: Field) -> str:
    remarks = [
        field.kind if is_picture(field) else None,
        "observation" if field.observation else None,
        "per episode" if field.per_episode else None,
        ", ".join(field.names or ()),
    ]
    return "; ".join(filter(None, remarks))


def _pairs(attrs: dict[str, object]) -> list[str]:
    return [f"{name}={value!r:.40}" for name, value in list(attrs.items())[:_MOST_ATTRS]]


def _text(text: str) -> str:
    return html.escape(text if len(text) <= _LONGEST else text[:_LONGEST] + "…")


def _table(head: list[str], rows: list[list[str]], total: int) -> str:
    """Cells are markup already. `total` counts the rows that there would be with no limit."""

    def line(tag: str, cells: Iterable[str]) -> str:
        return (
            "<tr>"
            + "".join(f'<{tag} style="text-align:left;padding:3px 8px">{cell}</{tag}>' for cell in cells)
            + "</tr>"
        )

    more = [[f"and {total - len(rows):,} more"]] * (total > len(rows))
    body = "".join(line("td", row) for row in rows + more)
    return f'<table style="margin:8px 0"><thead>{line("th", head)}</thead><tbody>{body}</tbody></table>' * bool(rows)


def _block(title: str, facts: list[str], *tables: str) -> str:
    # The classes keep MathJax from reading the text between two dollar signs as a formula.
    head = f'<b>{html.escape(title)}</b><div style="opacity:.7">{" · ".join(map(_text, facts))}</div>'
    return f'<div class="tex2jax_ignore mathjax_ignore">{head}{"".join(tables)}</div>'
