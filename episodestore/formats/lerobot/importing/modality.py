"""Dimension names from GR00T's meta/modality.json, which says which entries of a vector are which limb."""

import re

from episodestore.aliases import Attrs

#: The column that each section describes, unless a part has an `original_key`.
_USUAL_COLUMNS = {"state": "observation.state", "action": "action"}
#: GR00T's sets mostly give names such as motor_7.
_NUMBERED = re.compile(r"(\D*)(\d+)")


def best_names(own: list[str], modality: Attrs, column: str, width: int) -> list[str]:
    """Return names such as "left_arm.0" for a vector's entries, unless its `own` say more than their positions."""
    spans = _spans(modality, column)
    has_real_names = len(own) == width and not _only_count(own)
    if has_real_names or not spans or any(span.stop > width for span in spans.values()):
        return own
    names = [f"{column}.{entry}" for entry in range(width)]
    for part, span in sorted(spans.items(), key=lambda item: -len(item[1])):  # A part within another wins.
        for offset, entry in enumerate(span):
            names[entry] = f"{part}.{offset}" if len(span) > 1 else part
    return names if len(set(names)) == width else own


def _only_count(names: list[str]) -> bool:
    found = [match for match in map(_NUMBERED.fullmatch, names) if match]
    numbers = [int(match[2]) for match in found]
    counts = (list(range(first, first + len(names))) for first in (0, 1))
    return len({match[1] for match in found}) == 1 and numbers in counts


def _spans(modality: Attrs, column: str) -> dict[str, range]:
    spans = {}
    for section, usual in _USUAL_COLUMNS.items():
        parts = modality.get(section)
        for name, part in parts.items() if isinstance(parts, dict) else ():
            match part:
                case {"start": int(start), "end": int(stop)} if 0 <= start < stop:
                    if (part.get("original_key") or usual) == column:
                        spans[name] = range(start, stop)
    return spans
