"""The store that `record` writes to: its fields, its rate, and the writer or buffer that stands for it."""

from episodestore import opening
from episodestore.adapters.gymnasium.infos import InfoRows
from episodestore.adapters.gymnasium.sinks import BufferSink, WriterSink
from episodestore.aliases import Array, Attrs, PathLike
from episodestore.errors import SignatureError
from episodestore.fields import rates
from episodestore.fields.field import Field, describe
from episodestore.fields.signature import Signature
from episodestore.replay.buffer import ReplayBuffer
from episodestore.writing.writer import Writer

#: Where `record` puts episodes.
Target = PathLike | Writer | ReplayBuffer


class Destination:
    """`rate` is the envs' steps a second, if known.

    Attributes:
        attrs: What each episode gets.
        info_names: The fields that hold entries of `info`.
    """

    def __init__(
        self, to: Target, fields: Signature, info: dict[str, Field | None], *, rate: float | None, mix_fps: bool
    ) -> None:
        self._owns_writer = not isinstance(to, Writer | ReplayBuffer)
        self._to = to if isinstance(to, Writer | ReplayBuffer) else Writer(to, mix_fps=mix_fps)
        self.attrs: Attrs = {}
        self.info_names = list(info)
        stored = self._to.signature
        for name in info if stored else ():
            if name not in stored:
                raise SignatureError(f"{self._to.path} has no field {name!r} for that entry of info; declare it there")
        known = {name: field or stored.get(name) for name, field in info.items()}
        self._fields = fields | {name: field for name, field in known.items() if field}
        #: The fields are declared once the first step has shown these.
        self._unknown = [name for name, field in known.items() if field is None]
        if (self._owns_writer or not stored) and not self._unknown:
            self._declare_fields(self._fields)
        if rate is not None:
            self._declare_rate(rate, mix_fps)

    def sink(self, count: int) -> WriterSink | BufferSink:
        return WriterSink(self._to) if isinstance(self._to, Writer) else BufferSink(self._to, count)

    def check_info(self, info: InfoRows, stepping: Array) -> None:
        """Raise if an env that steps lacks an entry that must be stored. The first step declares the unknown fields."""
        for name, present in info.present.items():
            may_lack = name in self._fields and self._fields[name].optional
            if not may_lack and not present[stepping].all():
                raise SignatureError(
                    f"env {info.env_at((stepping & ~present).argmax())} has no entry for {name!r} in this step's info "
                    f"(any env's keys: {info.keys()}); for one that only some "
                    "steps have, record to a path or a Writer, with info={key: es.Field(..., optional=True)}"
                )
        if self._unknown:
            found = {name: info.rows[name] for name in self._unknown}
            self._fields |= {name: _field_like(rows) for name, rows in found.items()}
            self._declare_fields(self._fields)
            self._unknown = []

    def close(self) -> None:
        """Close the writer, unless it is the caller's."""
        if self._owns_writer:
            self._to.close()

    def _declare_fields(self, fields: Signature) -> None:
        """Give a new store these fields, or check that the store has them. It keeps its codecs, which spaces lack."""
        declared = dict(fields)
        for name, stored in self._to.signature.items():
            if name in fields and describe(stored) == describe(fields[name]):
                declared[name] = stored
        Writer(self._to.path, declared).close()

    def _declare_rate(self, rate: float, mix_fps: bool) -> None:
        """Give an empty store this rate, or else the episodes, where it is not the store's."""
        store = opening.open(self._to.path)
        stored = rates.rate_of(store.attrs)
        if not mix_fps:
            rates.check_rate(stored, rate, store=store.path, source="the env")
        if stored is None and not len(store):
            Writer(store.path, attrs={"fps": rate}).close()
        elif stored is None or not rates.same_rate(stored, rate):
            self.attrs = {"fps": rate}  # As the store's, it would speak for the earlier episodes too.


def _field_like(rows: Array) -> Field:
    return Field(rows.shape[1:], "str" if rows.dtype.hasobject else rows.dtype)
