"""How the sources of a mixture line up under one key: their named dimensions, their channels and their rates."""

import dataclasses
import itertools
from collections.abc import Sequence

import numpy as np

from episodestore.aliases import Array
from episodestore.errors import UsageError
from episodestore.fields.field import Field, describe
from episodestore.fields.rates import same_rate
from episodestore.fields.roles import has_channels_first, is_picture, kind_of
from episodestore.sampling.entries import Entry
from episodestore.sampling.plan import blank_of, with_axes
from episodestore.wording import listing

ALIGNS = ("names", "position")


@dataclasses.dataclass(frozen=True)
class Offer:
    """What one source gives under a key."""

    source: int
    entry: Entry
    #: One sample's values, as a batch.
    values: Array
    #: Whether the source's transform computed them, and so may have converted them.
    computed: bool
    #: Whether the dimensions are surely in their stored order.
    keeps_order: bool
    #: The time from one step of a window to the next, if the source has a rate.
    seconds: float | None

    @property
    def names(self) -> tuple[str, ...]:
        """The names of its last axis, or none if they do not fit it."""
        names = self.entry.names or ()
        return names if self.values.shape[-1:] == (len(names),) else ()

    @property
    def folded(self) -> list[str]:
        """Its names as they are compared: in any case."""
        return [name.casefold() for name in self.names]


@dataclasses.dataclass(frozen=True)
class Spread:
    """Moves a source's dimensions to their `columns` among `width`. The others are zero, and masked."""

    columns: list[int]
    width: int

    def __call__(self, values: Array, mask: Array | None) -> tuple[Array, Array | None]:
        spread = np.full((*values.shape[:-1], self.width), blank_of(values), values.dtype)
        spread[..., self.columns] = values
        if len(self.columns) == self.width and (mask is None or mask.ndim < values.ndim):
            return spread, mask
        real = np.zeros(spread.shape, bool)
        real[..., self.columns] = True if mask is None else with_axes(mask, values.ndim)
        return spread, real


@dataclasses.dataclass(frozen=True)
class MoveChannels:
    """Moves a picture's channels from first to last, or back."""

    to_first: bool

    def __call__(self, values: Array, mask: Array | None) -> tuple[Array, Array | None]:
        moved = np.moveaxis(values, -1, -3) if self.to_first else np.moveaxis(values, -3, -1)
        return moved, mask


#: Takes a source's values and their mask, and returns both as the mixture has them.
Move = Spread | MoveChannels


@dataclasses.dataclass(frozen=True)
class Alignment:
    """How the sources' values under one key become one array."""

    #: By source, for those whose values must move.
    moves: dict[int, Move]
    #: The names of the united last axis, if all sources agree on them.
    names: tuple[str, ...] | None


def line_up(key: str, offers: Sequence[Offer], align: str | None) -> Alignment:
    """Return how the offers become one key, or raise if they mean different things or allow two readings."""
    if all(is_picture(offer.entry.field) for offer in offers):
        _check_pictures(key, [offer for offer in offers if not offer.computed])
        moves = _channel_moves(offers)
        same_channels = len({frozenset(offer.folded) for offer in offers}) == 1
        if moves or not same_channels:
            return Alignment(moves=moves, names=None)
    named = [offer for offer in offers if offer.names]
    groups = _groups(key, named, len(offers), align)
    moves = {}
    names = None
    for group in groups:
        order = _order(key, group, align)
        folded = [name.casefold() for name in order]
        for offer in group:
            if offer.folded != folded[: len(offer.names)]:
                moves[offer.source] = Spread([folded.index(name) for name in offer.folded], len(order))
        if len(group) == len(offers):
            names = order
    return Alignment(moves=moves, names=names)


def _groups(key: str, named: list[Offer], total: int, align: str | None) -> list[list[Offer]]:
    """Return the offers in groups that line up by name. One group lies over another by position."""
    if not named:
        return []
    if all(offer.folded == named[0].folded for offer in named):
        return [named]
    if align == "position":
        return [[offer] for offer in named]
    if align == "names":
        if len(named) < total:
            raise UsageError(f"align='names' needs names for {key!r} in every source; only {_orders(named)}")
        return [named]
    groups: list[list[Offer]] = []
    for offer in named:
        joined = [group for group in groups if _shares_a_name(offer, group)]
        groups = [group for group in groups if not any(group is other for other in joined)]
        members = [*itertools.chain(*joined), offer]
        groups.append(sorted(members, key=lambda member: member.source))
    return groups


