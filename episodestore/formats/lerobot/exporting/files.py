"""Where an export's numbered files go, and how large they grow."""

from pathlib import Path

FILES_PER_CHUNK = 1000
EPISODES_PER_FILE = 1000
#: The episode after a file has reached its size starts a new one. These are LeRobot's defaults.
DATA_FILE_MB = 100
VIDEO_FILE_MB = 200


class FileSeries:
    """Files that are named by one of LeRobot's path templates. `group` starts the columns that point at them."""

    def __init__(self, root: Path, template: str, group: str, video_key: str = "") -> None:
        self._root = root
        self._template = template
        self._group = group
        self._video_key = video_key
        self._count = 0

    def next_path(self) -> Path:
        """Go on to the next file, make its folder, and return its path."""
        self._count += 1
        path = self._root / self._template.format(video_key=self._video_key, **self._numbers())
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def pointer(self) -> dict[str, int]:
        """Return the columns of the episode table that name the current file."""
        return {f"{self._group}/{name}": number for name, number in self._numbers().items()}

    def _numbers(self) -> dict[str, int]:
        chunk, file = divmod(self._count - 1, FILES_PER_CHUNK)
        return {"chunk_index": chunk, "file_index": file}
