"""A field: the shape and dtype of one value, what it means, and how it is stored."""

import dataclasses
import math
import numbers
import operator
import re
from collections.abc import Sequence
from typing import Literal, get_args

import numpy as np
from numpy.typing import DTypeLike

from episodestore.aliases import Dtype, Json
from episodestore.errors import SignatureError

Kind = Literal["image", "depth", "labels", "numbers"]
KINDS: tuple[Kind, ...] = get_args(Kind)

MAX_ROW_BYTES = 1 << 30
MAX_AXES = 16

LOSSY_CODECS = ("jpeg", "video")
MEDIA_CODECS = ("jpeg", "png", "video")
CODECS = ("raw", "zstd", "lz4", *MEDIA_CODECS)
#: How an infinite `max_age` is written, since JSON has no such number.
_FOR_EVER = "inf"
_NUMBERS = re.compile(r"bool|u?int(8|16|32|64)|float(16|32|64)|complex(64|128)")


@dataclasses.dataclass(frozen=True, init=False, repr=False)
class Field:
    """The shape and dtype of one step's value, and how it is stored. The arguments are its attributes.

    Args:
        shape: The shape of one value, which may take up to 1 GiB.
        dtype: A NumPy number type, or "str" for text.
        codec: "raw" (the default: mapped, and fastest); "zstd", "lz4" or "png", which are lossless; or "jpeg" or
            "video", which are lossy.
        quality: From 1 to 100, for a lossy codec.
        ragged: A value has up to `shape[0]` rows. It is read as a zero-padded block, with a mask.
        per_episode: The field has one value for the whole episode.
        observation: The field has a final value. By default, this holds for a name whose first part, up to "/"
            or ".", is "obs", "observation" or "observations".
        names: What each entry of the last axis is. Where two sources meet, the names that they share must agree.
        kind: "image", "depth", "labels" (a segmentation) or "numbers". The first three are pictures: they are shown
            as such, and have statistics by channel. Only an image takes a lossy codec. By default, a signature
            infers it from the field's name, shape and dtype.
        optional: A step, or a whole episode, may lack the value: leave it out, or give None. It then reads as zeros,
            and its mask is False. With "entries", single entries of a vector may be missing too: give a NumPy
            masked array. The mask then has the vector's axis.
        stream: The field has readings at its own times, which `Recording.push` takes. A step reads the latest at or
            before it. An episode may have none.
        max_age: The seconds after which a stream's reading is stale, and so masked; `math.inf` holds it until the
            next. By default this is three times the 90th percentile of the episode's intervals, and at least one
            step. With under 10 readings, a value holds.
    """

    shape: tuple[int, ...]
    dtype: Dtype
    codec: str
    quality: int | None
    ragged: bool
    per_episode: bool
    observation: bool | None = dataclasses.field(compare=False)
    names: tuple[str, ...] | None
    kind: Kind | None = dataclasses.field(compare=False)
    optional: bool | Literal["entries"] = False
    stream: bool = False
    max_age: float | None = None

    def __init__(
        self,
        shape: Sequence[int],
        dtype: DTypeLike,
        *,
        codec: str | None = None,
        quality: int | None = None,
        ragged: bool = False,
        per_episode: bool = False,
        observation: bool | None = None,
        names: Sequence[str] | None = None,
        kind: Kind | None = None,
        optional: bool | Literal["entries"] = False,
        stream: bool = False,
        max_age: float | None = None,
    ) -> None:
        checked_dtype = _dtype(dtype)
        default_codec = "text" if checked_dtype.kind == "U" else "raw"
        self.__dict__.update(
            shape=_shape(shape),
            dtype=checked_dtype,
            codec=codec or default_codec,
            quality=int(quality) if isinstance(quality, np.integer) else quality,
            ragged=bool(ragged),
            per_episode=bool(per_episode),
            observation=None if observation is None else bool(observation),
            names=None if names is None else tuple(map(str, names)),
            kind=kind,
            optional=optional if isinstance(optional, str) else bool(optional) and not stream,
            stream=bool(stream),
            max_age=_max_age(max_age),
        )
        problem = _layout_problem(self) or _presence_problem(self) or _codec_problem(self) or _kind_problem(self)
        if problem:
            raise SignatureError(f"{self!r}: {problem}")

    def __repr__(self) -> str:
        options = field_to_json(self)
        del options["shape"], options["dtype"]
        if self.kind == "numbers" and not can_be_picture(self):
            del options["kind"]
        keywords = "".join(f", {name}={value!r}" for name, value in options.items())
        return f"Field({self.shape}, {self.dtype.name!r}{keywords})"


