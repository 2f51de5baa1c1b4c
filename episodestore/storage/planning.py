"""The layout of a new array, by what the store uses it for."""

from episodestore.arrays.layout import Layout, plan, with_blocks
from episodestore.fields.field import Field, is_mapped
from episodestore.storage.names import ABOUT, SCHEMAS, TAGGED, TEXTS


def layout_for(name: str, field: Field, path: str, shard_steps: int, most_rows: int | None) -> Layout:
    """The table, the ledger and the store's own texts check themselves, and so get no blocks."""
    layout = plan(field, path, most_rows or _most_shard_rows(name, field, shard_steps), name in TEXTS)
    return layout if name.startswith("episodes/") or name in TEXTS else with_blocks(layout)


def _most_shard_rows(name: str, field: Field, shard_steps: int) -> int:
    if not name.startswith(("episodes/", "history/")) and not field.per_episode:
        return shard_steps
    # These grow by episodes, so large shards would be mostly index and padding.
    most = max(shard_steps // 32, min(shard_steps, 16))
    if name in (ABOUT, SCHEMAS, TAGGED):
        return min(most, 64)
    return min(most, 1 << 16 if is_mapped(field) else 2048)
