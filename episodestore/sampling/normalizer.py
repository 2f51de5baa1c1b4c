"""The public `Normalizer`: a shift and a scale for each dimension, which can be undone and saved.

Pickles in users' checkpoints name this module and class, so both stay where they are.
"""

import json
import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from episodestore.aliases import PathLike
from episodestore.errors import FormatError, NotFoundError, UsageError
from episodestore.io import files
from episodestore.sampling.choices import choices_by_key
from episodestore.sampling.padding import zero_places
from episodestore.sampling.scaling import MODES, PADS, Scaling, Values
from episodestore.sampling.transforms import current_entry
from episodestore.stats.moments import Stats
from episodestore.wording import listing


class Normalizer:
    """Maps each key of `stats`, and its `next/<key>`, to `(value - center) / scale`. It serves as a `transform`.

    Nothing is clipped. A dimension that does not move is shifted to 0 and not scaled: after a joint that stayed at 3,
    a reading of 3.001 becomes 0.001. So is one whose scale is rounding noise: at most 1e-12, or at most both 1e-6
    and a millionth of its center.

    Zero padding stays 0, in both directions, and a repeated step is normalised like the step. Outside a `transform`
    the values tell which it is, so padding beside a real step of all zeros counts as its repeat, unless the batch's
    other samples show otherwise.

    As a transform, it refuses samples whose `names` are in another order than those of its statistics.

    Args:
        stats: Each key's statistics, from `store.stats`, or after another transform from `samples.stats`. An entry
            that `Windows` renames needs naming too: `{"obs/state": stats, "goal": stats}`. With `per_offset=True`,
            each place of a window has its own center and scale; one that no episode reaches takes its neighbour's.
        mode: What goes to -1 and 1; one for all keys, or a dict by key. `"mean_std"`: `mean - std` and `mean + std`.
            `"min_max"`: `min` and `max`. `"quantile"`: the two `quantiles`, or `min` and `max` where those are equal.
        quantiles: The lower and the higher one, for the mode `"quantile"`.
        pad: `"zero"` makes repeated steps 0 too; one for all keys, or a dict by key.
    """

    def __init__(
        self,
        stats: Mapping[str, Stats],
        *,
        mode: str | Mapping[str, str] = "mean_std",
        quantiles: tuple[float, float] = (0.01, 0.99),
        pad: str | Mapping[str, str] = "edge",
    ) -> None:
        if not isinstance(stats, Mapping) or not stats or not all(isinstance(one, Stats) for one in stats.values()):
            raise UsageError(
                f"a Normalizer takes a dict such as {{'action': store.stats('action')}}, got {stats!r:.60}"
            )
        keys = list(stats)
        modes = choices_by_key(mode, keys, MODES, what="mode", keys_are="there are statistics for")
        pads = choices_by_key(pad, keys, PADS, what="pad", keys_are="there are statistics for")
        if np.shape(quantiles) != (2,) or not quantiles[0] < quantiles[1]:
            raise UsageError(f"quantiles are a lower and a higher one, such as (0.01, 0.99); got {quantiles!r:.60}")
        self._set({key: Scaling.fit(stats[key], mode=modes[key], quantiles=quantiles, pad=pads[key]) for key in keys})

    def __repr__(self) -> str:
        return f"<Normalizer of {listing(self._scalings)}>"

    def __getstate__(self) -> dict[str, object]:
        """Checkpoints outlive releases, so a pickle holds plain values in a fixed form, and what a subclass added."""
        state = {name: value for name, value in vars(self).items() if name not in ("_scalings", "_with_next")}
        state["_rules"] = {key: (one.center, one.scale, one.pad) for key, one in self._scalings.items()}
        state["_names"] = {key: one.names for key, one in self._scalings.items()}
        per_offset = [key for key, one in self._scalings.items() if one.per_offset]
        if per_offset:
            state["_per_offset"] = per_offset
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        rules = state.pop("_rules")
        names = state.pop("_names", {})
        per_offset = state.pop("_per_offset", [])
        vars(self).update(state)
        scalings = {
            key: Scaling(center, scale, pad, names.get(key), per_offset=key in per_offset)
            for key, (center, scale, pad) in rules.items()
        }
        self._set(scalings)

    def __call__(self, batch: Mapping[str, Values]) -> dict[str, Values]:
        """Return a new dict in which its keys are normalised, and the others are as they were.

        Values are arrays or torch tensors with any leading axes, and are not changed. They come back as float32, or
        float64 if they were. Tensors keep their device and gradients.

        Raises:
            NotFoundError: If the batch has none of its keys.
        """
        return self._mapped(batch, inverse=False)

    def invert(self, batch: Mapping[str, Values]) -> dict[str, Values]:
        """Return a new dict in which its keys are back in the data's units, as floats."""
        return self._mapped(batch, inverse=True)

    def save(self, path: PathLike) -> None:
        """Write it as JSON that maps each key to its `center`, `scale` and `pad`, and any `names` and `per_offset`."""
        saved = {key: scaling.to_json() for key, scaling in self._scalings.items()}
        with files.explained(f"write {os.fspath(path)}", "check the folder and the permissions"):
            Path(path).write_text(json.dumps(saved, indent=2) + "\n")

    @classmethod
    def load(cls, path: PathLike) -> "Normalizer":
        """Read what `save` wrote. It needs no store.

        Raises:
            FormatError: If the file cannot be read, or is not from `save`.
        """
        try:
            saved = json.loads(Path(path).read_bytes())
            scalings = {key: Scaling.from_json(**members) for key, members in saved.items()}
        except (OSError, ValueError, TypeError, AttributeError, OverflowError, RecursionError) as error:
            raise FormatError(f"{os.fspath(path)} is not a file from Normalizer.save: {error}") from None
        loaded = cls.__new__(cls)
        cls._set(loaded, scalings)
        return loaded

    def _set(self, scalings: dict[str, Scaling]) -> None:
        self._scalings = scalings
        self._with_next = {f"next/{key}": scaling for key, scaling in scalings.items()} | scalings

    def _mapped(self, batch: Mapping[str, Values], inverse: bool) -> dict[str, Values]:
        if not isinstance(batch, Mapping):
            raise UsageError(f"a Normalizer takes a dict such as {{'action': values}}, got {type(batch).__name__}")
        keys = [key for key in self._with_next if key in batch]
        if not keys:
            raise NotFoundError(f"the Normalizer is for {listing(self._scalings)}, but the keys are {listing(batch)}")
        mapped = dict(batch)
        for key in keys:
            mapped[key] = _map_key(batch, key, self._with_next[key], inverse)
        return mapped


def _map_key(batch: Mapping[str, Values], key: str, scaling: Scaling, inverse: bool) -> Values:
    entry = current_entry(batch, key)
    if entry is not None and entry.names:
        scaling.check_names(key, entry.names)
    if entry is not None and scaling.per_offset and entry.leading < 2:
        raise UsageError(f"the statistics of {key!r} are for each offset of a window, but it has one value a sample")
    values = batch[key]
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(values, torch.Tensor):
        result = scaling.map_tensor(key, values, inverse)
        zeros = zero_places(batch, key, values, scaling, entry)
        if zeros is not None and zeros.any():
            result[torch.from_numpy(zeros).to(result.device)] = 0
        return result
    values = np.asarray(values)
    result = scaling.map_array(key, values, inverse)
    zeros = zero_places(batch, key, values, scaling, entry)
    if zeros is not None:
        result[zeros] = 0
    return result