def _shape(shape: Sequence[int]) -> tuple[int, ...]:
    try:
        edges = tuple(map(operator.index, shape))
    except TypeError:
        edges = None
    if edges is None or min(edges, default=0) < 0 or len(edges) > MAX_AXES:
        raise SignatureError(
            f"a field's shape is a tuple of at most {MAX_AXES} sizes, such as (7,) or (), got {shape!r}; "
            "for a varying number of rows give the largest, with ragged=True"
        )
    return edges


def _dtype(dtype: DTypeLike) -> Dtype:
    try:
        given = np.dtype(object if dtype is None else dtype)
    except (TypeError, ValueError):
        given = np.dtype(object)
    if given.kind in "UT":
        return np.dtype(str)
    if not _NUMBERS.fullmatch(given.name):
        raise SignatureError(f"a field's dtype is bool, an int, a float, a complex or 'str', got {dtype!r}")
    return np.dtype(given.name)  # In this machine's byte order.


def _max_age(seconds: object) -> float | None:
    if seconds is None:
        return None
    if seconds == _FOR_EVER:
        return math.inf
    if isinstance(seconds, bool) or not isinstance(seconds, numbers.Real) or not float(seconds) >= 0:
        raise SignatureError(f"max_age is a number of seconds, 0 or more, or math.inf; got {seconds!r:.60}")
    return float(seconds)


def _presence_problem(field: Field) -> str | None:
    if field.stream and field.per_episode:
        return "a stream has readings all through an episode, so it cannot be per_episode"
    if field.max_age is not None and not field.stream:
        return "only a stream has a max_age; give stream=True"
    if field.optional not in (False, True, "entries"):
        return "optional is True, False or 'entries'"
    is_vector = len(field.shape) == 1 and not (field.ragged or field.per_episode or field.stream or is_text(field))
    if field.optional == "entries" and not is_vector:
        return "only a vector of numbers at each step can lack single entries; give optional=True"
    return None


def _layout_problem(field: Field) -> str | None:
    if row_bytes(field) > MAX_ROW_BYTES or max(field.shape, default=0) > MAX_ROW_BYTES:
        return f"one value may take at most {MAX_ROW_BYTES:,} bytes; split it into several fields"
    if field.ragged and not field.shape:
        return "a ragged field needs a first axis, which is its largest number of rows"
    if field.per_episode and field.observation:
        return "a per-episode field has no final value, so it cannot be an observation"
    entries = field.shape[-1] if field.shape else 1
    if field.names is not None and len(field.names) != entries:
        return "give one name for each entry of the last axis"
    return None


def _codec_problem(field: Field) -> str | None:
    if is_text(field) and field.codec != "text":
        return "text has a codec of its own; leave codec out"
    if not is_text(field) and field.codec not in CODECS:
        return f"the codec must be one of {', '.join(CODECS)}"
    if field.quality is not None:
        if not is_lossy(field):
            return "only jpeg and video take a quality"
        if type(field.quality) is not int or not 1 <= field.quality <= 100:
            return "the quality is a whole number from 1 to 100"
    if field.codec not in ("raw", "text") and 0 in field.shape:
        return "an empty shape cannot be compressed; leave codec out"
    return _media_problem(field) if is_media(field) else None


