"""The paths and names that reading and writing a LeRobot dataset agree on."""

#: The usual templates for a dataset's files, under their names in info.json. In v2 each episode has its own files.
V2_PATHS = {
    "data_path": "data/chunk-{episode_chunk:03d}/episode_{episode_index:06d}.parquet",
    "video_path": "videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4",
}
#: In v3 many episodes share a file.
V3_PATHS = {
    "data_path": "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet",
    "video_path": "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4",
}
INFO_PATH = "meta/info.json"
#: GR00T's account of which entries of the state and the action are which limb.
MODALITY_PATH = "meta/modality.json"
#: Where an export puts the store's attrs. LeRobot passes the file over.
ATTRS_PATH = "meta/attrs.json"
#: The column of the episode table in which an export puts the attrs that fit no column of their own.
ATTRS_COLUMN = "attrs"
#: The attr of an imported episode that gives the text of each task number that its columns use.
TASKS_ATTR = "tasks"
#: LeRobot's language columns: rows that hold until the next of their style, and rows of one frame.
PERSISTENT = "language_persistent"
EVENTS = "language_events"
#: The styles of persistent rows that have one text at a time, and so are labels.
LABEL_STYLES = ("subtask", "plan", "memory", "motion")
#: Before the language columns, this one pointed into a table of subtasks.
SUBTASK_INDEX = "subtask_index"
SUBTASKS_PATH = "meta/subtasks.parquet"
#: Keys in a feature's `info` in an export: the name of the labels that a column of text holds, and that a language
#: column says nothing that such columns do not.
LABEL = "episodestore.label"
IS_DERIVED = "episodestore.is_derived"

_OWN_COLUMNS = ("episode_index", "tasks", "length", "dataset_from_index", "dataset_to_index")
_OWN_GROUPS = ("data/", "videos/", "meta/", "stats/")


def is_own_column(name: str) -> bool:
    """Say whether a column of the episode table is LeRobot's own. Any other is an attr."""
    return name in _OWN_COLUMNS or name.startswith(_OWN_GROUPS)


def is_annotation(name: str) -> bool:
    """Say whether a column is named as GR00T names those whose numbers point into the task table."""
    return name.startswith(("annotation.", "annotation/"))
