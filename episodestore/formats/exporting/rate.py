"""The rate of an export. No step is resampled, so it is never another than the episodes' own."""

import statistics
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from episodestore.errors import UsageError
from episodestore.fields.rates import has_own_times, rate_of, same_rate
from episodestore.formats.pace import (
    MEASURED_STEPS,
    check_fps,
    clock_name,
    fits_measured,
    measured_rate,
    plain_rate,
    steady_rate,
)
from episodestore.store.store import Store
from episodestore.wording import shell_word


class Rates(NamedTuple):
    #: The one that all episodes state, or that was given for them.
    common: float | None
    #: By id, what each episode states.
    stated: dict[int, float | None]
    #: By id, what the times show of those that state none.
    measured: dict[int, float | None]


def rates_of(store: Store, given: float | None) -> Rates:
    """Return the episodes' rates, or raise if they contradict the given one."""
    check_fps(given)
    stated = _episode_rates(store)
    measured = _measured_rates(store, stated)
    if given is not None:
        _check_measured(store, measured, given)
    return Rates(common=_common_rate(store, stated, given), stated=stated, measured=measured)


def _episode_rates(store: Store) -> dict[int, float | None]:
    """Return each episode's rate, by id."""
    store_attrs = store.attrs
    return {episode.id: rate_of(store_attrs, episode.attrs) for episode in store}


def _measured_rates(store: Store, rates: Mapping[int, float | None]) -> dict[int, float | None]:
    """Return the steady rate, or None, of each episode that states none. One step alone fits any, and is left out."""
    measured: dict[int, float | None] = {}
    for episode in store:
        if not rates[episode.id] and len(episode) > 1:
            times = episode.times_ns
            measured[episode.id] = None if times is None else steady_rate(times)
    return measured


def rate_by_times(rates: Mapping[int, float | None], measured: Mapping[int, float | None]) -> float | None:
    """Return the one rate that the episodes' times show, if all are steady and agree with those that state theirs."""
    steady = [rate for rate in measured.values() if rate]
    if not steady or len(steady) < len(measured):
        return None
    stated = [rate for rate in rates.values() if rate]
    candidate = statistics.median_low(stated or steady)
    fits = all(same_rate(rate, candidate) for rate in stated) and all(fits_measured(rate, candidate) for rate in steady)
    return plain_rate(candidate) if fits else None


def _check_measured(store: Store, measured: Mapping[int, float | None], given: float) -> None:
    """Raise if the times of some episode show another rate than the given one."""
    for id_, rate in measured.items():
        if rate and not fits_measured(rate, given):
            raise UsageError(
                f"the times of episode {id_} show {rate:g} steps a second, and an export does not resample, so --fps "
                f"{given:g} would only mislabel them; leave --fps out, or leave the episode out. If the times are "
                f"wrong, run `{_fix_command(store, id_, given)}`"
            )


def _common_rate(store: Store, rates: Mapping[int, float | None], given: float | None) -> float | None:
    """Return the one rate of all the episodes, or None if they have none or several. Raise if `given` is not theirs."""
    agree = fits_measured if has_own_times(store.signature) else same_rate
    known = {id_: rate for id_, rate in rates.items() if rate}
    if given is None:
        # The store's own comes first, so that episodes at 29.97 among its 30 do not change it.
        for candidate in (rate_of(store.attrs), next(iter(known.values()), None)):
            if candidate and known and all(agree(rate, candidate) for rate in known.values()):
                return plain_rate(candidate)
        return None
    for id_, rate in known.items():
        if not agree(rate, given):
            raise UsageError(
                f"episode {id_} has {rate:g} fps, and an export does not resample, so --fps {given:g} would only "
                f"mislabel it; leave --fps out. If {rate:g} is wrong, mend it with `{_fix_command(store, id_, given)}`"
            )
    clock = clock_name(store.signature)
    if clock is not None:
        for id_ in sorted(rates.keys() - known.keys()):
            _check_clock(store, id_, clock, given)
    return plain_rate(given)


def _fix_command(store: Store, id_: int, fps: float) -> str:
    path = shell_word(store.path)
    if "fps" in store.by_id(id_).attrs:
        return f"episodestore relabel {path} --ids {id_} --set fps={fps:g}"
    return f"episodestore set-attrs {path} fps={fps:g}"


def _check_clock(store: Store, id_: int, clock: str, fps: float) -> None:
    times = store.take(clock, id_, np.arange(min(len(store.by_id(id_)), MEASURED_STEPS)))
    measured = measured_rate(times, near=fps)
    if measured and not fits_measured(measured, fps):
        raise UsageError(
            f"{clock!r} shows {measured:.3g} steps a second in episode {id_}, and an export does not resample, so "
            f"--fps {fps:g} would only mislabel them; give that rate, or leave the episode out. If the times are "
            f"wrong, run `{_fix_command(store, id_, fps)}`"
        )