def _media_problem(field: Field) -> str | None:
    channels: tuple[int, ...]
    if field.dtype == np.uint8:
        channels = (1, 3, 4) if field.codec == "png" else (1, 3)
    elif field.dtype == np.uint16 and field.codec == "png":
        channels = (1,)
    else:
        return f"{field.codec} holds uint8; use png for uint16 depth, or zstd for anything else"
    if not (len(field.shape) == 2 or (len(field.shape) == 3 and field.shape[2] in channels)):
        return f"{field.codec} holds (height, width) or (height, width, channels) with channels in {channels}"
    if field.ragged or (field.per_episode and is_sequential(field)):
        return f"a {'ragged' if field.ragged else 'per-episode'} field cannot be {field.codec}; use zstd"
    return None


def _kind_problem(field: Field) -> str | None:
    if field.kind is None:
        return None
    if field.kind not in KINDS:
        return f"the kind must be one of {', '.join(KINDS)}"
    if is_text(field):
        return "text has no kind; leave kind out"
    if field.kind != "numbers" and not can_be_picture(field):
        return "a picture is real numbers shaped (height, width), with 1 to 4 channels first or last, and not ragged"
    if field.kind == "labels" and field.dtype.kind == "f":
        return "labels are whole numbers; give an integer dtype"
    if field.kind != "image" and is_lossy(field):
        return f"{field.codec} would change the {field.kind}; use png or zstd, or give kind='image' if it is a camera"
    return None


def is_text(field: Field) -> bool:
    return field.dtype.kind == "U"


def is_mapped(field: Field) -> bool:
    """Say whether values lie on disk as they do in memory."""
    return field.codec == "raw"


def is_media(field: Field) -> bool:
    """Say whether values are image files or video packets, which a caller may give as bytes."""
    return field.codec in MEDIA_CODECS


def is_lossy(field: Field) -> bool:
    return field.codec in LOSSY_CODECS


def is_sequential(field: Field) -> bool:
    """Say whether a value is coded against those before it, back to a keyframe."""
    return field.codec == "video"


def may_be_missing(field: Field) -> bool:
    """Say whether the field is optional or a stream. Its values then have rows of their own."""
    return bool(field.optional) or field.stream


def has_mask(field: Field) -> bool:
    return field.ragged or may_be_missing(field)


def can_be_picture(field: Field) -> bool:
    """Say whether the shape and dtype allow a picture, whatever the field's kind."""
    shape = field.shape
    if field.ragged or field.dtype.kind not in "biuf" or 0 in shape:
        return False
    return len(shape) == 2 or (len(shape) == 3 and min(shape[0], shape[2]) <= 4)


def memory_dtype(field: Field) -> Dtype:
    """Return the dtype of the arrays that hold the field's values: text is an object array."""
    return np.dtype(object) if is_text(field) else field.dtype


def row_bytes(field: Field) -> int:
    """Return the size of one value in memory."""
    return math.prod(field.shape) * memory_dtype(field).itemsize


def describe(field: Field) -> str:
    """Return the short form that messages use, such as float32[7] or float32[<=20, 8]."""
    edges = ", ".join(map(str, field.shape))
    bound = "<=" if field.ragged else ""
    return f"{field.dtype.name}[{bound}{edges}]"


def field_to_json(field: Field) -> dict[str, Json]:
    """Return the arguments that make the field again, without those left at their defaults."""
    options = {
        "shape": list(field.shape),
        "dtype": field.dtype.name,
        "codec": None if field.codec in ("raw", "text") else field.codec,
        "quality": field.quality,
        "ragged": field.ragged or None,
        "per_episode": field.per_episode or None,
        "observation": field.observation,
        "names": field.names,
        "kind": field.kind,
        "optional": field.optional or None,
        "stream": field.stream or None,
        "max_age": _FOR_EVER if field.max_age == math.inf else field.max_age,
    }
    return {name: value for name, value in options.items() if value is not None}
