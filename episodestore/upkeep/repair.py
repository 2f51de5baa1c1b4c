"""Making a damaged store sound again, and bringing back what crashed recorders had spooled."""

import contextlib
import dataclasses
import itertools
import json
import os
from collections.abc import Iterator

from episodestore.aliases import Array
from episodestore.arrays import metadata
from episodestore.edits import compact as rewrite
from episodestore.fields.compare import as_stored, differences
from episodestore.io import files
from episodestore.io.folder import Folder
from episodestore.storage import table
from episodestore.storage.catalog import Catalog
from episodestore.storage.change import Change, changing
from episodestore.storage.commit import COMMIT, CONTROL, COPY, DAMAGED, GROUPS, RECOVERED, read_commit, write_commit
from episodestore.storage.draft import Draft
from episodestore.storage.transaction import Transaction, create_or_open, lock, tidy
from episodestore.upkeep.verify import Damage, Survey, survey_unlocked
from episodestore.writing.crash_log import Spool, abandoned, lock_of


@dataclasses.dataclass(frozen=True)
class Recovered:
    """A recording that was never committed. `id` and `store` say where it went; None if it is still spooled."""

    steps: int
    task: str
    id: int | None = None
    store: str | None = None


@dataclasses.dataclass(frozen=True)
class Repair:
    """What `repair` found and did. `saved` is the folder that keeps the files as they were, if any."""

    damage: list[Damage]
    kept: int
    lost: list[int]
    recordings: list[Recovered]
    saved: str | None
    #: The ids of the episodes that were committed from a replay buffer's journal.
    journaled: list[int] = dataclasses.field(default_factory=list)


def repair_store(folder: Folder, recover: bool, dry_run: bool) -> Repair:
    saved = None
    if dry_run or not os.path.isdir(folder.locate(CONTROL)):
        survey = survey_unlocked(folder)
    else:
        with lock(folder):
            saved = _mend(survey := Survey(folder))
        if survey.structural:
            rewrite.move_home(folder)
    with files.explained(f"recover the recordings in {folder.path}", "they are kept; run repair again"):
        recordings = list(_recordings(folder, survey.origins, recover and not dry_run))
    lost = [int(record[table.ID]) for record, _ in survey.lost]
    return Repair(list(dict.fromkeys(survey.damage)), len(survey.whole), lost, recordings, saved)


def _mend(survey: Survey) -> str | None:
    base, folder = survey.snapshot, survey.snapshot.folder
    change = Change(Transaction(base), None)
    saved = _save(folder) if survey.structural or survey.commit_lost else None
    if survey.commit_lost:
        write_commit(folder, dataclasses.replace(base.commit, next_id=survey.next_id))
    try:
        change.arrays.next_id = survey.next_id
        if survey.structural:
            drafts = ((int(record[table.ID]), _copy(survey, record, sums)) for record, sums in survey.whole)
            rewrite.rebuild(change, survey.tasks, survey.about, drafts)
        else:
            for record, checksums in survey.lost:
                change.put([*record[: table.DELETED].tolist(), 1], checksums)
        change.flush()
        commit = change.arrays.commit()
    except BaseException:
        change.arrays.abort()
        raise
    touched: set[str] = set()
    for layout in commit.arrays.values() if survey.metadata_lost else ():
        touched.update(metadata.make_groups(folder, layout.path))
        if not metadata.describes(folder, layout):
            files.put(folder.locate(f"{layout.path}/{metadata.NAME}"), metadata.render(layout))
    for path in sorted(touched):
        files.sync(path)
    tidy(folder, commit, sweep=True)
    return saved


def _copy(survey: Survey, record: Array, checksums: list[int]) -> Draft:
    draft = rewrite.copy_of(survey.snapshot, record, checksums, survey.snapshot.signature)
    draft.task, draft.key, draft.attrs = survey.labels(record)
    return draft


def _save(folder: Folder) -> str:
    """Keep the store as it is now in a folder of its own, through hard links where there are any."""
    numbered = (folder.locate(f"{DAMAGED}/{number}") for number in itertools.count(1))
    saved = Folder(next(path for path in numbered if not os.path.lexists(path)))
    names = [COMMIT, COPY, metadata.NAME]
    for group in GROUPS:
        for path, _, found in os.walk(folder.locate(group)):
            names += (os.path.relpath(os.path.join(path, name), folder.path) for name in found)
    names = [name for name in names if os.path.isfile(folder.locate(name))]
    targets = [saved.locate(name) for name in names]
    folders = sorted({os.path.dirname(target) for target in targets})
    for path in folders:
        files.make_folders(path)
    for name, target in zip(names, targets):
        files.link(folder.locate(name), target)  # No writer changes a file that has two names.
    for path in targets + folders:
        files.sync(path)
    return saved.path


def _recordings(folder: Folder, origins: set[int], recover: bool) -> Iterator[Recovered]:
    for path in abandoned(folder):
        with contextlib.suppress(FileNotFoundError):  # Another repair has taken it.
            spool = Spool.load(path)
            if spool and spool.steps and spool.origin not in origins:
                yield _recover(folder, spool) if recover else Recovered(spool.steps, spool.header["task"])
            if not recover:
                continue
            if spool.has_unread if spool else os.path.getsize(path) > 4096:
                files.replace(path, f"{path}.damaged")
            else:
                files.unlink(path)
            files.unlink(lock_of(path))


def _recover(folder: Folder, spool: Spool) -> Recovered:
    stored = read_commit(folder).signature
    # A partial episode under its key would keep the whole one from being added later.
    attrs = json.loads(spool.header["attrs"] or "{}") | {"recovered": True}
    if spool.header["key"] is not None:
        attrs["recovered_key"] = spool.header["key"]
    signature = spool.signature | as_stored(spool.signature, stored)
    parts = itertools.chain(spool.parts(), spool.values())
    draft = Draft(signature, parts, spool.steps, task=spool.header["task"], origin=spool.origin)
    draft.attrs = json.dumps(attrs, ensure_ascii=False)
    if stored and differences(stored, signature):
        # The fields have changed since, or per-episode values were still to come. Neither is made up.
        folder = Folder(folder.locate(f"{RECOVERED}/{spool.origin:x}"))
        create_or_open(folder)
    with changing(folder, Catalog()) as change:
        id_ = change.add_once(draft)
    return Recovered(spool.steps, draft.task, id_, folder.path)