def _shares_a_name(offer: Offer, group: list[Offer]) -> bool:
    return any(set(offer.folded) & set(other.folded) for other in group)


def _order(key: str, group: list[Offer], align: str | None) -> tuple[str, ...]:
    """Return a group's names: in the order of a source that has them all, or else as they are met."""
    widest = max(group, key=lambda offer: len(offer.names))
    if all(offer.folded == widest.folded[: len(offer.names)] for offer in group):
        return widest.names
    met: dict[str, str] = {}
    for offer in group:
        for name in offer.names:
            met.setdefault(name.casefold(), name)
    one_has_all = len(met) == len(widest.names)
    choices = "pass align='names' to give each name a column of its own, or align='position' to ignore the names"
    if any(len(set(offer.folded)) < len(offer.names) for offer in group):
        raise UsageError(
            f"{key!r} repeats a name, so it cannot line up by name: {_orders(group)}; pass align='position'"
        )
    if align is None and not one_has_all:
        raise UsageError(f"the sources share only some names of {key!r}: {_orders(group)}; {choices}")
    if align is None and not all(offer.keeps_order for offer in group):
        raise UsageError(
            f"a source's transform computes {key!r}, whose stored orders differ: {_orders(group)}; pass "
            "align='names' if the transforms keep these orders, or align='position' if they line them up"
        )
    return widest.names if one_has_all else tuple(met.values())


def _orders(offers: Sequence[Offer]) -> str:
    return "; ".join(f"source {offer.source} has {listing(offer.names, 40)}" for offer in offers)


def _check_pictures(key: str, offers: Sequence[Offer]) -> None:
    """Whole numbers and floats have different units: levels to 255 or to 1, millimetres or metres."""
    meanings = {(kind_of(offer.entry.field), offer.entry.field.dtype.kind == "f") for offer in offers}
    if len(meanings) > 1:
        fields = {offer.source: offer.entry.field for offer in offers}
        found = ", ".join(f"{kind_of(field)} {describe(field)} in source {source}" for source, field in fields.items())
        raise UsageError(
            f"{key!r} is {found}, so its values would mean different things; "
            "convert it to one kind and unit in a source's transform, or rename it there"
        )


def _channel_moves(offers: Sequence[Offer]) -> dict[int, Move]:
    """Give every picture its channels where the first source has them."""
    with_channels = [offer for offer in offers if offer.values.ndim - offer.entry.leading == 3]
    first = {offer.source: has_channels_first(Field(offer.values.shape[-3:], bool)) for offer in with_channels}
    wanted = next(iter(first.values()), False)
    return {source: MoveChannels(to_first=wanted) for source, is_first in first.items() if is_first != wanted}


def check_rates(offers: dict[str, list[Offer]]) -> None:
    """Raise if two sources give windows that look alike, and cover different times.

    Robots of different shapes are expected to differ in rate, and a model can tell them apart.
    """
    windows: dict[int, dict[str, Offer]] = {}
    for key, offered in offers.items():
        for offer in offered:
            if offer.seconds:
                windows.setdefault(offer.source, {})[key] = offer
    for ours, theirs in itertools.combinations(windows.values(), 2):
        shared = {key: (ours[key], theirs[key]) for key in ours if key in theirs}
        if any(one.entry.field.shape != other.entry.field.shape for one, other in shared.values()):
            continue
        for key, (one, other) in shared.items():
            if one.seconds and other.seconds and not same_rate(one.seconds, other.seconds):
                raise UsageError(
                    f"the steps of {key!r} come at {1 / one.seconds:g} fps in source {one.source} and at "
                    f"{1 / other.seconds:g} fps in source {other.source}, so one window would mean two lengths of "
                    "time; give offsets as es.Seconds, space the faster source's further apart, or pass mix_fps=True"
                )
