"""The dataset card of a store on the Hub. Only the part between its two marks is ours to rewrite."""

import re

from episodestore.fields.field import describe
from episodestore.store.store import Store
from episodestore.wording import counted

_START = "<!-- episodestore: `publish` rewrites what is between these two marks -->"
_END = "<!-- episodestore: end -->"
#: The Hub's viewer cannot read a store.
_HEADER = "---\ntask_categories:\n- robotics\ntags:\n- episodestore\nviewer: false\n---\n\n"
_MOST_TASKS = 20


def card_for(store: Store, url: str, old: str | None) -> str:
    """Return the text of README.md, given the one that is there. A card without the marks stays as it is."""
    section = f"{_START}\n\n{_description(store, url)}\n\n{_END}"
    if old is None:
        return f"{_HEADER}{section}\n"
    before, _, rest = old.partition(_START)
    _, end, after = rest.partition(_END)
    return before + section + after if end else old


def _description(store: Store, url: str) -> str:
    rate = f", at {_as_text(store.attrs['fps'])} steps a second" if "fps" in store.attrs else ""
    lines = [
        f"An episodestore store of {counted(len(store), 'episode')} and {counted(store.num_steps, 'step')}{rate}.",
        "",
        "```python",
        "import episodestore as es",
        "",
        f"store = es.open({url!r})",
        "```",
        "",
        "| Field | Holds |",
        "|---|---|",
    ]
    lines += [f"| {_as_text(name)} | {_as_text(describe(field))} |" for name, field in store.signature.items()]
    tasks = [task for task in dict.fromkeys(episode.task for episode in store) if task]
    if tasks:
        lines += ["", f"It has {counted(len(tasks), 'task')}:", ""]
        lines += [f"- {_as_text(task)}" for task in tasks[:_MOST_TASKS]]
        lines += ["- ..."] if len(tasks) > _MOST_TASKS else []
    return "\n".join(lines)


def _as_text(value: object) -> str:
    """Return one line of Markdown that shows the value as it is."""
    return re.sub(r"[][\\`*<>&|~$#!:@]|\b_|_\b", lambda found: f"&#{ord(found[0])};", " ".join(str(value).split()))
