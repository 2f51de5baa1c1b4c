"""The public `Mixture`: several sample sets as one, in set shares."""

from collections.abc import Iterable

from numpy.typing import ArrayLike

from episodestore.errors import UsageError
from episodestore.sampling.choices import check_choice
from episodestore.sampling.live import LiveReader
from episodestore.sampling.samples.base import Samples, StoreSamples, reader_of
from episodestore.sampling.samples.mixing.alignment import ALIGNS
from episodestore.sampling.samples.mixing.live_reader import LiveMixtureReader
from episodestore.sampling.samples.mixing.reader import MixtureReader
from episodestore.sampling.transforms import Transform, check_transform


class Mixture(Samples):
    """The samples of several sources, end to end, with no data copied.

    `sample/source` says which source a sample is from, and `sample/episode_id` is the id in that source's store.
    `sample/index` is the mixture's own.

    | Where sources differ | The batch has |
    |---|---|
    | a key is missing from some | zeros or `""` there, and `mask/<key>` |
    | shapes | zeros up to the largest, and `mask/<key>` over every axis up to the last that differs |
    | `names`, and one source has them all | that source's order; what another lacks is 0 and masked |
    | `names`, with none in common | dimensions by position |
    | `names`, with some in common | an error, unless `align` is given |
    | a picture's channels, first or last | the first source's layout |
    | a picture's kind, or whole numbers against floats | an error: convert or rename it in a source's transform |
    | `fps`, in windows of fields with the same shapes | an error, unless the offsets make up for it, or `mix_fps` |
    | dtypes | NumPy's common dtype |
    | tasks | `sample/task`, a position in `tasks`, where equal names are one task |
    | the number of axes, or text against numbers | an error |

    A source's own `transform` sees its part of each batch before the parts are united, so rename keys and normalise
    each robot there. A mask follows a key that is only renamed; give a key that you compute its own `mask/<key>`. Set
    the transform before you make the mixture, which tries it on one sample to learn the shapes. For large batches it
    runs on the thread that reads ahead.

    A Sampler's own `weights` apply over all sources together. If the mixture has `weights` too, they apply within
    each source and leave its share as it is. With one number an episode, list the episodes of each source in turn.

    Sources may be samples of replay buffers, even of empty ones. A prioritized one is drawn by its priorities, and its
    `update_priorities` takes the mixture's batch, in which the other sources have a `sample/weight` of 1.

    Args:
        sources: `Windows`, `Transitions` or `Sequences`, in one flat list.
        weights: Each source's share; by default its share of the samples. With weights a Sampler draws at random,
            and each batch holds each share, in random places, rounded up or down at random. The orders `"shuffle"`
            and `"sequential"` visit every sample once, as `stats` does.
        align: `"names"` gives each name of a dimension its own column, and `"position"` ignores the names. It is
            also needed if a source's transform, other than a `Normalizer`, computes a key whose names differ.
        mix_fps: Allow windows that look alike to cover different lengths of time.
        transform: A function from batch to batch, which sees the united batch.

    Attributes:
        sources: The sources, as a tuple.
    """

    def __init__(
        self,
        sources: Iterable[Samples],
        weights: ArrayLike | None = None,
        *,
        align: str | None = None,
        mix_fps: bool = False,
        transform: Transform | None = None,
    ) -> None:
        if align is not None:
            check_choice(align, ALIGNS, "align")
        self.sources = _checked_sources(sources)
        check_transform(transform)
        self.transform = transform
        is_live = any(isinstance(reader_of(source), LiveReader) for source in self.sources)
        reader_type = LiveMixtureReader if is_live else MixtureReader
        self._reader = reader_type(self.sources, weights, align=align, mix_fps=mix_fps)

    def __repr__(self) -> str:
        return f"<Mixture: {len(self):,} samples from {len(self.sources)} sources>"

    @property
    def names(self) -> dict[str, tuple[str, ...]]:
        """The names along each key's last axis, where all sources that have the key line up by them."""
        return {key: entry.names for key, entry in self._reader.entries.items() if entry.names}


def _checked_sources(sources: object) -> tuple[StoreSamples, ...]:
    given = list(sources) if isinstance(sources, Iterable) and not isinstance(sources, Samples) else []
    if not given or not all(isinstance(source, StoreSamples) for source in given):
        raise UsageError(f"a Mixture takes one flat list of Windows, Transitions or Sequences, got {sources!r:.80}")
    return tuple(given)
