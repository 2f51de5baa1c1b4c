"""The commands that the page offers to copy for the marked episodes. The viewer never runs them."""

from typing import NamedTuple

from episodestore.errors import UsageError
from episodestore.inspect.shell import editable, quote
from episodestore.viewer.text import words


class Command(NamedTuple):
    """The text on either side of the ids, which only the page knows. It is quoted for the shell."""

    before: str
    after: str


def edit_commands(path: str, *, task: str, attrs: str) -> dict[str, Command]:
    """Return `delete`, and a `relabel` that sets the task, if there is one, and the attrs, typed as NAME=VALUE."""
    pairs = words(attrs)
    for pair in pairs:
        if "=" not in pair[1:]:
            raise UsageError(f"attributes are NAME=VALUE, got {pair!r:.60}; put quotes around text with spaces")
    if "\0" in task + attrs:
        raise UsageError("a command cannot hold a NUL character; use Writer.relabel")
    options = [f" --set-task {quote(task)}"] if task else []
    options += [f" --set {quote(pair)}" for pair in pairs]
    store = editable(path)
    return {
        "delete": Command(before=f"episodestore delete {store} --ids ", after=""),
        "relabel": Command(before=f"episodestore relabel {store} --ids ", after="".join(options)),
    }
