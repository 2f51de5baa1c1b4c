"""The names of a store's own files and arrays, and the arrays that a signature needs."""

import functools
from collections.abc import Iterable

from episodestore.fields.clock import CLOCK
from episodestore.fields.field import Field, may_be_missing
from episodestore.fields.signature import Signature
from episodestore.storage import table

#: To Zarr this folder is an empty array: it warns of strange files in a group, but not in an array.
CONTROL = "_store"
COMMIT = f"{CONTROL}/commit.json"
COPY = f"{CONTROL}/commit.copy"
LOCK = f"{CONTROL}/lock"
SPOOLS = f"{CONTROL}/spool"
JOURNALS = f"{CONTROL}/journal"
#: What a replay buffer leaves for the next. None of it is part of a version.
BUFFER_SETTINGS = f"{CONTROL}/buffer.json"
GENERATOR = f"{CONTROL}/generator"
PRIORITIES = f"{CONTROL}/priorities"
DAMAGED = f"{CONTROL}/damaged"
RECOVERED = f"{CONTROL}/recovered"

#: The folders that hold arrays.
GROUPS = ("steps", "values", "lengths", "optional", "streams", "present", "latest", "times", "episodes", "history")
#: How the names of the arrays begin that only a field which may be missing has, but for its lengths.
_OF_MISSING = ("optional/", "streams/", "present/", "latest/", "times/")
STEP_TIMES = "times/steps"
TABLE = "episodes/table"
LEDGER = "episodes/ledger"
TASKS = "episodes/tasks"
KEYS = "episodes/keys"
ATTRS = "episodes/attrs"
#: The store's own attrs, in its last row.
ABOUT = "episodes/about"
#: An entry for each recent version, the current one last.
VERSIONS = "history/versions"
#: Each set of fields and arrays that a version has had, the current one last.
SCHEMAS = "history/schemas"
#: The entry of each tagged version, which outlives its row in VERSIONS.
TAGGED = "history/tagged"
HISTORY = (VERSIONS, SCHEMAS, TAGGED)
#: How the names of the arrays begin that only earlier versions have.
KEPT = "history/kept/"
TEXTS = (TASKS, KEYS, ATTRS, ABOUT, *HISTORY)

TEXT = Field((), "str")
# Every commit asks for the same few several times, and making a field checks it.
_plain_field = functools.cache(Field)
_READING_TIME = Field((), "int64", stream=True)


def array_of(name: str, field: Field) -> str:
    """Return the name of the array that holds a field's values."""
    if field.stream:
        return f"streams/{name}/value"
    if field.optional:
        return STEP_TIMES if name == CLOCK else f"optional/{name}"
    return f"values/{name}" if field.per_episode else f"steps/{name}"


def times_of(name: str) -> str:
    """Return the name of the array with the time of each of a stream's readings."""
    return f"streams/{name}/time"


def latest_of(name: str) -> str:
    """Return the name of the array that says, for each step, how many of the episode's readings have come by then."""
    return f"latest/{name}"


def present_of(name: str) -> str:
    """Return the name of the array that says, for each step, whether it has a real value."""
    return f"present/{name}"


def field_name(array: str) -> str:
    """Return the name of the field that a payload array belongs to."""
    if array == STEP_TIMES:
        return CLOCK
    group, _, rest = array.partition("/")
    return rest.rpartition("/")[0] if group == "streams" else rest


def shown_name(array: str) -> str:
    """Return what a message calls the field of a payload array."""
    return "times" if array == STEP_TIMES else field_name(array)


def portioned(signature: Signature) -> list[str]:
    """Return the fields for which a record has a portion, in its order."""
    return [name for name, field in signature.items() if may_be_missing(field)]


def fields_that_may_be_missing(arrays: Iterable[str]) -> set[str]:
    return {field_name(array) for array in arrays if array.startswith(_OF_MISSING)}


def lengths_of(name: str) -> str:
    """Return the name of the array that says how many rows of each block of a ragged field are real."""
    return f"lengths/{name}"


def payload_arrays(signature: Signature) -> dict[str, Field]:
    """Return the arrays that hold the fields, in the order of the ledger's checksums."""
    arrays = {}
    for name, field in signature.items():
        arrays[array_of(name, field)] = field
        if field.ragged:
            arrays[lengths_of(name)] = _lengths_field(field)
        if field.stream:
            arrays[times_of(name)] = _READING_TIME
            arrays[latest_of(name)] = _plain_field((), "int64", observation=field.observation or None)
        if may_be_missing(field) and not field.per_episode and name != CLOCK:
            shape = field.shape if field.optional == "entries" else ()
            arrays[present_of(name)] = _plain_field(shape, "bool", observation=field.observation or None)
    return arrays


def _lengths_field(ragged: Field) -> Field:
    return _plain_field(
        (),
        "int32",
        per_episode=ragged.per_episode,
        observation=ragged.observation or None,
        optional=bool(ragged.optional),
        stream=ragged.stream,
    )


def all_arrays(signature: Signature) -> dict[str, Field]:
    """Return every array of one version. Until it has a signature, it has only its own attrs."""
    if not signature:
        return {ABOUT: TEXT}
    payload = payload_arrays(signature)
    width = len(table.COLUMNS) + table.PORTION_WIDTH * len(portioned(signature))
    tables = {TABLE: _plain_field((width,), "int64"), LEDGER: _plain_field((width + len(payload),), "int64")}
    return payload | tables | dict.fromkeys((TASKS, KEYS, ATTRS, ABOUT), TEXT)


def is_history(name: str) -> bool:
    """Say whether an array is no part of the current version."""
    return name.startswith("history/")
