"""The names of a store's own files and arrays, and the arrays that a signature needs."""

import functools

from episodestore.fields.field import Field
from episodestore.fields.signature import Signature
from episodestore.storage import table

#: To Zarr this folder is an empty array: it warns of strange files in a group, but not in an array.
CONTROL = "_store"
COMMIT = f"{CONTROL}/commit.json"
COPY = f"{CONTROL}/commit.copy"
LOCK = f"{CONTROL}/lock"
SPOOLS = f"{CONTROL}/spool"
JOURNALS = f"{CONTROL}/journal"
DAMAGED = f"{CONTROL}/damaged"
RECOVERED = f"{CONTROL}/recovered"

#: The folders that hold arrays.
GROUPS = ("steps", "values", "lengths", "episodes", "history")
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
_STEP_LENGTH = Field((), "int32")
_EPISODE_LENGTH = Field((), "int32", per_episode=True)
_OBSERVATION_LENGTH = Field((), "int32", observation=True)


def array_of(name: str, field: Field) -> str:
    """Return the name of the array that holds a field's values."""
    return f"values/{name}" if field.per_episode else f"steps/{name}"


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
    return arrays


def _lengths_field(ragged: Field) -> Field:
    if ragged.per_episode:
        return _EPISODE_LENGTH
    return _OBSERVATION_LENGTH if ragged.observation else _STEP_LENGTH


def all_arrays(signature: Signature) -> dict[str, Field]:
    """Return every array of one version. Until it has a signature, it has only its own attrs."""
    if not signature:
        return {ABOUT: TEXT}
    payload = payload_arrays(signature)
    width = len(table.COLUMNS)
    tables = {TABLE: _record_field(width), LEDGER: _record_field(width + len(payload))}
    return payload | tables | dict.fromkeys((TASKS, KEYS, ATTRS, ABOUT), TEXT)


@functools.cache  # Every commit asks several times.
def _record_field(width: int) -> Field:
    return Field((width,), "int64")


def is_history(name: str) -> bool:
    """Say whether an array is no part of the current version."""
    return name.startswith("history/")
