"""The public `Sequences`: episodes cut into padded blocks, for recurrent models."""

from collections.abc import Iterable

from episodestore.errors import UsageError
from episodestore.fields.field import may_be_missing
from episodestore.sampling.episode_values import parted
from episodestore.sampling.live import Buffer
from episodestore.sampling.samples.base import StoreSamples
from episodestore.sampling.sequence_spec import SequenceSpec
from episodestore.sampling.transforms import Transform
from episodestore.sampling.valid_steps import ValidSteps
from episodestore.storage.selection import Selection
from episodestore.storage.step_labels import signature_with_labels
from episodestore.store.store import Store, episodes_or_segments
from episodestore.wording import listing


class Sequences(StoreSamples):
    """Blocks of steps for recurrent models, cut from each episode's start and padded with zeros.

    10 steps in blocks of 3 are `[0 1 2] [3 4 5] [6 7 8] [9 pad pad]`. For burn-in, use `Windows` with negative offsets.

    `sample/mask`, `[B, length]`, is True for real steps, and `sample/terminated` and `sample/truncated` mark an
    episode's last. Each observation comes with `next/<field>`, whose `mask/next/<field>` is also False at the last
    step of an episode with no final observation.

    Args:
        store: A store, a view or a `ReplayBuffer`. Segments are cut from their own start, and a block reads on past
            their end.
        length: The steps in a block.
        stride: The steps from one block's start to the next; by default `length`.
        fields: The fields and labels to read; by default all fields, and no labels. `"sample/task_text"` and
            `"attrs/<name>"` come once a block.
        initial: Fields, such as memories, that come once, from the block's first step.
        across_episodes: In place of padding, go on with the next episode, as Dreamer trains: in a store the next by
            id, and in a buffer the same env's next. `sample/is_first`, `[B, length]`, marks each episode's step 0,
            and per-episode fields come at every step. A block that would run past the last episode is left out.
        transform: A function from batch to batch.
    """

    def __init__(
        self,
        store: Store | Buffer,
        length: int = 3,
        *,
        stride: int | None = None,
        fields: Iterable[str] | None = None,
        initial: Iterable[str] = (),
        across_episodes: bool = False,
        transform: Transform | None = None,
    ) -> None:
        super().__init__(store, transform)
        selection = episodes_or_segments(self.store)
        signature = signature_with_labels(selection.snapshot)
        fields, values = parted(signature, fields)
        spec = SequenceSpec(
            signature, length, stride=stride, fields=fields, initial=initial, across_episodes=across_episodes
        )
        if isinstance(store, Buffer):
            self._open_live(store, spec, spec.anchor_rule(), {name: name for name in values})
            return
        valid = ValidSteps(selection)
        if across_episodes:
            _leave_out_last_steps(valid, selection, spec)
        settings = spec.settings | {"fields": spec.fields + values}
        self._open(spec, valid.index_of_blocks(spec.stride), valid, {name: name for name in values}, settings)


def _leave_out_last_steps(valid: ValidSteps, selection: Selection, spec: SequenceSpec) -> None:
    selection.check_whole()
    missing = [name for name in spec.fields if may_be_missing(spec.signature[name])]
    if missing:
        raise UsageError(f"across_episodes needs fields that every step has; leave {listing(missing)} out of fields=")
    steps_from_start = selection.column("length")[::-1].cumsum()[::-1]
    valid.narrow("the block would run past the last episode", stop=steps_from_start - spec.length + 1)
