"""features.json, in which TensorFlow Datasets declares the type and shape of all that a record holds."""

import dataclasses
import json
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from episodestore.aliases import Json
from episodestore.errors import FormatError

#: A size that features.json leaves open.
UNKNOWN = -1

_KINDS = ("featuresDict", "sequence", "tensor", "image", "text", "classLabel")
_OLD_KINDS = {"Dataset": "sequence", "Scalar": "tensor"}
_DTYPES = {"string": "object", "str": "object", "str_": "object", "bool_": "bool"}


@dataclasses.dataclass(frozen=True)
class Feature:
    """A leaf of features.json. `kind` is "tensor", "image", or the name of a class that cannot be read.

    `lengths` has one entry for each sequence around the leaf, the steps first.
    """

    key: str
    kind: str
    lengths: tuple[int, ...]
    shape: tuple[int, ...] = ()
    dtype: str = "object"
    encoding: str = "none"

    @property
    def in_steps(self) -> bool:
        return self.key.startswith("steps/") and bool(self.lengths)

    @property
    def is_nested(self) -> bool:
        """Whether it is a sequence within a sequence, as within each step."""
        return len(self.lengths) > 1

    @property
    def name(self) -> str:
        """The name of its field or attr."""
        if self.in_steps:
            return re.sub(r"^observation(?=/|$)", "obs", self.key.removeprefix("steps/"))
        name = self.key.removeprefix("episode_metadata/")
        return f"episode_metadata/{name}" if name == "split" else name

    @property
    def field_dtype(self) -> str:
        return "str" if self.dtype == "object" else self.dtype

    @property
    def channels(self) -> int | None:
        """An image's number of channels, if it is declared."""
        return self.shape[2] if len(self.shape) == 3 and self.shape[2] > 0 else None


def read_features(file: Path) -> list[Feature]:
    """Return the leaves of an RLDS dataset's features.json, or raise FormatError."""
    try:
        found = list(_leaves(json.loads(file.read_bytes()), key="", lengths=()))
    except FileNotFoundError:
        raise FormatError(f"{file} is missing, and only it gives the shapes; download it too") from None
    except (ValueError, KeyError, TypeError, AttributeError, SyntaxError, RecursionError) as error:
        raise FormatError(f"{file} does not describe TFDS features ({error!r}); get it again") from error
    if not any(feature.in_steps for feature in found):
        raise FormatError(f"{file} has no 'steps', so this is a TFDS dataset but not an RLDS one")
    return found


def _leaves(node: Json, key: str, lengths: tuple[int, ...]) -> Iterator[Feature]:
    class_name = node.get("type", node.get("pythonClassName", "")).rpartition(".")[2]
    kind, body = _kind_and_body(node, class_name)
    if kind == "featuresDict":
        for child, inner in sorted(body.get("features", {}).items()):
            yield from _leaves(inner, f"{key}/{child}" if key else child, lengths)
    elif kind == "sequence":
        yield from _leaves(body["feature"], key, (*lengths, int(body.get("length") or UNKNOWN)))
    elif kind in ("text", "classLabel"):
        yield Feature(key, "tensor", lengths, dtype="object" if kind == "text" else "int64")
    elif kind in ("tensor", "image"):
        yield _array_feature(key, kind, lengths, body)
    else:
        yield Feature(key, class_name, lengths)


def _kind_and_body(node: Json, class_name: str) -> tuple[str, Json]:
    """Take a node apart, in any of the three forms that TFDS has written."""
    if "type" not in node:
        kind = next((kind for kind in _KINDS if kind in node), class_name)
        return kind, node.get(kind)
    kind = _OLD_KINDS.get(class_name, class_name[:1].lower() + class_name[1:])
    content = node["content"]
    body = json.loads(content) if isinstance(content, str) else content
    if kind == "featuresDict" and "proto_cls" not in node:
        return kind, {"features": body}
    return kind, body


def _array_feature(key: str, kind: str, lengths: tuple[int, ...], body: Json) -> Feature:
    declared = body.get("shape", ())
    sizes = declared.get("dimensions", ()) if isinstance(declared, dict) else declared
    dtype = _DTYPES.get(body["dtype"], body["dtype"])
    is_readable = dtype != "bfloat16" and np.dtype(dtype).kind in "biufO"
    return Feature(
        key=key,
        kind=kind if is_readable else dtype,
        lengths=lengths,
        shape=tuple(UNKNOWN if size is None else int(size) for size in sizes),
        dtype=dtype,
        encoding=(body.get("encoding") or "none").lower(),
    )
