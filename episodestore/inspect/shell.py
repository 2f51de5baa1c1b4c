"""Words for the commands that a report gives its reader to copy."""

from episodestore.io.folder import is_url
from episodestore.wording import quoted

#: Stands in commands for the folder that a bucket's store was published from, which only the user knows.
LOCAL = "LOCAL_STORE"


def quote(text: str) -> str:
    """Return one word for the shell that holds nothing a terminal would act on."""
    if text.isprintable():
        return quoted(text)
    escaped = "".join(map(_escaped, text.encode(errors="surrogateescape")))
    return f"$'{escaped}'"


def _escaped(byte: int) -> str:
    character = chr(byte)
    is_harmless = character.isascii() and character.isprintable() and character not in "\\'"
    return character if is_harmless else f"\\x{byte:02x}"


def editable(path: str) -> str:
    """Return the word by which a command that edits names the store."""
    if is_url(path):
        return LOCAL
    return quote(f"./{path}" if path.startswith("-") else path)


def last_argument(name: str) -> str:
    """Return a name as the end of a command, where it is not taken for an option."""
    return f"-- {quote(name)}" if name.startswith("-") else quote(name)


def undo_command(path: str, version: int) -> str:
    return f"episodestore undo {editable(path)} {version}"


def why_no_commands(version: int) -> str:
    """Say why a report on an earlier version offers no edits."""
    return (
        f"This is version {version}, and an edit acts on the current one, so no command is given. "
        f"Leave out --at, or `episodestore restore` version {version} first."
    )
