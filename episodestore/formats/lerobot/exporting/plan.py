"""What becomes of each field of a store in a LeRobot export. All of it is decided before anything is written."""

import dataclasses
import itertools
from fractions import Fraction

from episodestore.errors import UsageError
from episodestore.formats.exporting.target import Target
from episodestore.formats.lerobot.exporting import vectors
from episodestore.formats.lerobot.exporting.cameras import Camera, find_cameras
from episodestore.formats.lerobot.exporting.names import feature_keys, label_keys, presence_keys
from episodestore.formats.lerobot.exporting.tasks import TaskTable
from episodestore.wording import listing

#: Rates such as 29.97 are fractions over 1001.
_LARGEST_DENOMINATOR = 1001
_LISTED_RATES = 8
_LISTED_FIELDS = 40


@dataclasses.dataclass(frozen=True)
class Plan:
    """A *name* is that of a store's field, and a *key* that of a feature in LeRobot.

    Attributes:
        fps: The one rate of the dataset.
        keys: The key of each field that gets a feature of its own, by name.
        presence: The key of the flags of each field that is masked somewhere, by name.
        labels: The key of each label that overrides no field, by name.
        cameras: Those of these fields that are cameras, by name.
        joined: The names of the fields that are joined into each further vector, by its key.
        tasks: The task table, which grows as episodes are written.
    """

    fps: Fraction
    keys: dict[str, str]
    presence: dict[str, str]
    labels: dict[str, str]
    cameras: dict[str, Camera]
    joined: dict[str, list[str]]
    tasks: TaskTable


def make_plan(target: Target) -> Plan:
    """Return the plan, and put into the report what it changes or leaves out."""
    store = target.store
    fps = _rate(target)
    cameras = find_cameras(target)
    has_colour_camera = any(camera.channels == 3 for camera in cameras.values())
    joined = vectors.choose(store.signature, target.state, has_colour_camera)
    keys = feature_keys(target, fps, cameras, joined)
    presence = presence_keys(target, keys, joined)
    labels = label_keys(target, [*keys.values(), *presence.values()])
    plan = Plan(
        fps=fps, keys=keys, presence=presence, labels=labels, cameras=cameras, joined=joined, tasks=TaskTable(store)
    )
    _note_vectors(target, plan)
    if store.episodes["has_final"].any():
        target.note("skipped", "final observations: LeRobot has no place for them")
    return plan


def _rate(target: Target) -> Fraction:
    if target.fps is not None:
        return Fraction(target.fps).limit_denominator(_LARGEST_DENOMINATOR)
    if target.mixed_rates:
        raise UsageError(
            f"a LeRobot dataset has one rate, but there is {_describe_rates(target.rates)}; "
            "export each rate's episodes on their own, with --ids or --where fps=RATE (store.filter in Python)"
        )
    stated = target.store.attrs.get("fps")
    cause = "states none" if stated is None else f"gives its fps as {stated!r}, which is no rate"
    if any(episode.times_ns is not None for episode in target.store):
        cause += ", and the times of its steps show no steady one"
    raise UsageError(f"LeRobot needs the steps a second, but {target.store.path} {cause}; pass --fps (fps= in Python)")


def _describe_rates(rates: dict[int, float | None]) -> str:
    ids_by_rate: dict[float | None, list[int]] = {}
    for id_, rate in rates.items():
        ids_by_rate.setdefault(rate, []).append(id_)
    groups = []
    for rate, ids in itertools.islice(ids_by_rate.items(), _LISTED_RATES):
        shown = f"{rate:g}" if rate else "no"
        groups.append(f"{shown} fps in episodes {listing(ids)}")
    return "; ".join(groups)


def _note_vectors(target: Target, plan: Plan) -> None:
    """Say what the policies' vectors are made of, what stays out of them, and which are missing."""
    used = {name for name, key in plan.keys.items() if key in (vectors.STATE, vectors.ENVIRONMENT)}
    for key, parts in plan.joined.items():
        target.note("converted", f"{key}: joined from {listing(parts, _LISTED_FIELDS)}")
        used.update(parts)
    unused = [name for name in vectors.observed_vectors(target.store.signature) if name not in used]
    if unused and not target.state:
        names = listing(unused, _LISTED_FIELDS)
        target.note("guessed", f"{names}: written, but not in {vectors.STATE}; --state chooses")
    for key in (vectors.STATE, vectors.ACTION):
        if key not in plan.joined and key not in plan.keys.values():
            target.note("warning", f"the store has nothing for {key}, which LeRobot's policies read")
