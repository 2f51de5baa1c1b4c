"""Labels among named arrays. Our own exports write each as an array of text, and mark it with an attribute.

A reader gives such an array the name that `label_column` returns. It is then cut into episodes like any other, and
becomes their segments.
"""

#: The attribute of an array that holds labels. Its value is their name.
LABEL = "episodestore_label"
GROUP = "episodestore_labels"


def label_column(name: object) -> str:
    # In hex, since a name such as "done" would pass for a mark of borders.
    return f"{GROUP}/{str(name).encode().hex()}"


def label_name(column: str) -> str:
    return bytes.fromhex(column.removeprefix(f"{GROUP}/")).decode()
