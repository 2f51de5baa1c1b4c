"""The times of the steps. They are stored as one more optional field, which users neither declare nor see."""

from collections.abc import Mapping

from episodestore.fields.field import Field

#: No field of a user's can have this name.
CLOCK = "sample/time"
#: Nanoseconds. A final observation has a time too, at which the streams are read for it.
CLOCK_FIELD = Field((), "int64", optional=True, observation=True, kind="numbers")


def with_clock(signature: dict[str, Field]) -> dict[str, Field]:
    return signature if CLOCK in signature else signature | {CLOCK: CLOCK_FIELD}


def without_clock(signature: dict[str, Field]) -> dict[str, Field]:
    """Return the fields that users see."""
    if CLOCK not in signature:
        return signature
    return {name: field for name, field in signature.items() if name != CLOCK}


def has_observations(signature: Mapping[str, Field]) -> bool:
    return any(field.observation and name != CLOCK for name, field in signature.items())


def has_step_fields(signature: Mapping[str, Field]) -> bool:
    return any(not field.per_episode and name != CLOCK for name, field in signature.items())


def has_streams(signature: Mapping[str, Field]) -> bool:
    return any(field.stream for field in signature.values())
