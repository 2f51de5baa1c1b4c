"""A second run: where a stored episode is not what the source and the options give now."""

import shlex
from typing import Any

import numpy as np

from episodestore.aliases import Array
from episodestore.codecs import codec_for
from episodestore.errors import SignatureError
from episodestore.fields.field import Field, is_lossy, is_sequential
from episodestore.fields.rates import rate_of, same_rate
from episodestore.fields.signature import Signature
from episodestore.formats import interrupts
from episodestore.formats.importing.conform import is_renamed_to
from episodestore.formats.importing.drafts import block_steps, blocks
from episodestore.formats.importing.jobs import length_of
from episodestore.formats.importing.labels import is_same_attr
from episodestore.formats.importing.source import Options, Source, SourceEpisode
from episodestore.storage.conform import conform_steps, pad
from episodestore.store.store import Store
from episodestore.wording import listing

_NEW_STORE = "import into a new store"


def unmet_labels(store: Store, id_: int, options: Options) -> list[str]:
    """Return a sentence for each label that the user asked for and the stored episode lacks."""
    if not (options.task or options.ending or options.fps):
        return []
    stored = store.by_id(id_)
    path = shlex.quote(store.path)
    unmet = []
    if options.task and stored.task != options.task:
        unmet.append(f"--task: use `episodestore relabel {path} --set-task {shlex.quote(options.task)}`")
    if options.ending and options.ending != _ending(store, id_):
        unmet.append(f"--ending: use `episodestore relabel {path} --set-ending {options.ending}`")
    rate = rate_of(store.attrs, stored.attrs) if options.fps else None
    if options.fps and not (rate and same_rate(rate, options.fps)):
        unmet.append(
            f"--fps: {_NEW_STORE}, or mend a wrong rate with `episodestore set-attrs {path} fps={options.fps:g}`"
        )
    return unmet


def unmet_fields(store: Store, id_: int, episode: SourceEpisode, fields: Signature, source: Source) -> list[str]:
    """Return a sentence for each way in which the stored episode was not read as the user now asks."""
    options = source.options
    stored = store.signature
    unmet = []
    missing = [name for name in fields if name not in stored]
    if any(is_renamed_to(name, options) for name in missing):
        unmet.append("--rename: use `episodestore field rename`")
    elif missing and options.fields:
        unmet.append(f"--fields: the store lacks {listing(missing)}; {_NEW_STORE}")
    elif missing:
        source.note("skipped", f"{listing(missing, 100)}, which the stored episodes lack; for those, {_NEW_STORE}")
    asked = {codec.partition(":")[0] for codec in options.codecs.values()}
    if any(field.codec in asked and field.codec != stored.get(name, field).codec for name, field in fields.items()):
        unmet.append(f"--codec: use `episodestore merge --codec`, or {_NEW_STORE}")
    if options.settings and (len(store.by_id(id_)) != length_of(episode) or _changed(store, id_, episode, fields)):
        unmet.append(f"--set: {_NEW_STORE}")
    return unmet


def check_unchanged(store: Store, id_: int, episode: SourceEpisode, fields: Signature, source: Source) -> None:
    """Raise if the stored episode holds other values than the source. One that was trimmed since is let be."""
    stored = store.by_id(id_)
    changed = _changed(store, id_, episode, fields) if len(stored) == length_of(episode) else None
    if changed:
        raise SignatureError(
            f"it is stored as episode {id_}, but with other values of {changed!r}; to take the source's, run "
            f"`episodestore delete {shlex.quote(store.path)} --ids {id_}` and import again, "
            f"or to keep both, {_NEW_STORE}"
        )
    attrs = stored.attrs
    others = [name for name, value in episode.attrs.items() if not is_same_attr(value, attrs.get(name))]
    if (episode.task or "") != stored.task:
        others.append("task")
    if (episode.ending or "none") != _ending(store, id_):
        others.append("ending")
    if others:
        source.note("warning", f"a stored episode keeps its {listing(others)}, though the source now has another")


def _ending(store: Store, id_: int) -> str:
    stored = store.by_id(id_)
    return "terminated" if stored.terminated else "truncated" if stored.truncated else "none"


def _changed(store: Store, id_: int, episode: SourceEpisode, fields: Signature) -> str | None:
    """Return the first field whose stored values differ, among those that can be compared exactly."""
    signature = store.signature
    size = block_steps(fields)
    columns = episode.steps | {name: [value] for name, value in episode.values.items()}
    for name, steps in columns.items():
        field = signature.get(name)
        if field is None or is_sequential(field) or not (field.ragged or field.shape == fields[name].shape):
            continue
        for start, values in blocks(steps, size):
            interrupts.check()
            if is_lossy(field) and not (isinstance(values[0], bytes) and field == fields[name]):
                break
            ours = store.take(name, id_, np.arange(start, start + len(values)))
            if not np.array_equal(ours, _as_read(name, field, values), equal_nan=field.dtype.kind in "fc"):
                return name
    return None


def _as_read(name: str, field: Field, values: Any) -> Array:
    """Return these steps as the store would give them back."""
    checked = conform_steps(name, field, values, "it")
    if isinstance(checked, np.ndarray):
        return checked
    if field.ragged:
        return pad(field, checked)[0]
    return np.stack([_decoded(field, value) if isinstance(value, bytes) else value for value in checked])


def _decoded(field: Field, file: bytes) -> Array:
    codec = codec_for(field)
    pixels = np.empty(field.shape, field.dtype)
    codec.decode(codec.encode(file), pixels)
    return pixels
