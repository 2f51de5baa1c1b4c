"""Whether a trim would lose what an episode achieved."""

import numpy as np

from episodestore.fields import roles
from episodestore.inspect.doctor.doctor_input import DoctorInput
from episodestore.inspect.doctor.parts import numbers_at
from episodestore.storage.table import Record


def cuts_outcome(given: DoctorInput, record: Record, kept: range, *, at_start: bool = False) -> str | None:
    """Return a reward or a flag that is higher after the kept steps, as when success comes once all is at rest.

    `at_start`, look before them instead. There only a value above zero counts, since rest may simply cost least.
    """
    for name, field in given.signature.items():
        is_scalar = field.shape in ((), (1,)) and field.dtype.kind in "biuf" and not (field.per_episode or field.ragged)
        if not is_scalar or not roles.named_like_outcome(name):
            continue
        values = numbers_at(given.episodes.snapshot, name, record.start + np.arange(record.length)).reshape(-1)
        best_kept = np.fmax.reduce(values[kept.start : kept.stop], initial=0 if at_start else -np.inf)
        if ((values[: kept.start] if at_start else values[kept.stop :]) > best_kept).any():
            return name
    return None
